"""Decides when a scan's host is told a tile's score."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.slides import TileGrid


class LiveScores:
    """A score that depends on the tile's neighbours waits for them, so that it is the result's own.

    Any thread may report tiles. One at a time may take those that are ready.
    """

    def __init__(self, grid: TileGrid) -> None:
        self._grid = grid
        self._is_known = np.zeros(len(grid), bool)
        self._depends = np.zeros(len(grid), bool)
        self._is_untold = np.zeros(len(grid), bool)
        self._changed: list[int] = []
        self._lock = threading.Lock()

    def add_left_out(self, index: int) -> None:
        with self._lock:
            self._depends[index] = self._is_untold[index] = False
            self._is_known[index] = True
            self._changed.append(index)

    def add_scored(self, indices: Sequence[int], depend: NDArray[np.bool_]) -> None:
        """`depend` marks those whose scores depend on their neighbours."""
        rows = list(indices)
        with self._lock:
            self._depends[rows] = depend
            self._is_known[rows] = self._is_untold[rows] = True
            self._changed += rows

    def take_ready(self, has_ended: bool = False) -> NDArray[np.int64]:
        """The tiles to tell of. One whose neighbour was scanned again comes again."""
        with self._lock:
            touched = np.unique(self._grid.neighbourhoods(np.array(self._changed, np.int64))[0])
            self._changed = []
            self._is_untold[touched] |= self._depends[touched]
            if has_ended:
                ready = np.flatnonzero(self._is_untold)
            else:
                untold = touched[self._is_untold[touched]]
                is_surrounded = self._is_known[self._grid.neighbourhoods(untold)[0]].all(axis=1)
                ready = untold[is_surrounded | ~self._depends[untold]]
            self._is_untold[ready] = False
            return ready
