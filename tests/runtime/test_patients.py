"""From a table and slides to each patient's residual cancer burden."""

import csv

import numpy as np
import pytest

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import InputError
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.patients import BedFigures, Matcher, SlideFigures, SlideRecord, read_case_table
from dbx_edge.runtime.patients.burden import burden, rcb_class
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import result_of
from dbx_edge.runtime.results.slide_figures import figures_of
from dbx_edge.runtime.scoring.scorer import Scorer
from tests.runtime.cohorts import rows, work_out
from tests.runtime.judged import BENIGN, SURE, UNSURE, judged
from tests.runtime.test_roi import labelled
from tests.samples import invoke, save_tiff

HEADER = "slide,patient,tissue,bed_diameter_1_mm,bed_diameter_2_mm,in_situ_percent,positive_nodes,largest_metastasis_mm"
HEADER += ",cellularity,no_residual_invasive"


def slide(name, percent=None, area=4, interval=None, in_situ=None, status="complete", drawn=True, **figures):
    """With a bed of that cellularity, which a pathologist has drawn unless `drawn` is False."""
    usual = {"mean_cellularity": 1, "section_mm2": 200}
    if percent is not None:
        bed = BedFigures(
            area_mm2=area,
            diameters_mm=(area, 1),
            cellularity=percent,
            cellularity_interval=interval,
            in_situ_percent=in_situ,
            is_drawn=drawn,
        )
        has_invasive = percent >= 1 and in_situ != 100
        usual |= {"beds": (bed,), "uncorrected_beds": (bed,)}
        usual |= {"has_drawn_bed": drawn, "has_in_situ": bool(in_situ), "invasive_tiles": has_invasive}
    figures = SlideFigures(**usual | figures)
    return SlideRecord(slide=name.rpartition("/")[2], path=name, folder=name, status=status, figures=figures)


def tiles(left, top, width, height):
    return [256 * side for side in (left, top, width, height)]


@pytest.fixture
def scored(tmp_path):
    """A slide of 24 × 24 tiles, from patches as `judged` takes them, and labelled areas in tiles."""

    def of(name, patches, *areas, is_node=False):
        result = result_of(judged(*patches), None, is_node=is_node)
        if areas:
            result = result.with_roi(labelled(tmp_path / "a.json", *((label, "", tiles(*box)) for label, box in areas)))
        return SlideRecord(slide=name, folder=name, status=result.status, figures=figures_of(result.typed_summary))

    return of


@pytest.fixture
def cases(tmp_path):
    def of(lines, *slides, header=HEADER):
        (tmp_path / "t.csv").write_text(f"{header}\n{lines}\n", encoding="utf-8")
        return work_out(read_case_table(tmp_path / "t.csv", SILENT), slides)

    return of


def test_a_result_supersedes_a_failed_try_and_the_table_can_choose_between_two(cases):
    def scan(folder, percent=None, status="complete", name="A17"):
        return slide(name, percent, status=status).model_copy(update={"folder": folder, "path": None})

    def used(row, *slides):
        (case,) = cases(f"{row},P,,9,9,0,0", *slides)
        return [(own.folder, own.status) for own in case.slides]

    failed = scan("A17~0", status="failed")
    first = scan("A17", 10)
    second = scan("A17~2b", 50)
    assert used("A17", failed, first) == [("A17", "complete")]
    assert used("A17", failed, scan("A17~1", status="failed")) == [("A17~1", "failed")]
    assert "(A17/, A17~2b/)" in cases("A17,P,,9,9,0,0", failed, first, second)[0].causes[0]
    for row, folder in (("A17/", "A17"), ("a17~2b/", "A17~2b"), ("A17~2b", "A17~2b")):
        assert used(row, failed, first, second) == [(folder, "complete")]
    scenes = scan("1", 10, name="a.czi scene 1"), scan("2", status="failed", name="a.czi scene 2")
    assert used("a.czi", *scenes) == [("1", "complete"), ("2", "failed")]


