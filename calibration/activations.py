"""Looks inside a running FP32 graph, through OpenVINO."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.execution import read_static
from dbx_edge.runtime.system import extras

ov = extras.load("openvino", "cpu")

_CAN_OVERFLOW = {"MatMul", "Convolution", "GroupConvolution", "Add", "Multiply", "Power", "Exp"}


def watch(file: Path, tensors: Sequence[str], tiles: Tiles) -> Iterator[list[Floats]]:
    """For each tile, the values of the named tensors. They are valid until the next tile."""
    core = ov.Core()
    model = read_static(core, file)
    by_name = {name: port for node in model.get_ops() for port in node.outputs() for name in port.get_names()}
    yield from _run(core, model, [by_name[name] for name in tensors], tiles)


def peak_activation(file: Path, tiles: Tiles) -> float:
    """The largest magnitude that the graph computes on these tiles."""
    core = ov.Core()
    model = read_static(core, file)
    peaks = [
        ov.opset13.reduce_max(ov.opset13.absolute(node), np.arange(len(node.shape))).output(0)
        for node in model.get_ordered_ops()
        if node.get_type_name() in _CAN_OVERFLOW and node.get_element_type() == ov.Type.f32
    ]
    return float(np.max([np.max(values) for values in _run(core, model, peaks, tiles)]))


def _run(core: Any, model: Any, ports: list[Any], tiles: Tiles) -> Iterator[list[Floats]]:
    watched = ov.Model(ports, model.get_parameters())
    request = core.compile_model(watched, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    for tile in tiles:
        request.infer([tile[None]], share_outputs=True)
        yield [tensor.data for tensor in request.output_tensors]
