"""What released versions stored must open whole. `released/README.md` says how those files were made."""

import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.calibration.phantom_slide import write_slide
from dbx_edge.export.exporter import export
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.weights import load_heads, load_model
from dbx_edge.runtime import Analyzer, BundleError
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.bundle.permission import gate_statuses
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.results import ResultFolder, result_of
from tests.runtime.cohorts import contents, rows, save_cohort
from tests.runtime.hosts import InProcess
from tests.runtime.test_devices import chosen
from tests.samples import ROOT, change_manifest, edit_manifest, invoke


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests" / "released" / "0.1.0", tmp_path / "released")


def test_a_bundle_runs_on_its_proven_int8_and_gives_the_scores_that_it_gave(released, tmp_path):
    before = contents(released / "bundle")
    write_slide(Phantom(5, (1000.0, 800.0)), tmp_path / "section.svs")
    with Analyzer(released / "bundle", "cpu") as analyzer:
        result = analyzer.analyze(tmp_path / "section.svs")
    assert (result.summary()["precision"], result.summary()["gate"]["verdict"]) == ("int8", "passed")
    with (released / "results/section.svs/tiles.csv").open(newline="") as file:
        then = {(int(row["minx"]), int(row["miny"])): float(row["cellularity"]) for row in csv.DictReader(file)}
    tiles = zip(result.boxes_px.tolist(), result.cellularity, strict=True)
    now = {(x, y): score for (x, y, *size), score in tiles if size == [256, 256]}
    shared = now.keys() & then.keys()
    assert len(shared) > 25
    assert max(abs(now[place] - then[place]) for place in shared) < 1
    assert contents(released / "bundle") == before


def test_a_changed_bundle_moves_to_the_new_format_with_its_verdicts(released):
    verdicts = gate_statuses(Bundle.open(released / "bundle"), "int8")
    change_manifest(released / "bundle")
    assert json.loads((released / "bundle/manifest.json").read_text())["format"] == 5
    assert gate_statuses(Bundle.open(released / "bundle"), "int8") == verdicts != {}


def test_an_old_manifest_that_was_edited_is_refused_and_a_new_temperature_still_voids_its_gate(released):
    edit_manifest(released / "bundle", lambda manifest: manifest["fusion"].update(temperature=0.3))
    assert "fp32" in chosen(released / "bundle", "cpu")
    edit_manifest(released / "bundle", lambda manifest: manifest["tiling"].update(size_um=328))
    with pytest.raises(BundleError, match="not those of its checkpoint"):
        Bundle.open(released / "bundle")


def test_a_cards_verdict_in_an_old_manifest_still_holds(stand_in, engine_bundle):
    def as_format_1(manifest):
        on_card = {"backend": "tensorrt", "device": "3060", "variant": "int8", "arithmetic": "fp32"}
        record = manifest["gate"][-1] | {"path": on_card, "temperature": manifest["fusion"]["temperature"]}
        del manifest["seal"], record["judged"]
        manifest.update(format=1, gate=[record])
        del manifest["variants"]["int8"]["card_graphs"], manifest["variants"]["int8"]["card_weights"]
        manifest["fusion"]["graphs"] = ["knowledge_block", "vision"]
        for graph in manifest["graphs"]:
            (graph["width"],) = graph.pop("outputs")[0]["shape"]

    edit_manifest(engine_bundle, as_format_1)
    stand_in()
    assert chosen(engine_bundle) == "tensorrt int8 on 3060"


def test_a_student_that_had_a_threshold_still_screens_for_its_teacher(released, tmp_path):
    write_slide(Phantom(5, (1400.0, 1200.0)), tmp_path / "section.svs")
    with Analyzer(released / "bundle", "cpu", screen=released / "student") as pair:
        result = pair.analyze(tmp_path / "section.svs")
    with Analyzer(released / "bundle", "cpu", audit=False) as alone:
        assert result.mean_cellularity == pytest.approx(alone.analyze(tmp_path / "section.svs").mean_cellularity, abs=1)
    assert result.summary()["screen"]["student_tiles"] > 0


