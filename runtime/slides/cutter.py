"""Cuts a slide into tiles of the model's physical size."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Self

import numpy as np

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides import blank_levels, tissue
from dbx_edge.runtime.slides.clock import StageClock
from dbx_edge.runtime.slides.contract import GLASS, Slide
from dbx_edge.runtime.slides.crossings import crossings_of_glass
from dbx_edge.runtime.slides.examination import COARSE_PX, Tile, examine, filled_out, outside_tile
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.margins import Windows, mirrored_margin, without_margin
from dbx_edge.runtime.slides.readers.opening import open_slide
from dbx_edge.runtime.slides.resizing import resize
from dbx_edge.runtime.slides.scale import slide_grid
from dbx_edge.runtime.slides.tissue import TileState
from dbx_edge.runtime.slides.unstored import Holes, Witness

_LEVEL_TOLERANCE = 1.02
_NO_PIXELS: Pixels = np.empty((0, 0, 3), np.uint8)
_BARE_GLASS: Pixels = np.full((COARSE_PX, COARSE_PX, 3), GLASS, np.uint8)


def fingerprint(tile: Pixels) -> str:
    """Tells tiles apart by their pixels, and gives nothing of them away."""
    return hashlib.sha256(tile.tobytes()).hexdigest()[:16]


def _thirds(span: slice, margin_px: int, tile_px: int) -> list[slice]:
    """Those parts of a span of a window that lie before its tile, in it and after it."""
    edges = (span.start, margin_px, min(span.stop, margin_px + tile_px), span.stop)
    return [slice(start, stop) for start, stop in pairwise(edges) if start < stop]


class GridCutter:
    """Cuts one model's tiles from an open slide. Any number of threads may."""

    def __init__(self, slide: Slide, grid: TileGrid, tiling: Tiling, clock: StageClock) -> None:
        self.slide = slide
        self.grid = grid
        self.clock = clock
        self._tiling = tiling
        self.own_tiling = without_margin(tiling)
        self.margin_px = Windows(grid, tiling).margin_px
        """Across and down, at level 0."""
        self._holes = Holes(slide, grid)

    def read_at(self, origin_px: tuple[int, int]) -> Pixels:
        """The tile at this level-0 position, with its margin, at the graphs' input size. It may lie off the grid."""
        level = self._level_at(origin_px)
        if self._tiling.margin_px:
            windows, pixels = self._read_window(origin_px, level)
            return windows.model_input(origin_px, pixels)
        return resize(filled_out(self.grid, origin_px, self._read(origin_px, level)), self._tiling)

    def read(self, index: int) -> Pixels:
        return self.read_at(self.grid.box(index)[:2])

    def cut(self, index: int) -> Tile:
        """Read a tile and decide what it shows."""
        return self.cut_several([index])[0]

    def cut_several(self, indices: Sequence[int]) -> list[Tile]:
        """The same for a few, which is faster. They come back in their order."""
        return [self.with_margin(tile) for tile in self.cut_without_margins(indices)]

    def cut_without_margins(self, indices: Sequence[int]) -> list[Tile]:
        with self.clock.timing("decoding"):
            read = {index: self._pixels_or_tile(index) for index in indices}
        whole = [(index, own) for index, own in read.items() if not isinstance(own, Tile)]
        tiles = {index: own for index, own in read.items() if isinstance(own, Tile)}
        tiles |= {tile.index: tile for tile in examine(self.grid, whole, self.own_tiling, self.clock)}
        return [tiles[index] for index in indices]

    def with_margin(self, tile: Tile) -> Tile:
        if not self._tiling.margin_px or tile.state is not TileState.TISSUE:
            return tile
        origin_px = self.grid.box(tile.index)[:2]
        with self.clock.timing("decoding"):
            windows, pixels = self._read_window(origin_px, self._level_at(origin_px))
        with self.clock.timing("resizing"):
            return tile.in_window(windows.model_input(origin_px, pixels))

    def cut_outside(self, index: int) -> Tile:
        """For a tile that is not to be scored. If it cannot be read, nothing is lost."""
        origin_px = self.grid.box(index)[:2]
        level = self._stored_level(origin_px, self._coarse_level)
        hole = self._holes.at(origin_px)
        if hole is not None and self._holes.witness(origin_px, hole, level) is Witness.NOTHING:
            return outside_tile(index, _BARE_GLASS if hole.all() else self._view(origin_px, 0))
        return outside_tile(index, self._view(origin_px, level))

    def _level_at(self, origin_px: tuple[int, int]) -> int:
        hole = self._holes.at(origin_px)
        level = self._stored_level(origin_px, self._level)
        return 0 if hole is not None and self._holes.witness(origin_px, hole, level) is Witness.NOTHING else level

    def _read_window(self, origin_px: tuple[int, int], level: int) -> tuple[Windows, Pixels]:
        """The part that lies on the slide. Level 0 serves where only the coarser level has a gap."""
        if level and self._has_gap(origin_px, level) and not self._has_gap(origin_px, 0):
            level = 0
        windows = Windows(self.grid, self._tiling, self.slide.downsamples[level])
        corner_px, size_px = windows.region(origin_px, windows.on_slide(origin_px))
        try:
            return windows, self.slide.read(corner_px, level, size_px)
        except UnreadableRegionError:
            return windows, self._read_damaged_window(origin_px, level, windows)

    def _has_gap(self, origin_px: tuple[int, int], level: int) -> bool:
        windows = Windows(self.grid, self._tiling, self.slide.downsamples[level])
        corner_px, size_px = windows.region(origin_px, windows.on_slide(origin_px))
        return self.slide.unstored(corner_px, level, size_px) is not None

    def _read_damaged_window(self, origin_px: tuple[int, int], level: int, windows: Windows) -> Pixels:
        """Side by side and corner by corner. The tile's mirror image stands in for those that cannot be read."""
        window = mirrored_margin(filled_out(self.grid, origin_px, self._read(origin_px, level)), windows.margin_px)
        rows, columns = windows.on_slide(origin_px)
        down = _thirds(rows, windows.margin_px[1], windows.tile_px[1])
        across = _thirds(columns, windows.margin_px[0], windows.tile_px[0])
        for part in product(down, across):
            corner_px, size_px = windows.region(origin_px, part)
            with suppress(UnreadableRegionError):
                window[part] = self.slide.read(corner_px, level, size_px)
        return window[rows, columns]

    def _pixels_or_tile(self, index: int) -> Pixels | Tile:
        """A tile that is plainly glass, or cannot be read, needs no examining."""
        origin_px = self.grid.box(index)[:2]
        hole = self._holes.at(origin_px)
        if hole is not None:
            return self._with_hole(index, hole)
        coarse_level = self._stored_level(origin_px, self._coarse_level)
        coarse = self._view(origin_px, coarse_level) if coarse_level > self._level else _NO_PIXELS
        if coarse.size and tissue.is_blank(filled_out(self.grid, origin_px, coarse)):
            return Tile(index, TileState.GLASS, coarse, crossings=crossings_of_glass(coarse))
        return self._pixels_or_unreadable(index, self._stored_level(origin_px, self._level))

    def _with_hole(self, index: int, hole: Mask) -> Pixels | Tile:
        """For a tile of which level 0 lacks a part, or all."""
        origin_px = self.grid.box(index)[:2]
        fine = self._holes.witness(origin_px, hole, self._level)
        if fine is not Witness.STAIN:
            coarse = self._holes.witness(origin_px, hole, self._stored_level(origin_px, self._coarse_level))
            if self._holes.hides_tissue(index, hole, coarse):
                return Tile(index, TileState.UNSCANNED, _NO_PIXELS, tissue_share=1)
        if fine is not Witness.NOTHING:
            return self._pixels_or_unreadable(index, self._level)
        return Tile(index, TileState.GLASS, _BARE_GLASS) if hole.all() else self._pixels_or_unreadable(index, 0)

    def _pixels_or_unreadable(self, index: int, level: int) -> Pixels | Tile:
        pixels = self._view(self.grid.box(index)[:2], level)
        return pixels if pixels.size else Tile(index, TileState.UNREADABLE, _NO_PIXELS, tissue_share=1)

    def _view(self, origin_px: tuple[int, int], level: int) -> Pixels:
        try:
            return self._read(origin_px, level)
        except UnreadableRegionError:
            return _NO_PIXELS

    def _stored_level(self, origin_px: tuple[int, int], level: int) -> int:
        """This level, or the next finer one that has all of the tile. 0 if none has."""
        while level and self.slide.unstored(origin_px, level, self._size_at(level)) is not None:
            level -= 1
        return level

    @cached_property
    def _level(self) -> int:
        return self._coarsest_level(self.own_tiling.size_px)

    @cached_property
    def _coarse_level(self) -> int:
        return self._coarsest_level(COARSE_PX)

    def _coarsest_level(self, side_px: int) -> int:
        """The coarsest sound level at which a tile still has about `side_px` pixels a side."""
        coarsest = min(self.grid.tile_px) / side_px * _LEVEL_TOLERANCE if self.grid.mpp else 0
        level = max((level for level, factor in enumerate(self.slide.downsamples) if factor <= coarsest), default=0)
        while level and blank_levels.hides_tissue(self.slide, self.grid, level):
            level -= 1
        return level

    def _read(self, origin_px: tuple[int, int], level: int) -> Pixels:
        return self.slide.read(origin_px, level, self._size_at(level))

    def _size_at(self, level: int) -> tuple[int, int]:
        width, height = self.grid.tile_px
        factor = self.slide.downsamples[level]
        return round(width / factor), round(height / factor)


class TileCutter(GridCutter):
    """The same for a file, which it opens and closes."""

    def __init__(
        self, path: Path, tiling: Tiling, mpp: float | None = None, override_mpp: bool = False, scene: int | None = None
    ) -> None:
        slide = open_slide(path, scene)
        try:
            grid = slide_grid(slide, path.name, tiling, mpp, override_mpp)
        except BaseException:
            slide.close()
            raise
        super().__init__(slide, grid, tiling, StageClock())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.slide.close()
