"""The `cells` model as it ships."""

import csv
import json
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image, ImageFilter

from dbx_edge.calibration.cli import main as calibrate
from dbx_edge.calibration.gating import gate
from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.export.cli import main as export
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.execution.backends.openvino import OpenVinoBackend
from dbx_edge.runtime.kinds import CELL_CLASSES, Kinds
from dbx_edge.runtime.kinds.area_map import TILE_ERROR
from tests.samples import PUBLIC_DATA, SECTION, invoke, needs_public_data, save_tiff


@pytest.fixture(scope="module")
def analyzer():
    with Analyzer(device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def saved(slide, tmp_path_factory):
    out = tmp_path_factory.mktemp("built-in")
    assert invoke(main, slide, "-o", out, "--device", "cpu").exit_code == 0
    return out / slide.name


def rows_of(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


def test_with_no_model_named_a_slide_is_scored_in_proven_int8_and_the_limits_are_stated(saved):
    summary = json.loads((saved / "summary.json").read_text())
    assert (summary["model"]["name"], summary["precision"], summary["gate"]["verdict"]) == ("cells", "int8", "passed")
    assert summary["gate"]["figures"]["tile_error"] <= TILE_ERROR
    for page in (saved / "report.html", saved.parent / "index.html"):
        assert all(words in page.read_text() for words in ("untreated", "in situ", "pathologists"))


def test_the_cells_table_the_summary_and_the_bed_agree(saved):
    summary, cells = json.loads((saved / "summary.json").read_text()), rows_of(saved / "cells.csv")
    assert list(cells[0]) == ["x", "y", "class", "score", "malignancy"]
    assert summary["cells"]["counts"] == {name: sum(row["class"] == name for row in cells) for name in CELL_CLASSES}
    points = np.array([(row["x"], row["y"]) for row in cells], float)
    assert ((points >= 0) & (points < summary["size_px"])).all()
    bed = shapely.geometry.shape(json.loads((saved / "tiles.geojson").read_text())["features"][0]["geometry"])
    inside = shapely.intersects_xy(bed, points)
    assert sum(summary["cells"]["bed_counts"].values()) == pytest.approx(inside.sum(), abs=3)
    counted_mm2 = summary["tumour_bed"]["area_mm2"] - summary["tumour_bed"]["uncounted_mm2"]
    assert summary["cells"]["bed_lymphocytes_per_mm2"] == summary["cells"]["bed_counts"]["lymphocyte"] / counted_mm2
    assert rows_of(saved.parent / "slides.csv")[0]["cells_tumour"] == str(summary["cells"]["counts"]["tumour"])


def test_a_rerun_notices_a_changed_cells_table_and_another_model_leaves_none(saved, slide, exported, tmp_path):
    out = shutil.copytree(saved.parent, tmp_path / "out")
    (out / slide.name / "cells.csv").write_text("x")
    invoke(main, slide, "-o", out, "--device", "cpu", "--model", "cells")
    assert (out / slide.name / "cells.csv").read_bytes() == (saved / "cells.csv").read_bytes()
    invoke(main, slide, "-o", out, "--device", "cpu", "--model", exported)
    assert not (out / slide.name / "cells.csv").exists()


def test_a_scan_finds_the_files_cells(analyzer, tmp_path):
    pixels = SECTION.render((300, 300), (700, 600), 0.5)
    with analyzer.scan((700, 600), 0.5) as scan:
        for top in (400, 0, 200):
            scan.push(pixels[top : top + 200], 0, top)
    expected = analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels))
    assert len(expected.cells) > 100
    np.testing.assert_array_equal(scan.result.cells, expected.cells)
    np.testing.assert_array_equal(scan.result.cellularity, expected.cellularity)


def test_a_scans_latest_live_scores_are_those_of_its_result_in_any_order_of_strips(analyzer):
    pixels, told = SECTION.render((100, 100), (1100, 1100), 0.5), []
    squares = [(x, y) for x in range(0, 1100, 300) for y in range(0, 1100, 300)]
    with analyzer.scan((1100, 1100), 0.5, on_scores=told.append) as scan:
        for x, y in np.random.default_rng(0).permutation(squares).tolist():
            scan.push(pixels[y : y + 300, x : x + 300], x, y)
    latest = {(y, x): own for batch in told for (x, y, *_), own in zip(batch.boxes_px, batch.cellularity, strict=True)}
    np.testing.assert_array_equal([latest[place] for place in sorted(latest)], scan.result.cellularity)


def test_an_outline_changes_no_tiles_score_and_its_neighbours_are_not_told_as_scored(analyzer, tmp_path):
    pixels, told = SECTION.render((100, 100), (1280, 1024), 0.5), []
    (tmp_path / "bed.geojson").write_text(shapely.to_geojson(shapely.box(260, 260, 760, 500)))
    whole = analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels)).with_roi(tmp_path / "bed.geojson")
    with analyzer.scan((1280, 1024), 0.5, roi=tmp_path / "bed.geojson", on_scores=told.append) as scan:
        scan.push(pixels, 0, 0)
    for outlined in (scan.result, analyzer.analyze(tmp_path / "a.tif", roi=tmp_path / "bed.geojson")):
        np.testing.assert_array_equal(outlined.malignancy, whole.malignancy)
    assert len({tuple(box) for batch in told for box in batch.boxes_px.tolist()}) == len(whole.scored) == 2


