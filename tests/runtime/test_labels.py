"""What the words on a pathologist's areas mean."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from dbx_edge.runtime import InputError
from dbx_edge.runtime.bundle import PAPER_CLASSES, TileClass
from dbx_edge.runtime.measurements import Meaning, Shape, read_label, read_roi, roi_of
from dbx_edge.runtime.measurements.annotations.meanings import WORDS, words_in
from dbx_edge.runtime.results.writers.geojson import areas_as_geojson
from dbx_edge.runtime.service.edits import Editor, Stroke, by_id
from dbx_edge.runtime.slides import TileGrid

MODEL = SimpleNamespace(classes=PAPER_CLASSES, cutoffs=(0, 30, 70))
GRID = TileGrid((4096, 4096), (256, 256), (0.5, 0.5))
BED = shapely.box(0, 0, 1000, 1000)
INNER = shapely.box(100, 100, 300, 300)
APART = shapely.box(2000, 0, 2500, 500)


def reading(text, model=MODEL):
    """Of a label, or of `label | name`."""
    label, _, name = text.partition(" | ")
    return read_label(Shape(name or "Annotation 3", label or None, BED), "a.xml", model)


def roi(*areas):
    return roi_of([Shape("shape 1", label, area) for label, area in areas], "a.xml", "a.svs", GRID, MODEL)


def roi_in(file, text):
    file.write_text(text, encoding="utf-8")
    return read_roi(file, "a.svs", GRID, (0, 0), MODEL)


def feature(area, label, **properties):
    return {"geometry": shapely.geometry.mapping(area), "properties": {"classification": label, **properties}}


MEANT = {
    Meaning.UNSAID: ["", "30", "Region 0", "Layer 1", "Polygon", "ROI_2", "_0", "_1", "Annotation Group 0"],
    Meaning.TUMOUR: ["Tumor", "TUMOURS", "metastases", "residual carcinoma", "Tumor | left upper focus", "Tumor | _2"],
    Meaning.BED: ["tumorbed", "Tumor_bed (final)", "Tumor | Tumour beds", "Tumour bed | IDC", "Tumour bed B"],
    Meaning.LEFT_OUT: [
        *("Tumor | exclude", "Tumor | fold", "Tumor: Artifacts", "pen marks", "out-of-focus", "_2", "Whatever*"),
        *("Ignore* | necrosis", "Ignore* | torn near the tumour bed, 5%"),
    ],
    Meaning.IN_SITU: ["Tumor: DCIS", "Tumor | LCIS", "Ductal carcinoma in-situ", "high grade DCIS", "non-invasive"],
    Meaning.INVASIVE: ["IDC", "Tumor: ILC", "Invasive lobular carcinoma, grade 2"],
    Meaning.SEPARATE: ["separate tumor", "Separate focus", "separate foci", "Tumor | second tumour"],
    Meaning.DEPOSIT: ["Deposit 2", "metastasis", "Macro-metastasis", "ITCs", "Tumor | micrometastasis"],
    Meaning.NOT_BED: ["Stroma", "TILs", "TIL-S", "Immune cells", "tumour necrosis", "not tumor bed", "Hemorrhage"],
}


@pytest.mark.parametrize("meaning", MEANT)
def test_labels_mean_what_a_pathologist_means(meaning):
    found = {text: (reading(text).meaning, reading(text).score) for text in MEANT[meaning]}
    assert found == dict.fromkeys(MEANT[meaning], (meaning, None))


def test_no_phrase_of_the_table_is_hidden_by_another():
    for meaning, phrases in WORDS.items():
        for phrase in phrases.split(","):
            assert [word.meaning for word in words_in(phrase)] == [meaning], phrase


@pytest.mark.parametrize(
    ("text", "percent"),
    [
        *(
            (text, 30)
            for text in ("30%", "30 per cent", "TB30", "tumour cellularity = 30", "Tumor | 30 %", "low | 30%")
        ),
        ("Tumour bed 40%", 40),
        ("DCIS cellularity 40%", 40),
        (".5%", 0.5),
        ("High cellularity", 85),
        ("Tumor: medium", 50),
        ("No residual tumor", 0),
        ("normal stroma", 0),
        ("healthy | 0%", 0),
    ],
)
def test_a_percentage_counts_alone_or_beside_a_word_for_cellularity_or_the_bed(text, percent):
    assert reading(text).score.percent == percent


REFUSED = {
    "may not be the tumour's cellularity": [
        *("Stroma 80%", "no tumour 100%", "Necrosis 30%", "TILs 60%", "50% DCIS", "IDC 70%", "DCIS high"),
        *("Stroma | 80%", "80% | stroma", "stromal cellularity 20%", "Ignore* | 30%", "deposit 10%"),
    ],
    "contradict each other": [
        *("Tumor | healthy", "healthy | Tumour bed", "Tumour bed | exclude", "Ignore* | Tumour bed", "IDC | DCIS"),
        *("Stroma | tumour", "30% | 40%", "high | 10%", "low | high", "Tumor: Negative"),
    ],
    "is unknown": [
        *(
            "ER 90%",
            "Ki67",
            "helthy",
            "not DCIS",
            "Tumor?",
            "DCIS + IDC",
            "肿瘤",
            "N",
            "Tumor | exlude",
            "second focus",
        ),
        *("Tumour bed | ER 90%", "Stroma | beside a fold", "healthy | probably tumour", "Liver | Tumour bed"),
        "**Tumor**",
    ],
    "one number": ["10-20%", "<5%", "%", "30% 40%", "Cellularity 10 to 20"],
    "0 to 100": ["-5%", "101%", "TB 0.3"],
    "gives no cellularity": ["Cellularity", "Cellularity | 30"],
}


@pytest.mark.parametrize(("cause", "text"), [(cause, text) for cause, texts in REFUSED.items() for text in texts])
def test_what_is_not_understood_is_refused(cause, text):
    with pytest.raises(InputError, match=rf"^The area '.+' in a\.xml is labelled .*{cause}"):
        reading(text)


def test_a_refusal_names_the_area_the_word_and_those_that_would_do_even_beside_a_bed():
    with pytest.raises(InputError, match=r"'shape 1'.*word 'tisue' is unknown.*`Tumour bed`.*`deposit`.*`low`"):
        roi(("Tumour bed", BED), ("normal tisue", INNER))
    assert roi(("Tumour bed", BED), ("ask Dr Rao", shapely.Point(5, 5))).outline_px.equals(BED)


def test_free_text_beside_a_label_that_says_all_is_named_and_changes_nothing():
    found = roi_of([Shape("drawn by Dr Rao", "Tumour bed", BED)], "a.xml", "a.svs", GRID, MODEL)
    assert found.outline_px.equals(BED)
    assert "count by their labels, in a.xml: drawn by Dr Rao (Tumour bed)" in found.notices[0]


@given(st.lists(st.sampled_from([*"%*:.,-<5 ", "٣", "²", "tb", "bed", "low", "no", "DCIS", "fat", " | "]), max_size=8))
def test_any_text_is_read_or_refused(parts):
    try:
        score = reading("".join(parts)).score
    except InputError:
        return
    assert score is None or 0 <= score.percent <= 100


def test_a_models_own_classes_are_words_too():
    classes = (TileClass(name="other", cellularity=0), TileClass(name="class_1", cellularity=100))
    model = SimpleNamespace(classes=classes, cutoffs=None)
    assert [reading(text, model).score[:2] for text in ("Other", "class_1", "80%")] == [(0, 0), (100, 1), (80, 1)]
    binary = SimpleNamespace(classes=(classes[0], TileClass(name="Tumor", cellularity=100)), cutoffs=None)
    assert [reading(text, binary).score.percent for text in ("Tumor", "Tumor | 20%")] == [100, 20]
    assert reading("Tumor | Tumour bed", binary) == reading("Tumour bed")
    with pytest.raises(InputError, match=r"'low' is unknown.*`class_1`"):
        reading("low", model)


def test_a_model_without_cellularity_takes_outlines_and_no_scores():
    model = SimpleNamespace(classes=(TileClass(name="luminal"), TileClass(name="basal")), cutoffs=None)
    found = [reading(text, model) for text in ("basal", "DCIS", "healthy")]
    assert [own.meaning for own in found] == [Meaning.UNSAID, Meaning.TUMOUR, Meaning.NOT_BED]
    assert not any(own.score for own in found)


@pytest.mark.parametrize(
    ("label", "field"), [("DCIS", "all_in_situ_px"), ("second tumor", "separate_px"), ("ITC", "deposits_px")]
)
def test_what_is_not_this_invasive_tumour_never_widens_the_bed_and_is_saved(label, field, tmp_path):
    assert not roi((label, APART)).is_bed
    first = roi(("Tumor", BED), (label, APART), ("40%", APART))
    again = roi_in(tmp_path / "a.geojson", areas_as_geojson(first.areas, (0, 0)).decode())
    for found in (first, again, roi_of(first.areas, "a", "a", GRID, MODEL)):
        assert found.outline_px.equals(BED)
        assert getattr(found, field).equals(APART)
        assert found.in_situ_px.is_empty


def test_a_score_for_tumour_widens_an_implied_bed():
    assert roi(("Tumor", BED), ("40%", APART)).outline_px.equals(BED.union(APART))


def test_areas_that_are_read_again_are_the_same_areas():
    shapes = [Shape("Tumour bed 40%", "Tumor", BED), Shape("DCIS cellularity 20%", "Tumor", INNER)]
    first = roi_of(shapes, "a", "a", GRID, MODEL)
    assert [area.label for area in first.areas] == ["Tumour bed", "in situ", "40%", "20%"]
    assert roi_of(first.areas, "a", "a", GRID, MODEL).areas == first.areas


def test_the_models_separate_focus_is_no_pathologists_word(tmp_path):
    def handed_back(label):
        bed = feature(BED, "Tumour bed", measurements={"area_mm2": 0.25})
        focus = feature(APART, label, name="Separate focus (corrected)", measurements={"area_mm2": 0.0625})
        return roi_in(tmp_path / "a.geojson", json.dumps([bed, focus]))

    unchanged = handed_back("Separate focus")
    assert (unchanged.is_bed, unchanged.separate_px.area) == (True, 0)
    confirmed = handed_back("separate tumour")
    assert (confirmed.is_bed, confirmed.separate_px.area) == (False, APART.area)
    assert [own.score.label for own in handed_back("healthy").overrides] == ["healthy"]


def test_the_files_of_earlier_releases_are_understood():
    files = list((Path(__file__).parents[1] / "released").rglob("*.geojson"))
    scores = {own.score.label for file in files for own in read_roi(file, "a", GRID, (0, 0), MODEL).overrides}
    assert scores >= {"healthy", "60%"}


@pytest.mark.parametrize("derived", [{"name": "Tumor: DCIS"}, {"names": ["Tumor", "DCIS"]}])
def test_qupaths_derived_class_keeps_its_meaning(derived, tmp_path):
    found = roi_in(tmp_path / "a.geojson", json.dumps([feature(BED, "Tumor"), feature(INNER, derived)]))
    assert (found.outline_px.area, found.in_situ_px.area) == (BED.area, INNER.area)


def points(tag, area):
    return "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in area.exterior.coords)


def test_camelyons_third_group_is_a_hole_and_its_third_shape_is_not(tmp_path):
    drawn = [("_2", "_0", BED), ("_2", "None", APART), ("_0", "_2", INNER)]
    text = "".join(
        f'<Annotation Name="{name}" Type="Polygon" PartOfGroup="{group}">{points("Coordinate", area)}</Annotation>'
        for name, group, area in drawn
    )
    found = roi_in(tmp_path / "a.xml", f"<ASAP_Annotations>{text}</ASAP_Annotations>")
    assert found.outline_px.equals(BED.union(APART).difference(INNER))


def test_a_regions_text_does_not_hide_its_layer_in_imagescope(tmp_path):
    text = "".join(
        f'<Annotation Name="{layer}"><Region Text="1">{points("Vertex", area)}</Region></Annotation>'
        for layer, area in (("Tumor", BED), ("Exclude", INNER))
    )
    assert roi_in(tmp_path / "a.xml", f"<Annotations>{text}</Annotations>").outline_px.equals(BED.difference(INNER))


def test_a_score_drawn_on_the_review_page_leaves_separate_tumours_and_deposits():
    areas = roi(("separate tumour", INNER), ("deposit", APART)).areas
    stroke = Stroke(tool="percent", percent=10, points=[(0, 0), (3000, 0), (3000, 3000), (0, 3000)])
    after = Editor(SimpleNamespace(grid=GRID), by_id(areas), None).drawn(stroke, None).areas
    found = roi_of(after, "a", "a", GRID, MODEL)
    assert (found.separate_px.area, found.deposits_px.area) == (INNER.area, APART.area)
