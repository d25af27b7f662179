"""Rewrites a plain ONNX model to take uint8 tiles and give named outputs, in FP32 and in FP16."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx_ir.passes import common
from onnxscript import optimizer

from dbx_edge.calibration.graphs.onnx_files import OPSET
from dbx_edge.export.foreign.batch import free_batch
from dbx_edge.export.foreign.nodes import OURS, add_constant, add_node
from dbx_edge.export.foreign.outputs import Reading
from dbx_edge.runtime.bundle import TILES
from dbx_edge.runtime.errors import ModelError

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_ALWAYS_FLOAT = {"Resize": (1, 2)}
"""The inputs that an operator takes only in FP32."""


def _load(file: Path) -> ir.Model:
    try:
        model = ir.load(file)
    except (DecodeError, ValueError) as error:
        raise ModelError(f"{file} is not an ONNX model ({error}). Check that it was copied whole.") from error
    common.RemoveInitializersFromInputsPass()(model)
    inputs = model.graph.inputs
    if len(inputs) != 1 or inputs[0].dtype != _FLOAT or len(inputs[0].shape or ()) != 4:
        raise ModelError(f"{file} must have one float32 input, [N,3,H,W] or [N,H,W,3]. Export it so.")
    return model


def external_files(file: Path) -> list[Path]:
    tensors = (value.const_value for value in _load(file).graph.initializers.values())
    return sorted({Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)})


def has_channels_last(file: Path) -> bool:
    shape = _load(file).graph.inputs[0].shape
    return shape is not None and shape[3] == 3 and shape[1] != 3


def last_operators(file: Path) -> dict[str, str | None]:
    """By the name of each output, in order."""
    producers = {str(output.name): output.producer() for output in _load(file).graph.outputs}
    return {name: None if node is None else node.op_type for name, node in producers.items()}


def divides_by_255(file: Path) -> bool:
    """Whether the graph itself brings pixels from 0 to 255 down to 0 to 1."""
    value = _load(file).graph.inputs[0]
    while len(value.consumers()) == 1:
        (node,) = value.consumers()
        if node.op_type in ("Div", "Mul"):
            tensors = (ir.convenience.get_const_tensor(own) for own in node.inputs if own is not None)
            wanted = 255 if node.op_type == "Div" else 1 / 255
            return any(own is not None and np.allclose(own.numpy(), wanted, rtol=1e-3) for own in tensors)
        if node.op_type not in ("Cast", "Identity", "Transpose"):
            break
        value = node.outputs[0]
    return False


def fixed_batch(file: Path) -> int | None:
    return _fixed_size(file, 0)


def fixed_side(file: Path) -> int | None:
    return _fixed_size(file, 2)


def _fixed_size(file: Path, axis: int) -> int | None:
    size = list(_load(file).graph.inputs[0].shape or ())[axis]
    return size if isinstance(size, int) and size > 0 else None


def prepared(file: Path, side_px: int, traced_batch: int | None) -> ir.Model:
    """At our opset, with any batch size, folded, and with nothing left of the machine that made it.

    `traced_batch` is a size that its inner shapes are tied to.
    """
    model = _load(file)
    ir.external_data.load_to_model(model)
    common.InlinePass()(model)
    if model.opset_imports.get("", OPSET) < OPSET:
        try:
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ModelError(f"{file.name} cannot be raised to opset {OPSET} ({error}). Export it so.") from error
    sizes = [side_px, side_px, 3] if has_channels_last(file) else [3, side_px, side_px]
    if traced_batch:
        _fold(model, [traced_batch, *sizes])
        free_batch(model.graph, traced_batch)
    _fold(model, ["N", *sizes])
    common.ClearMetadataAndDocStringPass()(model)
    for value in (
        *model.graph.inputs,
        *model.graph.initializers.values(),
        *(v for n in model.graph for v in n.outputs),
    ):
        value.metadata_props.clear()
    model.metadata_props.clear()
    return model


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
        node.name = f"{number}/{node.op_type}"
    common.NameFixPass()(model)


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
