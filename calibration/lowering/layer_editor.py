"""Adds Q/DQ nodes around one layer. They have zero point 0, and are per-channel for weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from dbx_edge.calibration.graphs.onnx_files import save_graph
from dbx_edge.calibration.lowering.layers import Layer, as_stored, constant, output_axis
from dbx_edge.calibration.lowering.quantiser import QuantisedLayer
from dbx_edge.runtime.arrays import Floats


class LayerEditor:
    """New floats take the type of the layer's input. New nodes go last, until `save_edited` sorts them."""

    def __init__(self, graph: ir.Graph, layer: Layer) -> None:
        self.layer = layer
        self.float_type = np.float16 if layer.source.dtype == ir.DataType.FLOAT16 else np.float32
        self._graph = graph
        self._added = 0

    def add_constant(self, array: NDArray[Any]) -> ir.Value:
        name = self._new_name()
        tensor = ir.tensor(array.astype(self.float_type) if array.dtype.kind == "f" else array, name=name)
        value = ir.Value(name=name, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype), const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def add_scalar(self, number: float) -> ir.Value:
        return self.add_constant(np.array(number, np.float32))

    def add_node(self, op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        name = self._new_name()
        node = ir.node(op_type, inputs, attributes, name=name, outputs=[ir.Value(name=f"{name}/out")])
        self._graph.append(node)
        return node.outputs[0]

    def insert_after(self, value: ir.Value, build: Callable[[ir.Value], ir.Value]) -> None:
        """Whatever read `value` now reads `build(value)`. An output of the graph keeps its name and place."""
        uses = list(value.uses())
        result = build(value)
        for use in uses:
            use.node.replace_input_with(use.idx, result)
        if value.is_graph_output():
            result.name = value.name
            result.type = value.type
            result.shape = value.shape
            value.name = self._new_name()
            self._graph.outputs[self._graph.outputs.index(value)] = result

    def rounded(self, value: ir.Value, step: float, is_unsigned: bool = False) -> ir.Value:
        """The value at the nearest of INT8's multiples of `step`."""
        scale = self.add_scalar(step)
        zero_point = self.add_constant(np.zeros((), np.uint8 if is_unsigned else np.int8))
        levels = self.add_node("QuantizeLinear", value, scale, zero_point)
        return self.add_node("DequantizeLinear", levels, scale, zero_point)

    def read_int8(self, rounded: ir.Value, quantised: QuantisedLayer, step: float) -> None:
        """Make the layer multiply `rounded`, whose levels are `step` apart, by its INT8 weights."""
        for node, weights in zip(self.layer.nodes, quantised.nodes, strict=True):
            node.replace_input_with(0, rounded)
            self._replace_weight(node, weights.weight, weights.scale / np.float32(step))
            if self.layer.is_convolution:
                self._correct_convolution(node, weights.correction)
            else:
                self._correct_product(node.outputs[0], weights.correction)

    def _replace_weight(self, node: ir.Node, levels: NDArray[np.int8], scale: Floats) -> None:
        # TensorRT refuses a scale that has rounded to 0.
        scale = np.maximum(scale, np.finfo(self.float_type).smallest_subnormal)
        parts: list[NDArray[Any]] = [as_stored(node, levels), scale, np.zeros(len(scale), np.int8)]
        weight = self.add_node("DequantizeLinear", *map(self.add_constant, parts), axis=output_axis(node))
        node.replace_input_with(1, weight)

    def _correct_convolution(self, node: ir.Node, correction: Floats) -> None:
        node.resize_inputs(3)
        bias = correction if node.inputs[2] is None else correction + constant(node.inputs[2])
        node.replace_input_with(2, self.add_constant(bias))

    def _correct_product(self, product: ir.Value, correction: Floats) -> None:
        """The correction joins the bias that follows the product, if nothing else reads the product."""
        uses = list(product.uses())
        if len(uses) == 1 and uses[0].node.op_type == "Add" and not product.is_graph_output():
            addition = uses[0].node
            bias_index = 1 - uses[0].idx
            bias = addition.inputs[bias_index]
            if bias is not None and bias.const_value is not None:
                addition.replace_input_with(bias_index, self.add_constant(constant(bias) + correction))
                return
        self.insert_after(product, lambda value: self.add_node("Add", value, self.add_constant(correction)))

    def _new_name(self) -> str:
        self._added += 1
        return f"{self.layer.name}/int8_{self._added}"


def save_edited(model: ir.Model, file: Path) -> None:
    RemoveUnusedNodesPass()(model)
    model.graph.sort()
    save_graph(model, file)
