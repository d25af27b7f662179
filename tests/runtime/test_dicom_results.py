"""`dbx-run --dicom`, read back with other code than that which wrote it."""

import csv
import json
import shutil
import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest
import shapely

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.results.writers.dicom.report import _one_ring
from tests.runtime.dicom_slides import NAME, ORIGIN_MM, PATIENT_ID, save_dicom_slide
from tests.samples import invoke, save_tiff

MPP = (0.5, 0.52)
PIXELS = np.pad(
    Phantom(3, even_cellularity=70).render((0, 0), (768, 492), 0.5), ((0, 246), (256, 0), (0, 0)), constant_values=245
)
FILES = ("cellularity.dcm", "measurements.dcm", "cells.dcm")


@pytest.fixture(scope="module")
def exported_to(tmp_path_factory):
    root = tmp_path_factory.mktemp("dicom")
    save_dicom_slide(root / "slide", PIXELS, MPP)
    assert invoke(main, root / "slide", "-o", root / "out").exit_code == 0
    assert not list((root / "out").rglob("*.dcm/*.dcm"))
    assert invoke(main, root / "slide", "-o", root / "out", "--dicom").exit_code == 0
    return root / "out/a.dcm"


def table(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def in_pixels(points_mm):
    """The slide's origin is the middle of its first pixel, and its rows run along -y."""
    return (np.subtract(ORIGIN_MM, np.asarray(points_mm)[:, :2])[:, ::-1] * 1e3) / MPP + 0.5


def test_the_map_has_each_tiles_score_in_its_place_and_none_for_glass(exported_to):
    image = hd.imread(exported_to / "cellularity.dcm")
    stored = image.get_total_pixel_matrix(apply_real_world_transform=False)
    mapping = image.SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence[0]
    places = np.argwhere(stored >= mapping.RealWorldValueFirstValueMapped)
    values = stored[*places.T] * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept
    middles = hd.spatial.PixelToReferenceTransformer.for_image(image, for_total_pixel_matrix=True)(places[:, ::-1])
    tiles = table(exported_to / "tiles.csv")
    assert len(tiles) == 6 < stored.size
    assert values == pytest.approx([float(tile["cellularity"]) for tile in tiles], abs=0.006)
    assert in_pixels(middles) == pytest.approx(
        np.array([(int(t["minx"]) + 128, int(t["miny"]) + 123) for t in tiles]), abs=0.01
    )


def test_the_report_has_the_beds_outline_and_figures(exported_to):
    summary, report = (
        json.loads((exported_to / "summary.json").read_text()),
        hd.sr.srread(exported_to / "measurements.dcm"),
    )
    (group,), bed = report.content.get_planar_roi_measurement_groups(), summary["tumour_bed"]
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    figures = [measurement.value for measurement in group.get_measurements()]
    assert figures == pytest.approx([bed["area_mm2"], *bed["diameters_mm"], bed["mean_cellularity"]], abs=1e-4)
    drawn = shapely.geometry.shape(json.loads((exported_to / "tiles.geojson").read_text())["features"][0]["geometry"])
    assert shapely.Polygon(in_pixels(group.roi.value)).hausdorff_distance(drawn) < 0.05
    assert all(
        notice in str([element.value for element in report.iterall() if element.VR == "UT"])
        for notice in summary["notices"][-1:]
    )


def test_the_cells_are_those_of_the_table(exported_to):
    groups, cells = hd.ann.annread(exported_to / "cells.dcm").get_annotation_groups(), table(exported_to / "cells.csv")
    assert {group.label for group in groups} == {cell["class"] for cell in cells}
    for group in groups:
        own = np.array([(float(cell["x"]), float(cell["y"])) for cell in cells if cell["class"] == group.label])
        assert in_pixels(np.vstack(group.get_graphic_data("3D"))) == pytest.approx(own, abs=0.06)
        assert group.algorithm_type.value == "AUTOMATIC"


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


def test_a_slide_that_results_cannot_be_tied_to_gets_a_clear_message(tmp_path):
    save_dicom_slide(tmp_path / "slides", PIXELS, without=["FrameOfReferenceUID"])
    save_tiff(tmp_path / "slides/c.tif", PIXELS)
    done = invoke(main, tmp_path / "slides", "-o", tmp_path / "out", "--dicom")
    assert done.exit_code == 1
    assert "c.tif is not a DICOM slide" in done.output and "a.dcm lacks FrameOfReferenceUID" in done.output


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_date_that_is_no_date_is_left_empty_and_reaches_no_other_file(tmp_path):
    save_dicom_slide(tmp_path / "slide", PIXELS[:256, 256:512], PatientBirthDate="1970-01-02", StudyDate="00000000")
    assert invoke(main, tmp_path / "slide", "-o", tmp_path / "out", "--dicom").exit_code == 0
    assert not [file for file in (tmp_path / "out").rglob("*") if file.is_file() and b"1970-01" in file.read_bytes()]
