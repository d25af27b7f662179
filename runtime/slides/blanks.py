"""Finds what a dropped frame has hidden: pure black or white, between straight edges that cut tissue off.

A tile tells what lies at each of its sides, and the slide's tiles are then followed along their columns and rows.
Bright glass has no straight edge, a surround or padding has only one, and fill beside glass cuts nothing off.
"""

import math
from typing import NamedTuple

import numpy as np

from dbx_edge.runtime.arrays import Floats, Mask
from dbx_edge.runtime.slides.components import Place, label, places
from dbx_edge.runtime.slides.crossings import (
    BLANK,
    CUTS,
    PLAIN,
    RAGGED,
    STAINED,
    Codes,
    Crossing,
    Crossings,
    Patch,
    Shade,
)
from dbx_edge.runtime.slides.grid import TileGrid, beside, grown
from dbx_edge.runtime.slides.network import SIDE_PX

_LEAST_TISSUE = 1 / 8
_DEEPEST_PADDING_UM = 600
_SHORTEST_EDGE = 24
"""In pixels of a view. A round gap in the tissue can pass for a smaller square."""
_SLACK = 1 / 8
"""Of a planned tile, which may be blank."""
_FIELDS = len(Crossing._fields)


class Planned(NamedTuple):
    """The tiles that a camera was to see, in which a blank is neither fill nor padding."""

    in_part: Mask
    wholly: Mask


class _Planes:
    """What the tiles show, each field as a plane of rows and columns."""

    def __init__(self, grid: TileGrid, tiles: Codes) -> None:
        planes = np.ascontiguousarray(tiles.T).reshape(-1, grid.rows, grid.columns)
        self.shades, is_square = planes[:2]
        self.down, self.across, self.patches = np.split(planes[2:], (_FIELDS, 2 * _FIELDS))
        self.sides = _sides_of_patches(self.patches, self.down, self.across, self.shades >= Shade.BLACK)
        self.is_without_blank = (self.shades != Shade.UNSEEN) & (self.shades < Shade.BLACK)
        has_edge = _has_straight_edge(self.down) | _has_straight_edge(self.across) | _is_edge(self.sides).any(axis=0)
        self._is_straight = has_edge | (is_square > 0)

    def straight_parts(self, is_blank: Mask) -> Mask:
        """Leaves out those whose rim is mostly ragged, as that of a black pen's stroke or a lumen is."""
        parts = label(is_blank, diagonal=False)
        is_rim = is_blank & beside(np.stack([self.is_without_blank] * 4)).any(axis=0)
        votes = np.bincount(parts[is_rim], np.where(self._is_straight[is_rim], 1, -1), parts.max() + 1)
        return np.asarray(is_blank & (votes >= 0)[parts])


class Blanks:
    """Any thread may add tiles. One that is never added shows no edge."""

    def __init__(self, grid: TileGrid) -> None:
        self._grid = grid
        self._tiles = np.zeros((len(grid), 2 + 2 * _FIELDS + len(Patch._fields)), np.uint8)

    def add(self, index: int, crossings: Crossings) -> None:
        down, across, shade, patch, is_square = crossings
        self._tiles[index] = (shade, is_square, *down, *across, *patch)

    def black_fill(self, tissue_shares: Floats) -> Mask:
        """The tiles whose black no pen has drawn, if some of it lies beside glass. Else it may all be frames in fat."""
        is_black = self._tiles[:, 0] == Shade.BLACK
        if not is_black.any():
            return np.asarray(is_black)
        planes = _Planes(self._grid, self._tiles)
        is_fill = planes.straight_parts(is_black.reshape(planes.shades.shape)).ravel()
        is_glass = (planes.shades.ravel() != Shade.DARK) & (tissue_shares < _LEAST_TISSUE) & ~is_black
        return np.asarray(is_fill & (self._grid.grown(is_fill) & is_glass).any())

    def wide_band(self, tissue_shares: Floats) -> Place | None:
        """A blank from edge to edge that is too deep for padding, on a slide whose other glass was all scanned.

        A camera may have died there between two pieces of tissue. It may also be fill, so it is no proof.
        """
        grid = self._grid
        if grid.mpp is None or self._tiles[:, 0].max() < Shade.BLACK:
            return None
        planes = _Planes(grid, self._tiles)
        glass = planes.shades.ravel()[tissue_shares < 1 / 2]
        has_glass = bool(np.isin(glass, (Shade.LIGHT, Shade.NEARLY_WHITE, Shade.WHITE)).any())
        for shade in [Shade.BLACK] * has_glass + [Shade.WHITE] * (not _is_glass_white(glass)):
            is_blank = planes.shades == shade
            is_bare = is_blank & (planes.down[0] == BLANK)
            for axis in (0, 1):
                lines = is_bare.all(axis=axis, keepdims=True)
                is_deep = lines.sum() * grid.tile_px[axis] * grid.mpp[axis] > _DEEPEST_PADDING_UM
                band = np.broadcast_to(lines, is_blank.shape)
                # Fill and a surround lie in other places too.
                is_alone = label(lines, diagonal=False).max() == 1 and not (is_bare & ~grown(band)).any()
                if is_deep and is_alone and planes.straight_parts(is_blank)[band].all():
                    return places(band.astype(np.int64), grid)[0]
        return None

    def dropped(self, tissue_shares: Floats, planned: Planned | None = None) -> Mask:
        """The tiles of each blank that cuts tissue off or was planned. Any part of it may hide more tissue."""
        grid = self._grid
        if grid.mpp is None or self._tiles[:, 0].max() < Shade.BLACK:
            return np.zeros(len(grid), bool)
        planes = _Planes(grid, self._tiles)
        shape = planes.shades.shape

        # A pen has colour too, and a sliver is too narrow to show that an edge is straight.
        near_tissue = grid.grown(tissue_shares >= _LEAST_TISSUE).reshape(shape)
        is_large = (2 * grid.areas_px() >= math.prod(grid.tile_px)).reshape(shape)
        deepest = _DEEPEST_PADDING_UM / (grid.tile_px[0] * grid.mpp[0])
        in_rows = _in_bands(planes.down, near_tissue & is_large[:1], deepest)
        in_columns = _in_bands(planes.across.swapaxes(1, 2), (near_tissue & is_large[:, :1]).T, deepest).T
        cutting = in_rows | in_columns | _at_corners(planes.patches, (planes.sides == STAINED) & near_tissue)

        black = planes.shades == Shade.BLACK
        white = planes.shades == Shade.WHITE
        is_glass_white = _is_glass_white(planes.shades.ravel()[tissue_shares < 1 / 2])
        if is_glass_white:
            # Nothing shows where such a blank ends, but a band goes straight on.
            white &= in_rows.any(axis=1, keepdims=True) | in_columns.any(axis=0) | grown(cutting, 2)
        dropped = _parts_with(black, cutting) | _parts_with(white, cutting)
        if planned is not None:
            is_lost = _lacks_planned_pixels(grid, planes.patches, planned).reshape(shape)
            for own in [black] if is_glass_white else [black, white]:
                dropped |= planes.straight_parts(_parts_with(own & planned.in_part.reshape(shape), is_lost))
        # A patch goes on into the next tile, though too little of it may be there to be seen.
        spilt = beside((planes.sides == BLANK) & dropped).any(axis=0) & planes.is_without_blank
        return np.asarray(dropped | spilt).ravel()


