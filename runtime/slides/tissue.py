"""Whether a tile is tissue, glass or ink, from what the network saw in its blocks."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels, Tiles
from dbx_edge.runtime.slides.crossings import is_black
from dbx_edge.runtime.slides.network import BLOCKS, DENSITY, SIDE_PX, Block, see
from dbx_edge.runtime.slides.resizing import averaged
from dbx_edge.runtime.slides.second_look import after_second_look


class TileState(IntEnum):
    GLASS = 0
    TISSUE = 1
    """It is scored."""
    INK = 2
    """Ink on bare glass, or tissue that a pen, a fold or calcium hides."""
    UNREADABLE = 3
    OUTSIDE = 4
    """Beyond the outline that limits scoring."""
    OUTSIDE_TISSUE = 5
    """The same, and it seems to hold tissue."""
    BLURRED = 6
    OTHER_STAIN = 7
    UNSCANNED = 8
    """A scan never got it, though tissue runs up to it."""

    @property
    def word(self) -> str:
        """Its name in results and events."""
        return "scored" if self is TileState.TISSUE else self.name.lower().removesuffix("_tissue")


SIDES = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""A tile's top, right, bottom and left, each as the step in x and y to its neighbour there."""

MIN_BLOCKS = 3
"""Of tissue, for a tile to be scored: fat has little more than its membranes. As many of ink mark a bare tile."""
MAX_COVERED_BLOCKS = 6
"""With more, or with as many as are clear, a tile is left out. Ink beside the tissue does not count."""

# A fleck or a sprinkle of debris lies in few blocks, and holds less stain than two nuclei.
_FLECK_BLOCKS = 15
_FLECK_STAIN = 9
_FAINTEST_STAIN = 0.1

_IS_TISSUE = np.isin(list(Block), (Block.TISSUE, Block.SMEAR, Block.COVERED))
_MIN_SMEAR_BLOCKS = 12
_THIN_SEAM = 0.02
_MIN_CONTRAST = 12
"""In grey levels, within a block. A fainter grain is a film on the glass."""

_FLAT_RANGE = 6
_DIMMEST_GLASS = 200
_STRONGEST_TINT = 12
_STAIN_DEPTH = 20
_DARK = 170
_STAINED_SHARE = 0.03


@dataclass(frozen=True)
class TissueFound:
    state: TileState
    """Glass, tissue or ink."""
    share: float
    """Of the tile that is tissue, be it blurred or covered."""
    is_smear: bool = False
    sides: int = 0
    """A bit for each of `SIDES` that the tissue runs up to, along half its length or more."""
    blocks: int = 0
    """A bit for each block of that tissue, in row order."""
    textured: int = 0
    """How many blocks are clear tissue with some contrast."""
    has_ink: bool = False
    """Beside the tissue."""


def classify_tile(pixels: Pixels) -> TileState:
    views = averaged(pixels, SIDE_PX)[None]
    return find_tissue(views, after_second_look(see(views), [pixels]).blocks)[0].state


def find_tissue(views: Tiles, blocks: NDArray[np.int64]) -> list[TissueFound]:
    """For tiles that have been shrunk to `SIDE_PX`, and the class of each of their blocks."""
    green = np.ascontiguousarray(views[..., 1])
    counts = (blocks.reshape(len(views), 1, -1) == np.arange(len(Block))[:, None]).sum(axis=2)
    has_contrast = _over_blocks(np.maximum, green) - _over_blocks(np.minimum, green) >= _MIN_CONTRAST
    textured = (has_contrast & (blocks == Block.TISSUE)).sum(axis=(1, 2))
    darkest = _rims(green).reshape(len(views), 4, BLOCKS, -1).min(axis=3)
    stained_below = np.maximum(_DARK, green.max(axis=(1, 2)).astype(int) - _STAIN_DEPTH)
    is_reached = ((darkest < stained_below[:, None, None]) & _IS_TISSUE[_rims(blocks)]).sum(axis=2) >= BLOCKS // 2
    sides = is_reached @ (1, 2, 4, 8)
    bits = np.packbits(_IS_TISSUE[blocks].reshape(len(views), -1), axis=1, bitorder="little").view("<u8")[:, 0]
    return list(map(_found, views, counts.tolist(), textured.tolist(), sides.tolist(), bits.tolist()))


