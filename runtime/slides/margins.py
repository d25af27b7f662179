"""A tile's window: the tile with the margin of its neighbours' pixels that the model sees around it."""

import math

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import resize


def without_margin(tiling: Tiling) -> Tiling:
    """The sizes of a tile of the grid, by which its state is judged."""
    if not tiling.margin_px:
        return tiling
    size_px = round(tiling.size_px * tiling.kept_px / tiling.input_px)
    own = {"size_um": tiling.step_um, "size_px": size_px, "input_px": tiling.kept_px, "margin_px": 0}
    return tiling.model_copy(update=own)


def kept_part(pixels: Pixels, tiling: Tiling) -> Pixels:
    """Of the graphs' input, the tile itself."""
    margin = tiling.margin_px
    return pixels[margin:-margin, margin:-margin] if margin else pixels


class Windows:
    """The windows of a grid's tiles, in the pixels of one level."""

    def __init__(self, grid: TileGrid, tiling: Tiling, downsample: float = 1) -> None:
        self._grid = grid
        self._tiling = tiling
        self._downsample = downsample
        self.tile_px = (round(grid.tile_px[0] / downsample), round(grid.tile_px[1] / downsample))
        exact = [tiling.margin_px * side / tiling.kept_px for side in self.tile_px]
        self.margin_px = (math.ceil(exact[0]), math.ceil(exact[1]))
        self._trim_px = (self.margin_px[0] - exact[0], self.margin_px[1] - exact[1])
        self.size_px = (self.tile_px[0] + 2 * self.margin_px[0], self.tile_px[1] + 2 * self.margin_px[1])

    def on_slide(self, origin_px: tuple[int, int]) -> tuple[slice, slice]:
        """The rows and columns of a window that lie on the slide. `origin_px` is its tile's, at level 0."""
        columns, rows = (self._span(axis, origin_px[axis]) for axis in (0, 1))
        return rows, columns

    def region(self, origin_px: tuple[int, int], part: tuple[slice, slice]) -> tuple[tuple[int, int], tuple[int, int]]:
        """The level-0 origin and the size from which to read these rows and columns of a window."""
        rows, columns = part
        x = origin_px[0] + round((columns.start - self.margin_px[0]) * self._downsample)
        y = origin_px[1] + round((rows.start - self.margin_px[1]) * self._downsample)
        return (max(0, x), max(0, y)), (columns.stop - columns.start, rows.stop - rows.start)

    def model_input(self, origin_px: tuple[int, int], pixels: Pixels) -> Pixels:
        """From the part of a window that is `on_slide`. Its mirror image stands in for the rest."""
        rows, columns = self.on_slide(origin_px)
        width, height = self.size_px
        if pixels.shape[:2] != (height, width):
            beyond = ((rows.start, height - rows.stop), (columns.start, width - columns.stop), (0, 0))
            pixels = np.pad(pixels, beyond, "symmetric")
        return resize(pixels, self._tiling, self._trim_px)

    def _span(self, axis: int, start_px: int) -> slice:
        side = self.tile_px[axis]
        margin = self.margin_px[axis]
        before = start_px * side // self._grid.tile_px[axis]
        onwards = max(1, (self._grid.slide_px[axis] - start_px) * side // self._grid.tile_px[axis])
        return slice(max(0, margin - before), margin + min(side + margin, onwards))


def mirrored_margin(tile: Pixels, margin_px: tuple[int, int]) -> Pixels:
    """A window whose neighbours cannot be had. Glass would look like the tissue's edge."""
    across, down = margin_px
    return np.pad(tile, ((down, down), (across, across), (0, 0)), "symmetric")
