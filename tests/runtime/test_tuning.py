"""What the runtime does with a stored tuning, and with its cache of compiled models."""

import numpy as np
import pytest

from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.bundle.manifest import ExecutionPath
from dbx_edge.runtime.execution.backends import openvino
from dbx_edge.runtime.execution.tuning import BackendSettings, Tuning, remember
from tests.samples import set_verdict


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DBX_EDGE_CACHE", str(tmp_path / "cache"))


def answers(bundle, tiles, **request):
    with Analyzer(bundle, "cpu", **request) as analyzer:
        return analyzer.provenance.path, analyzer.batch_size, analyzer.predict(tiles)


def test_a_tuned_batch_gives_the_same_answers_even_when_it_is_not_full(calibrated, sample):
    path, _, expected = answers(calibrated, sample.gate[:7])
    remember(Bundle.open(calibrated).manifest, Tuning(path=path, settings=BackendSettings(batch=3, streams=1)))
    _, batch, actual = answers(calibrated, sample.gate[:7])
    assert batch == 9
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_the_winner_runs_but_overrules_neither_the_request_nor_the_gate(int8_bundle, sample):
    winner, tiles = ExecutionPath(backend="onnxruntime", variant="int8"), sample.gate[:1]
    remember(Bundle.open(int8_bundle).manifest, Tuning(path=winner))
    assert answers(int8_bundle, tiles)[0] == winner
    assert answers(int8_bundle, tiles, backend="openvino")[0].backend == "openvino"
    assert answers(int8_bundle, tiles, precision="fp32")[0].precision == "fp32"
    set_verdict(int8_bundle, "int8", "failed")
    assert answers(int8_bundle, tiles)[0].variant == "fp32"


def test_a_second_load_compiles_nothing_and_a_damaged_entry_is_not_used(calibrated, sample, tmp_path, monkeypatch):
    joins, join = [], openvino._join
    monkeypatch.setattr(openvino, "_join", lambda *arguments: joins.append(1) or join(*arguments))
    first, second = (answers(calibrated, sample.gate[:4])[2] for _ in range(2))
    assert len(joins) == 4, "the two branches of INT8, and of its reference"
    entry = min((tmp_path / "cache/openvino").iterdir())
    blob = entry.read_bytes()
    entry.write_bytes(blob[:5000] + bytes(20_000) + blob[25_000:])
    np.testing.assert_array_equal([second, answers(calibrated, sample.gate[:4])[2]], [first, first])
    assert len(joins) == 5


@pytest.mark.parametrize("settings", [BackendSettings(batch=2), BackendSettings(streams=1)])
def test_tuned_settings_must_pass_the_self_test_themselves(settings, calibrated, sample, monkeypatch):
    path = answers(calibrated, sample.gate[:1])[0]
    remember(Bundle.open(calibrated).manifest, Tuning(path=path, settings=settings))
    tested = []
    monkeypatch.setattr("dbx_edge.runtime.execution.selftest.probe_faults", lambda *_: tested.append(1) or [])
    answers(calibrated, sample.gate[:1])
    assert tested == [1]
