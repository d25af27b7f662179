"""The tuned CPU backend: each branch of graphs as one compiled model, with one tile or a few at a time on each core."""

import os
import platform
import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import TILES, ExecutionPath, Graph, branches_of
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution.backends import openvino_cache, openvino_grey, openvino_half, openvino_int8
from dbx_edge.runtime.execution.backends.contract import fitting_batch
from dbx_edge.runtime.execution.backends.openvino_cache import read_static
from dbx_edge.runtime.execution.tuning import UNTUNED, BackendSettings
from dbx_edge.runtime.system import extras

ov = extras.load("openvino", "cpu")

_FLOPS_AT_ONCE = 9e9
_MOST_AT_ONCE = 16
_THIN_FLOPS = 6e8
_THIN_ROWS = 8
"""So thin a model spends much of its time on the call and on fetching weights, which several tiles can share."""
_CACHED_WEIGHTS = 8e6
"""More than this many do not stay in a core's cache, and are fetched again for each run."""
_FLOPS_A_FETCH = 1400
"""With this much work for each weight that is fetched, a run no longer waits for memory."""
_MOST_ROWS = 4
_LONGEST_RUN_FLOPS = 4e10
_REWRITES = 2
"""It rises when graphs are rewritten in a new way, so that those in the cache are compiled anew."""


def supports_bf16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@dataclass(frozen=True)
class _Batch:
    parts: list[Future[Outputs]]

    def result(self) -> Outputs:
        try:
            rows = [part.result() for part in self.parts]
        except RuntimeError as error:
            raise BackendError(f"OpenVINO failed on a batch: {error}. Check the free memory.") from error
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def cancel(self) -> None:
        for part in self.parts:
            part.cancel()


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
        flops = sum(graph.flops for graph in graphs)
        rows = settings.batch or (_int8_rows(graphs) if path.variant == "int8" else 1)
        self.kernel_batches = [rows] if rows > 1 else []
        self.hardware: str = core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        self.versions = {"openvino": str(ov.__version__)}

        def compile_anew(branch: Sequence[Graph]) -> Any:
            model = _join(core, branch, files, rows)
            if path.arithmetic == "fp16":
                openvino_half.round_to_half(model)
            elif path.variant == "int8":
                openvino_int8.tune(core, model)
                openvino_grey.batch_to_channels(model)
            return core.compile_model(model, "CPU", config)

        def load(branch: Sequence[Graph]) -> Any:
            if identity is None or _weight_bytes(graphs, path) > openvino_cache.LARGEST_BYTES:
                return compile_anew(branch)
            abilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
            machine = (platform.node(), os.cpu_count(), self.hardware, abilities, self.versions, version("dbx-edge"))
            facts = repr((identity, branch, config, rows, machine, _REWRITES))
            return openvino_cache.compiled_model(core, config, facts, partial(compile_anew, branch))

        try:
            self._branches = [_Branch(branch, load(branch)) for branch in branches_of(graphs)]
        except RuntimeError as error:
            raise BackendError(
                f"OpenVINO cannot load the {path.variant} graphs: {error}. Try --backend onnxruntime."
            ) from error
        streams = self._branches[0].streams
        # Handing work to a thread costs as much as a tenth of a small model's tile, so those go several at a time.
        runs = int(np.clip(_FLOPS_AT_ONCE // (rows * flops or 1), 1, -(-fitting_batch(graphs, _MOST_AT_ONCE) // rows)))
        self._tiles_at_once = rows * runs
        least = streams * self._tiles_at_once
        self.batch_size: int = least * -(-fitting_batch(graphs, 8) // least)
        self._workers = ThreadPoolExecutor(streams, thread_name_prefix="dbx-openvino")

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> _Batch:
        size = self._tiles_at_once
        parts = (tiles[start : start + size].copy() for start in range(0, len(tiles), size))
        return _Batch([self._workers.submit(self._infer, part, wanted) for part in parts])

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        self._branches = []

    def _infer(self, tiles: Tiles, wanted: Sequence[str]) -> Outputs:
        return {name: values for branch in self._branches for name, values in branch.infer(tiles, wanted).items()}


class _Branch:
    """A graph that takes tiles, and those that follow from it. As many threads may use it as it has streams."""

    def __init__(self, graphs: Sequence[Graph], compiled: Any) -> None:
        self._outputs = [output for graph in graphs for output in graph.outputs]
        self.streams: int = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.streams):
            self._idle.put(compiled.create_infer_request())
        # OpenVINO's bindings set up their numpy types on first use, and deadlock if two threads get there together.
        self.infer(np.zeros(tuple(compiled.input().shape), np.uint8), [output.name for output in self._outputs])

    def infer(self, tiles: Tiles, wanted: Sequence[str]) -> Outputs:
        asked = [(position, output) for position, output in enumerate(self._outputs) if output.name in wanted]
        if not asked:
            return {}
        outputs = {output.name: np.empty((len(tiles), *output.shape), np.float32) for _, output in asked}
        request = self._idle.get()
        try:
            held = request.get_input_tensor().data
            for start in range(0, len(tiles), len(held)):
                # Any further rows hold earlier tiles. Rows do not affect each other.
                part = tiles[start : start + len(held)]
                held[: len(part)] = part
                request.infer(share_outputs=True)
                for position, output in asked:
                    values = request.get_output_tensor(position).data
                    outputs[output.name][start : start + len(part)] = values[: len(part)]
        finally:
            self._idle.put(request)
        return outputs


def _int8_rows(graphs: Sequence[Graph]) -> int:
    """How many tiles go through the network together."""
    flops = sum(graph.flops for graph in graphs)
    weights = sum(graph.parameters for graph in graphs)
    if flops < _THIN_FLOPS:
        return _THIN_ROWS
    # A second branch may see only some of the tiles, and would run with empty rows.
    if weights < _CACHED_WEIGHTS or len(branches_of(graphs)) > 1:
        return 1
    wanted = round(_FLOPS_A_FETCH * weights / flops)
    return max(1, min(wanted, _MOST_ROWS, int(_LONGEST_RUN_FLOPS // flops)))


def _weight_bytes(graphs: Sequence[Graph], path: ExecutionPath) -> int:
    return sum(graph.parameters for graph in graphs) * (1 if path.variant == "int8" else 4)


def _join(core: Any, graphs: Sequence[Graph], files: Mapping[str, Path], batch: int) -> Any:
    """One model that takes a tile and has the outputs of all the graphs."""
    parts = {graph.name: read_static(core, files[graph.name], batch) for graph in graphs}
    tile = parts[graphs[0].name].get_parameters()[0]
    values = {TILES: tile.output(0)}
    for graph in graphs:
        part = parts[graph.name]
        for reader in part.get_parameters()[0].output(0).get_target_inputs():
            reader.replace_source_output(values[graph.source])
        for name, result in zip(graph.output_names, part.get_results(), strict=True):
            values[name] = result.input_value(0)
    model = ov.Model([values[name] for graph in graphs for name in graph.output_names], [tile])
    # The graphs were exported apart, so their names clash, and OpenVINO shares weights by name.
    for index, node in enumerate(model.get_ordered_ops()):
        node.friendly_name = f"{index}/{node.friendly_name}"
    return model
