"""The very small network that looks at every tile. `training/tile_check` makes its weights.

Colour cannot decide what a tile shows: haematoxylin can be as blue as a pen, and a pen as red as eosin. Texture can.
"""

import functools
from collections.abc import Mapping
from enum import IntEnum
from importlib import resources
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Tiles, softmax

Weights: TypeAlias = Mapping[str, Floats]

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
    summaries: Floats
    """What the network has gathered of each whole tile, [N,1,D]."""


def features(small: NDArray[np.uint8]) -> Floats:
    """For tiles [...,S,S,3], a row for each 4 × 4 pixels: their mean density, and each one's departure from it."""
    lead = small.shape[:-3]
    side = small.shape[-2] // 4
    # Four pixels are moved as one item, which is several times faster.
    runs = np.ascontiguousarray(small).reshape(*lead, side, 4, -1).view("V12")
    light = np.add(np.ascontiguousarray(runs.swapaxes(-2, -1)).view(np.uint8), 8, dtype=np.float32)
    logs = np.log(light, out=light).reshape(*lead, 4, -1, 48)
    mean = logs @ _MEAN
    departure = mean @ _SPREAD
    departure -= logs
    # Compressed, so that a faint membrane and a black nucleus are both in range.
    scale = np.abs(departure, out=logs)
    scale += np.float32(0.1)
    departure /= scale
    rows: Floats = np.concatenate([_LOG_WHITE - mean, departure], axis=-1)
    return rows.reshape(*lead, side, side, -1)


_LOG_WHITE = np.log(np.float32(263))
_SPREAD = np.tile(np.eye(3, dtype=np.float32), 16)
_MEAN = _SPREAD.T / 16
_RIM = np.clip(np.arange(BLOCKS)[:, None] + np.arange(-1, 2), 0, BLOCKS - 1)
_AROUND = (_RIM[:, None, :, None] * BLOCKS + _RIM[None, :, None, :]).ravel()
"""For each block, the numbers of the 3 × 3 around it."""


def see(views: Tiles) -> Seen:
    """For tiles that have been shrunk to `SIDE_PX`. Each one's answer is the same in any company."""
    weights = shipped_weights("tissue.npz")
    logits, whole, fine = activations(views, weights)
    looks = linear(layer(whole, weights, "tile"), weights, "looks")[:, 0]
    stains = softmax(looks[:, : len(Stain)])
    softness = softmax(looks[:, len(Stain) :])[:, 1]
    return Seen(logits.argmax(axis=-1), stains, softness, np.concatenate([whole, _mean_row(fine)], axis=-1))


class Activations(NamedTuple):
    logits: Floats
    """Of each block, [N,8,8,C]."""
    whole: Floats
    """Of each tile, [N,1,D]."""
    fine: Floats
    """Of each 4 × 4 pixels, [N,P,D]."""


def activations(views: Tiles, weights: Weights) -> Activations:
    """Each product is of a few rows: for a larger one BLAS starts threads, which would slow the model."""
    count = len(views)
    patches = views.shape[1] // (4 * BLOCKS)
    parts = 2 ** (patches - 1)
    rows = features(views).reshape(count, patches**2, BLOCKS**2, -1)
    fine = layer(layer(rows, weights, "pixels"), weights, "detail")
    by_block = fine.reshape(count, BLOCKS, patches, BLOCKS, -1).swapaxes(2, 3)
    blocks = layer(by_block.reshape(count, parts, BLOCKS**2 // parts, -1), weights, "blocks")
    neighbours = blocks.reshape(count, BLOCKS**2, -1).take(_AROUND, axis=1)
    around = layer(neighbours.reshape(count, parts, BLOCKS**2 // parts, -1), weights, "around")
    around = around.reshape(count, BLOCKS**2, -1)
    whole = np.concatenate([_mean_row(around), around.max(axis=1, keepdims=True)], axis=-1)
    mixed = around @ weights["mixed"]
    mixed += whole @ weights["whole"] + weights["mixed_bias"]
    logits = linear(_rectified(mixed), weights, "classes")
    return Activations(logits.reshape(count, BLOCKS, BLOCKS, -1), whole, fine.reshape(count, -1, fine.shape[-1]))


def linear(values: Floats, weights: Weights, name: str) -> Floats:
    product: Floats = values @ weights[name]
    product += weights[f"{name}_bias"]
    return product


def layer(values: Floats, weights: Weights, name: str) -> Floats:
    return _rectified(linear(values, weights, name))


def _mean_row(values: Floats) -> Floats:
    """[N,1,D] from [N,R,D]. A product is several times as fast as `mean`."""
    return np.full((1, values.shape[1]), 1 / values.shape[1], np.float32) @ values


def _rectified(values: Floats) -> Floats:
    """In place. With both limits, `clip` is several times as fast as `maximum`."""
    return values.clip(0, np.inf, out=values)


@functools.cache
def shipped_weights(name: str) -> Weights:
    with resources.files(__package__).joinpath(name).open("rb") as file, np.load(file) as stored:
        return dict(stored)
