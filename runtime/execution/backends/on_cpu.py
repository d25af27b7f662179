"""Runs a bundle's last graphs, such as trees, on the CPU in FP32, whatever runs the networks before them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs, Tiles
from dbx_edge.runtime.bundle import Graph
from dbx_edge.runtime.errors import MissingExtraError
from dbx_edge.runtime.execution.backends.contract import Backend, Pending
from dbx_edge.runtime.system import extras

_Steps = Sequence[tuple[Graph, Callable[[Floats], Floats]]]


def with_cpu_graphs(
    graphs: Sequence[Graph], files: Callable[[Graph], Path], open_networks: Callable[[Sequence[Graph]], Backend]
) -> Backend:
    steps = [(graph, _load(files(graph))) for graph in graphs if graph.on_cpu]
    networks = open_networks([graph for graph in graphs if not graph.on_cpu])
    return _Chained(networks, steps) if steps else networks


def _load(file: Path) -> Callable[[Floats], Floats]:
    if extras.is_installed("openvino"):
        compiled = extras.load("openvino", "cpu").Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda values: np.array(compiled([values])[0], np.float32)
    if not extras.is_installed("onnxruntime"):
        raise MissingExtraError(f"This model's {file.stem} graph runs on the CPU. Run {extras.install_line('cpu')}.")
    from dbx_edge.runtime.execution.backends.onnxruntime import ort, session_options

    session = ort.InferenceSession(file, session_options(1), ["CPUExecutionProvider"])
    return lambda values: np.asarray(session.run(None, {session.get_inputs()[0].name: values})[0], np.float32)


@dataclass(frozen=True)
class _Batch:
    networks: Pending
    steps: _Steps
    wanted: Sequence[str]

    def result(self) -> Outputs:
        values = dict(self.networks.result())
        for graph, run in self.steps:
            values[graph.name] = run(values[graph.source])
        return {name: values[name] for name in self.wanted}

    def cancel(self) -> object:
        return self.networks.cancel()


class _Chained:
    def __init__(self, networks: Backend, steps: _Steps) -> None:
        self._networks, self._steps = networks, steps
        self.batch_size, self.kernel_batches = networks.batch_size, networks.kernel_batches
        self.hardware, self.versions = networks.hardware, networks.versions

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> _Batch:
        ours = {graph.name for graph, _ in self._steps}
        needed = {*wanted, *(graph.source for graph, _ in self._steps)} - ours
        return _Batch(self._networks.submit(tiles, sorted(needed)), self._steps, wanted)

    def close(self) -> None:
        self._networks.close()
