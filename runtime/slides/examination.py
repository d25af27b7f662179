"""Gives a tile its one state, from its own pixels. Files and scans agree because both come here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Mask, Pixels, Tiles, stacked
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import sharpness, tissue
from dbx_edge.runtime.slides.clock import StageClock
from dbx_edge.runtime.slides.crossings import UNKNOWN, Crossings, crossings_of
from dbx_edge.runtime.slides.erasing import without_ink
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.margins import without_margin
from dbx_edge.runtime.slides.network import BLOCKS, SIDE_PX, Block, see
from dbx_edge.runtime.slides.resizing import averaged, mirrored, resize_with_view
from dbx_edge.runtime.slides.second_look import after_second_look
from dbx_edge.runtime.slides.stain import Hues, hues_of
from dbx_edge.runtime.slides.tissue import TileState

COARSE_PX = 16
TILES_AT_ONCE = 16
_SHRED = 1 / 8
"""Where the slide's edge leaves less of a tile's side, its mirror images make stripes that look like blur or a pen."""

_FEWEST_TEXTURED = 28
"""Blocks. With fewer, as at a section's edge or in a pool of mucin, one outline rules the spectrum and can look like
blur. The network must then see blur too."""
_SOFT = 0.6
_LEAST_TO_JUDGE = 1 / 4
"""Of a tile. Less tissue is the very rim of a section, which curls out of focus on a sound slide."""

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
    blocks: int = 0
    """As `TissueFound.blocks`."""
    has_ink: bool = False
    crossings: Crossings = UNKNOWN
    soft_sides: int = 0
    """Of a scored tile, a bit for each of `SIDES` along which it is blurred."""
    own: Pixels | None = None
    """The tile as it was scanned, if `pixels` has a margin, or has had ink beside its tissue erased."""
    view: Pixels | None = None
    """The tile check's, if it has looked."""

    @property
    def as_scanned(self) -> Pixels:
        return self.pixels if self.own is None else self.own

    def in_window(self, window: Pixels) -> "Tile":
        """No ink is erased from a window, since its neighbours would still see that ink, and a seam would show."""
        return replace(self, pixels=window, own=self.as_scanned)


def examine(grid: TileGrid, tiles: Sequence[tuple[int, Pixels]], tiling: Tiling, clock: StageClock) -> list[Tile]:
    """Several at once, since threads that each make many small calls mostly wait for one another.

    They come without their margins, and go back so.
    """
    if not tiles:
        return []
    tiling = without_margin(tiling)
    with clock.timing("resizing"):
        whole = (filled_out(grid, grid.box(index)[:2], pixels) for index, pixels in tiles)
        resized, small = zip(*(resize_with_view(pixels, tiling, SIDE_PX) for pixels in whole), strict=True)
    with clock.timing("finding tissue"):
        views = stacked(small)
        seen = after_second_look(see(views), resized)
        found = tissue.find_tissue(views, seen.blocks)
        side = sharpness.view_side(tiling, grid)
        is_mirrored = np.array([min(grid.coverage(index)) < 1 - _SHRED for index, _ in tiles])
        blurred, soft_sides = _find_blur(resized, views, found, seen.softness, is_mirrored, side)
        crossings = crossings_of(grid, [index for index, _ in tiles], views)
        looks = map(_Look, resized, views, seen.blocks, found, seen.stains, blurred, soft_sides, crossings)
        return [_tile(grid, index, look, tiling.any_stain) for (index, _), look in zip(tiles, looks, strict=True)]


