"""`dbx-run --dicom`, read back with other code than that which wrote it, and held to what Slim needs to show it."""

import csv
import json
import shutil
import subprocess
import warnings
from contextlib import closing
from types import SimpleNamespace

import highdicom as hd
import numpy as np
import pydicom
import pytest
import shapely

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle import Bundle, Output
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.cohort import change_tissue
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.kinds.answers import CELL
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import OutputFolder, ResultFolder, as_seen
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.dicom import SourceImage
from dbx_edge.runtime.results.writers.dicom.cells import write_cells
from dbx_edge.runtime.results.writers.dicom.parametric_map import write_map
from dbx_edge.runtime.results.writers.dicom.report import _one_ring, write_report
from dbx_edge.runtime.service.board import Board
from dbx_edge.runtime.service.desk import Desk, NewSignature
from dbx_edge.runtime.service.people import Person
from dbx_edge.runtime.slides import TileGrid, list_slides
from tests.runtime.dicom_slides import NAME, ORIGIN_MM, PATIENT_ID, item, save_dicom_slide
from tests.runtime.hosts import InProcess
from tests.samples import corners, invoke, save_tiff, sedeen

MPP = (0.5, 0.52)
PIXELS = np.pad(
    Phantom(3, even_cellularity=70).render((0, 0), (768, 492), 0.5), ((0, 246), (256, 0), (0, 0)), constant_values=245
)
FILES = ("cellularity.dcm", "measurements.dcm", "cells.dcm")
NOTHING_FOUND = SimpleNamespace(bed=None, findings=None, roi=None)


@pytest.fixture(scope="module")
def exported_to(tmp_path_factory):
    root = tmp_path_factory.mktemp("dicom")
    save_dicom_slide(root / "slide", PIXELS, MPP)
    assert invoke(main, root / "slide", "-o", root / "out").exit_code == 0
    assert not list((root / "out").rglob("*.dcm/*.dcm"))
    assert invoke(main, root / "slide", "-o", root / "out", "--dicom").exit_code == 0
    return root / "out/a.dcm"


@pytest.fixture(scope="module")
def summary(exported_to):
    return Summary.model_validate_json((exported_to / "summary.json").read_text())


@pytest.fixture
def source(exported_to):
    return SourceImage(SimpleNamespace(name="a.dcm", members=[exported_to.parent.parent / "slide/b.dcm"]))


