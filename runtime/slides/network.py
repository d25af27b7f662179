"""The very small network that looks at every tile. `training/tile_check` makes its weights.

Colour cannot decide what a tile shows: haematoxylin can be as blue as a pen, and a pen as red as eosin. Texture can.
"""

import functools
from enum import IntEnum
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Tiles, softmax

WEIGHTS = "tissue.npz"
SIDE_PX = 64
"""A tile is shrunk to this side."""
BLOCKS = 8
"""Along a side."""
DENSITY = -np.log((np.arange(256, dtype=np.float32) + 8) / 263)


class Block(IntEnum):
    GLASS = 0
    """Dust and scratches too."""
    TISSUE = 1
    INK = 2
    """With no tissue to be seen in it: a pen on glass, a margin's ink, or a black surround."""
    SMEAR = 3
    """Tissue so far out of focus that no texture is left."""
    COVERED = 4
    """Tissue under a pen, in a fold, or calcified."""


class Stain(IntEnum):
    H_AND_E = 0
    OTHER = 1
    SWAPPED = 2
    """H&E whose red and blue have changed places."""


class Seen(NamedTuple):
    blocks: NDArray[np.int64]
    """Each one's `Block`, [N,8,8]."""
    stains: Floats
    """The chance of each `Stain`, [N,3]."""
    softness: Floats
    """The chance that a tile is out of focus, [N]."""


def features(small: NDArray[np.uint8]) -> Floats:
    """For tiles [...,64,64,3], a row for each 4 × 4 pixels: their mean density, and each one's departure from it."""
    lead = small.shape[:-3]
    side = SIDE_PX // 4
    # Four pixels are moved as one item, which is several times faster.
    runs = np.ascontiguousarray(small).reshape(*lead, side, 4, -1).view("V12")
    light = np.ascontiguousarray(runs.swapaxes(-2, -1)).view(np.uint8).astype(np.float32)
    light += 8
    light *= np.float32(1 / 263)
    logs = np.log(light, out=light).reshape(*lead, 4, -1, 48)
    mean = logs @ _MEAN
    departure = mean @ _SPREAD
    departure -= logs
    # Compressed, so that a faint membrane and a black nucleus are both in range.
    scale = np.abs(departure, out=logs)
    scale += np.float32(0.1)
    departure /= scale
    rows: Floats = np.concatenate([-mean, departure], axis=-1)
    return rows.reshape(*lead, side, side, -1)


_SPREAD = np.tile(np.eye(3, dtype=np.float32), 16)
_MEAN = _SPREAD.T / 16
_RIM = np.clip(np.arange(BLOCKS)[:, None] + np.arange(-1, 2), 0, BLOCKS - 1)
_AROUND = (_RIM[:, None, :, None] * BLOCKS + _RIM[None, :, None, :]).ravel()
"""For each block, the numbers of the 3 × 3 around it."""


def see(views: Tiles) -> Seen:
    """For tiles that have been shrunk to `SIDE_PX`. Each one's answer is the same in any company.

    Each product is of a few rows: for a larger one BLAS starts threads, which would slow the model.
    """
    weights = _weights()
    count = len(views)

    def layer(name: str, values: Floats) -> Floats:
        product: Floats = values @ weights[name]
        product += weights[f"{name}_bias"]
        return _rectified(product)

    fine = layer("detail", layer("pixels", features(views).reshape(count, 4, BLOCKS**2, -1)))
    by_block = fine.reshape(count, BLOCKS, 2, BLOCKS, -1).swapaxes(2, 3)
    blocks = layer("blocks", by_block.reshape(count, 4, BLOCKS**2 // 4, -1)).reshape(count, BLOCKS**2, -1)
    around = layer("around", blocks.take(_AROUND, axis=1).reshape(count, 4, BLOCKS**2 // 4, -1))
    around = around.reshape(count, BLOCKS**2, -1)
    whole = np.concatenate([around.sum(axis=1) / BLOCKS**2, around.max(axis=1)], axis=1)[:, None]
    mixed = around @ weights["mixed"]
    mixed += whole @ weights["whole"] + weights["mixed_bias"]
    logits = _rectified(mixed) @ weights["classes"] + weights["classes_bias"]
    looks = (layer("tile", whole) @ weights["looks"] + weights["looks_bias"])[:, 0]
    stains = softmax(looks[:, : len(Stain)])
    softness = softmax(looks[:, len(Stain) :])[:, 1]
    return Seen(logits.argmax(axis=-1).reshape(count, BLOCKS, BLOCKS), stains, softness)


def _rectified(values: Floats) -> Floats:
    """In place. With both limits, `clip` is several times as fast as `maximum`."""
    return values.clip(0, np.inf, out=values)


@functools.cache
def _weights() -> dict[str, Floats]:
    with resources.files(__package__).joinpath(WEIGHTS).open("rb") as file, np.load(file) as stored:
        return dict(stored)
