"""Writes an ONNX graph with Q/DQ nodes that OpenVINO, ONNX Runtime and TensorRT all take.

They are signed and symmetric, with zero point 0, and per-channel for weights only.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from dbx_edge.calibration.layers import Layer, constant, find_layers, observe
from dbx_edge.calibration.onnx_files import save_graph
from dbx_edge.calibration.quantiser import QuantisedLayer, QuantisedNode, quantise
from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.progress import Reporter


def quantise_graph(file: Path, tiles: Tiles, reporter: Reporter) -> dict[str, QuantisedLayer]:
    """Work out INT8 for each layer of an FP32 graph that can take it, by the layer's name."""
    layers = find_layers(ir.load(file).graph)
    if not layers:
        return {}
    pairs = list(zip(layers, observe(file, layers, tiles, reporter), strict=True))
    return {layer.name: quantise(layer, seen) for layer, seen in reporter.track(f"Quantising {file.stem}", pairs)}


def write_int8(file: Path, layers: Mapping[str, QuantisedLayer], in_float: Collection[str], target: Path) -> None:
    model = ir.load(file)
    for layer in find_layers(model.graph) if layers else []:
        if layer.name not in in_float:
            _Rewriter(model.graph, layer).apply(layers[layer.name])
    RemoveUnusedNodesPass()(model)
    model.graph.sort()
    save_graph(model, target)


class _Rewriter:
    def __init__(self, graph: ir.Graph, layer: Layer) -> None:
        self._graph, self._layer = graph, layer
        self._added = 0

    def apply(self, quantised: QuantisedLayer) -> None:
        value = self._layer.source
        if self._layer.is_convolution:
            value = self._node("Mul", value, self._constant(quantised.gain[None, :, None, None]))
        else:
            value = self._node("Mul", value, self._constant(quantised.gain))
            value = self._node("Add", value, self._constant(-quantised.centre * quantised.gain))
        unit = self._constant(np.ones((), np.float32)), self._constant(np.zeros((), np.int8))
        value = self._node("DequantizeLinear", self._node("QuantizeLinear", value, *unit), *unit)
        for node, weights in zip(self._layer.nodes, quantised.nodes, strict=True):
            node.replace_input_with(0, value)
            self._replace_weight(node, weights)
            self._add_to_bias(node, weights.correction)

    def _replace_weight(self, node: ir.Node, weights: QuantisedNode) -> None:
        if self._layer.is_convolution:
            levels, axis = weights.weight.reshape(constant(node.inputs[1]).shape), 0
        else:
            levels, axis = np.ascontiguousarray(weights.weight[..., 0].T), 1
        parts: list[NDArray[Any]] = [levels, weights.scale, np.zeros(len(weights.scale), np.int8)]
        node.replace_input_with(1, self._node("DequantizeLinear", *map(self._constant, parts), axis=axis))

    def _add_to_bias(self, node: ir.Node, correction: Floats) -> None:
        if self._layer.is_convolution:
            node.resize_inputs(3)
            bias = correction if node.inputs[2] is None else correction + constant(node.inputs[2])
            node.replace_input_with(2, self._constant(bias))
            return
        uses = list(node.outputs[0].uses())
        if len(uses) == 1 and uses[0].node.op_type == "Add":
            add, other = uses[0].node, 1 - uses[0].idx
            if (held := add.inputs[other]) is not None and held.const_value is not None:
                add.replace_input_with(other, self._constant(constant(held) + correction))
                return
        corrected = self._node("Add", node.outputs[0], self._constant(correction))
        for use in uses:
            use.node.replace_input_with(use.idx, corrected)

    def _name(self) -> str:
        self._added += 1
        return f"{self._layer.name}/int8_{self._added}"

    def _constant(self, array: NDArray[Any]) -> ir.Value:
        name = self._name()
        tensor = ir.tensor(array, name=name)
        value = ir.Value(name=name, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype), const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _node(self, op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        name = self._name()
        node = ir.node(op_type, inputs, attributes, name=name, outputs=[ir.Value(name=f"{name}/out")])
        self._graph.append(node)
        return node.outputs[0]