def _find_blur(
    tiles: Sequence[Pixels],
    views: Tiles,
    found: Sequence[tissue.TissueFound],
    softness: Floats,
    is_mirrored: Mask,
    side: int,
) -> tuple[list[bool], list[int]]:
    """Whether each is blurred, and its soft sides, judged on views of this `side`. `views` are the network's."""
    # A coarser view cannot tell a smear from sharp tissue, and a finer one shows blur that the network cannot see.
    sees_smears = side >= SIDE_PX * 0.9
    is_finer = side > SIDE_PX * 1.1
    blurred = np.array([sees_smears and own.is_smear and own.state is not TileState.TISSUE for own in found])
    holds_tissue = np.array(
        [own.is_smear or (own.state is TileState.TISSUE and own.share >= _LEAST_TO_JUDGE) for own in found]
    )
    is_textured = np.array([own.textured >= _FEWEST_TEXTURED for own in found])
    is_judged_whole = is_textured | (softness > _SOFT) | is_finer
    suspects = np.flatnonzero(holds_tissue & ~blurred).tolist()
    soft_sides = np.zeros(len(tiles), np.int64)
    if suspects:
        own_views = [views[n] if side == SIDE_PX else averaged(tiles[n], max(1, side)) for n in suspects]
        blocks = np.array([found[n].blocks for n in suspects], "<u8").view(np.uint8)
        is_tissue = np.unpackbits(blocks, bitorder="little").view(bool).reshape(-1, BLOCKS, BLOCKS)
        blur = sharpness.find_blur(stacked(own_views), is_tissue)
        # At the slide's edge, one soft lane and its mirror image would count as two.
        blurred[suspects] = (blur.is_whole & is_judged_whole[suspects]) | (blur.is_in_lanes & ~is_mirrored[suspects])
        soft_sides[suspects] = blur.soft_sides
    return list(blurred), soft_sides.tolist()


class _Look(NamedTuple):
    pixels: Pixels
    view: Pixels
    classes: NDArray[np.int64]
    found: tissue.TissueFound
    stains: Floats
    is_blurred: bool
    soft_sides: int
    crossings: Crossings


def _tile(grid: TileGrid, index: int, look: _Look, any_stain: bool) -> Tile:
    found = look.found
    is_shred = min(grid.coverage(index)) < _SHRED
    # A person chose an image that is taken whole, so it is not ink.
    never_ink = grid.mpp is None or (is_shred and not look.crossings.is_all_blank)
    state = TileState.TISSUE if found.state is TileState.INK and never_ink else found.state
    hues = _NO_HUES
    if (state is TileState.TISSUE or found.is_smear) and not is_shred:
        if look.is_blurred:
            state = TileState.BLURRED
        else:
            hues = _NO_HUES if any_stain else hues_of(look.stains, found.share)
            state = TileState.OTHER_STAIN if hues.is_other_stain else TileState.TISSUE
    soft_sides = look.soft_sides if state is TileState.TISSUE else 0
    findings = (found.share, hues, found.sides, found.blocks, found.has_ink, look.crossings, soft_sides)
    tile = Tile(index, state, look.pixels, *findings, view=look.view)
    if state is TileState.TISSUE and found.has_ink and not never_ink:
        return replace(tile, pixels=without_ink(look.pixels, look.view, look.classes == Block.INK), own=look.pixels)
    return tile


def outside_tile(index: int, pixels: Pixels) -> Tile:
    is_stained = pixels.size > 0 and tissue.looks_stained(averaged(pixels, COARSE_PX))
    return Tile(index, TileState.OUTSIDE_TISSUE if is_stained else TileState.OUTSIDE, pixels)


def filled_out(grid: TileGrid, origin_px: tuple[int, ...], pixels: Pixels) -> Pixels:
    """A tile, at any level, with what lies beyond the slide's edge replaced by the mirror image of the rest."""
    if origin_px[0] + grid.tile_px[0] <= grid.slide_px[0] and origin_px[1] + grid.tile_px[1] <= grid.slide_px[1]:
        return pixels
    size = (pixels.shape[1], len(pixels))
    width, height = (
        max(1, (slide - start) * side // tile)
        for slide, start, side, tile in zip(grid.slide_px, origin_px, size, grid.tile_px, strict=True)
    )
    return mirrored(pixels[:height, :width], size)
