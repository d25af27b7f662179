"""Takes the layers of a model that brought its own Q/DQ nodes to the form that cards run, with no calibration.

Its FP32 graph shows them all: a Clip gives each range, and the weights lie on their levels.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from dbx_edge.calibration.lowering.layers import Layer, constant, find_layers, weight_of
from dbx_edge.calibration.lowering.quantiser import CARD, QuantisedLayer, QuantisedNode
from dbx_edge.runtime.arrays import Floats

_COMPARED_WEIGHTS = 128
"""Of each output's, to find its levels."""
_OFF_LEVEL = 0.01


def layers_for_cards(fp32: Path) -> dict[str, QuantisedLayer]:
    """A card takes only signed, symmetric levels, so a range that is not centred on 0 gets coarser ones."""
    found = {layer.name: _for_cards(layer) for layer in find_layers(ir.load(fp32).graph)}
    return {name: layer for name, layer in found.items() if layer}


def _for_cards(layer: Layer) -> QuantisedLayer | None:
    """None if the model left it in float."""
    clip = layer.source.producer()
    ends = clip.inputs[1:] if clip is not None and clip.op_type == "Clip" else ()
    if len(ends) != 2 or any(end is None or end.const_value is None for end in ends):
        return None
    low, high = (constant(end).item() for end in ends)
    step = max(high / 127, -low / 128)
    nodes = []
    for weight in map(weight_of, layer.nodes):
        scale = _own_scale(weight.reshape(len(weight), -1))
        if scale is None:
            return None
        levels = np.rint(weight / scale[:, None, None]).astype(np.int8)
        nodes.append(QuantisedNode(levels, scale * np.float32(step), correction=np.zeros_like(scale)))
    channels = nodes[0].weight.shape[1]
    gain = np.full(channels, 1 / step, np.float32)
    return QuantisedLayer(np.zeros(channels, np.float32), gain, tuple(nodes), noise=0, flops=0)


def _own_scale(rows: Floats) -> Floats | None:
    """The distance between each output's levels, or the nearest that a card allows. None if they lie on none."""
    peaks = np.maximum(np.abs(rows).max(axis=1), np.float32(1e-20))
    shares = rows[:, :_COMPARED_WEIGHTS] / peaks[:, None]
    top_levels = np.zeros(len(rows), np.float32)
    for top in range(1, 256):
        fits = np.abs(shares * top - np.rint(shares * top)).max(axis=1) < _OFF_LEVEL
        top_levels[fits & ((top <= CARD.largest_weight) | (top_levels == 0))] = min(top, CARD.largest_weight)
    return peaks / top_levels if top_levels.all() else None