def _is_glass_white(shades: Codes) -> bool:
    """From the tiles that have little tissue. It may be, if they show no glass at all."""
    return bool(np.count_nonzero(shades == Shade.LIGHT) <= 4 * np.count_nonzero(shades == Shade.NEARLY_WHITE))


def _is_edge(lines: Codes) -> Mask:
    return np.asarray((lines == PLAIN) | (lines == STAINED))


def _has_straight_edge(crossings: Codes) -> Mask:
    first, last, starts_blank, ends_blank, inner_cuts = crossings
    return np.asarray((_is_edge(first) & (starts_blank > 0)) | (_is_edge(last) & (ends_blank > 0)) | (inner_cuts > 0))


def _sides_of_patches(patches: Codes, down: Codes, across: Codes, has_blank: Mask) -> Codes:
    """A plane for each side. Where a patch ends on a seam, the next tile has its edge."""
    rims = np.stack([down[0], across[1], down[1], across[0]])
    facing = beside(np.where(has_blank, np.uint8(RAGGED), rims))
    sides = patches[2:]
    return np.where((sides == BLANK) & _is_edge(facing), facing, sides)


def _at_corners(patches: Codes, is_cut: Mask) -> Mask:
    """Where two cuts meet around a blank. At a surround's corners they meet around the tissue."""
    lengths = patches[[0, 1, 0, 1]].astype(np.int16)
    lengths *= is_cut & (lengths >= _SHORTEST_EDGE)
    is_corner = lengths[::2].any(axis=0) & lengths[1::2].any(axis=0)
    padded = np.pad(lengths.sum(axis=0), 1)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(is_corner & (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] >= 2 * SIDE_PX))


def _lacks_planned_pixels(grid: TileGrid, patches: Codes, planned: Planned) -> Mask:
    shares = (patches[0] / SIDE_PX * patches[1] / SIDE_PX).ravel()
    is_large = np.minimum(shares, grid.areas_px() / math.prod(grid.tile_px)) > _SLACK
    return np.asarray(is_large & ((shares == 1) | planned.wholly))


def _parts_with(is_blank: Mask, marked: Mask) -> Mask:
    if not (is_blank & marked).any():
        return np.zeros_like(is_blank)
    parts = label(is_blank, diagonal=False)
    return np.isin(parts, parts[is_blank & marked])


def _in_bands(crossings: Codes, may_be_cut: Mask, deepest_padding: float) -> Mask:
    """Down the columns. `crossings` has a plane for each field of `Crossing`."""
    first, last, starts_blank, ends_blank, inner_cuts = crossings
    first, last = (np.where((own == STAINED) & ~may_be_cut, np.uint8(PLAIN), own) for own in (first, last))
    above = _edges_above(last, (last[-1] == PLAIN) & (ends_blank[-1] == 0), deepest_padding)
    below = _edges_above(first[::-1], (first[0] == PLAIN) & (starts_blank[0] == 0), deepest_padding)[::-1]
    on_seams = CUTS[above, below]
    cuts = np.maximum.reduce([inner_cuts * may_be_cut, on_seams[:-1] * starts_blank, on_seams[1:] * ends_blank])
    # One cut of a tile's length can be chance.
    padded = np.pad(cuts, ((0, 0), (1, 1)))
    return np.asarray((cuts > 0) & (cuts + np.maximum(padded[:, :-2], padded[:, 2:]) >= 2))


def _edges_above(last: Codes, ends_in_glass: Mask, deepest_padding: float) -> Codes:
    """For each seam between two rows of tiles, and the slide's two edges, the nearest line above that is not blank.

    The slide's own edge is no band's, unless the blank is too deep for padding and has no like at the far edge.
    """
    is_through = last == BLANK
    is_lost_end = ends_in_glass & (is_through.argmin(axis=0) > deepest_padding)
    edges = np.vstack([np.where(is_lost_end, PLAIN, RAGGED).astype(np.uint8), last])
    for row in np.flatnonzero(is_through.any(axis=1)).tolist():
        np.copyto(edges[row + 1], edges[row], where=is_through[row])
    return edges
