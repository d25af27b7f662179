"""Keeps a slide's map of labels on disk, as its tiles are scored."""

import threading
from collections.abc import Sequence

import imagecodecs
import numpy as np

from dbx_edge.runtime.arrays import Labels, Mask
from dbx_edge.runtime.bundle import Output
from dbx_edge.runtime.kinds import UNSCORED
from dbx_edge.runtime.slides import TileGrid
from dbx_edge.runtime.system import SpoolFile


class SlideMap:
    """One output's labels over a whole slide, at that output's own pixel size. Its file goes when it does."""

    def __init__(self, output: Output, grid: TileGrid, overview_px: tuple[int, int]) -> None:
        """`overview_px` is the height and width of a picture that gives each tile a square cell."""
        self.output = output
        self.grid = grid
        self.overview = np.full(overview_px, UNSCORED, np.uint8)
        self._cell_px = overview_px[0] // grid.rows
        self._file = SpoolFile()
        self._starts = np.zeros(len(grid), np.int64)
        self._lengths = np.zeros(len(grid), np.int32)
        self._lock = threading.Lock()

    @property
    def size_px(self) -> tuple[int, int]:
        """Its width and height."""
        width, height = -(-np.multiply(self.grid.slide_px, self.output.kept_px) // self.grid.tile_px)
        return int(width), int(height)

    def add(self, indices: Sequence[int], labels: Labels) -> None:
        """Of a tile that is added twice, the later holds."""
        samples = (2 * np.arange(self._cell_px) + 1) * self.output.kept_px // (2 * self._cell_px)
        for index, own in zip(indices, labels, strict=True):
            packed = imagecodecs.zstd_encode(own, level=1)
            with self._lock:
                self._starts[index] = self._file.append(packed)
                self._lengths[index] = len(packed)
            self._cell(index)[:] = own[samples][:, samples]

    def keep_only(self, scored: Mask) -> None:
        """A tile that was scanned again may be tissue no longer."""
        for index in np.flatnonzero((self._lengths > 0) & ~scored).tolist():
            self._lengths[index] = 0
            self._cell(index)[:] = UNSCORED

    def square(self, left: int, top: int, side: int, step: int = 1) -> Labels | None:
        """A square of the picture that has every `step`th label. None if nothing in it was scored."""
        width, height = self.size_px
        columns, across = self._crossed(left, side, step, width)
        rows, down = self._crossed(top, side, step, height)
        indices = np.add.outer(np.array(rows, np.int64) * self.grid.columns, np.array(columns, np.int64))
        held = np.argwhere(self._lengths[indices])
        if not len(held):
            return None
        square = np.full((side, side), UNSCORED, np.uint8)
        for row, column in held.tolist():
            to_rows, from_rows = down[row]
            to_columns, from_columns = across[column]
            square[to_rows, to_columns] = self._tile(int(indices[row, column]))[from_rows, from_columns]
        return square

    def _crossed(self, start: int, count: int, step: int, end: int) -> tuple[list[int], list[tuple[slice, slice]]]:
        """Along one axis: the tiles that a square's samples fall in, and for each, where they go and come from."""
        places = np.arange(start, start + count) * step
        tiles, within = np.divmod(places[places < end], self.output.kept_px)
        crossed, firsts, counts = np.unique(tiles, return_index=True, return_counts=True)
        parts = [
            (slice(first, first + number), slice(within[first], within[first] + number * step, step))
            for first, number in zip(firsts.tolist(), counts.tolist(), strict=True)
        ]
        return crossed.tolist(), parts

    def _tile(self, index: int) -> Labels:
        with self._lock:
            packed = self._file.read(int(self._starts[index]), int(self._lengths[index]))
        return np.frombuffer(imagecodecs.zstd_decode(packed), np.uint8).reshape(-1, self.output.kept_px)

    def _cell(self, index: int) -> Labels:
        top, left = (position * self._cell_px for position in divmod(index, self.grid.columns))
        return self.overview[top : top + self._cell_px, left : left + self._cell_px]
