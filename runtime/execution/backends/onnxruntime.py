"""The ONNX Runtime backend on the CPU."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cpuinfo

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import TILES, Graph
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution.backends.contract import fitting_batch, needed_for
from dbx_edge.runtime.system import extras

ort = extras.load("onnxruntime", "onnxruntime")

# ONNX Runtime's errors share no base class below Exception.
_NATIVE = ort.capi.onnxruntime_pybind11_state
ORT_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(kind for kind in vars(_NATIVE).values() if isinstance(kind, type) and issubclass(kind, Exception)),
)


def session_options(threads: int | None = None) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 4
    # Each graph has its own thread pool, and an idle one that spins slows the one at work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


@functools.cache
def _processor_name() -> str:
    """cpuinfo starts a process for it, which takes a second."""
    return str(cpuinfo.get_cpu_info().get("brand_raw", "unknown processor"))


class OnnxRuntimeBackend:
    kernel_batches = ()

    def __init__(
        self, graphs: Sequence[Graph], files: Mapping[str, Path], threads: int | None, batch: int | None = None
    ) -> None:
        self.batch_size = batch or fitting_batch(graphs, 8)
        self._graphs = graphs
        try:
            self._sessions = {
                graph.name: ort.InferenceSession(files[graph.name], session_options(threads), ["CPUExecutionProvider"])
                for graph in graphs
            }
        except ORT_ERRORS as error:
            raise BackendError(f"ONNX Runtime cannot load the graphs: {error}. Try --backend openvino.") from error
        self.hardware = _processor_name()
        self.versions = {"onnxruntime": str(ort.__version__)}
        self._run_options = ort.RunOptions()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="dbx-onnxruntime")

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> Future[Outputs]:
        return self._worker.submit(self._infer, tiles.copy(), wanted)

    def close(self) -> None:
        # A batch of a large model takes many seconds, which Ctrl-C should not wait for.
        self._run_options.terminate = True
        self._worker.shutdown(cancel_futures=True)
        self._sessions = {}

    def _infer(self, tiles: Tiles, wanted: Sequence[str]) -> Outputs:
        values: dict[str, Any] = {TILES: tiles}
        try:
            for graph in needed_for(self._graphs, wanted):
                session = self._sessions[graph.name]
                results = session.run(None, {session.get_inputs()[0].name: values[graph.source]}, self._run_options)
                values.update(zip(graph.output_names, results, strict=True))
        except ORT_ERRORS as error:
            raise BackendError(f"ONNX Runtime failed on a batch: {error}. Check the free memory.") from error
        return {name: values[name] for name in wanted}
