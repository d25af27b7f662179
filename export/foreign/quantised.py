"""A model that brings its own Q/DQ nodes, from quantisation-aware training or from a quantiser.

The bundle's INT8 is that graph. Its FP32 reference has the same weights and clips each value to the same range, but
rounds none. The clipping must stay, since quantisers delete a ReLU that a range makes needless.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common
from onnxscript import optimizer

from dbx_edge.calibration.lowering.quantiser import PROCESSOR
from dbx_edge.export.foreign.nodes import add_constant, add_node
from dbx_edge.export.foreign.onnx_file import OnnxFile, copy_of
from dbx_edge.runtime.errors import ModelError

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_INTEGER_OPERATORS = ("QLinear", "QGemm", "QAttention", "QOrdered", "DynamicQuantize", "ConvInteger", "MatMulInteger")
_LOW_BIT_OPERATORS = ("MatMulNBits", "MatMulBnb4")
_REMEDY = (
    "Import the float model, and let dbx-calibrate make INT8. Or quantise it statically to 8 bits in QDQ form, as "
    "onnxruntime's quantize_static does with quant_format=QuantFormat.QDQ."
)


@dataclass(frozen=True)
class Quantised:
    rounded: ir.Model | None
    """None if only the weights were quantised, which leaves an ordinary float model."""
    unrounded: ir.Model


@dataclass(frozen=True)
class _Rounding:
    """One value's way through Q and DQ."""

    quantiser: ir.Node
    dequantiser: ir.Node
    low: float
    high: float
    is_narrowed: bool
    """Whether it uses only some of its type's levels."""

    @property
    def source(self) -> ir.Value:
        source = self.quantiser.inputs[0]
        assert source is not None
        return source

    def clipped(self, graph: ir.Graph) -> ir.Value:
        ends = (add_constant(graph, np.array(end, np.float32)) for end in (self.low, self.high))
        return add_node(graph, "Clip", self.source, *ends)


def split_quantised(plain: OnnxFile) -> Quantised | None:
    """None for a float model."""
    operators = {(node.domain, node.op_type) for node in plain.model.graph.all_nodes()}
    unserved = {name for _, name in operators if name.startswith((*_INTEGER_OPERATORS, *_LOW_BIT_OPERATORS))}
    unserved |= {f"{domain} {name}" for domain, name in operators if domain and name in (_Q, _DQ)}
    if unserved:
        raise ModelError(f"{plain.path.name} has {', '.join(sorted(unserved))}, which no card can run. {_REMEDY}")
    if ("", _DQ) not in operators:
        return None
    rounded = plain.editable()
    _fold_weights(rounded)
    has_roundings = _simplify_roundings(rounded)
    unrounded = copy_of(rounded)
    _remove_roundings(unrounded)
    return Quantised(rounded if has_roundings else None, unrounded)


def describe_own_int8(rounded: ir.Model) -> str:
    text = (
        "It has its own Q/DQ nodes, so that graph is the bundle's INT8, and is never calibrated. "
        "The gate and the audit compare it with FP32: the same weights and ranges, with no activation rounded."
    )
    levels = (_constant(node.inputs[0]) for node in rounded.graph if node.op_type == _DQ)
    weights = [own for own in levels if own is not None and own.ndim > 1]
    if all(np.abs(own.astype(np.int16)).max() <= PROCESSOR.largest_weight for own in weights):
        return text
    return f"{text} Its weights use all 8 bits, which can overflow without VNNI, so gate it on the scanner's processor."


def _fold_weights(model: ir.Model) -> None:
    """Training leaves float weights and the steps that round them. This leaves their levels."""
    optimizer.fold_constants(model, output_size_limit=sys.maxsize, should_fold=lambda node: node.op_type != _DQ)
    common.LiftConstantsToInitializersPass(True, 0)(model)