def test_the_published_example_and_the_classes_limits():
    assert burden((24, 18), 10, 5, 3, 4).index == pytest.approx(3.031, abs=5e-4)
    assert [rcb_class(index) for index in (0, 1e-9, 1.36, 1.361, 3.28, 3.281)] == ["0", "I", "I", "II", "II", "III"]


def test_cellularity_is_the_mean_over_the_breasts_beds_by_area(cases):
    slides = slide("a.svs", 4, area=3), slide("b.svs", 28, area=1), slide("c.svs"), slide("n.svs", is_node=True)
    (case,) = cases("a,P7,,24,18,5%,3,4\nB.SVS,p7\nD:\\scans\\c.svs,P7,Breast,,,,3\nn,P7,lymph node", *slides)
    assert (case.inputs["cellularity"], case.inputs["positive_nodes"]) == ((10, "corrected"), (3, "entered"))
    assert (round(case.index, 3), case.rcb_class, case.is_estimate) == (3.031, "II", False)


def test_without_diameters_the_largest_bed_gives_an_estimate_and_marks_give_the_share_in_situ(cases):
    (case,) = cases("a,P,,,,,0\nb,P", slide("a", 10, area=9, drawn=False), slide("b", 90, area=1, in_situ=100))
    assert (case.inputs["bed_diameter_1_mm"], case.inputs["in_situ_percent"]) == ((9, "measured"), (50, "corrected"))
    assert case.is_estimate and case.index == pytest.approx(1.4 * (0.18 * 0.5 * 3) ** 0.17)


def test_entered_diameters_never_meet_the_models_tighter_bed(cases):
    tight = slide("a", 40, area=2, drawn=False)
    (case,) = cases("a,P,,24,18,0,0", tight)
    ends = [1.4 * (share * 432**0.5) ** 0.17 for share in (0.4 * 2 / 200, 0.4)]
    assert (case.index, case.rcb_class, case.index_interval) == (None, None, pytest.approx(ends))
    assert "cellularity" not in case.inputs and "not outlined on a" in case.causes[0]
    (case,) = cases("a,P,,24,18,0,1,2", tight)
    assert (case.index, case.rcb_class) == (None, "II")
    (case,) = cases("a,P,,24,18,5,3,4,10", tight)
    assert (round(case.index, 3), case.inputs["cellularity"], case.model_cellularity) == (3.031, (10, "entered"), 40)


@pytest.mark.parametrize("bed", [(4, 4, 4, 4), (2, 2, 10, 8), (0, 0, 24, 24)])
def test_the_range_holds_the_index_of_any_outline_around_the_tumour(cases, scored, bed):
    tumour = [(4, 4, 4, 4, SURE)]
    (unknown,) = cases("a,P,,5,4,0,0", scored("a", tumour))
    (outlined,) = cases("a,P,,5,4,0,0", scored("a", tumour, ("Tumour bed", bed)))
    assert unknown.index_interval[0] - 1e-3 <= outlined.index <= unknown.index_interval[1] + 1e-3


def test_scattered_foci_are_one_bed_unless_one_is_in_situ_or_called_separate(cases, scored):
    foci = [(1, 1, 4, 4, SURE), (19, 1, 4, 4, SURE)]

    def bed(*areas):
        (case,) = cases("a,P,,,,1,2", scored("a", foci, *areas), header=HEADER.replace(",in_situ_percent", ""))
        return case.bed.diameters_mm[0] / 0.128, case.bed.cellularity

    assert bed() == pytest.approx((np.hypot(22, 4), 40 * 8 / 22), rel=0.02)
    for label in ("in situ", "separate tumour"):
        assert bed((label, (18.6, 0.6, 4.8, 4.8))) == pytest.approx((np.hypot(4, 4), 40), rel=0.02)


