"""Quantises the layers of an FP32 graph, and writes the INT8 graph that processors run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from dbx_edge.calibration.lowering.layer_editor import LayerEditor, save_edited
from dbx_edge.calibration.lowering.layers import find_layers, observe
from dbx_edge.calibration.lowering.quantiser import CARD, PROCESSOR, Hardware, QuantisedLayer, quantise
from dbx_edge.runtime.arrays import Tiles
from dbx_edge.runtime.progress import Reporter


@dataclass(frozen=True)
class QuantisedGraph:
    """Each layer that can take INT8, by its name in the FP32 graph."""

    for_processors: Mapping[str, QuantisedLayer]
    for_cards: Mapping[str, QuantisedLayer]


UNQUANTISED = QuantisedGraph({}, {})


def quantise_graph(file: Path, tiles: Tiles, reporter: Reporter, processor: Hardware = PROCESSOR) -> QuantisedGraph:
    layers = find_layers(ir.load(file).graph)
    if not layers:
        return UNQUANTISED
    pairs = list(zip(layers, observe(file, layers, tiles, reporter), strict=True))
    for_processors = {}
    for_cards = {}
    for layer, observed in reporter.track(f"Quantising {file.stem}", pairs):
        for_processors[layer.name] = quantise(layer, observed, processor)
        for_cards[layer.name] = quantise(layer, observed, CARD)
    return QuantisedGraph(for_processors, for_cards)


def write_int8(fp32: Path, layers: Mapping[str, QuantisedLayer], in_float: Collection[str], target: Path) -> None:
    model = ir.load(fp32)
    for layer in find_layers(model.graph):
        if layer.name in layers and layer.name not in in_float:
            _lower(LayerEditor(model.graph, layer), layers[layer.name])
    save_edited(model, target)


def _lower(editor: LayerEditor, quantised: QuantisedLayer) -> None:
    value = editor.layer.source
    if editor.layer.is_convolution:
        value = editor.add_node("Mul", value, editor.add_constant(quantised.gain[None, :, None, None]))
    else:
        value = editor.add_node("Mul", value, editor.add_constant(quantised.gain))
        value = editor.add_node("Add", value, editor.add_constant(-quantised.centre * quantised.gain))
    editor.read_int8(editor.rounded(value, 1, quantised.is_unsigned), quantised, step=1)
