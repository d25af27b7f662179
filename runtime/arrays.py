"""Names for the arrays that pass between the parts, and two steps that many parts take."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""One RGB image, [H,W,3]."""

Tiles: TypeAlias = NDArray[np.uint8]
"""RGB images of one size, [N,H,W,3]."""

Labels: TypeAlias = NDArray[np.uint8]
"""The class of each place in a map."""

Floats: TypeAlias = NDArray[np.float32]

Mask: TypeAlias = NDArray[np.bool_]

Indices: TypeAlias = NDArray[np.int64]

Outputs: TypeAlias = dict[str, Floats]
"""Outputs of a model's graphs, by name. The first axis of each is the tiles."""


def stacked(tiles: Sequence[Pixels]) -> Tiles:
    """As `np.stack`, which offers Python's lock to other threads after each tile. That costs more than the copy."""
    joined = bytearray().join(np.ascontiguousarray(pixels).data for pixels in tiles)
    return np.frombuffer(joined, tiles[0].dtype).reshape(len(tiles), *tiles[0].shape)


def softmax(logits: Floats) -> Floats:
    """Along the second axis."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