def test_the_judge_sees_only_the_tiles_that_hold_epithelium(analyzer, monkeypatch):
    tiles = np.stack([SECTION.render((400, 350), (256, 256), 0.5), *[np.full((256, 256, 3), 240, np.uint8)] * 3])
    asked, submit = [], OpenVinoBackend.submit

    def noting(backend, tiles, wanted):
        asked.append((len(tiles), *wanted))
        return submit(backend, tiles, wanted)

    monkeypatch.setattr(OpenVinoBackend, "submit", noting)
    assert analyzer.predict(tiles).argmax(axis=1).astype(bool).tolist() == [True, False, False, False]
    assert asked == [(4, "area", "nuclei", "nucleus_classes"), (1, "malignancy")]


def test_only_the_cells_inside_an_outline_are_kept(analyzer, slide, tmp_path):
    area = shapely.Point(1000, 900).buffer(300)
    (tmp_path / "bed.geojson").write_text(shapely.to_geojson(area))
    result = analyzer.analyze(slide, roi=tmp_path / "bed.geojson")
    assert shapely.intersects_xy(area, result.cells["x"], result.cells["y"]).all()
    assert sum(result.measurements.cell_counts.bed_counts.values()) == len(result.cells) > 100


def test_the_installed_model_is_never_changed_and_its_copy_is_an_ordinary_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = Bundle.built_in().manifest
    assert "dbx-export cells -o BUNDLE" in invoke(calibrate, "cells").stderr
    for _ in range(2):
        assert invoke(export, "cells", "--device", "a2000", "--device", "3060", "--precision", "int8").exit_code == 0
    assert {engines.variant for engines in Bundle.open("cells-bundle").manifest.engines} == {"fp16", "int8"}
    assert Bundle.built_in().manifest == before


def test_a_folder_called_cells_wins_only_when_it_is_named(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(exported, "cells")
    with Analyzer("cells", "cpu") as named, Analyzer(device="cpu") as default:
        assert (named.manifest.name, default.manifest.name) == ("tiny", "cells")


def test_the_gate_fails_a_precision_that_moves_single_tiles_though_their_mean_and_classes_hold():
    manifest = Bundle.built_in().manifest
    rng = np.random.default_rng(0)
    exact = {output.name: 0.4 * rng.random((400, *output.shape), np.float32) for output in manifest.outputs}
    exact["area"][:] = np.tile([0.15, 0.5], 200)[:, None, None, None]
    exact[manifest.outputs_of("malignancy")[0].name] += 20

    def reasons(points):
        moved = exact | {"area": exact["area"] + np.resize(points, 400)[:, None, None, None] / 100}
        digests = (Digest.of(Kinds(manifest), [outputs]) for outputs in (moved, exact))
        return " ".join(gate.verdict_on(manifest, "int8", *digests, real=True)[1])

    assert reasons([0.5, 0.5, -0.5, -0.5]) == ""
    assert "differs by 1.50 points on average" in reasons([1.5, 1.5, -1.5, -1.5])
    assert "2.0% of tiles differ by over 5 points" in reasons([6, -6] + [0] * 98)


SCATTERED = pytest.mark.xfail(reason="where tumour is scattered in stroma, the shipped weights reach only 0.64")


@needs_public_data
@pytest.mark.parametrize("name", ["bcss_1008", pytest.param("bcss_1015", marks=SCATTERED), "bcss_1019"])
def test_on_real_regions_the_map_follows_the_pathologists_masks(name, analyzer):
    result = analyzer.analyze(PUBLIC_DATA / "regions" / f"{name}.jpg", mpp=0.5)
    mask = np.asarray(Image.open(PUBLIC_DATA / "regions" / f"{name}_mask.png").convert("L")) > 127
    shares = [mask[y : y + height, x : x + width].mean() for x, y, width, height in result.boxes_px]
    assert np.corrcoef(shares, result.cellularity)[0, 1] > 0.65
    assert result.tumour_bed


@needs_public_data
@pytest.mark.xfail(reason="a blur of 1 µm takes the shipped weights from 45 to 41%")
def test_a_slightly_soft_scan_gives_the_same_cellularity(analyzer, tmp_path):
    sharp = Image.open(PUBLIC_DATA / "regions" / "bcss_1008.jpg")
    means = [
        analyzer.analyze(save_tiff(tmp_path / "a.tif", np.asarray(image))).mean_cellularity
        for image in (sharp, sharp.filter(ImageFilter.GaussianBlur(2)))
    ]
    assert means[0] == pytest.approx(means[1], abs=3)


@needs_public_data
@pytest.mark.parametrize("name", ["C2.jpg", "C4.jpg"])
def test_most_of_the_epithelium_of_a_frozen_carcinoma_is_tumour_or_doubtful(name, analyzer):
    result = analyzer.analyze(PUBLIC_DATA / "sections" / name, mpp=0.69)
    epithelial = result.cells[result.cells["class"] <= CELL_CLASSES.index("benign")]
    tiles = result.grid.tiles_at(np.column_stack([epithelial["x"], epithelial["y"]]))
    is_cleared = (result.doubtful == 0) & (result.malignancy < 0.5)
    assert np.isin(tiles, np.compress(is_cleared, result.scored)).mean() < 0.4


@needs_public_data
def test_seams_add_no_cells(analyzer):
    cells = np.concatenate([analyzer.analyze(f, mpp=0.5).cells for f in (PUBLIC_DATA / "regions").glob("*[0-9].jpg")])
    from_seam = np.abs((np.concatenate([cells["x"], cells["y"]]) + 128) % 256 - 128)
    assert np.mean(from_seam < 12) == pytest.approx(24 / 256, rel=0.12)


def test_a_scan_that_got_no_pixels_says_so_with_a_code(analyzer):
    with analyzer.scan((700, 600), 0.5) as scan:
        pass
    assert "no-tissue" in [notice.code for notice in scan.result.notices]
