"""Looks again, and closer, at the few tiles whose tissue may be covered though the first look passed it.

At 2 µm a pixel, grains of calcium and beads of ink look like nuclei. At 1.3 µm their shapes differ. That takes three
times as long, so what the first look gathered is used to foresee where it could find anything.
"""

from collections.abc import Sequence

import numpy as np

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.slides.network import Block, Seen, activations, layer, linear, shipped_weights
from dbx_edge.runtime.slides.resizing import averaged

CLOSE_SIDE_PX = 96
_WEIGHTS = "second_look.npz"


def need_second_look(seen: Seen) -> Mask:
    weights = shipped_weights(_WEIGHTS)
    return linear(layer(seen.summaries, weights, "doubt"), weights, "suspicion").ravel() > 0


def after_second_look(seen: Seen, tiles: Sequence[Pixels]) -> Seen:
    """It can only find clear tissue to be covered. Tiles of fewer pixels than it needs keep their first answer."""
    suspects = np.flatnonzero(need_second_look(seen)).tolist()
    if not suspects or len(tiles[0]) < CLOSE_SIDE_PX:
        return seen
    views = np.stack([averaged(tiles[n], CLOSE_SIDE_PX) for n in suspects])
    is_covered = np.zeros(seen.blocks.shape, bool)
    is_covered[suspects] = activations(views, shipped_weights(_WEIGHTS)).logits[..., 0] > 0
    return seen._replace(blocks=np.where(is_covered & (seen.blocks == Block.TISSUE), Block.COVERED, seen.blocks))
