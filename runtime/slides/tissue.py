"""Whether a tile is tissue, glass or ink, judged from its own pixels alone by a very small network.

Colour cannot decide it: haematoxylin can be as blue as a pen, and a pen as red as eosin. Texture can.
`training/tile_check` makes the weights.
"""

import functools
from enum import IntEnum
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.slides.resizing import averaged


class TileState(IntEnum):
    GLASS = 0
    TISSUE = 1
    """It is scored."""
    INK = 2
    UNREADABLE = 3
    OUTSIDE = 4
    """Beyond the outline that limits scoring."""
    OUTSIDE_TISSUE = 5
    """The same, and it seems to hold tissue."""


WEIGHTS = "tissue.npz"
SIDE_PX, BLOCKS = 64, 8
"""A tile is shrunk to this side, and each of 8 × 8 blocks is given one of the classes below."""
GLASS_BLOCK, TISSUE_BLOCK, INK_BLOCK = range(3)

MIN_BLOCKS = 3
"""Of tissue, for a tile to be scored: fat has little more than its membranes. As many of ink mark a bare tile."""
MAX_INK_BLOCKS = 9
"""With more, or with as much ink as tissue, a tile is left out though there is tissue too."""

_MIN_CONTRAST = 12
"""In grey levels, within a block. A fainter grain is a film on the glass."""

_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 8) / 263)
_FLAT_RANGE, _DIMMEST_GLASS, _STRONGEST_TINT = 6, 200, 12
_STAIN_DEPTH, _DARK, _STAINED_SHARE = 20, 170, 0.03


def classify_tile(pixels: Pixels) -> TileState:
    small = averaged(pixels, SIDE_PX)
    blocks, green = classify_blocks(small), small[..., 1].reshape(BLOCKS, -1, BLOCKS, SIDE_PX // BLOCKS)
    tissue, ink = blocks == TISSUE_BLOCK, np.count_nonzero(blocks == INK_BLOCK)
    distinct = tissue & (np.ptp(green, axis=(1, 3)) >= _MIN_CONTRAST)
    if distinct.sum() >= MIN_BLOCKS and ink <= min(MAX_INK_BLOCKS, tissue.sum() - 1):
        return TileState.TISSUE
    return TileState.INK if ink >= MIN_BLOCKS else TileState.GLASS


def features(small: NDArray[np.uint8]) -> Floats:
    """For tiles [...,64,64,3], a row for each 4 × 4 pixels: their mean density, and each one's departure from it."""
    lead, side = small.shape[:-3], SIDE_PX // 4
    density = _DENSITY.take(small.reshape(*lead, side, 4, side, 12).swapaxes(-3, -2)).reshape(*lead, side, side, 48)
    mean = density @ _MEAN
    detail = density - np.tile(mean, 16)
    # Compressed, so that a faint membrane and a black nucleus are both in range.
    return np.concatenate([mean, detail / (np.abs(detail) + np.float32(0.1))], axis=-1)


_MEAN = np.tile(np.eye(3, dtype=np.float32), (16, 1)) / 16


def classify_blocks(small: Pixels) -> NDArray[np.int64]:
    """Each product is of one row of blocks: for a larger one BLAS starts threads, which would slow the model."""
    weights = _weights()

    def layer(name: str, values: Floats) -> Floats:
        return np.asarray(np.maximum(values @ weights[name] + weights[f"{name}_bias"], 0))

    fine = layer("detail", layer("pixels", features(small)))
    blocks = layer("blocks", fine.reshape(BLOCKS, 2, BLOCKS, -1).swapaxes(1, 2).reshape(BLOCKS, BLOCKS, -1))
    rim = np.clip(np.arange(BLOCKS)[:, None] + np.arange(-1, 2), 0, BLOCKS - 1)
    around = layer("around", blocks[rim[:, None, :, None], rim[None, :, None, :]].reshape(BLOCKS, BLOCKS, -1))
    whole = np.concatenate([around.mean(axis=(0, 1)), around.max(axis=(0, 1))])
    mixed = np.maximum(around @ weights["mixed"] + whole @ weights["whole"] + weights["mixed_bias"], 0)
    return np.asarray((mixed @ weights["classes"] + weights["classes_bias"]).argmax(axis=-1))


@functools.cache
def _weights() -> dict[str, Floats]:
    with resources.files(__package__).joinpath(WEIGHTS).open("rb") as file, np.load(file) as stored:
        return dict(stored)


def is_blank(overview: Pixels) -> bool:
    """Whether a tile's low-resolution view is so even, light and colourless that reading it in full is pointless."""
    green = overview[..., 1]
    is_even = int(np.ptp(green)) < _FLAT_RANGE and int(green.min()) >= _DIMMEST_GLASS
    return is_even and int(overview.max()) - int(green.min()) < _STRONGEST_TINT + _FLAT_RANGE


def looks_stained(view: Pixels) -> bool:
    """A rough judgement from a coarse view, for a tile that is not to be scored."""
    green = view[..., 1]
    return bool(np.mean(green < max(_DARK, int(green.max()) - _STAIN_DEPTH)) >= _STAINED_SHARE)
