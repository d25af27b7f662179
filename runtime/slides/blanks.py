"""Finds the tissue that a dropped frame has hidden: pure black or white, between straight edges that cut tissue off.

A tile tells what lies at each of its sides, and the slide's tiles are then followed along their columns and rows.
Bright glass has no straight edge, a surround or padding has only one, and fill beside glass cuts nothing off.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Mask, Pixels, Tiles
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.network import SIDE_PX

_RAGGED, _PLAIN, _STAINED, _BLANK = range(4)
"""What a line of a view shows. A plain or stained one has little that is blank, so beside a blank it is an edge."""
_CUTS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 2]], np.uint8)
"""By a band's two edges, how many of them cut tissue. None does if either is ragged."""
_Codes = NDArray[np.uint8]

_BLACK = 16
_WHITE = 252
_PALEST_STAIN = 210
_LEAST_TINT = 12
_BAND = re.compile(bytes([_BLANK]) + b"{2,}")
_BLEED = 2
"""In lines. JPEG mixes the two sides of an edge."""
_SAMPLED = slice(3, None, 19)
_LEAST_TISSUE = 1 / 8
_DEEPEST_PADDING_UM = 600
_REACH = 2
"""In tiles. A band goes on through fat, where no stain shows its edge."""


class Crossing(NamedTuple):
    """What lies on the way through a tile, down or across it."""

    first: int = _RAGGED
    """The first line beyond any blank at the near side. `_BLANK` if there is none."""
    last: int = _RAGGED
    starts_blank: int = False
    ends_blank: int = False
    cuts: int = 0
    """How many of its two edges cut tissue, if a band lies within the tile."""


Crossings = tuple[Crossing, Crossing]
UNKNOWN: Crossings = (Crossing(), Crossing())
ALL_BLANK: Crossings = (Crossing(_BLANK, _BLANK, True, True),) * 2
_ALL_PLAIN: Crossings = (Crossing(_PLAIN, _PLAIN),) * 2
_WITHOUT_BLANK = {ends: Crossing(*ends) for ends in itertools.product(range(_BLANK), repeat=2)}


def crossings_of(grid: TileGrid, indices: Sequence[int], views: Tiles) -> list[Crossings]:
    """For tiles that have been shrunk to `SIDE_PX`. Few have a blank line, and only those are looked at in full."""
    turned = views.swapaxes(1, 2)
    samples = np.stack([views[:, :, _SAMPLED, 1].swapaxes(1, 2), views[:, _SAMPLED, :, 1]], axis=1)
    is_extreme: Mask = (samples < _BLACK) | (samples >= _WHITE)
    may_have_blank = set(np.nonzero(is_extreme.all(axis=2))[0].tolist())
    rims = np.stack([views[:, _BLEED], views[:, -1 - _BLEED], turned[:, _BLEED], turned[:, -1 - _BLEED]], axis=1)
    found = []
    for number, (top, bottom, left, right) in enumerate(_lines(rims).tolist()):
        if number in may_have_blank:
            found.append(_with_blank(views[number], grid.coverage(indices[number])))
        else:
            found.append((_WITHOUT_BLANK[top, bottom], _WITHOUT_BLANK[left, right]))
    return found


def crossings_of_glass(even: Pixels) -> Crossings:
    """From a coarse view of a tile that is light and has hardly any contrast."""
    if even.min() >= _WHITE:
        return ALL_BLANK
    return _ALL_PLAIN if even[..., 1].max() < _WHITE else UNKNOWN


def _with_blank(view: Pixels, coverage: tuple[float, float]) -> Crossings:
    if view.min() >= _WHITE or view.max() < _BLACK:
        return ALL_BLANK
    rows, columns = _lines(np.stack([view, view.swapaxes(0, 1)]))
    # Beyond the slide's edge lies a mirror image, in which padding would have tissue on both sides.
    width, height = (max(1, int(share * SIDE_PX)) for share in coverage)
    return _crossing(rows[:height].tobytes()), _crossing(columns[:width].tobytes())