def test_specks_count_in_the_range_when_a_node_is_positive(cases, scored):
    specks = [(2, 2, 1, 1, SURE), (20, 20, 1, 1, SURE)]
    (case,) = cases("a,P,,,,,1,2", scored("a", specks))
    assert (case.index, case.rcb_class) == (None, None)
    assert case.index_interval[0] == pytest.approx(2**0.17) and "specks or doubtful epithelium on a" in case.causes[0]
    (case,) = cases("a,P,,,,,1,2", scored("a", specks, ("healthy", (0, 0, 24, 24))))
    assert (case.index, case.rcb_class) == (pytest.approx(2**0.17), "I")


SLIVER = (1, 1, 4, 2)
REST = (6, 6, 16, 16)


def test_the_range_runs_between_the_indices_that_a_review_of_the_doubt_can_give(cases, scored):
    patches = [(*SLIVER, SURE), (*REST, 0.35)]
    (case,) = cases("a,P,,,,0,0", scored("a", patches))
    (benign,) = cases("a,P,,,,0,0", scored("a", patches, ("healthy", REST)))
    (malignant,) = cases("a,P,,,,0,0", scored("a", patches, ("40%", REST)))
    assert (case.index, case.rcb_class, benign.rcb_class, malignant.rcb_class) == (None, None, "I", "II")
    indices = sorted(case.burden_of(bed).index for bed in case.beds_allowed)
    assert (indices[0], indices[-2]) == pytest.approx((benign.index, malignant.index), abs=1e-3)
    (solid,) = cases("a,P,,,,0,0", scored("a", patches, ("100%", REST)))
    assert case.index_interval[1] >= solid.index
    assert "class I to II" in case.causes[0] and "doubtful epithelium on a" in case.causes[0]
    assert len(benign.beds_allowed) == len(malignant.beds_allowed) == 1


def test_an_uncertain_bed_gives_a_class_that_both_ends_share_but_no_single_index(cases, scored):
    uncertain = scored("a", [(*SLIVER, SURE), (*REST, UNSURE)])
    (case,) = cases("a,P,,,,0,1,2", uncertain)
    assert (case.index, case.rcb_class, "cellularity" in case.inputs) == (None, "II", False)
    assert cases("a,P,,3,3,0,0,,40", uncertain)[0].index == pytest.approx(1.4 * 1.2**0.17)
    assert figures_of(judged((*REST, UNSURE)).typed_summary.model_copy(update={"beds_with_doubt": None})).is_outdated


@pytest.mark.parametrize("areas", [[], [("in situ", SLIVER)], [("Tumour bed", (0, 0, 24, 24)), ("in situ", SLIVER)]])
def test_doubt_beside_no_invasive_tumour_spans_classes_when_a_node_is_positive(cases, scored, areas):
    patches = [(*SLIVER, SURE)] * bool(areas) + [(*REST, 0.25)]
    (case,) = cases("a,P,,,,,1,2", scored("a", patches, *areas))
    assert "class I to II" in case.causes[0]


WHOLE = (0, 0, 12, 12)


