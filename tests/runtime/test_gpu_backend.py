"""What the GPU backend does beyond the contract, and proof that the stand-in would notice if it did not."""

import gc
import inspect
import re
import shlex
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from dbx_edge.export.cli import main as export_command
from dbx_edge.runtime import Analyzer, BackendError, DbxError
from dbx_edge.runtime.execution.backends import gpu as gpu_backend
from dbx_edge.runtime.execution.gpu import cuda_bindings, trt
from dbx_edge.runtime.execution.pipeline import run_graphs
from tests.runtime import contract
from tests.runtime.test_backends import opened
from tests.samples import Notes, invoke
from tests.stand_in import inference
from tests.stand_in.install import install, register_engines
from tests.stand_in.machine import Machine

LOGITS = ("knowledge_block", "vision")
BACKENDS = ["tensorrt", "onnxruntime"]
SMALL = 9_000_000
"""Memory for batches of four, which keeps the tests that open the backend hundreds of times quick."""


@pytest.fixture
def trial(with_engines, sample, expected, monkeypatch, tmp_path):
    """Runs a short life of the backend on a fresh machine, and returns the machine and what went wrong."""
    monkeypatch.setenv("DBX_EDGE_CACHE", str(tmp_path))

    def run(name="tensorrt", **settings):
        machine, error = install(monkeypatch, Machine(spare_bytes=SMALL, **settings)), None
        try:
            with closing(opened(with_engines, "3060", name, "fp16")) as backend:
                contract.batches_in_flight_keep_their_results_though_the_buffer_is_reused(
                    backend, sample.gate, expected
                )
                backend.time_batch(sample.gate[:1], LOGITS)
                contract.results_outlive_a_close_with_work_in_flight(backend, sample.gate, expected)
        except (AssertionError, DbxError) as raised:
            error = type(raised)
        return machine, error

    yield run
    trt.load.cache_clear()


def is_clean(machine):
    if machine.leftovers():
        gc.collect()
    return not machine.leftovers() and not machine.misuses


def test_any_order_of_the_streams_gives_the_same_results(trial):
    for seed in range(12):
        machine, error = trial(seed=seed)
        assert error is None
        assert is_clean(machine)


def test_removing_any_one_wait_is_noticed(trial):
    waits = trial()[0].waits
    written = re.findall(r"\.(hold_stream|finish_event|finish_stream)\b", inspect.getsource(gpu_backend))
    assert len(waits) == len(written) > 0
    for wait in waits:
        assert any(trial(seed=seed, skipped_wait=wait)[1] for seed in range(4)), f"the wait at {wait} is not needed"


def test_reusing_a_slot_without_collecting_it_is_noticed(trial, monkeypatch):
    submit = gpu_backend.GpuBackend.submit

    def forgetful(backend, *arguments):
        backend._slots[0].holder = None
        return submit(backend, *arguments)

    monkeypatch.setattr(gpu_backend.GpuBackend, "submit", forgetful)
    assert trial()[1] is AssertionError


@pytest.mark.parametrize("release", ["free", "free_pinned", "destroy_stream", "destroy_event", "close"])
def test_a_leak_is_noticed(release, trial, monkeypatch):
    monkeypatch.setattr(cuda_bindings._Device, release, lambda *_: None)
    assert not is_clean(trial()[0])


