"""The script for a card. Its commands run in this process, where the stand-in is."""

import importlib
import re
from pathlib import Path

import pytest

from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.runtime.bundle import Bundle
from figures import on_card
from tests.samples import invoke

JUNIT = '<testsuite>{}<testcase name="test_engines"><skipped message="no TensorRT"/></testcase></testsuite>'


def run(out, *arguments):
    """Gives the exit status, each step's state, and the report."""
    done = invoke(on_card.main, "-o", out, *arguments)
    report = (out / "report.md").read_text(encoding="utf-8")
    return done.exit_code, dict(re.findall(r"^## (\S+): (\w+)", report, re.MULTILINE)), report


def named(states, state):
    return [name for name, own in states.items() if own == state]


def test_without_a_card_every_step_is_skipped_and_named_and_that_is_no_success(stand_in, tmp_path):
    stand_in(cards=[])
    status, states, report = run(tmp_path / "out")
    assert status == 1
    assert len(named(states, "skipped")) == len(states) == report.count("This machine has no cuda:0") == 10


def test_without_tensorrt_the_rest_runs_and_what_was_skipped_is_named(
    stand_in, exported, sample, monkeypatch, tmp_path
):
    def in_this_process(arguments):
        module, *words = arguments
        if module == "pytest":
            Path(words[-1].partition("=")[2]).write_text(JUNIT.format('<testcase name="test_cuda"/>'))
            return 0, ""
        if module.endswith("benchmarks"):
            # Its own tests run it on the stand-in, which takes seconds.
            return 0, ""
        done = invoke(importlib.import_module(f"{module}.cli").main, *words)
        return done.exit_code, done.output

    stand_in(flavours=())
    few_tiles = Sample(sample.calibration[:8], sample.gate[:32], real=False)
    monkeypatch.setattr(Bundle, "built_in", lambda: Bundle.open(exported))
    monkeypatch.setattr(on_card, "execute", in_this_process)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("dbx_edge.calibration.cli.phantom_sample", lambda _: few_tiles)
    status, states, report = run(tmp_path / "out", "--skip", "paper")
    assert named(states, "passed") == ["check", "accept", "tests", "gate", "bench-onnxruntime"], report
    assert status == 0
    assert "- skipped: fp16-engines, int8-engines, bench-tensorrt, baseline, paper" in report
    assert "Left out by --skip" in report and "PyTorch cannot use the card" in report
    for told in ("TensorRT is not installed", "Skipped test_engines: no TensorRT", "fp16 on 3060: inconclusive"):
        assert told in report


def test_each_command_parses_and_a_failed_one_stops_no_other(stand_in, monkeypatch, tmp_path):
    def only_parse(arguments):
        module, *words = map(str, arguments)
        if module == "pytest":
            Path(words[-1].partition("=")[2]).write_text(JUNIT.format(""))
        else:
            importlib.import_module(f"{module}.cli").main.make_context(module, words.copy())
        return (-11, "Segmentation fault") if "--check" in words else (0, "")

    stand_in()
    monkeypatch.setattr(on_card, "execute", only_parse)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    status, states, report = run(tmp_path / "out", "--data", tmp_path, "--mpp", 0.5)
    assert status == 1
    assert (named(states, "FAILED"), named(states, "skipped")) == (["check"], ["tests"])
    assert len(named(states, "passed")) == 8
    assert "Segmentation fault" in report


def test_a_failed_verdict_fails_the_gates_step_whatever_the_exit_status(int8_bundle):
    manifest = Bundle.open(int8_bundle).manifest
    path = manifest.gate[0].path.model_copy(update={"device": "3060"})
    failed = manifest.gate[0].model_copy(update={"path": path, "verdict": "failed"})
    Bundle.store(int8_bundle, manifest.model_copy(update={"gate": (failed,)}))
    outcome = on_card.Outcome("passed")
    on_card.name_verdicts(int8_bundle, outcome)
    assert outcome.state == "FAILED"


@pytest.mark.parametrize(("module", "status", "said"), [("this", 0, "Zen of Python"), ("absent", 1, "No module")])
def test_a_steps_status_and_both_its_streams_are_kept(module, status, said):
    ended, output = on_card.execute([module])
    assert ended == status
    assert said in output
