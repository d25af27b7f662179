"""Turns the graphs' outputs into probabilities, and probabilities into cellularity."""

from collections.abc import Sequence

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.manifest import Fusion
from dbx_edge.runtime.schema import TileClass

CLEAR_MARGIN = 0.1
"""A tile is clear if its top two probabilities differ by this much."""


def margins(probabilities: Floats) -> Floats:
    """The gap between each tile's top two probabilities."""
    ranked = np.sort(probabilities, axis=1)
    return np.asarray(ranked[:, -1] - ranked[:, -2])


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def fuse(fusion: Fusion, outputs: Outputs) -> Floats:
    members = [outputs[name] for name in fusion.graphs]
    if fusion.rule == "mean_probabilities":
        logits = np.log(np.mean([softmax(member) for member in members], axis=0) + np.finfo(np.float32).tiny)
    else:
        logits = np.sum(members, axis=0)
    return softmax(logits / fusion.temperature)


def cellularity(classes: Sequence[TileClass], probabilities: Floats) -> Floats | None:
    """Each tile's cellularity in percent, or None if the classes have none."""
    values = [tile_class.cellularity for tile_class in classes]
    return None if None in values else probabilities @ np.array(values, np.float32)