def _found(view: Pixels, counts: list[int], textured: int, sides: int, blocks: int) -> TissueFound:
    """`counts` has the blocks of each class."""
    _, tissue, ink, smear, covered = counts
    state = TileState.INK if ink + covered >= MIN_BLOCKS else TileState.GLASS
    if ink and not (smear or covered) and _is_glass_beside_fill(view, tissue, ink, textured):
        return TissueFound(state, 0, has_ink=state is TileState.INK)
    if textured >= MIN_BLOCKS and covered <= min(MAX_COVERED_BLOCKS, tissue - 1):
        is_fleck = tissue + ink <= _FLECK_BLOCKS and _stain_in(view) < _FLECK_STAIN
        state = TileState.GLASS if is_fleck else TileState.TISSUE
    is_smear = smear > tissue and tissue + smear >= max(_MIN_SMEAR_BLOCKS, 2 * (ink + covered))
    if state is TileState.GLASS and not is_smear:
        return TissueFound(state, tissue / BLOCKS**2, blocks=blocks)
    return TissueFound(state, blocks.bit_count() / BLOCKS**2, is_smear, sides, blocks, textured, ink >= MIN_BLOCKS)


def _is_glass_beside_fill(view: Pixels, tissue: int, ink: int, textured: int) -> bool:
    """Whether all the ink is pure black, and the rest would be glass without it. The numbers count blocks."""
    if not 0 < tissue <= _FLECK_BLOCKS:
        return False
    is_fill = is_black(view)
    if np.count_nonzero(_over_blocks(np.maximum, is_fill[None].view(np.uint8))) < ink:
        return False
    return textured < MIN_BLOCKS or _stain_in(view[~is_fill]) < _FLECK_STAIN


def _over_blocks(extreme: np.ufunc, green: Pixels) -> Pixels:
    """By halving, since numpy is slow to reduce a short axis."""
    while green.shape[1] > BLOCKS:
        rows = extreme(green[:, ::2], green[:, 1::2])
        green = extreme(rows[..., ::2], rows[..., 1::2])
    return green


def _stain_in(small: Pixels) -> float:
    """Of a tile that is mostly glass. Stains absorb green more than blue, and dust absorbs both alike."""
    density = DENSITY.take(small).reshape(-1, 3)
    _, green, blue = (density - np.median(density[::7], axis=0)).T
    return float(np.abs(green - blue)[green > _FAINTEST_STAIN].sum())


def _rims(squares: NDArray[Any]) -> NDArray[Any]:
    return np.stack([squares[:, 0], squares[:, :, -1], squares[:, -1], squares[:, :, 0]], axis=1)


def is_blank(overview: Pixels) -> bool:
    """Whether a tile's low-resolution view is so even, light and colourless that reading it in full is pointless."""
    green = overview[..., 1]
    # One pixel settles it for most tissue.
    if green[0, 0] < _DIMMEST_GLASS:
        return False
    is_even = int(np.ptp(green)) < _FLAT_RANGE and int(green.min()) >= _DIMMEST_GLASS
    return is_even and int(overview.max()) - int(green.min()) < _STRONGEST_TINT + _FLAT_RANGE


def runs_up_to(pixels: Pixels, missing: NDArray[np.bool_]) -> bool:
    """Whether stain lies along the missing part of a tile, for half a tile's side or more. A thin seam is let pass."""
    green = pixels[: len(missing), : missing.shape[1], 1]
    stained = (green < max(_DARK, int(green[~missing].max()) - _STAIN_DEPTH)) & ~missing
    borders = [(a[1:] & b[:-1]) | (a[:-1] & b[1:]) for a, b in ((stained, missing), (stained.T, missing.T))]
    return bool(sum(map(np.count_nonzero, borders)) >= min(missing.shape) / 2 and missing.mean() >= _THIN_SEAM)


def looks_stained(view: Pixels) -> bool:
    """A rough judgement from a coarse view, for a tile that is not to be scored."""
    green = view[..., 1]
    return bool(np.mean(green < max(_DARK, int(green.max()) - _STAIN_DEPTH)) >= _STAINED_SHARE)