def _simplify_roundings(model: ir.Model) -> bool:
    """Make each a Q that a DQ reads directly, which is the only form that OpenVINO runs in INT8. False without any."""
    graph = model.graph
    roundings = _roundings(graph)
    for rounding in roundings:
        last = rounding.source.producer()
        result = rounding.dequantiser.outputs[0]
        if result.is_graph_output() and last is not None and last.op_type in ("Softmax", "Sigmoid"):
            # The bundle takes the logits from before it.
            _replace(result, rounding.source)
        elif rounding.is_narrowed:
            parameters = (own for own in rounding.quantiser.inputs[1:] if own is not None)
            rounding.dequantiser.replace_input_with(0, add_node(graph, _Q, rounding.clipped(graph), *parameters))
        else:
            rounding.dequantiser.replace_input_with(0, rounding.quantiser.outputs[0])
    _tidy(model)
    return bool(roundings)


def _remove_roundings(model: ir.Model) -> None:
    graph = model.graph
    for rounding in _roundings(graph):
        _replace(rounding.dequantiser.outputs[0], rounding.clipped(graph))
    for node in [node for node in graph if node.op_type == _DQ]:
        levels = _constant(node.inputs[0])
        if levels is not None:
            _replace(node.outputs[0], add_constant(graph, _dequantised(node, levels)))
    _tidy(model)


def _roundings(graph: ir.Graph) -> list[_Rounding]:
    return [_rounding(node) for node in graph if node.op_type == _DQ and _constant(node.inputs[0]) is None]


def _rounding(dequantiser: ir.Node) -> _Rounding:
    """PyTorch puts a Cast between Q and DQ, or a Clip for a range of 7 bits."""
    limits = []
    node = dequantiser
    while node.op_type != _Q:
        source = node.inputs[0]
        before = None if source is None else source.producer()
        if before is None or before.op_type not in (_Q, "Cast", "Clip", "Identity"):
            operator = before.op_type if before else "an input"
            raise ModelError(f"The model computes {operator} on quantised values, between Q and DQ. {_REMEDY}")
        node = before
        if node.op_type == "Clip":
            limits.append([_constant(own) for own in (*node.inputs, None, None)[1:3]])
    scale, zero_point = _parameters(node)
    if scale.size > 1 or zero_point.dtype not in (np.int8, np.uint8):
        raise ModelError(f"The model's activations are not in 8 bits with one scale each, at {node.name}. {_REMEDY}")
    whole = np.iinfo(zero_point.dtype)
    lowest = max([whole.min, *(low.item() for low, _ in limits if low is not None)])
    highest = min([whole.max, *(high.item() for _, high in limits if high is not None)])
    low, high = _dequantised(dequantiser, np.array([lowest, highest])).tolist()
    return _Rounding(node, dequantiser, low, high, (lowest, highest) != (whole.min, whole.max))


def _parameters(node: ir.Node) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scale and the zero point of a Q or DQ."""
    scale, zero_point = (_constant(own) for own in (*node.inputs, None)[1:3])
    if scale is None or node.attributes.get_int("block_size"):
        raise ModelError(f"The model's {node.name} has scales that are computed, or are for blocks. {_REMEDY}")
    return scale, np.zeros((), np.uint8) if zero_point is None else zero_point


def _dequantised(node: ir.Node, levels: NDArray[Any]) -> NDArray[np.float32]:
    scale, zero_point = _parameters(node)
    along_axis = [1] * levels.ndim
    if scale.size > 1:
        along_axis[node.attributes.get_int("axis", 1)] = -1
    steps = levels.astype(np.float32) - zero_point.astype(np.float32).reshape(along_axis)
    return np.asarray(steps * scale.reshape(along_axis), np.float32)


def _constant(value: ir.Value | None) -> NDArray[Any] | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _replace(old: ir.Value, new: ir.Value) -> None:
    """An output of the graph keeps its name."""
    if old.is_graph_output():
        name = old.name
        old.name = f"{name}/rounded"
        new.name = name
        new.type = old.type
        new.shape = old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _tidy(model: ir.Model) -> None:
    model.graph.sort()
    common.RemoveUnusedNodesPass()(model)
