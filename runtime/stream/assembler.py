"""Puts tiles together from strips that come in any size and order."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import InputError, ScanError
from dbx_edge.runtime.slides import GLASS, TileGrid

Window = tuple[slice, slice]


@dataclass
class _Incomplete:
    pixels: Pixels
    missing: NDArray[np.bool_]
    """Covers only the part of the tile that lies on the slide."""
    earlier: Pixels | None = None
    """For a tile that is being scanned again, its earlier pixels, if they are still held."""


class Assembler:
    """The first write to a pixel wins, unless a later one replaces it. It keeps copies, never a view of a strip."""

    def __init__(self, grid: TileGrid, limit_bytes: float, recent_bytes: float = 0) -> None:
        """`recent_bytes` are for the latest finished tiles, so that a part of one can be replaced."""
        self._grid = grid
        width, height = grid.tile_px
        self._shape = (height, width, 3)
        self._most_incomplete = int(limit_bytes // (height * width * 4))
        self._incomplete: dict[int, _Incomplete] = {}
        self._recent: OrderedDict[int, Pixels] = OrderedDict()
        self._most_recent = int(recent_bytes // (height * width * 3))
        self.finished = np.zeros(len(grid), bool)
        """The tiles that have been given out."""

    @property
    def incomplete(self) -> int:
        return len(self._incomplete)

    def add(self, strip: Pixels, x: int, y: int, replace: bool = False) -> Iterator[tuple[int, Pixels]]:
        """Yield the tiles that the strip completes. If it is refused, nothing of it has been taken."""
        parts = [part for part in self._parts(strip, x, y) if replace or not self.finished[part[0]]]
        self._check_room(parts)
        for index, window, pixels in parts:
            tile = self._incomplete.pop(index, None) or self._new_tile(index)
            wanted = tile.missing[window]
            if replace or wanted.all():
                tile.pixels[window] = pixels
            else:
                np.copyto(tile.pixels[window], pixels, where=wanted[..., None])
            wanted[...] = False
            if tile.missing.any():
                self._incomplete[index] = tile
                continue
            self.finished[index], self._recent[index] = True, tile.pixels
            if len(self._recent) > self._most_recent:
                self._recent.popitem(last=False)
            yield index, tile.pixels

    def take_incomplete(self) -> Iterator[tuple[int, Pixels | None, NDArray[np.bool_]]]:
        """Yield each tile that is left, with glass where no strip came, and where that is.

        A tile that was scanned again in part gets its earlier pixels there. If they are gone, it has no pixels.
        """
        self._recent.clear()
        while self._incomplete:
            index, tile = self._incomplete.popitem()
            if tile.earlier is not None:
                on_slide = np.s_[: len(tile.missing), : tile.missing.shape[1]]
                np.copyto(tile.pixels[on_slide], tile.earlier[on_slide], where=tile.missing[..., None])
                tile.missing[...] = False
            is_lost = self.finished[index] and tile.earlier is None
            self.finished[index] = True
            yield index, None if is_lost else tile.pixels, tile.missing

    def _new_tile(self, index: int) -> _Incomplete:
        _, _, width, height = self._grid.box(index)
        blank = np.full(self._shape, GLASS[0], np.uint8)
        return _Incomplete(blank, np.ones((height, width), bool), self._recent.pop(index, None))

    def _parts(self, strip: Pixels, x: int, y: int) -> Iterator[tuple[int, Window, Pixels]]:
        """Each tile that the strip touches, where in the tile, and with which pixels."""
        (width, height), (slide_width, slide_height) = self._grid.tile_px, self._grid.slide_px
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + strip.shape[1], slide_width), min(y + len(strip), slide_height)
        if left >= right or top >= bottom:
            raise InputError(
                f"A strip of {strip.shape[1]} × {len(strip)} pixels at ({x}, {y}) lies outside the slide's "
                f"{slide_width} × {slide_height}. Give x and y in pixels from the slide's top left corner."
            )
        for row in range(top // height, (bottom - 1) // height + 1):
            y0, y1 = max(top, row * height), min(bottom, (row + 1) * height)
            for column in range(left // width, (right - 1) // width + 1):
                x0, x1 = max(left, column * width), min(right, (column + 1) * width)
                window = (slice(y0 - row * height, y1 - row * height), slice(x0 - column * width, x1 - column * width))
                yield row * self._grid.columns + column, window, strip[y0 - y : y1 - y, x0 - x : x1 - x]

    def _check_room(self, parts: list[tuple[int, Window, Pixels]]) -> None:
        count = len(self._incomplete)
        for index, window, pixels in parts:
            if (tile := self._incomplete.get(index)) is None:
                count += pixels.shape[1::-1] != self._grid.box(index)[2:]
            else:
                count -= np.count_nonzero(tile.missing[window]) == np.count_nonzero(tile.missing)
        if count > self._most_incomplete:
            raise ScanError(
                f"This strip would leave {count:,} tiles incomplete, and the limit is {self._most_incomplete:,}. "
                "Push neighbouring strips closer together in time, or raise ScanLimits.incomplete_mb."
            )