def _lines(pixels: Pixels) -> _Codes:
    """For lines of pixels [...,SIDE_PX,3]."""
    red, green, blue = np.ascontiguousarray(np.moveaxis(pixels, -1, 0))
    is_blank = ((red | green | blue) < _BLACK) | ((red & green & blue) >= _WHITE)
    is_stained = (green < _PALEST_STAIN) & (np.maximum(red, blue) > green + np.uint8(_LEAST_TINT))
    blank, stained = (own.view(np.uint8).sum(axis=-1, dtype=np.uint8) for own in (is_blank, is_stained))
    edges = (blank <= SIDE_PX // 4) * np.where(stained >= SIDE_PX // 3, _STAINED, _PLAIN)
    return np.where(blank == SIDE_PX, _BLANK, edges).astype(np.uint8)


def _crossing(lines: bytes) -> Crossing:
    def edge(number: int) -> int:
        line = lines[min(max(number, 0), len(lines) - 1)]
        return _RAGGED if line == _BLANK else line

    crossing = Crossing(edge(_BLEED), edge(len(lines) - 1 - _BLEED))
    for band in _BAND.finditer(lines):
        before = band.start() - 1 - _BLEED
        after = band.end() + _BLEED
        if before < 0 and after >= len(lines):
            return ALL_BLANK[0]
        if before < 0:
            crossing = crossing._replace(first=edge(after), starts_blank=True)
        elif after >= len(lines):
            crossing = crossing._replace(last=edge(before), ends_blank=True)
        else:
            crossing = crossing._replace(cuts=max(crossing.cuts, int(_CUTS[edge(before), edge(after)])))
    return crossing


class Blanks:
    """Any thread may add tiles. One that is never added shows no edge."""

    def __init__(self, grid: TileGrid) -> None:
        self._grid = grid
        self._crossings = np.zeros((len(grid), 2, len(Crossing._fields)), np.uint8)

    def add(self, index: int, crossings: Crossings) -> None:
        self._crossings[index] = crossings

    def over_tissue(self, tissue_shares: Floats) -> Mask:
        """The tiles in which a blank hides tissue, wholly or in part."""
        grid = self._grid
        has_blank = self._crossings[..., 2:].any(axis=(1, 2))
        if grid.mpp is None or not has_blank.any():
            return np.zeros(len(grid), bool)
        shape = (grid.rows, grid.columns)
        # A pen has colour too, and a sliver is too narrow to show that an edge is straight.
        near_tissue = grid.grown(tissue_shares >= _LEAST_TISSUE).reshape(shape)
        is_large = (2 * grid.areas_px() >= math.prod(grid.tile_px)).reshape(shape)
        down, across = self._crossings.transpose(1, 2, 0).reshape(2, -1, *shape)
        deepest = _DEEPEST_PADDING_UM / (grid.tile_px[0] * grid.mpp[0])
        hidden = _in_bands(down, near_tissue & is_large[:1], deepest)
        hidden |= _in_bands(across.swapaxes(1, 2), (near_tissue & is_large[:, :1]).T, deepest).T
        return np.asarray(has_blank & grid.grown(hidden.ravel(), _REACH))


def _in_bands(crossings: _Codes, may_be_cut: Mask, deepest_padding: float) -> Mask:
    """Down the columns. `crossings` has a plane for each field of `Crossing`."""
    first, last, starts_blank, ends_blank, inner_cuts = crossings
    first, last = (np.where((own == _STAINED) & ~may_be_cut, np.uint8(_PLAIN), own) for own in (first, last))
    above = _edges_above(last, (last[-1] == _PLAIN) & (ends_blank[-1] == 0), deepest_padding)
    below = _edges_above(first[::-1], (first[0] == _PLAIN) & (starts_blank[0] == 0), deepest_padding)[::-1]
    on_seams = _CUTS[above, below]
    cuts = np.maximum.reduce([inner_cuts * may_be_cut, on_seams[:-1] * starts_blank, on_seams[1:] * ends_blank])
    # One cut of a tile's length can be chance.
    beside = np.pad(cuts, ((0, 0), (1, 1)))
    return np.asarray((cuts > 0) & (cuts + np.maximum(beside[:, :-2], beside[:, 2:]) >= 2))


def _edges_above(last: _Codes, ends_in_glass: Mask, deepest_padding: float) -> _Codes:
    """For each seam between two rows of tiles, and the slide's two edges, the nearest line above that is not blank.

    The slide's own edge is no band's, unless the blank is too deep for padding and has no like at the far edge.
    """
    is_through = last == _BLANK
    is_lost_end = ends_in_glass & (is_through.argmin(axis=0) > deepest_padding)
    edges = np.vstack([np.where(is_lost_end, _PLAIN, _RAGGED).astype(np.uint8), last])
    for row in np.flatnonzero(is_through.any(axis=1)).tolist():
        np.copyto(edges[row + 1], edges[row], where=is_through[row])
    return edges
