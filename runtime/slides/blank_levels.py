"""Notices a level of a pyramid that its writer left blank. It would make the tissue pass for glass."""

import math
from itertools import product

import numpy as np

from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides.contract import Slide
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import averaged

_MOST_PLACES = 144
_VIEW_PX = 8
_FLAT_RANGE = 6
_TISSUE_RANGE = 20
"""Of the green in a view, in grey levels."""


def hides_tissue(slide: Slide, grid: TileGrid, level: int) -> bool:
    """Whether any of some evenly spread tiles is featureless at this level, but not at level 0."""
    step = max(2, math.ceil(math.sqrt(len(grid) / _MOST_PLACES)))
    sides = zip(grid.slide_px, grid.tile_px, strict=True)
    across, down = (range(min(step // 2 * tile, side // 2 // tile * tile), side, step * tile) for side, tile in sides)
    return any(_is_hidden(slide, grid, (x, y), level) for y, x in product(down, across))


def _is_hidden(slide: Slide, grid: TileGrid, origin_px: tuple[int, int], level: int) -> bool:
    coarse = _range_at(slide, grid, origin_px, level)
    if coarse is None or coarse >= _FLAT_RANGE:
        return False
    return (_range_at(slide, grid, origin_px, 0) or 0) >= _TISSUE_RANGE


def _range_at(slide: Slide, grid: TileGrid, origin_px: tuple[int, int], level: int) -> int | None:
    """None where the level has no pixels. The tile's rim is left out, since levels may be a pixel apart."""
    on_slide_px = np.minimum(grid.tile_px, np.subtract(grid.slide_px, origin_px))
    width, height = (on_slide_px // slide.downsamples[level]).astype(int).tolist()
    if min(width, height) < _VIEW_PX or slide.unstored(origin_px, level, (width, height)) is not None:
        return None
    try:
        view = averaged(slide.read(origin_px, level, (width, height)), _VIEW_PX)
    except UnreadableRegionError:
        return None
    return int(np.ptp(view[1:-1, 1:-1, 1]))
