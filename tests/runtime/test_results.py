import csv
import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

from dbx_edge.runtime import Analyzer, OutputError
from dbx_edge.runtime.results import result_folder
from dbx_edge.runtime.results.writers import heatmap
from dbx_edge.runtime.scoring import Arrival
from dbx_edge.runtime.slides.grid import TileGrid
from tests.runtime.judged import SURE, judged
from tests.samples import rescored


@pytest.fixture(scope="module")
def result(calibrated, slide):
    with Analyzer(calibrated, "cpu") as analyzer:
        return analyzer.analyze(slide)


def read(saved):
    with (saved / "tiles.csv").open(newline="") as file:
        return list(csv.DictReader(file)), json.loads((saved / "summary.json").read_text())


def test_the_summary_can_be_worked_out_from_the_table(result, tmp_path):
    result.save(tmp_path)
    rows, summary = read(tmp_path)
    classes = result.manifest.classes
    probabilities = [f"prob_{name}" for name in ("healthy", "low", "medium", "high")]
    box = ["minx", "miny", "width", "height"]
    assert list(rows[0]) == [*box, *probabilities, "cellularity", "tissue_share", "demonstration"]
    for row in rows:
        weighted = sum(float(row[f"prob_{c.name}"]) * c.cellularity for c in classes)
        assert float(row["cellularity"]) == pytest.approx(weighted, abs=1e-3)
    areas = [int(row["width"]) * int(row["height"]) * float(row["tissue_share"]) for row in rows]
    mean = np.average([float(row["cellularity"]) for row in rows], weights=areas)
    assert summary["mean_cellularity"] == pytest.approx(mean, abs=1e-3)
    assert sum(summary["class_fractions"].values()) == pytest.approx(1)
    assert (summary["tiles"], summary["mpp"], summary["gate"]["verdict"]) == (len(rows), 0.5, "passed")
    assert summary["model"]["status"] == "demonstration"


def test_a_tile_cut_off_by_the_edge_counts_by_its_real_area(result):
    edged = rescored(result, TileGrid((320, 256), (256, 256), (0.5, 0.5)), np.eye(4, dtype="f4")[[0, 3]])
    assert edged.class_fractions == pytest.approx({"healthy": 0.8, "low": 0, "medium": 0, "high": 0.2})
    assert edged.mean_cellularity == pytest.approx(0.2 * result.manifest.classes[3].cellularity)


def test_a_trained_models_files_have_no_demonstration_mark(result, tmp_path):
    dataclasses.replace(result, manifest=result.manifest.model_copy(update={"status": "trained"})).save(tmp_path)
    rows, summary = read(tmp_path)
    assert "demonstration" not in rows[0]
    assert "emonstration" not in json.dumps(summary)


def test_the_heatmap_colours_each_scored_tile_where_it_lies_and_nothing_else(result):
    picture, cell = (
        np.array(heatmap.overlay(result, Image.fromarray(result.pictures.overview)), int),
        len(result.pictures.overview) // result.grid.rows,
    )
    cells = picture.reshape(result.grid.rows, cell, result.grid.columns, cell, 3).mean(axis=(1, 3)).reshape(-1, 3)
    assert np.flatnonzero(np.ptp(cells, axis=1) > 5).tolist() == list(result.scored)
    assert np.corrcoef(cells[list(result.scored)].sum(axis=1), result.cellularity)[0, 1] < -0.9


def test_a_failed_save_keeps_the_earlier_result_whole(result, tmp_path, monkeypatch):
    result.save(tmp_path)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(result_folder._WRITERS, "heatmap.png", full_disk)
    with pytest.raises(OutputError, match="No space left"):
        dataclasses.replace(result, answers=result.answers.rows(np.arange(len(result.scored))[::-1])).save(tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_saved_summary_reads_back_as_it_was_with_a_code_for_each_notice(result, tmp_path):
    odd = dataclasses.replace(result, slide="caf\udce9.svs", arrival=Arrival(padded=result.scored[:1]))
    odd.save(tmp_path)
    stored = result_folder.ResultFolder(tmp_path).read()
    assert stored.model_dump() | {"files": {}} == odd.summary()
    assert stored.notice_codes == ["tiles-padded", "demonstration", "research-use"]
    assert "never got all their pixels" in stored.notices[0]


def test_the_heatmap_outlines_the_bed(tmp_path):
    judged((4, 6, 8, 8, SURE), (4, 18, 8, 2, SURE)).save(tmp_path)
    picture = np.asarray(Image.open(tmp_path / "heatmap.png").convert("RGB"))
    rows, columns = np.nonzero(picture[:, picture.shape[1] // 2 :].max(axis=2) == 0)
    tile_px = (picture.shape[1] - 60) / 2 / 24
    assert np.array([np.ptp(columns), np.ptp(rows)]) / tile_px == pytest.approx((8, 14), abs=0.2)
