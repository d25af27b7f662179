"""A small picture of the slide, built from its tiles as they are read."""

import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.slides.contract import GLASS
from dbx_edge.runtime.slides.cutter import Cut
from dbx_edge.runtime.slides.grid import TileGrid

_LONGEST_PX = 1200
_LARGEST_CELL_PX = 128


class Overview:
    """Gives each tile a square cell, so it needs no pyramid and its size does not grow with the slide's."""

    def __init__(self, grid: TileGrid) -> None:
        self._columns = grid.columns
        self._cell = max(2, min(_LARGEST_CELL_PX, _LONGEST_PX // max(grid.columns, grid.rows)))
        self.pixels: Pixels = np.full((grid.rows * self._cell, grid.columns * self._cell, 3), GLASS, np.uint8)

    def paint(self, cut: Cut) -> None:
        """Threads may paint different tiles at once."""
        if cut.kind == "unreadable":
            return
        top, left = (position * self._cell for position in divmod(cut.index, self._columns))
        small = Image.fromarray(cut.pixels).resize((self._cell, self._cell), Image.Resampling.BOX)
        self.pixels[top : top + self._cell, left : left + self._cell] = np.asarray(small)
