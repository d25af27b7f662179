"""Names for the arrays that pass between the parts, and the step from logits to probabilities."""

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


def softmax(logits: Floats) -> Floats:
    """Along the second axis."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
