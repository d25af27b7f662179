"""Rewrites a plain ONNX model to take uint8 tiles and give named outputs, in FP32 and in FP16."""

import re
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common
from onnxscript import optimizer

from dbx_edge.export.foreign.batch import free_batch
from dbx_edge.export.foreign.nodes import OURS, add_constant, add_node
from dbx_edge.export.foreign.onnx_file import values_of
from dbx_edge.export.foreign.outputs import Reading
from dbx_edge.runtime.bundle import TILES

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LABEL_LENGTH = 100
_ALWAYS_FLOAT = {"Resize": (1, 2)}
"""The inputs that an operator takes only in FP32."""


def prepare(model: ir.Model, sizes: Sequence[int], traced_batch: int | None) -> None:
    """Give it any batch size, fold it, and leave nothing of the machine that made it.

    `sizes` are those of one tile's input. `traced_batch` is a size that its inner shapes are tied to.
    """
    if traced_batch:
        _fold(model, [traced_batch, *sizes])
        free_batch(model.graph, traced_batch)
    _fold(model, ["N", *sizes])
    common.ClearMetadataAndDocStringPass()(model)
    for value in values_of(model.graph):
        value.metadata_props.clear()
    model.metadata_props.clear()


def _fold(model: ir.Model, input_shape: list[int | str]) -> None:
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    model.graph.inputs[0].shape = ir.Shape(input_shape)
    optimizer.optimize(model)
    common.LiftConstantsToInitializersPass(True, 0)(model)
    common.ShapeInferencePass()(model)


def halve(model: ir.Model) -> None:
    """Make the whole graph FP16."""
    graph = model.graph
    for node in graph:
        for position in _ALWAYS_FLOAT.get(node.op_type, ()):
            if position < len(node.inputs) and (value := node.inputs[position]) is not None:
                node.replace_input_with(position, add_node(graph, "Cast", value, to=_FLOAT))
        if node.op_type == "Cast" and node.name != OURS and node.attributes.get_int("to") == _FLOAT:
            node.attributes["to"] = ir.AttrInt64("to", _HALF)
        if node.op_type == "ConstantOfShape" and node.outputs[0].dtype == _FLOAT:
            filling = node.attributes.get_tensor("value", ir.tensor(np.zeros(1))).numpy()
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(filling.astype(np.float16)))
        for value in node.outputs:
            if value.dtype == _FLOAT:
                value.dtype = _HALF
    for value in (*graph.inputs, *graph.initializers.values()):
        if value.dtype == _FLOAT:
            value.dtype = _HALF
            if value.const_value is not None:
                with np.errstate(over="ignore"):
                    value.const_value = ir.tensor(value.const_value.numpy().astype(np.float16), name=value.name)


def wrap(model: ir.Model, scaling: NDArray[np.float32], readings: Sequence[Reading]) -> None:
    """Put the normalisation, given as offsets and gains [2,3], in front, and give the outputs that are read."""
    graph = model.graph
    images = graph.inputs[0]
    assert images.shape is not None and images.dtype is not None
    side = images.shape[2]
    tiles = ir.Value(name=TILES, shape=ir.Shape(["N", side, side, 3]), type=ir.TensorType(ir.DataType.UINT8))
    value = add_node(graph, "Cast", tiles, to=_FLOAT)
    if images.shape[1] == 3:
        value = add_node(graph, "Transpose", value, perm=[0, 3, 1, 2])
        scaling = scaling[:, :, None, None]
    value = add_node(graph, "Sub", value, add_constant(graph, scaling[0]))
    value = add_node(graph, "Mul", value, add_constant(graph, scaling[1]))
    if images.dtype != _FLOAT:
        value = add_node(graph, "Cast", value, to=images.dtype)
    images.replace_all_uses_with(value)
    graph.inputs[0] = tiles

    originals = list(graph.outputs)
    graph.outputs.clear()
    for reading in readings:
        graph.outputs.append(_as_read(graph, originals[reading.position], reading))
    graph.sort()
    common.RemoveUnusedNodesPass()(model)
    for number, node in enumerate(graph):
        node.name = f"{number}/{_label(node)}"
    common.NameFixPass()(model)


def _label(node: ir.Node) -> str:
    """What its author would know a layer by, when the gate blames it: its module's path, or its weight's name."""
    weight = node.inputs[1] if len(node.inputs) > 1 else None
    if "/" in (node.name or ""):
        label = str(node.name)
    elif weight is not None and weight.is_initializer() and str(weight.name).endswith(".weight"):
        label = f"{str(weight.name).removesuffix('.weight')}/{node.op_type}"
    else:
        label = node.op_type
    return re.sub(r"[^\w./]", "_", label.strip("/"), flags=re.ASCII)[-_LABEL_LENGTH:]


def _as_read(graph: ir.Graph, value: ir.Value, reading: Reading) -> ir.Value:
    """Classes become logits, points become heat from 0 to 1, and channels come first."""
    # The original may have the very name that ours is to get.
    value.name = f"dbx_original_{reading.position}"
    if reading.ending in ("probabilities", "one probability"):
        last = value.producer()
        assert last is not None and last.inputs[0] is not None
        value = last.inputs[0]
    value = add_node(graph, "Cast", value, to=_FLOAT)
    if reading.layout is None:
        value = add_node(graph, "Flatten", value, axis=1)
    elif reading.layout == "channels last":
        value = add_node(graph, "Transpose", value, perm=[0, 3, 1, 2])
    elif reading.layout == "no channels":
        value = add_node(graph, "Unsqueeze", value, add_constant(graph, np.array([1], np.int64)))
    if reading.ending == "one share":
        value = add_node(graph, "Sub", value, add_constant(graph, np.array(0.5, np.float32)))
    if reading.ending in ("one logit", "one probability", "one share"):
        value = add_node(graph, "Mul", value, add_constant(graph, reading.both_signs))
    if reading.ending == "logits of heat":
        value = add_node(graph, "Sigmoid", value)
    value.name = reading.output.name
    value.shape = ir.Shape(["N", *reading.output.shape])
    value.type = ir.TensorType(_FLOAT)
    return value