@pytest.mark.parametrize(
    ("word", "patches", "areas", "outcome"),
    [
        ("", [], [], "takes a pathologist's word"),
        ("", [], [("Tumour bed", WHOLE)], "takes a pathologist's word"),
        ("", [], [("Tumour bed", WHOLE), ("healthy", (0, 0, 6, 12))], "takes a pathologist's word"),
        ("", [(2, 2, 4, 4, SURE)], [("in situ", WHOLE)], "takes a pathologist's word"),
        ("yes", [(2, 2, 4, 4, BENIGN)], [], "table"),
        ("yes", [(2, 2, 4, 4, SURE)], [("in situ", WHOLE)], "table"),
        ("", [(2, 2, 4, 4, SURE)], [("Tumour bed", WHOLE), ("healthy", WHOLE)], "outline"),
        ("", [(2, 2, 4, 4, SURE)], [("Tumour bed", WHOLE), ("in situ", WHOLE)], "outline"),
        ("no", [], [("Tumour bed", WHOLE), ("healthy", WHOLE)], "invasive carcinoma remains"),
        ("yes", [(2, 2, 4, 4, SURE)], [], "there is tumour on a"),
        ("", [], [("Tumour bed", WHOLE), ("healthy", WHOLE), ("invasive", (2, 2, 2, 2))], "marked as invasive"),
        ("yes", [], [("IDC", WHOLE)], "marked as invasive"),
        ("yes", [], [("DCIS", WHOLE), ("invasive", (2, 2, 2, 2))], "marked as invasive"),
        ("yes", [], [("deposit", WHOLE)], "as a deposit"),
        ("yes", [(2, 2, 1, 1, SURE)], [], "specks or tumour on a"),
        ("yes", [(2, 2, 2, 2, UNSURE)], [], "doubtful places on a"),
        ("yes", [(2, 2, 4, 4, SURE)], [("separate tumour", WHOLE)], "marked as separate"),
        ("", [(18, 18, 3, 3, 0.31)], [("Tumour bed", WHOLE), ("healthy", WHOLE)], "apart from the bed"),
    ],
)
def test_class_0_takes_a_persons_word_with_nothing_unmarked_beside_it(cases, scored, word, patches, areas, outcome):
    (case,) = cases(f"a,P,,,,,0,,,{word}", scored("a", patches, *areas))
    if outcome in ("table", "outline"):
        assert (case.index, case.rcb_class, case.cleared_by) == (0, "0", outcome)
    else:
        assert (case.index, case.rcb_class) == (None, None)
        assert outcome in " ".join(case.causes)


def test_stray_cells_count_for_nothing_only_on_a_persons_word(cases):
    unsaid, said = cases("a,P,,9,9,0,0\nb,Q,,9,9,0,0,,,yes", slide("a", 0.02), slide("b", 0.02))
    assert (unsaid.rcb_class, said.rcb_class) == (None, "0")


def test_outlined_deposits_are_measured_and_offered_and_the_table_still_decides(cases, scored):
    deposits = [(2, 2, 12, 9, SURE), (18, 18, 3, 3, SURE)]
    node = scored("n", deposits, ("deposit", (2, 2, 12, 9)), is_node=True)
    assert (node.figures.specks, node.figures.suspected_deposits) == (0, 1)
    (case,) = cases("a,P,,24,18,5,3,4\nn,P,node", slide("a", 10), node)
    assert (case.outlined_nodes, case.outlined_metastasis_mm) == (1, pytest.approx(15 * 0.128))
    assert round(case.index, 3) == 3.031
    assert "a deposit of 1.9 mm is outlined" in cases("a,P,,,,,0,,,yes\nn,P,node", slide("a"), node)[0].causes[0]
    assert "but 0.2 mm is entered" in cases("a,P,,,,,1,0.2,,yes\nn,P,node", slide("a"), node)[0].causes[0]


