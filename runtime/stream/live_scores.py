"""Decides when a scan's host is told a tile's score again."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.slides import TileGrid


class LiveScores:
    """A score that depends on the tile's neighbours is settled only once they have all come.

    Any thread may report tiles. One at a time may take those that are settled.
    """

    def __init__(self, grid: TileGrid) -> None:
        self._grid = grid
        self._is_known = np.zeros(len(grid), bool)
        self._depends = np.zeros(len(grid), bool)
        self._is_open = np.zeros(len(grid), bool)
        self._changed: list[int] = []
        self._lock = threading.Lock()

    def add_left_out(self, index: int) -> None:
        with self._lock:
            self._depends[index] = self._is_open[index] = False
            self._is_known[index] = True
            self._changed.append(index)

    def add_scored(self, indices: Sequence[int], depend: NDArray[np.bool_]) -> None:
        """`depend` marks those whose scores depend on their neighbours."""
        rows = list(indices)
        with self._lock:
            self._depends[rows] = self._is_open[rows] = depend
            self._is_known[rows] = True
            self._changed += rows

    def take_settled(self, has_ended: bool = False) -> NDArray[np.int64]:
        """The tiles whose last neighbour has come since the last call. A rescan settles its neighbours anew."""
        with self._lock:
            touched = np.unique(self._grid.neighbourhoods(np.array(self._changed, np.int64))[0])
            self._changed = []
            touched = touched[self._depends[touched]]
            self._is_open[touched] = True
            is_surrounded = self._is_known[self._grid.neighbourhoods(touched)[0]].all(axis=1)
            settled = np.flatnonzero(self._is_open) if has_ended else touched[is_surrounded]
            self._is_open[settled] = False
            return settled
