"""A small picture of the slide, built from its tiles as they are read."""

import math
import threading

import numpy as np

from dbx_edge.runtime.arrays import Pixels, stacked
from dbx_edge.runtime.slides import GLASS, Tile, TileGrid, averaged_together

_LONGEST_PX = 2000
_LARGEST_CELL_PX, _SINGLE_CELL_PX = 112, 224
_VIEWS_AT_ONCE = 32


def on_slide_only(grid: TileGrid, index: int, pixels: Pixels) -> Pixels:
    """A picture of a tile, with glass in place of the mirror image that the model saw beyond the slide's edge."""
    across, down = grid.coverage(index)
    if across == down == 1:
        return pixels
    shown = np.full_like(pixels, GLASS[0])
    window = np.s_[: math.ceil(len(pixels) * down), : math.ceil(pixels.shape[1] * across)]
    shown[window] = pixels[window]
    return shown


class Overview:
    """Gives each tile a square cell, so it needs no pyramid and its size does not grow with the slide's.

    Any thread may paint. Of a tile that is painted twice, the later pixels hold.
    """

    def __init__(self, grid: TileGrid) -> None:
        self._grid = grid
        largest_cell_px = _LARGEST_CELL_PX if len(grid) > 1 else _SINGLE_CELL_PX
        self._cell = max(2, min(largest_cell_px, _LONGEST_PX // max(grid.columns, grid.rows)))
        self._cells = np.full((grid.rows, self._cell, grid.columns, self._cell, 3), GLASS[0], np.uint8)
        self._views: dict[int, Pixels] = {}
        self._painting = threading.Lock()

    @property
    def pixels(self) -> Pixels:
        with self._painting:
            self._paint_views()
        return self._cells.reshape(self._grid.rows * self._cell, -1, 3)

    def paint(self, tile: Tile) -> None:
        """From the tile check's view where that is fine enough. Those wait, since many are shrunk faster as one."""
        with self._painting:
            if tile.view is not None and len(tile.view) >= 2 * self._cell:
                self._views[tile.index] = tile.view
            elif tile.pixels.size:
                self._views.pop(tile.index, None)
                self._paint_cells({tile.index: tile.as_scanned})
            if len(self._views) == _VIEWS_AT_ONCE:
                self._paint_views()

    def _paint_views(self) -> None:
        if self._views:
            self._paint_cells(self._views)
        self._views = {}

    def _paint_cells(self, pictures: dict[int, Pixels]) -> None:
        shrunk = averaged_together(stacked(list(pictures.values())), self._cell)
        cells = [on_slide_only(self._grid, index, cell) for index, cell in zip(pictures, shrunk, strict=True)]
        rows, columns = np.divmod(list(pictures), self._grid.columns)
        self._cells[rows, :, columns] = stacked(cells)