@pytest.mark.parametrize(
    ("line", "found", "cause"),
    [
        ("a,P,,9,9,0,,", slide("a", 10), "no positive_nodes"),
        ("a,P,,9,9,0,2,n/a", slide("a", 10), "no largest_metastasis_mm"),
        ("a,P,,9,9,,0,", slide("a", 10), "no in_situ_percent"),
        ("a,P,,9,,0,0,", slide("a", 10), "no bed_diameter_2_mm"),
        ("a,P,,,,0,0,,20", slide("a", 10, drawn=False), "no bed_diameter_1_mm"),
        ("a,P,,9,9,0,0,3", slide("a", 10), "positive_nodes is entered as 0"),
        ("a,P,,0,0,0,0,", slide("a", 10), "diameter of 0"),
        ("a,P,,2.4,1.8,0,0,", slide("a", 10, area=20), "outlined 20.0 mm long"),
        ("a,P,,9,9,0,1,2", slide("a", 10, in_situ=4), "0% in situ is entered, but the areas"),
        ("a,P,,9,9,0,1,2", slide("a", 10, has_in_situ=True), "0% in situ is entered, but areas on a"),
        ("a,P,,9,9,60,1,2", slide("a", 10, in_situ=20), "marked in situ make 20%"),
        ("a,P,,9,9,0,0,,10,yes", slide("a"), "so is a cellularity"),
        ("a,P,,9,9,0,0,\nb,P", slide("a", 10), "b is missing"),
        ("a,P,,9,9,0,0,", slide("a", 10, status="partial"), "a is partial"),
        ("a,P,,9,9,0,0,", slide("a", status="failed"), "a has failed"),
        ("a,P,,9,9,0,0,", slide("a", 10, is_outdated=True), "An earlier release measured it"),
        ("a,P,,,,,0,", slide("a", mean_cellularity=None), "a is empty"),
        ("a,P,node,,,,0,", slide("a", is_node=True), "No slide is of the breast"),
        ("a,P,,9,9,100,0,", slide("a", 10), "Class 0 is withheld"),
        ("a,P,,9,9,0,0,,0", slide("a"), "Class 0 is withheld"),
        ("a,P,,,,,0,,,yes", slide("a", 0, tumour_tiles_outside=None), "--score-all"),
    ],
)
def test_no_class_is_given_while_something_is_unknown_or_in_conflict(cases, line, found, cause):
    (case,) = cases(line, found)
    assert (case.index, case.rcb_class) == (None, None)
    assert cause in " ".join(case.causes)


def test_an_audits_interval_across_a_limit_is_said(cases):
    (case,) = cases("b,Q,,10,10,0,0,", slide("b", 8.4, interval=(8, 9)))
    assert (case.rcb_class, case.notes[0]) == ("I", "The audit's interval spans classes I and II.")


def test_a_name_that_fits_two_slides_gives_neither_and_similar_patients_stay_apart(cases):
    slides = slide("x/a.svs", 10), slide("y/a.svs", 20)
    assert "could be x/a.svs, y/a.svs" in cases("a.svs,P,,9,9,0,0", *slides)[0].causes[0]
    left, right = cases("x/a,1001L,,9,9,0,0\ny/a,1001R,,9,9,0,0", *slides)
    assert (left.inputs["cellularity"].value, right.inputs["cellularity"].value) == (10, 20)


@pytest.mark.parametrize(
    ("lines", "header", "words"),
    [
        ("a,P,,,,,1\nb,P,,,,,2", HEADER, "line 3 gives P 2 as positive_nodes"),
        ("a,P\na,Q", HEADER, "say different things of a"),
        ("a,P,skin", HEADER, "breast or node"),
        ("a,P,,,,,2/14", HEADER, "whole number"),
        ("a,P,,,,0.05", HEADER, "may be a fraction"),
        ("a,P", "x,y", "slide and patient"),
    ],
)
def test_a_table_that_could_mean_two_things_is_refused(cases, lines, header, words):
    with pytest.raises(InputError, match=words):
        cases(lines, header=header)


def test_a_matcher_that_is_asked_again_follows_each_change_of_a_slide_or_a_row(tmp_path):
    def table_of(*lines):
        (tmp_path / "t.csv").write_text("\n".join(["slide,patient,tissue", *lines]))
        return read_case_table(tmp_path / "t.csv", SILENT)

    def statuses(table, *slides):
        return [[own.status for own in held] for held in matcher.slides_by_patient(table, slides)]

    matcher = Matcher()
    table = table_of("a,P,breast", "b,Q,breast")
    first = slide("a.svs", 30, pixel_hashes=("1",))
    second = slide("b.svs", 30, pixel_hashes=("2",))
    assert statuses(table, first) == [["complete"], ["missing"]]
    assert statuses(table, first, slide("b.svs", 30, pixel_hashes=("1",))) == [["ambiguous"], ["ambiguous"]]
    assert statuses(table, first, second) == [["complete"], ["complete"]]
    assert statuses(table_of("a,P,breast", "b,Q,node"), first, second) == [["complete"], ["out of date"]]