@pytest.mark.parametrize("name", BACKENDS)
def test_a_failure_of_any_call_is_raised_and_leaves_nothing_behind(name, trial):
    calls = trial(name)[0].calls
    # The first, a middle and the last use of each function: they differ in what is held by then.
    uses = [[number for number, call in enumerate(calls) if call == function] for function in set(calls)]
    for number in sorted({numbers[place] for numbers in uses for place in (0, len(numbers) // 2, -1)}):
        machine, error = trial(name, fail_at=number)
        assert machine.failed_call == calls[number]
        assert error and issubclass(error, DbxError), f"call {number}, {calls[number]}, failed unnoticed"
        # Without a context there is no way to free anything.
        assert is_clean(machine) or calls[number] == "cuCtxPushCurrent", f"{calls[number]}: {machine.leftovers()}"


def test_an_ignored_error_is_noticed(trial, monkeypatch):
    first_after_warm_up = [number for number, call in enumerate(trial()[0].calls) if call == "execute_async_v3"][3]
    assert trial(fail_at=first_after_warm_up)[1] is BackendError
    monkeypatch.setattr(trt.TensorRt, "check", lambda _, result, *__: result)
    assert trial(fail_at=first_after_warm_up)[1] is AssertionError


@pytest.mark.parametrize("name", BACKENDS)
def test_one_upload_serves_both_branches_and_the_embedding_stays_on_the_card(name, stand_in, with_engines, sample):
    machine = stand_in()
    with closing(opened(with_engines, "3060", name)) as backend:
        machine.trace.clear()
        backend.submit(sample.gate[:5], LOGITS)
        work = [step for step in machine.trace if step not in ("record", "hold", "compile")]
        assert work == ["upload", "copy", "embedding 8", "knowledge_block 8", "vision 8", "download", "download"]


@pytest.mark.parametrize("name", BACKENDS)
def test_the_card_has_the_next_batch_whenever_the_host_waits(name, stand_in, with_engines, sample):
    machine = stand_in(spare_bytes=SMALL)
    with closing(opened(with_engines, "3060", name)) as backend:
        machine.trace.clear()
        run_graphs(backend, sample.gate[: 4 * backend.batch_size], LOGITS)
        order = [step[0] for step in machine.trace if step in ("upload", "host waits")]
        assert "".join(order) == "uuhuhuhh"


def test_rtx_runs_eager_kernels_in_cuda_graphs_and_keeps_them(stand_in, with_engines, sample, tmp_path):
    def compilations():
        machine = stand_in()
        with closing(opened(with_engines, "3060")) as backend:
            for count in (3, 4, 32):
                backend.submit(sample.gate[:count], LOGITS).result()
        strategy = inference.real.DynamicShapesKernelSpecializationStrategy.EAGER
        settings = [step for step in machine.trace if isinstance(step, tuple)]
        assert settings == [(inference.real.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE, strategy)] * 3
        return machine.trace.count("compile")

    assert (compilations(), compilations()) == (6, 0)
    for file in (tmp_path / "cache" / "kernels").iterdir():
        file.write_bytes(b"damaged")
    assert compilations() == 6


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("honest", [True, False])
def test_short_of_memory_it_announces_a_smaller_batch(name, honest, stand_in, with_engines, sample, exported):
    stand_in(spare_bytes=15_000_000, reports_free_memory=honest)
    reporter = Notes()
    with (
        Analyzer(with_engines, "3060", backend=name, audit=False, reporter=reporter) as small,
        Analyzer(exported, "cpu") as cpu,
    ):
        assert small.batch_size == 8
        assert small.predict(sample.gate[:20]) == pytest.approx(cpu.predict(sample.gate[:20]), abs=0.02)
    assert reporter.notes == ["NVIDIA GeForce RTX 3060 is short of memory: using batches of 8, not 32."]


def test_memory_that_only_nvml_counts_is_not_free(stand_in, with_engines):
    """As on Windows, where CUDA leaves out what other programs hold."""
    machine = stand_in()
    machine.desktop_bytes = machine.cards[0].memory - 15_000_000
    with Analyzer(with_engines, "3060", backend="tensorrt") as small:
        assert small.batch_size == 8


def test_the_advice_after_a_nan_works_with_tensorrt_alone(stand_in, engine_bundle, sample, monkeypatch, tmp_path):
    stand_in(onnxruntime_gpu=False)
    with Analyzer(engine_bundle, "3060") as analyzer, pytest.raises(BackendError) as failure:
        broken = SimpleNamespace(result=lambda: {"vision": np.full(1, np.nan)})
        monkeypatch.setattr(analyzer._scorer._backend, "submit", lambda *_: broken)
        analyzer.predict(sample.gate[:1])
    monkeypatch.chdir(tmp_path)
    assert invoke(export_command, *shlex.split(str(failure.value).split("`")[1])[1:]).exit_code == 0
    with Analyzer(register_engines(tmp_path / "NEW_BUNDLE"), "3060", precision="fp32") as exact:
        assert exact.provenance.path.backend == "tensorrt"
        assert np.isfinite(exact.predict(sample.gate[:2])).all()


@pytest.mark.parametrize("name", BACKENDS)
def test_with_no_memory_for_one_tile_it_says_so(name, stand_in, with_engines):
    stand_in(spare_bytes=500_000)
    with pytest.raises(BackendError, match=r"too little free memory.*Close other programs"):
        Analyzer(with_engines, "3060", backend=name)


def test_the_hosts_own_context_is_current_between_our_calls(stand_in, with_engines, sample):
    machine = stand_in()
    machine.contexts.append("the host's")
    with closing(opened(with_engines, "3060")) as backend:
        pending = backend.submit(sample.gate[:2], LOGITS)
        assert machine.contexts == ["the host's"]
        pending.result()
    assert machine.contexts.pop() == "the host's"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("VERSION_MISMATCH", r"version mismatch.*dbx-export .* --device 3060 --rebuild`"),
        ("OLD_CUDA_DRIVER", r"old cuda driver.*Update the NVIDIA driver"),
    ],
)
def test_an_engine_whose_header_is_refused_gives_the_cause_and_its_remedy(fault, message, stand_in, with_engines):
    stand_in()
    flags = int(getattr(inference.real.EngineInvalidityDiagnostics, fault))
    sys.modules["tensorrt_rtx_bindings"].validity = (inference.real.EngineValidity.INVALID, flags)
    with pytest.raises(BackendError, match=message):
        Analyzer(with_engines, "3060")


@pytest.mark.parametrize("size", [1, 32])
def test_the_self_test_meets_the_kernels_of_every_batch_size(size, stand_in, with_engines, monkeypatch):
    stand_in()
    queue = inference.queue_graph

    def skip_one_size(machine, stream, file, shape, *addresses):
        if shape[0] != size or file.stem != "vision":
            queue(machine, stream, file, shape, *addresses)

    monkeypatch.setattr(inference, "queue_graph", skip_one_size)
    with pytest.raises(BackendError, match=f"self-test.*vision.* in batches of {size}\\."):
        Analyzer(with_engines, "3060")


@pytest.mark.parametrize(
    ("admitted", "message"),
    [("CPUExecutionProvider", "could not start CUDA"), ("CUDAExecutionProvider", r"MatMul.* graph on the CPU")],
)
def test_onnxruntime_on_the_cpu_in_whole_or_in_part_is_an_error(admitted, message, stand_in, exported, monkeypatch):
    def cpu_session(file, options, *_, **__):
        return inference.RealSession(file, options, ["CPUExecutionProvider"])

    stand_in(flavours=[])
    monkeypatch.setattr(inference.ort, "InferenceSession", cpu_session)
    monkeypatch.setattr(inference.RealSession, "get_providers", lambda _: [admitted])
    with pytest.raises(BackendError, match=message):
        Analyzer(exported, "3060")
