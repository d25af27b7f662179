import pytest

from dbx_edge.benchmarks import tune as tuning
from dbx_edge.benchmarks.wsinfer import compare
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.selection import Request
from tests.samples import set_verdict


def test_only_allowed_paths_compete_and_the_runtime_takes_the_winner(int8_bundle, slide, tmp_path, monkeypatch):
    monkeypatch.setenv("DBX_EDGE_CACHE", str(tmp_path / "cache"))
    # A scripted clock, on which ONNX Runtime in batches of 4 is fastest.
    times = {"onnxruntime": {4: 1.0, 8: 2.0}, "openvino": {}}
    monkeypatch.setattr(
        tuning, "_round", lambda _, backend: [times[next(iter(backend.versions))].get(backend.batch_size, 3.0)]
    )
    best, duels = tuning.tune(set_verdict(int8_bundle, "int8", "failed"), Request("cpu"), 1, slide, None, SILENT)
    assert {duel.challenger.path.variant for duel in duels} == {"fp32"}
    assert any(duel.challenger.readers for duel in duels)
    with Analyzer(int8_bundle, "cpu") as analyzer:
        assert (analyzer.provenance.path, best.path.backend, analyzer.batch_size) == (best.path, "onnxruntime", 4)


def test_a_round_times_whole_batches(calibrated, monkeypatch):
    monkeypatch.setattr(tuning, "ROUND_SECONDS", 0)
    bundle = Bundle.open(calibrated)
    pair = [tuning.Tuning(path=tuning._paths(bundle, Request("cpu"))[0])] * 2
    assert tuning._duel(bundle, Request("cpu"), pair, 1, SILENT) > 0


def test_the_peers_tables_are_joined_on_coordinates():
    ours, theirs = {(0, 0): [0.9, 0.1], (5, 0): [0.2, 0.8], (9, 9): [1, 0]}, {(5, 0): [0.7, 0.3], (0, 0): [0.9, 0.1]}
    assert "2 tiles are in both (3 ours, 2 theirs). The same class on 1," in compare(ours, theirs)
    assert float(compare(ours, theirs).split("by ")[-1].split()[0]) == pytest.approx(0.5)