def test_the_same_pixels_under_two_patients_give_neither_an_index(tmp_path):
    pixels = Phantom(0, even_cellularity=80).render((0, 0), (768, 512), 0.5)
    (tmp_path / "in").mkdir()
    save_tiff(tmp_path / "in/a.tif", pixels)
    save_tiff(tmp_path / "in/b.tif", pixels, description="saved again")
    (tmp_path / "t.csv").write_text("slide,patient,positive_nodes,Arm,status\na,P,0,A,alive\nb,Q,0,=B,alive\n")
    assert invoke(main, tmp_path / "in", "-o", tmp_path / "out", "--patients", tmp_path / "t.csv").exit_code == 1
    first, second = csv.DictReader((tmp_path / "out/cases.csv").read_text().splitlines())
    assert "same pixels as b.tif of Q" in first["cause"] and "same pixels as a.tif of P" in second["cause"]
    assert (first["Arm"], second["Arm"], first["status"], first["table_status"]) == ("A", "'=B", "incomplete", "alive")


def test_a_laboratory_goes_from_its_table_to_cases_and_edits_run_no_model(tmp_path, monkeypatch):
    slides = tmp_path / "slides"
    rois = tmp_path / "rois"
    slides.mkdir()
    rois.mkdir()
    for seed, name in enumerate("abn"):
        save_tiff(slides / f"{name}.tif", Phantom(seed, even_cellularity=80).render((0, 0), (768, 512), 0.5))
    labelled(rois / "a.json", ("Tumour bed", "", (0, 0, 256, 512)))
    out = tmp_path / "out"
    table = tmp_path / "patients.csv"

    def run(lines, status=0):
        table.write_text(f"{HEADER}\n{lines}".replace(",", ";"), encoding="utf-8-sig")
        assert (
            invoke(main, slides, "-o", out, "--roi", rois, "--patients", table, "--device", "cpu").exit_code == status
        )
        return list(csv.DictReader((out / "cases.csv").read_text("utf-8-sig").splitlines()))

    (case,) = run("a,=<b>Zoë,,,,5,0\nb,=<b>Zoë\nn,=<b>Zoë,node")
    areas, percents = np.array([(row["bed_area_mm2"], row["bed_cellularity"]) for row in rows(out)[:2]], float).T
    assert float(case["cellularity"]) == pytest.approx(np.average(percents, weights=areas), abs=0.01)
    assert (case["patient"], case["is_estimate"], rows(out)[2]["bed_area_mm2"]) == ("'=<b>Zoë", "1", "")
    page = (out / case["page"]).read_text("utf-8")
    assert "an estimate" in page and "&lt;b&gt;Zoë" in page and "../b.tif/report.html" in page

    monkeypatch.setattr(Scorer, "outputs", None)
    labelled(rois / "a.json", ("Tumour bed", "", (0, 0, 768, 512)), ("10%", "", (0, 0, 768, 512)))
    first, second = run("a,P1,,24,18,5,3,4\nn,P2,,,,0,0\nlost,P2", status=1)
    assert (first["rcb_index"][:5], first["rcb_class"], first["cellularity_origin"]) == ("3.031", "II", "corrected")
    assert second["cause"] == "lost is missing. Score it, or correct its row."
    assert (second["rcb_class"], bool(rows(out)[2]["bed_area_mm2"])) == ("", True)
    assert sorted(page.name for page in (out / "patients").iterdir()) == ["P1.html", "P2.html"]
    assert 'href="./patients/P1.html"' in (out / "index.html").read_text("utf-8")
    invoke(main, slides, "-o", out, "--device", "cpu")
    assert ",corrected," not in (out / "cases.csv").read_text().partition("\n")[2]