def table(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def in_pixels(points_mm):
    """The slide's origin is the middle of its first pixel, and its rows run along -y."""
    return (np.subtract(ORIGIN_MM, np.asarray(points_mm)[:, :2])[:, ::-1] * 1e3) / MPP + 0.5


def named(parent, code):
    """As Slim looks for content: among the direct children only."""
    return [child for child in parent.ContentSequence if child.ConceptNameCodeSequence[0].CodeValue == code]


def groups_in(file):
    (measurements,) = named(pydicom.dcmread(file), "126010")
    return named(measurements, "125007")


def region_of(group):
    (region,) = named(group, "111030")
    assert (region.ValueType, region.GraphicType) == ("SCOORD3D", "POLYGON")
    return in_pixels(np.reshape(region.GraphicData, (-1, 3)))


def codes_of(group):
    return {child.ConceptCodeSequence[0].CodeMeaning for child in group.ContentSequence if child.ValueType == "CODE"}


def percents_of(image):
    """NaN outside the first mapping."""
    stored = image.get_total_pixel_matrix(apply_real_world_transform=False)
    mapping = image.SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence[0]
    percents = stored * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept
    return np.where(stored >= mapping.RealWorldValueFirstValueMapped, percents, np.nan)


def test_the_map_has_each_tiles_score_in_its_place_and_none_for_glass(exported_to):
    image = hd.imread(exported_to / "cellularity.dcm")
    percents = percents_of(image)
    places = np.argwhere(np.ones(percents.shape))[:, ::-1]
    x, y = in_pixels(hd.spatial.PixelToReferenceTransformer.for_image(image, for_total_pixel_matrix=True)(places)).T
    tiles = table(exported_to / "tiles.csv")
    expected = np.full(percents.size, np.nan)
    for tile in tiles:
        left, top = int(tile["minx"]), int(tile["miny"])
        expected[(left <= x) & (x < left + 256) & (top <= y) & (y < top + 246)] = float(tile["cellularity"])
    assert len(tiles) == 6 and np.isnan(expected).any()
    assert percents.ravel() == pytest.approx(expected, abs=0.006, nan_ok=True)


def test_the_map_lies_right_if_stretched_from_the_slides_corner_by_one_whole_number(exported_to):
    """Slim places it so, whatever its origin and its columns' spacing."""
    image = hd.imread(exported_to / "cellularity.dcm")
    factor = round(image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing[0] * 1e3 / MPP[1])
    ends = np.array([(0, 0), (image.TotalPixelMatrixColumns - 1, image.TotalPixelMatrixRows - 1)])
    middles = hd.spatial.PixelToReferenceTransformer.for_image(image, for_total_pixel_matrix=True)(ends)
    assert in_pixels(middles) == pytest.approx((ends + 0.5) * factor, abs=0.01)
    assert ((ends[1] + 1) * factor >= PIXELS.shape[1::-1]).all()


def test_no_score_is_drawn_far_from_0_percent_and_the_legend_is_true(source, summary, tmp_path):
    """Slim spreads its colours over the window, and labels their ends with the range of all mappings."""
    grid = TileGrid((1000, 200), (256, 256), MPP)
    slide = SimpleNamespace(grid=grid, scored=(1, 2, 3), cellularity=np.array([0, 40, 100], np.float32))
    write_map(source, slide, summary, tmp_path / "map.dcm")
    image = hd.imread(tmp_path / "map.dcm")
    assert percents_of(image) == pytest.approx(np.array([[np.nan, 0, 40, 100]]), nan_ok=True)
    shared = image.SharedFunctionalGroupsSequence[0]
    window = shared.FrameVOILUTSequence[0]
    (stored,) = image.get_total_pixel_matrix(apply_real_world_transform=False)
    along_palette = (stored - window.WindowCenter) / window.WindowWidth + 0.5
    ends = [
        end * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept
        for mapping in shared.RealWorldValueMappingSequence
        for end in (mapping.RealWorldValueFirstValueMapped, mapping.RealWorldValueLastValueMapped)
    ]
    assert along_palette[0] == 0 and along_palette[1] > 0.15
    assert np.interp(along_palette[1:], (0, 1), (min(ends), max(ends))) == pytest.approx([0, 40, 100])


def test_the_report_has_the_beds_outline_and_figures(exported_to, summary):
    report = hd.sr.srread(exported_to / "measurements.dcm")
    tissue, group = report.content.get_planar_roi_measurement_groups()
    bed = summary.tumour_bed
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    figures = [measurement.value for measurement in (*tissue.get_measurements(), *group.get_measurements())]
    of_tissue = [summary.mean_cellularity, summary.scored_area_mm2]
    assert figures == pytest.approx([*of_tissue, bed.area_mm2, *bed.diameters_mm, bed.mean_cellularity], abs=1e-4)
    drawn = shapely.geometry.shape(json.loads((exported_to / "tiles.geojson").read_text())["features"][0]["geometry"])
    assert shapely.Polygon(in_pixels(group.roi.value)).hausdorff_distance(drawn) < 0.05
    assert shapely.Polygon(in_pixels(tissue.roi.value)).bounds == pytest.approx((256, 0, 1024, 492), abs=0.05)
    assert summary.notices[-1] in [element.value for element in report.iterall() if element.VR == "UT"]


def test_the_report_names_its_specimen_and_each_group_has_what_slim_reads(exported_to, source):
    report = pydicom.dcmread(exported_to / "measurements.dcm")
    assert named(report, "121024")[0].ConceptCodeSequence[0].CodeValue == "121027"
    assert source.data.SpecimenDescriptionSequence[0].SpecimenUID == named(report, "121039")[0].UID
    assert [named(report, code)[0].TextValue for code in ("121041", "111700")] == ["Block 2", "S1"]
    for group in groups_in(exported_to / "measurements.dcm"):
        assert named(group, "112040") and named(group, "121071") and named(group, "111001")
        assert named(group, "111030")[0].ReferencedFrameOfReferenceUID == source.data.FrameOfReferenceUID
        assert {"Complete result", "For research only"} <= codes_of(group)
        # Slim would overwrite an Area or a Length.
        assert not named(group, "42798000") and not named(group, "410668003")


@pytest.mark.parametrize(("specimens", "identifiers"), [(0, []), (1, ["Unknown"]), (2, [])])
def test_a_report_of_bare_glass_has_a_region_and_names_only_a_sole_specimen(
    source, summary, tmp_path, specimens, identifiers
):
    source.data.SpecimenDescriptionSequence = [item(SpecimenUID=hd.UID(), SpecimenIdentifier="")] * specimens
    glass = SimpleNamespace(grid=TileGrid((1000, 200), (256, 256), MPP), scored=())
    write_report(source, glass, NOTHING_FOUND, summary, tmp_path / "none.dcm", tmp_path / "report.dcm")
    assert [own.TextValue for own in named(pydicom.dcmread(tmp_path / "report.dcm"), "121041")] == identifiers
    (group,) = groups_in(tmp_path / "report.dcm")
    assert shapely.Polygon(region_of(group)).bounds == pytest.approx((0, 0, 1000, 200), abs=0.05)


def test_the_cells_are_those_of_the_table(exported_to):
    groups, cells = hd.ann.annread(exported_to / "cells.dcm").get_annotation_groups(), table(exported_to / "cells.csv")
    assert {group.label for group in groups} == {cell["class"] for cell in cells}
    for group in groups:
        own = np.array([(float(cell["x"]), float(cell["y"])) for cell in cells if cell["class"] == group.label])
        assert in_pixels(np.vstack(group.get_graphic_data("3D"))) == pytest.approx(own, abs=0.06)
        assert group.algorithm_type.value == "AUTOMATIC"
        assert group.annotated_property_type == hd.sr.CodedConcept("84640000", "SCT", "Nucleus")


def test_points_with_a_models_own_names_are_cells_of_those_classes(source, summary, tmp_path):
    classes = ("CD8+ cell", "mitotic figure of any phase")
    built_in = Bundle.built_in().manifest
    outputs = (
        Output(name="tissue", kind="classes", shape=(len(built_in.classes),)),
        Output(name="marks", kind="points", shape=(2, 32, 32), classes=classes),
    )
    kinds = Kinds(built_in.model_copy(update={"graphs": (built_in.graphs[0].model_copy(update={"outputs": outputs}),)}))
    write_cells(source, np.array([(5, 6, 0, 0.9), (7, 8, 1, 0.6)], CELL), kinds, summary, tmp_path / "cells.dcm")
    groups = pydicom.dcmread(tmp_path / "cells.dcm").AnnotationGroupSequence
    for group, name in zip(groups, classes, strict=True):
        (structure,) = group.AnnotationPropertyTypeCodeSequence
        assert (group.AnnotationGroupLabel, structure.CodeValue) == (name, "4421005")
        assert structure.AnnotationPropertyTypeModifierCodeSequence[0].CodeMeaning == name


def test_slim_finds_the_map_and_the_cells_by_modality_frame_and_container(exported_to, source):
    for name, modality in (("cellularity.dcm", "OT"), ("cells.dcm", "ANN")):
        data = pydicom.dcmread(exported_to / name)
        assert (data.Modality, data.ContainerIdentifier) == (modality, "S1")
        assert data.FrameOfReferenceUID == source.data.FrameOfReferenceUID


def test_only_these_files_say_whose_slide_it_is_and_each_is_tied_to_it(exported_to):
    source = pydicom.dcmread(exported_to.parent.parent / "slide/b.dcm")
    for name in FILES:
        data = pydicom.dcmread(exported_to / name)
        assert (str(data.PatientName), data.StudyInstanceUID) == (NAME, source.StudyInstanceUID)
        assert {source.SOPInstanceUID, source.FrameOfReferenceUID} <= {e.value for e in data.iterall() if e.VR == "UI"}
        assert "by algorithm, research only" in data.SeriesDescription
    files = [file for file in exported_to.parent.rglob("*") if file.is_file()]
    assert {file.name for file in files if PATIENT_ID.encode() in file.read_bytes()} == set(FILES)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("name", FILES)
def test_the_validator_finds_no_error(exported_to, name):
    said = subprocess.run(["dciodvfy", exported_to / name], capture_output=True, text=True).stderr
    assert said and "Error" not in said


def test_a_bed_of_several_parts_keeps_its_area_as_one_polygon():
    area = shapely.box(0, 0, 10, 10).difference(shapely.box(2, 2, 4, 4)).union(shapely.box(20, 0, 25, 5))
    assert shapely.Polygon(_one_ring(area)).area == area.area


def test_an_outline_fits_its_attribute_with_the_lines_that_join_its_parts():
    circle = shapely.Point(0, 0).buffer(5000, quad_segs=2000)
    crumbs = shapely.MultiPolygon([shapely.Polygon([(x, 0), (x + 5, 0), (x, 5)]) for x in range(0, 12000, 10)])
    for area in (circle, crumbs):
        ring = _one_ring(area)
        assert len(ring) * 3 * 4 < 2**16
        assert shapely.Polygon(ring).bounds == pytest.approx(area.bounds, abs=1)


def test_a_slide_that_results_cannot_be_tied_to_gets_a_clear_message(tmp_path):
    save_dicom_slide(tmp_path / "slides", PIXELS, without=["FrameOfReferenceUID"])
    save_tiff(tmp_path / "slides/c.tif", PIXELS)
    done = invoke(main, tmp_path / "slides", "-o", tmp_path / "out", "--dicom")
    assert done.exit_code == 1
    assert "c.tif is not a DICOM slide" in done.output and "a.dcm lacks FrameOfReferenceUID" in done.output


@pytest.fixture(scope="module")
def outlined_to(tmp_path_factory):
    """One tile with a bed drawn all around it, on a slide whose dates are no dates."""
    root = tmp_path_factory.mktemp("outlined")
    (root / "bed.xml").write_text(sedeen([("polygon", "Tumour bed", corners(0, 0, 256, 246))]))
    with warnings.catch_warnings(action="ignore"):
        save_dicom_slide(root / "slide", PIXELS[:246, 256:512], MPP, PatientBirthDate="1970-01-02", StudyDate="0" * 8)
        assert invoke(main, root / "slide", "-o", root / "out", "--dicom", "--roi", root / "bed.xml").exit_code == 0
    return root / "out"


def test_a_date_that_is_no_date_is_left_empty_and_reaches_no_other_file(outlined_to):
    assert not [file for file in outlined_to.rglob("*") if file.is_file() and b"1970-01" in file.read_bytes()]


def test_a_drawn_bed_says_so_and_is_no_copy_of_the_tissues_region_which_slim_would_drop(outlined_to):
    tissue, bed = groups_in(outlined_to / "a.dcm/measurements.dcm")
    assert codes_of(bed) - codes_of(tissue) == {"Tumour bed", "Outlined by a person"}
    around, drawn = shapely.LinearRing(region_of(tissue)), shapely.LinearRing(region_of(bed))
    assert around.hausdorff_distance(drawn) < 0.05
    assert around.is_ccw != drawn.is_ccw


def test_the_report_is_verified_by_its_observer_for_as_long_as_the_slide_is_signed(exported_to, tmp_path):
    out = shutil.copytree(exported_to.parent, tmp_path / "out")
    file = out / exported_to.name / "measurements.dcm"
    unsigned = pydicom.dcmread(file)
    with closing(OutputFolder(out, SILENT)) as folder:
        desk = Desk(folder, Board(SILENT))
        asked = NewSignature(slide="a.dcm", seen=as_seen(folder.slide("a.dcm")), accepts_unchecked=True)
        desk.sign(asked, Person("Zoë O=Neil", has_own_token=True))
        signed = hd.sr.srread(file)
        validator = shutil.which("dciodvfy")
        said = subprocess.run([validator, file], capture_output=True, text=True).stderr if validator else ""
        desk.take_back(1, Person("Ben", has_own_token=True))

    (observer,) = signed.VerifyingObserverSequence
    assert (signed.VerificationFlag, observer.VerifyingObserverName.family_name) == ("VERIFIED", "Zoë O Neil")
    assert signed.ContentSequence == hd.sr.srread(exported_to / file.name).ContentSequence
    assert signed.SOPInstanceUID != unsigned.SOPInstanceUID
    assert "Error" not in said
    assert unsigned.VerificationFlag == pydicom.dcmread(file).VerificationFlag == "UNVERIFIED"
    assert "VerifyingObserverSequence" not in pydicom.dcmread(file)


def predecessors(report):
    series = (study.ReferencedSeriesSequence[0] for study in report.PredecessorDocumentsSequence)
    return [own.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for own in series]


def test_the_report_follows_an_edit_also_after_a_kill_and_names_all_that_it_replaces(exported_to, tmp_path):
    out = shutil.copytree(exported_to.parent, tmp_path / "out")
    slides = [exported_to.parents[1] / "slide"]
    file = out / "a.dcm/measurements.dcm"
    earlier = [pydicom.dcmread(file).SOPInstanceUID]
    with InProcess(out, slides=slides) as host:
        for x in (300, 0):
            host.http.post("/a.dcm/edits", json={"stroke": {"tool": "healthy", "points": corners(x, 0, 200, 200)}})
            edited = pydicom.dcmread(file)
            assert predecessors(edited) == earlier
            earlier.insert(0, edited.SOPInstanceUID)
    assert edited.SeriesDescription.startswith("CORRECTED")

    # A kill has come between the edits and the files.
    shutil.rmtree(out / "a.dcm")
    shutil.copytree(exported_to, out / "a.dcm")
    OutputFolder(out, SILENT, slides).close()
    assert pydicom.dcmread(file).SeriesDescription.startswith("CORRECTED")
    assert predecessors(pydicom.dcmread(file)) == earlier[-1:]


def test_a_slide_that_turns_out_to_be_a_node_keeps_its_objects_and_reports_its_deposits(exported_to, tmp_path):
    folder = ResultFolder(shutil.copytree(exported_to.parent, tmp_path / "out") / "a.dcm")
    (slide,) = list_slides([exported_to.parents[1] / "slide"]).slides
    summary = change_tissue(folder, True, slide, SILENT)

    assert {file.name for file in folder.path.glob("*.dcm")} == {file.name for file in exported_to.glob("*.dcm")}
    groups = hd.sr.srread(folder.path / "measurements.dcm").content.get_planar_roi_measurement_groups()
    assert summary.is_node
    assert [group.tracking_identifier for group in groups][:2] == ["Scored tissue", "Deposit 1"]
