import csv
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage, special

from dbx_edge.runtime.cli.reporters import TextReporter
from dbx_edge.runtime.kinds import Glands
from dbx_edge.runtime.kinds.csv_columns import decimals, lines, words
from dbx_edge.runtime.kinds.malignancy import DOUBT_COLOUR
from dbx_edge.runtime.patients import SlideRecord, read_case_table
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import ResultFolder, result_of
from dbx_edge.runtime.results.slide_figures import figures_of
from dbx_edge.runtime.results.writers.cohort_page import page_cells
from dbx_edge.runtime.results.writers.cohort_table import cohort_row
from dbx_edge.runtime.scoring import Arrival
from dbx_edge.runtime.slides import TileGrid
from dbx_edge.runtime.stream.live_scores import LiveScores
from tests.runtime.cohorts import work_out
from tests.runtime.judged import BENIGN, LEANING, LIKELY, SURE, UNSURE, judged
from tests.runtime.test_roi import labelled

SMALL = TileGrid((5 * 256, 4 * 256), (256, 256))


def boxes(result):
    return [(place["reason"], *(np.array(place["box_px"]) // 256)) for place in result.summary()["places_to_check"]]


def rows_of(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


@given(arrays(np.float32, (2, 4, 5), elements=st.floats(0, 1, width=32)))
def test_a_tiles_malignancy_is_of_the_epithelium_in_a_window_of_two_tiles(drawn):
    epithelium = 10 + 80 * drawn[0]
    logits = 10 * drawn[1] - 5
    window = np.outer([1, 2, 1], [1, 2, 1])
    total, weight = (ndimage.correlate(own, window, mode="constant") for own in (epithelium * logits, epithelium))
    ours = Glands(epithelium.ravel(), logits.ravel()).in_context(SMALL, np.arange(20)).malignancy
    np.testing.assert_allclose(ours, special.expit(total / weight).ravel(), atol=2e-3)


def test_the_mirror_images_of_a_sliver_do_not_sway_the_tile_beside_it():
    grid = TileGrid((256, 256 + 10), (256, 256))
    judgement = Glands(np.float32([30, 60]), np.float32([4, -8])).in_context(grid, np.arange(2))
    np.testing.assert_allclose(judgement.malignancy, special.expit(4), atol=2e-3)


def test_epithelium_that_leans_to_malignant_is_doubtful_if_it_is_large_or_joined_to_doubt():
    small = (2, 2, 2, 2, LEANING)
    assert (judged(small).finding, judged(small).doubtful.max()) == ("no_tumour", 0)
    assert boxes(judged((12, 12, 4, 4, LEANING), small)) == [("doubtful", 12, 12, 4, 4)]
    assert boxes(judged(small, (4, 2, 1, 2, LIKELY))) == [("doubtful", 2, 2, 3, 2)]
    assert boxes(judged((2, 2, 2, 2, 1e-4), (4, 2, 2, 2, LIKELY))) == [("doubtful", 4, 2, 2, 2)]


def test_benign_glands_are_no_tumour_and_their_cells_are_benign():
    result = judged((2, 2, 6, 6, BENIGN))
    assert (result.finding, result.mean_cellularity, result.tumour_bed, boxes(result)) == ("no_tumour", 0, None, [])
    assert result.summary()["cells"]["counts"] == {"tumour": 0, "benign": 144, "lymphocyte": 0, "stroma": 0}


def test_doubt_starts_no_bed_and_is_listed_with_the_most_suspect_first():
    result = judged((1, 1, 3, 3, UNSURE), (12, 12, 3, 3, LIKELY), (20, 1, 1, 1, SURE))
    assert (result.finding, result.tumour_bed) == ("doubtful", None)
    assert boxes(result) == [("doubtful", 12, 12, 3, 3), ("doubtful", 1, 1, 3, 3), ("speck", 20, 1, 1, 1)]
    assert result.summary()["doubtful_mm2"] == pytest.approx(18 * 0.4 * 0.128**2)
    assert "doubtful-places" in [notice.code for notice in result.notices]


def test_wide_doubt_is_cut_into_places_of_one_view_and_a_speck_in_it_does_not_rename_it():
    result = judged((2, 2, 20, 4, UNSURE), (4, 3, 1, 1, 0.999))
    assert result.summary()["specks"] == 1
    assert boxes(result) == [("doubtful", 2, 2, 10, 4), ("doubtful", 12, 2, 10, 4)]


def test_doubt_stretches_no_bed_but_counts_inside_one():
    ring = [(2, 2, 9, 2, SURE), (2, 9, 9, 2, SURE), (2, 2, 2, 9, SURE), (9, 2, 2, 9, SURE)]
    alone = judged(*ring)
    result = judged(*ring, (5, 5, 3, 3, UNSURE), (12, 2, 4, 4, LIKELY))
    assert (result.finding, result.tumour_bed.diameters_mm) == ("tumour", alone.tumour_bed.diameters_mm)
    gain = result.tumour_bed.mean_cellularity - alone.tumour_bed.mean_cellularity
    assert gain == pytest.approx(9 * 20 / 81, abs=0.05)
    assert boxes(result) == [("doubtful", 12, 2, 4, 4)]


def test_a_bed_that_doubt_could_change_is_stated_as_a_range_wherever_it_is_stated(tmp_path, capsys):
    sliver = (1, 1, 4, 2, SURE)
    result = judged(sliver, (6, 6, 12, 12, 0.35))
    least, most = judged(sliver).tumour_bed, judged(sliver, (6, 6, 12, 12, SURE)).tumour_bed
    summary = result.typed_summary
    assert result.tumour_bed.diameters_mm == least.diameters_mm
    assert np.allclose(summary.bed_range.diameters_mm, np.transpose([least.diameters_mm, most.diameters_mm]))
    assert summary.bed_range.mean_cellularity == pytest.approx((most.mean_cellularity, 40))
    row = cohort_row(SlideRecord(slide="a.svs", status="complete"), summary)
    assert (row["bed_is_uncertain"], row["bed_with_doubt_area_mm2"]) == (1, pytest.approx(most.area_mm2))
    result.save(tmp_path)
    job = SimpleNamespace(slide=SimpleNamespace(path=tmp_path, name="a.svs"), folder=tmp_path)
    TextReporter().finished(SimpleNamespace(job=job, summary=summary, resumed=True, cause=None, others=()))
    lengths = f"{least.diameters_mm[0]:.2f} to {most.diameters_mm[0]:.2f}"
    assert f"<b>{lengths} mm</b>" in (tmp_path / "report.html").read_text()
    assert lengths in page_cells(row) and lengths in capsys.readouterr().out


def test_a_rim_of_doubt_leaves_the_bed_one_figure():
    summary = judged((2, 2, 16, 16, UNSURE), (3, 3, 14, 14, 0.9999)).typed_summary
    assert summary.beds_with_doubt and summary.bed_range is None


def test_an_outline_settles_the_beds_size_and_a_correction_its_cellularity(tmp_path):
    result = judged((2, 2, 6, 6, UNSURE), (16, 16, 6, 6, UNSURE))
    box = (640, 640, 1024, 1024)
    bed = ("Tumour bed", "", box)
    drawn = result.with_roi(labelled(tmp_path / "a.json", bed)).typed_summary.bed_range
    assert (np.ptp(drawn.diameters_mm, axis=1).max(), drawn.mean_cellularity) == (0, pytest.approx((0, 40)))
    half = result.with_roi(labelled(tmp_path / "a.json", bed, ("10%", "", (640, 640, 512, 1024)))).typed_summary
    assert half.bed_range.mean_cellularity == pytest.approx((5, 25))
    whole = result.with_roi(labelled(tmp_path / "a.json", bed, ("10%", "", box))).typed_summary
    assert (whole.beds_with_doubt, whole.bed_range) == ([], None)


def test_a_slide_is_not_cleared_while_tissue_is_left_out_or_its_figures_are_unusable():
    result = judged((2, 2, 6, 6, BENIGN), blurred=[300])
    assert (result.status, result.finding, boxes(result)) == ("complete", "doubtful", [("left_out", 12, 12, 1, 1)])
    assert dataclasses.replace(judged(), arrival=Arrival(seems_swapped=True)).finding == "doubtful"


@pytest.mark.parametrize(("label", "finding"), [("healthy", "no_tumour"), ("50%", "tumour"), ("in situ", "tumour")])
def test_a_pathologists_mark_around_its_cells_settles_a_place(label, finding, tmp_path):
    area = labelled(tmp_path / "a.geojson", (label, "", (256 + 40, 256 + 40, 3 * 256 - 80, 3 * 256 - 80)))
    result = judged((1, 1, 3, 3, LIKELY)).with_roi(area)
    assert (result.finding, boxes(result), result.doubtful.max()) == (finding, [], 0)


def test_a_mark_on_a_part_of_a_doubtful_tile_does_not_make_the_rest_tumour(tmp_path):
    area = labelled(tmp_path / "a.geojson", ("healthy", "", (256, 256, 128, 3 * 256)))
    assert judged((1, 1, 3, 3, LIKELY)).with_roi(area).finding == "doubtful"


def test_doubt_in_a_drawn_bed_with_tumour_does_not_speak_of_clearing_the_slide(tmp_path):
    bed = labelled(tmp_path / "a.geojson", ("Tumour bed", "", (0, 0, 16 * 256, 16 * 256)))
    result = judged((1, 1, 4, 4, SURE), (11, 11, 3, 3, UNSURE)).with_roi(bed)
    (text,) = (notice for notice in result.notices if notice.code == "doubtful-places")
    assert result.finding == "tumour"
    assert text.endswith("is benign or malignant. Look at it.")


def test_a_drawn_bed_is_not_cleared_while_a_speck_lies_in_it_or_tumour_beside_it(tmp_path):
    bed = labelled(tmp_path / "a.geojson", ("Tumour bed", "", (0, 0, 8 * 256, 8 * 256)))
    results = [judged(*patches).with_roi(bed) for patches in ([], [(3, 3, 1, 1, SURE)], [(12, 12, 3, 3, SURE)])]
    assert [(result.finding, boxes(result)) for result in results] == [
        ("no_tumour", []),
        ("doubtful", [("speck", 3, 3, 1, 1)]),
        ("doubtful", [("outside", 12, 12, 3, 3)]),
    ]


def test_a_patient_gets_no_class_0_while_a_doubtful_place_is_unreviewed(tmp_path):
    (tmp_path / "t.csv").write_text("slide,patient,positive_nodes,no_residual_invasive\na.svs,P1,0,yes\n")

    def case(result):
        slide = SlideRecord(slide="a.svs", status="complete", figures=figures_of(result.typed_summary))
        return work_out(read_case_table(tmp_path / "t.csv", SILENT), [slide])[0]

    assert case(judged((1, 1, 3, 3, BENIGN))).rcb_class == "0"
    withheld = case(judged((1, 1, 3, 3, UNSURE)))
    assert withheld.rcb_class is None and "doubtful places on a.svs" in withheld.causes[0]


def test_the_files_give_doubt_its_columns_and_its_colour_and_the_scores_keep_it(tmp_path):
    result = judged((1, 1, 3, 3, LIKELY), (12, 12, 2, 2, BENIGN))
    result.save(tmp_path)
    assert sorted({round(float(row["doubtful"])) for row in rows_of(tmp_path / "tiles.csv")}) == [0, 40]
    cells = {(row["class"], round(float(row["malignancy"]), 2)) for row in rows_of(tmp_path / "cells.csv")}
    assert cells == {("tumour", LIKELY), ("benign", BENIGN)}
    picture = np.asarray(Image.open(tmp_path / "heatmap.png"), float)
    assert np.mean(np.abs(picture - (0.8 * np.array(DOUBT_COLOUR) + 0.2 * 177)).max(axis=2) < 4) > 0.004
    folder = ResultFolder(tmp_path)
    assert boxes(result_of(folder.scores(folder.read()), None)) == boxes(result) != []


def test_the_heatmap_frames_a_speck_that_is_to_be_checked(tmp_path):
    def framed(*patches):
        judged(*patches).save(tmp_path / str(len(patches)))
        picture = np.asarray(Image.open(tmp_path / str(len(patches)) / "heatmap.png"))
        return (picture == (213, 94, 0)).all(axis=2).sum()

    assert framed((1, 1, 4, 4, SURE)) == 0
    assert framed((1, 1, 4, 4, SURE), (20, 12, 1, 1, SURE)) > 15 * 15


@given(
    st.permutations(range(20)), st.lists(st.sampled_from(["left out", "stroma", "glands"]), min_size=20, max_size=20)
)
def test_a_live_score_is_settled_once_and_as_soon_as_all_that_it_depends_on_has_come(order, kinds):
    live = LiveScores(SMALL)
    told = []
    arrived = np.zeros(20, bool)
    for index in order:
        if kinds[index] == "left out":
            live.add_left_out(index)
        else:
            live.add_scored([index], np.array([kinds[index] == "glands"]))
        arrived[index] = True
        told += live.take_settled().tolist()
        surrounded = ndimage.minimum_filter(arrived.reshape(4, 5), 3, mode="nearest").ravel()
        ready = np.equal(kinds, "glands") & surrounded
        assert sorted(told) == np.flatnonzero(ready).tolist()


def test_a_tile_that_is_scanned_again_has_its_neighbours_settled_again():
    live = LiveScores(SMALL)
    live.add_scored(range(20), np.arange(20) != 1)
    live.take_settled()
    live.add_scored([0], np.array([True]))
    assert live.take_settled().tolist() == [0, 5, 6]


@given(arrays(np.float32, st.integers(1, 20), elements=st.floats(0, 2**20, width=32)), st.sampled_from([1, 3]))
def test_columns_are_formatted_as_python_formats_them(values, places):
    values = np.abs(values)
    kinds = np.arange(len(values)) % 2
    expected = "".join(
        f"{value:.{places}f},{('a', 'bcd')[k]}\n" for value, k in zip(values.tolist(), kinds, strict=True)
    )
    assert lines([decimals(values, places), words(("a", "bcd"), kinds)]).decode() == expected
