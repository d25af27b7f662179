"""Cuts a slide into tiles of the model's physical size."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.schema import Tiling
from dbx_edge.runtime.slides import tissue
from dbx_edge.runtime.slides.files import open_slide
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import mirrored, resize
from dbx_edge.runtime.slides.scale import grid_for, pixel_size, whole_grid
from dbx_edge.runtime.stages import StageClock

_LEVEL_TOLERANCE = 1.02
_OVERVIEW_PX_PER_TILE = 16


def fingerprint(tile: Pixels) -> str:
    """Tells tiles apart by their pixels, and gives nothing of them away."""
    return hashlib.sha256(tile.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Cut:
    """A tile and what it shows. Tissue is at the graphs' input size; glass may be a coarser view."""

    index: int
    kind: Literal["tissue", "glass", "pen", "unreadable", "outside"]
    pixels: Pixels


def judge(index: int, pixels: Pixels) -> Cut:
    """Decide what a resized tile shows. Files and streams agree because both come here."""
    return Cut(index, tissue.classify_tile(pixels), pixels)


def filled_out(grid: TileGrid, origin_px: tuple[int, ...], pixels: Pixels) -> Pixels:
    """A tile, at any level, with what lies beyond the slide's edge replaced by the mirror image of the rest."""
    size = (pixels.shape[1], len(pixels))
    width, height = (
        max(1, (slide - start) * side // tile)
        for slide, start, side, tile in zip(grid.slide_px, origin_px, size, grid.tile_px, strict=True)
    )
    return mirrored(pixels[:height, :width], size)


class TileCutter:
    """An open slide and its grid. Any number of threads may cut tiles."""

    def __init__(self, path: Path, tiling: Tiling, mpp: float | None = None, override_mpp: bool = False) -> None:
        self._tiling, self.clock = tiling, StageClock()
        self.slide = open_slide(path)
        self.mpp: tuple[float, float] | None = None
        """None for an image that is taken whole."""
        try:
            if tiling.whole:
                self.grid = whole_grid(path.name, self.slide.size_px)
            else:
                self.mpp = pixel_size(self.slide, path.name, tiling, mpp, override_mpp)
                self.grid = grid_for(path.name, self.slide.size_px, self.mpp, tiling)
        except BaseException:
            self.slide.close()
            raise
        self._level = 0 if tiling.whole else self._coarsest_level(tiling.size_px)
        self._overview_level = 0 if tiling.whole else self._coarsest_level(_OVERVIEW_PX_PER_TILE)

    def read(self, index: int) -> Pixels:
        """A tile at the graphs' input size, mirrored at the slide's edge."""
        return self.read_at(self.grid.box(index)[:2])

    def read_at(self, origin_px: tuple[int, int]) -> Pixels:
        """The same for a tile that need not lie on the grid."""
        with self.clock.timing("decoding"):
            pixels = self._read(origin_px, self._level)
        with self.clock.timing("resizing"):
            return resize(filled_out(self.grid, origin_px, pixels), self._tiling)

    def cut(self, index: int) -> Cut:
        """Read a tile and decide what it shows."""
        with self.clock.timing("finding tissue"):
            if (overview := self._blank_overview(index)) is not None:
                return Cut(index, "glass", overview)
        try:
            pixels = self.read(index)
        except UnreadableRegionError:
            return Cut(index, "unreadable", np.empty((0, 0, 3), np.uint8))
        with self.clock.timing("finding tissue"):
            cut = judge(index, pixels)
        # A person chose a whole image, so it is scored whatever its stain, unless it is blank.
        return Cut(index, "tissue", pixels) if self._tiling.whole and cut.kind == "pen" else cut

    def glance(self, index: int) -> Cut:
        """A coarse view of a tile that is not to be scored. If it cannot be read, nothing is lost."""
        try:
            return Cut(index, "outside", self._read(self.grid.box(index)[:2], self._overview_level))
        except UnreadableRegionError:
            return Cut(index, "outside", np.empty((0, 0, 3), np.uint8))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.slide.close()

    def _blank_overview(self, index: int) -> Pixels | None:
        if self._overview_level <= self._level:
            return None
        try:
            overview = self._read(self.grid.box(index)[:2], self._overview_level)
        except UnreadableRegionError:
            return None
        return overview if tissue.is_blank(filled_out(self.grid, self.grid.box(index)[:2], overview)) else None

    def _coarsest_level(self, side_px: int) -> int:
        """The coarsest level at which a tile still has about `side_px` pixels a side."""
        limit = min(self.grid.tile_px) / side_px * _LEVEL_TOLERANCE
        return max((level for level, factor in enumerate(self.slide.downsamples) if factor <= limit), default=0)

    def _read(self, origin_px: tuple[int, int], level: int) -> Pixels:
        width, height = (round(side / self.slide.downsamples[level]) for side in self.grid.tile_px)
        return self.slide.read(origin_px, level, (width, height))
