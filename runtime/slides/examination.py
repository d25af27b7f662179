"""Gives a tile its one state, from its own pixels. Files and scans agree because both come here."""

import math
from dataclasses import dataclass

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import sharpness, tissue
from dbx_edge.runtime.slides.clock import StageClock
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import averaged, mirrored, resize
from dbx_edge.runtime.slides.stain import Hues, hues_of, is_colourless
from dbx_edge.runtime.slides.tissue import TileState

COARSE_PX = 16
_SHRED = 1 / 32
"""Where the slide's edge leaves less of a tile, its mirror images make stripes that look like a pen's."""

_NO_HUES = Hues()


@dataclass(frozen=True)
class Tile:
    """Tissue is at the graphs' input size. The pixels of any other tile may be a coarser view, or empty."""

    index: int
    state: TileState
    pixels: Pixels
    tissue_share: float = 0
    hues: Hues = _NO_HUES
    sides: int = 0
    """A bit for each of `SIDES` that its tissue runs up to."""


def examine(grid: TileGrid, index: int, pixels: Pixels, tiling: Tiling, clock: StageClock) -> Tile:
    with clock.timing("resizing"):
        pixels = resize(filled_out(grid, grid.box(index)[:2], pixels), tiling)
    with clock.timing("finding tissue"):
        view, is_shred = averaged(pixels, tissue.SIDE_PX), math.prod(grid.coverage(index)) < _SHRED
        found, hues = tissue.find_tissue(view), _NO_HUES
        # A person chose an image that is taken whole, so it is not ink.
        never_ink = grid.mpp is None or is_shred
        state = TileState.TISSUE if found.state is TileState.INK and never_ink else found.state
        if (state is TileState.TISSUE or found.is_smear) and not is_shred:
            side = sharpness.view_side(tiling, grid)
            is_washed_out = found.is_smear and side >= tissue.SIDE_PX * 0.9 and state is not TileState.TISSUE
            if is_washed_out or sharpness.is_blurred(view if side == len(view) else averaged(pixels, max(1, side))):
                state = TileState.BLURRED
            else:
                hues = _NO_HUES if tiling.any_stain else hues_of(view)
                state = TileState.OTHER_STAIN if hues.is_other_stain else TileState.TISSUE
            if state is not TileState.TISSUE and is_colourless(view):
                return Tile(index, TileState.INK, pixels)
    return Tile(index, state, pixels, found.share, hues, found.sides)


def outside_tile(index: int, pixels: Pixels) -> Tile:
    is_stained = pixels.size > 0 and tissue.looks_stained(averaged(pixels, COARSE_PX))
    return Tile(index, TileState.OUTSIDE_TISSUE if is_stained else TileState.OUTSIDE, pixels)


def filled_out(grid: TileGrid, origin_px: tuple[int, ...], pixels: Pixels) -> Pixels:
    """A tile, at any level, with what lies beyond the slide's edge replaced by the mirror image of the rest."""
    size = (pixels.shape[1], len(pixels))
    width, height = (
        max(1, (slide - start) * side // tile)
        for slide, start, side, tile in zip(grid.slide_px, origin_px, size, grid.tile_px, strict=True)
    )
    return mirrored(pixels[:height, :width], size)
