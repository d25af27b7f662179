"""The tuned CPU backend: all graphs compiled as one model, and by default one tile at a time on each core."""

import os
import platform
import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import TILES, ExecutionPath, Graph
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution.backends import openvino_cache, openvino_half, openvino_int8
from dbx_edge.runtime.execution.backends.openvino_cache import read_static
from dbx_edge.runtime.execution.tuning import UNTUNED, BackendSettings
from dbx_edge.runtime.system import extras

ov = extras.load("openvino", "cpu")


def supports_bf16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@dataclass(frozen=True)
class _Batch:
    tiles: list[Future[Outputs]]

    def result(self) -> Outputs:
        try:
            rows = [tile.result() for tile in self.tiles]
        except RuntimeError as error:
            raise BackendError(f"OpenVINO failed on a batch: {error}. Check the free memory.") from error
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def cancel(self) -> None:
        for tile in self.tiles:
            tile.cancel()


class OpenVinoBackend:
    def __init__(
        self,
        graphs: Sequence[Graph],
        files: Mapping[str, Path],
        path: ExecutionPath,
        threads: int | None,
        settings: BackendSettings = UNTUNED,
        identity: str | None = None,
    ) -> None:
        core = ov.Core()
        config: dict[str, Any] = {
            # Left alone, OpenVINO picks bfloat16 wherever the processor has it.
            "INFERENCE_PRECISION_HINT": "bf16" if path.arithmetic == "bf16" else "f32",
            "PERFORMANCE_HINT": "THROUGHPUT",
            # Pinned threads would fight the readers, and the host's own threads, for their cores.
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_NUM_THREADS": threads or 0,
        }
        config |= {"NUM_STREAMS": str(settings.streams)} if settings.streams else {}
        self._rows = settings.batch or 1
        self.kernel_batches = [self._rows] if self._rows > 1 else []
        self.hardware: str = core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        self.versions = {"openvino": str(ov.__version__)}

        def compile_anew() -> Any:
            model = _join(core, graphs, files, self._rows)
            if path.arithmetic == "fp16":
                openvino_half.round_to_half(model)
            elif path.variant == "int8":
                openvino_int8.tune(core, model)
            return core.compile_model(model, "CPU", config)

        try:
            if identity is None or _weight_bytes(graphs, path) > openvino_cache.LARGEST_BYTES:
                compiled = compile_anew()
            else:
                abilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
                machine = (
                    platform.node(),
                    os.cpu_count(),
                    self.hardware,
                    abilities,
                    self.versions,
                    version("dbx-edge"),
                )
                facts = repr((identity, graphs, config, self._rows, machine))
                compiled = openvino_cache.compiled_model(core, config, facts, compile_anew)
        except RuntimeError as error:
            raise BackendError(
                f"OpenVINO cannot load the {path.variant} graphs: {error}. Try --backend onnxruntime."
            ) from error
        streams = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self.batch_size: int = streams * self._rows * -(-8 // (streams * self._rows))
        self._positions = {graph.name: position for position, graph in enumerate(graphs)}
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(streams):
            self._idle.put(compiled.create_infer_request())
        # OpenVINO's bindings set up their numpy types on first use, and deadlock if two threads get there together.
        self._infer(np.zeros(tuple(compiled.input().shape), np.uint8), tuple(self._positions))
        self._workers = ThreadPoolExecutor(streams, thread_name_prefix="dbx-openvino")

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> _Batch:
        parts = (tiles[start : start + self._rows].copy() for start in range(0, len(tiles), self._rows))
        return _Batch([self._workers.submit(self._infer, part, wanted) for part in parts])

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        self._idle = queue.SimpleQueue()

    def _infer(self, tiles: Tiles, wanted: Sequence[str]) -> Outputs:
        request = self._idle.get()
        try:
            full = tiles if len(tiles) == self._rows else np.resize(tiles, (self._rows, *tiles.shape[1:]))
            request.infer([full], share_inputs=True, share_outputs=True)
            return {name: request.get_output_tensor(self._positions[name]).data[: len(tiles)].copy() for name in wanted}
        finally:
            self._idle.put(request)


def _weight_bytes(graphs: Sequence[Graph], path: ExecutionPath) -> int:
    return sum(graph.parameters for graph in graphs) * (1 if path.variant == "int8" else 4)


def _join(core: Any, graphs: Sequence[Graph], files: Mapping[str, Path], batch: int) -> Any:
    """One model that takes a tile and has an output for each graph."""
    parts = {graph.name: read_static(core, files[graph.name], batch) for graph in graphs}
    tile = parts[graphs[0].name].get_parameters()[0]
    values = {TILES: tile.output(0)}
    for graph in graphs:
        part = parts[graph.name]
        for reader in part.get_parameters()[0].output(0).get_target_inputs():
            reader.replace_source_output(values[graph.source])
        values[graph.name] = part.get_results()[0].input_value(0)
    model = ov.Model([values[graph.name] for graph in graphs], [tile])
    # The graphs were exported apart, so their names clash, and OpenVINO shares weights by name.
    for index, node in enumerate(model.get_ordered_ops()):
        node.friendly_name = f"{index}/{node.friendly_name}"
    return model
