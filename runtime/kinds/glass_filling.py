"""Covers open glass, or a pool of blood, with the tile's own tissue. The judge takes a tile with either for benign."""

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Mask, Pixels, Tiles
from dbx_edge.runtime.slides import BLOCKS, grown, label

_DARKEST_GLASS = 170
_GRAIN = 24
"""The most that the green of bare glass varies within a block."""
_POOL = 0.5
"""The share of a block that is red cells."""
_FEWEST_BLOCKS = 4
_MOST_GLASS_KEPT = 0.2
"""Of a block beside the glass."""
_CORNERS = np.s_[:: BLOCKS - 1, :: BLOCKS - 1]


def with_glass_filled(tiles: Tiles) -> Tiles:
    """A section's edge cuts a corner off a tile, so a lumen that reaches no corner stays as it is."""
    side = tiles.shape[1] // BLOCKS
    greens = _in_blocks(tiles[..., 1].transpose(1, 2, 0), side).transpose(4, 0, 1, 2, 3)
    has_bare_corner = _is_bare(greens[:, *_CORNERS]).any(axis=(1, 2))
    has_bloody_corner = (_blood_shares(tiles, side, BLOCKS - 1) > _POOL).any(axis=(1, 2))
    filled = tiles.copy() if (has_bare_corner | has_bloody_corner).any() else tiles
    for row in np.flatnonzero(has_bare_corner).tolist():
        _cover(filled[row], _open_glass(greens[row]), side)
    for row in np.flatnonzero(has_bloody_corner).tolist():
        shares = _blood_shares(filled[row : row + 1], side)[0]
        is_pool = _from_corners(shares > _POOL)
        _cover(filled[row], is_pool | (grown(is_pool) & (shares > _MOST_GLASS_KEPT)), side)
    return filled


def _blood_shares(tiles: Tiles, side: int, step: int = 1) -> NDArray[np.float64]:
    """Of every so many blocks, from a ninth of their pixels. Red cells absorb far more blue than eosin does."""
    blocks = tiles[:, : BLOCKS * side, : BLOCKS * side].reshape(len(tiles), BLOCKS, side, BLOCKS, side, 3)
    red, green, blue = np.moveaxis(blocks[:, ::step, ::3, ::step, ::3].astype(np.int16), -1, 0)
    return np.asarray(np.mean((red > 150) & (red > 2 * green) & (2 * red > 3 * blue), axis=(2, 4)))


def _from_corners(blocks: Mask) -> Mask:
    """Those that are joined to a corner, unless they are only a few."""
    is_joined = np.zeros_like(blocks)
    if np.count_nonzero(blocks) >= _FEWEST_BLOCKS:
        numbers = label(blocks, diagonal=False)
        is_joined = np.isin(numbers, numbers[_CORNERS]) & blocks
    return np.asarray(is_joined & (is_joined.sum() >= _FEWEST_BLOCKS))


def _in_blocks(pixels: Pixels, side: int) -> Pixels:
    """A view [8,8,side,side,...] of pixels [H,W,...]."""
    square = pixels[: BLOCKS * side, : BLOCKS * side]
    return square.reshape(BLOCKS, side, BLOCKS, side, -1).swapaxes(1, 2)


def _is_bare(greens: NDArray[np.uint8]) -> Mask:
    # numpy reduces one long row several times as fast as a square of short ones.
    rows = np.ascontiguousarray(greens).reshape(*greens.shape[:-2], -1)
    darkest = rows.min(axis=-1)
    return np.asarray((darkest > _DARKEST_GLASS) & (rows.max(axis=-1) - darkest < _GRAIN))


def _open_glass(greens: NDArray[np.uint8]) -> Mask:
    """The bare blocks that reach a corner, and those beside them that the edge runs through."""
    is_open = _from_corners(_is_bare(greens))
    if not is_open.any():
        return is_open
    glass_shares = (greens >= np.median(greens[is_open]) - _GRAIN / 2).mean(axis=(2, 3))
    return np.asarray(is_open | (grown(is_open) & (glass_shares > _MOST_GLASS_KEPT)))


def _cover(pixels: Pixels, is_glass: Mask, side: int) -> None:
    if is_glass.all():
        return
    blocks = _in_blocks(pixels, side)
    tissue = blocks[~is_glass]
    blocks[is_glass] = tissue.take(range(is_glass.sum()), axis=0, mode="wrap")
