"""A student before its teacher, on real bundles."""

import csv
import json
import shutil

import numpy as np
import pytest

from dbx_edge.calibration.screen import calibrate_screen
from dbx_edge.runtime import Analyzer, BundleError, InputError
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.cli import main
from tests.samples import Notes, change_manifest, change_weights, invoke, with_record


@pytest.fixture
def contrary(twin, tmp_path):
    """With its logits turned round, and sure of all that it says."""
    folder = shutil.copytree(twin, tmp_path / "contrary")
    for variant in ("fp32", "fp16"):
        change_weights(folder, variant, "knowledge_block", "8/", np.negative)
    with np.load(folder / "probes.npz") as probes:
        np.savez(folder / "probes.npz", **(dict(probes) | {"knowledge_block": -probes["knowledge_block"]}))
    change_manifest(folder, files={k: v for k, v in Bundle.open(folder).manifest.files.items() if k != "probes.npz"})
    return with_record(folder, threshold=0.0)


def test_results_say_who_scored_each_tile_and_are_not_taken_for_the_teachers(exported, twin, slide, tmp_path):
    for screen in ((), ("--screen", twin)):
        assert "done earlier" not in invoke(main, slide, "--model", exported, "-o", tmp_path, *screen).stdout
    rows = list(csv.DictReader((tmp_path / slide.name / "tiles.csv").read_text().splitlines()))
    summary = json.loads((tmp_path / slide.name / "summary.json").read_text())
    scorers = [row["scored_by"] for row in rows]
    assert 0 < scorers.count("student") == summary["screen"]["student_tiles"] < len(rows)
    assert f",twin,{scorers.count('student')},inconclusive" in (tmp_path / "slides.csv").read_text()
    assert summary["audit"]["tiles"] == summary["screen"]["audited_tiles"] > 0


def test_a_student_that_is_confidently_wrong_still_gives_the_teachers_mean(exported, contrary, slide):
    with Analyzer(exported, "cpu") as alone, Analyzer(exported, "cpu", screen=contrary) as pair:
        expected, result = alone.analyze(slide), pair.analyze(slide)
    low, high = result.measurements.mean_interval
    assert low <= expected.mean_cellularity <= high <= low + 2
    assert result.mean_cellularity == pytest.approx(expected.mean_cellularity, abs=1)


def test_a_pass_does_not_hold_once_the_teacher_runs_in_another_precision_or_on_other_graphs(
    int8_bundle, twin, slide, tmp_path, monkeypatch
):
    def verdict(**request):
        with Analyzer(int8_bundle, "cpu", screen=student, **request) as analyzer:
            return analyzer.screen.record.verdict, " ".join(analyzer.screen.record.reasons)

    monkeypatch.setattr("dbx_edge.calibration.screen.MIN_SPEEDUP", 0)
    calibrate_screen(student := shutil.copytree(twin, tmp_path / "student"), int8_bundle, [slide])
    with_record(student, verdict="passed", reasons=(), threshold=0.5)
    assert verdict() == ("passed", "")
    status, reason = verdict(precision="fp32")
    assert (status, "the teacher runs as openvino fp32" in reason) == ("inconclusive", True)
    change_weights(int8_bundle, "int8", "vision", "Gemm", lambda weights: weights * 1.001)
    assert verdict() == ("inconclusive", "the student or the teacher has changed since the threshold was found")


def test_a_demonstration_student_is_marked_on_the_cohorts_page(bundle, twin, slide, tmp_path):
    change_manifest(bundle, status="trained")
    for screen, is_marked in (((), False), (("--screen", twin), True)):
        invoke(main, slide, "--model", bundle, "-o", tmp_path / "out", *screen)
        assert ("Demonstration model" in (tmp_path / "out/index.html").read_text()) == is_marked


def test_a_student_that_cannot_help_says_so_and_a_wrong_pair_is_refused(exported, twin, slide, tmp_path, monkeypatch):
    student = shutil.copytree(twin, tmp_path / "student")
    assert calibrate_screen(student, exported, [slide]).figures.teacher_share == 0
    with_record(student, threshold=None)
    monkeypatch.setattr("dbx_edge.runtime.scoring.lineup.can_refit", lambda *_: False)
    with Analyzer(exported, "cpu", screen=student, reporter=(notes := Notes())) as analyzer:
        assert not analyzer.analyze(slide).is_screened
    assert "the teacher runs alone" in notes.notes[0]
    assert "absent   Student" in invoke(main, "--check", "--model", exported, "--screen", student).stdout
    with pytest.raises(InputError, match="needs the audit"):
        Analyzer(exported, "cpu", screen=twin, audit=False)
    with pytest.raises(BundleError, match="Swap the two"):
        Analyzer(twin, "cpu", screen=exported)


def test_the_built_in_model_screens_for_any_teacher_with_no_calibration(exported, slide, tmp_path):
    assert invoke(main, slide, "--model", exported, "--screen", "cells", "-o", tmp_path).exit_code == 0
    summary = json.loads((tmp_path / slide.name / "summary.json").read_text())
    with Analyzer(exported, "cpu") as alone:
        exact = alone.analyze(slide)
    low, high = summary["audit"]["mean_cellularity_interval"]
    assert low <= exact.mean_cellularity <= high <= low + 2
    assert (summary["screen"]["model"]["name"], summary["model"]["name"]) == ("cells", exact.manifest.name)
    assert "the full model would give" in (tmp_path / slide.name / "report.html").read_text()