def test_a_checkpoint_gives_the_outputs_that_it_gave_and_keeps_its_identity(released):
    checkpoint, bundle = Checkpoint.open(released / "checkpoint"), Bundle.open(released / "bundle")
    (tiles, outputs), model = bundle.probes(), load_model(checkpoint)
    np.testing.assert_allclose(model.heads(*model.embed(torch.from_numpy(tiles))), outputs["head"], atol=1e-3)
    assert export(str(checkpoint.folder), bundle.folder).manifest.model_id == checkpoint.identity()


def test_a_result_is_read_whole_and_keeps_its_row_when_slides_are_added(released, tmp_path):
    folder, (row,) = ResultFolder(released / "results/section.svs"), rows(released / "results")
    stored, summary = json.loads((folder.path / "summary.json").read_text()), folder.read()
    read = summary.model_dump(exclude_unset=True)
    assert (read.pop("notice_codes"), read) == (["demonstration", "research-use"], stored)
    assert folder.is_whole(summary)
    before = contents(folder.path)
    invoke(main, save_cohort(tmp_path / "new", 1), "--model", released / "bundle", "-o", released / "results")
    assert rows(released / "results")[1].items() >= row.items()
    assert contents(folder.path) == before


def test_the_version_is_not_that_of_a_release_which_cannot_read_its_bundles():
    assert not re.search(r"0\.[123]\.0", invoke(main, "--version").stdout)


@pytest.fixture
def second(tmp_path):
    write_slide(Phantom(5, (700.0, 520.0)), tmp_path / "slides/section.svs")
    return shutil.copytree(ROOT / "tests" / "released" / "0.2.0", tmp_path / "second")


def test_a_bundle_of_format_2_keeps_its_seal_and_its_proven_int8(second, tmp_path):
    with Analyzer(second / "bundle", "cpu") as analyzer:
        summary = analyzer.analyze(tmp_path / "slides/section.svs").summary()
    assert (summary["model"]["version"], summary["precision"], summary["gate"]["verdict"]) == ("r2", "int8", "passed")


def test_stored_scores_and_their_corrections_give_the_files_that_they_gave(second, tmp_path):
    folder = ResultFolder(second / "results/section.svs")
    stored, summary = json.loads((folder.path / "summary.json").read_text()), folder.read()
    assert summary.model_dump(exclude_unset=True) == stored
    assert folder.is_whole(summary)
    again = result_of(folder.scores(summary), None).with_roi(second / "results/corrections/section.svs.geojson")
    again.save(tmp_path / "again")
    for name in ("tiles.csv", "cells.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (folder.path / name).read_bytes()
    assert again.summary()["tumour_bed"] == stored["tumour_bed"]


def test_the_service_shows_an_earlier_releases_result_as_provisional_with_its_corrections(second, tmp_path):
    corrections = (second / "results/corrections/section.svs.geojson").read_bytes()
    for slides in ([], [tmp_path / "slides"]):
        with InProcess(second / "results", slides=slides) as host:
            page = host.http.get("/section.svs/report.html").text
        assert "Provisional: nobody has signed this." in page
        assert "Corrected" in page
    assert [row["review"] for row in rows(second / "results")] == ["provisional"]
    assert (second / "results/corrections/section.svs.geojson").read_bytes() == corrections


def test_the_earlier_built_in_model_still_runs_and_its_checkpoint_loads(second, tmp_path):
    command = ["git", "-C", ROOT, "archive", "7db481a:runtime/bundle/built_in", "-o", tmp_path / "old.tar"]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("It takes the git history, which this checkout lacks.")
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path / "old", filter="data")
    with Analyzer(tmp_path / "old", "cpu") as analyzer:
        result = analyzer.analyze(tmp_path / "slides/section.svs")
    with (second / "results/section.svs/tiles.csv").open(newline="") as file:
        then = [float(row["model_cellularity"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(result.cellularity, then, atol=1)
    assert (result.finding, result.malignancy, result.summary()["precision"]) == ("tumour", None, "int8")
    tiles, outputs = Bundle.open(tmp_path / "old").probes()
    network = load_heads(Checkpoint.named(tmp_path / "old"))
    for name, values in network(torch.from_numpy(tiles))._asdict().items():
        np.testing.assert_allclose(values, outputs[name], atol=1e-3)
