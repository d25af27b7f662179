"""Writes the INT8 graph that cards run, in the form for which TensorRT-RTX plans the best kernels.

TensorRT-RTX 1.7 lets no INT8 convolution write INT8, whatever the graph. One kernel therefore follows each, and does
all the work up to the next rounding.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from dbx_edge.calibration.lowering.layer_editor import LayerEditor, save_edited
from dbx_edge.calibration.lowering.layers import Layer, as_stored, constant, find_layers, quantisable_nodes
from dbx_edge.calibration.lowering.quantiser import QuantisedLayer, QuantisedNode


def write_card_int8(
    fp32: Path, fp16: Path, layers: Mapping[str, QuantisedLayer], in_float: Collection[str], target: Path
) -> None:
    """The same layers in INT8, with all else as the FP16 graph has it, so that attention stays one fused kernel."""
    model = ir.load(fp16)
    chosen = {name: quantised for name, quantised in layers.items() if name not in in_float}
    for layer, quantised in _in_fp16_graph(chosen, ir.load(fp32).graph, model.graph):
        editor = LayerEditor(model.graph, layer)
        # The values keep about their own size, since half precision has no room for very small or large scales.
        step = float(editor.float_type(1 / np.median(quantised.gain)))
        if layer.is_convolution:
            _lower_convolutions(editor, quantised, step)
        else:
            _lower_products(editor, quantised, step)
    save_edited(model, target)


def _in_fp16_graph(
    layers: Mapping[str, QuantisedLayer], fp32: ir.Graph, fp16: ir.Graph
) -> Iterator[tuple[Layer, QuantisedLayer]]:
    """Finds each layer again. Nodes that share an input in FP32 may each read a cast of their own in FP16."""
    if not layers:
        return
    # The two were traced apart, and share only the order of their layers.
    twins = dict(zip(quantisable_nodes(fp32), quantisable_nodes(fp16), strict=True))
    for layer in find_layers(fp32):
        if layer.name not in layers:
            continue
        quantised = layers[layer.name]
        readers: dict[ir.Value, dict[ir.Node, QuantisedNode]] = {}
        for node, weights in zip(layer.nodes, quantised.nodes, strict=True):
            twin = twins[node]
            source = twin.inputs[0]
            assert source is not None
            readers.setdefault(source, {})[twin] = weights
        for source, nodes in readers.items():
            yield Layer(source, tuple(nodes)), replace(quantised, nodes=tuple(nodes.values()))


def _lower_convolutions(editor: LayerEditor, quantised: QuantisedLayer, step: float) -> None:
    value = editor.layer.source
    shortcuts = [use for use in value.uses() if use.node.op_type == "Add"]
    producer = value.producer()
    if producer is not None and producer.op_type == "MaxPool":
        # Otherwise the rounding is moved before the pooling, where there are four times the values.
        value = editor.add_node("Clip", value, editor.add_scalar(-128 * step), editor.add_scalar(127 * step))
    rounded = editor.rounded(value, step)
    # A shortcut that reads the INT8 too saves writing the same values in FP16 beside it.
    for use in shortcuts:
        use.node.replace_input_with(use.idx, rounded)
    for convolution, weights in zip(editor.layer.nodes, quantised.nodes, strict=True):
        convolution.replace_input_with(0, rounded)
        _scale_afterwards(editor, convolution, weights, step)


def _scale_afterwards(editor: LayerEditor, convolution: ir.Node, weights: QuantisedNode, step: float) -> None:
    """TensorRT-RTX writes FP32 after a convolution whose weights have a scale for each output, and else FP16."""
    scales = weights.scale / np.float32(step)
    common_scale = float(max(editor.float_type(np.median(scales)), np.finfo(editor.float_type).tiny))
    bias = weights.correction + sum(constant(own_bias) for own_bias in convolution.inputs[2:] if own_bias is not None)
    levels = editor.add_constant(as_stored(convolution, weights.weight))
    scale = editor.add_scalar(common_scale)
    zero_point = editor.add_constant(np.zeros((), np.int8))
    convolution.replace_input_with(1, editor.add_node("DequantizeLinear", levels, scale, zero_point))
    convolution.resize_inputs(2)

    def scale_and_shift(sums: ir.Value) -> ir.Value:
        scaled = editor.add_node("Mul", sums, editor.add_constant((scales / common_scale)[None, :, None, None]))
        return editor.add_node("Add", scaled, editor.add_constant(bias[None, :, None, None]))

    editor.insert_after(convolution.outputs[0], scale_and_shift)


def _lower_products(editor: LayerEditor, quantised: QuantisedLayer, step: float) -> None:
    centred = editor.add_node("Sub", editor.layer.source, editor.add_constant(quantised.centre))
    scaled = editor.add_node("Mul", centred, editor.add_constant(quantised.gain * step))
    editor.read_int8(editor.rounded(scaled, step), quantised, step)
    for product in editor.layer.nodes:
        _shield_from_split(editor, product)


def _shield_from_split(editor: LayerEditor, product: ir.Node) -> None:
    """TensorRT-RTX would move a split of the output into the weights, and then multiply in FP16."""
    for addition in product.outputs[0].consumers():
        biased = addition.outputs[0]
        for reader in biased.consumers():
            if reader.op_type == "Split":
                lowest = editor.add_scalar(float(np.finfo(editor.float_type).min))
                reader.replace_input_with(0, editor.add_node("Clip", biased, lowest))
