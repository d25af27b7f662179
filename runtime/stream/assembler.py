"""Puts tiles together from strips that come in any size and order."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import InputError, ScanError
from dbx_edge.runtime.slides import GLASS, TileGrid, mirrored, mirrored_margin

Place = tuple[slice, slice]
"""Rows and columns of a window."""


class Assembled(NamedTuple):
    tile: int
    window: Pixels
    is_new_margin: bool = False
    """The tile itself is as it was when it was last given out."""


class _Part(NamedTuple):
    """What a strip gives to one tile's window."""

    tile: int
    place: Place
    pixels: Pixels


@dataclass
class _Incomplete:
    pixels: Pixels
    missing: Mask
    """False beyond the slide's edge."""
    earlier: Pixels | None = None
    """For a tile that is being scanned again, its earlier pixels, if they are still held."""


@dataclass(frozen=True)
class Padded:
    """A tile that has only some of its pixels."""

    tile: int
    _held: _Incomplete
    missing: Mask
    """Where no strip came, in the tile itself."""
    is_rescan: bool

    @property
    def is_lost(self) -> bool:
        """Whether it was scanned again in part, and its earlier pixels are gone."""
        return self.is_rescan and self._held.earlier is None

    @property
    def has_hole(self) -> bool:
        return not self.is_rescan and bool(self.missing.any())

    def window(self) -> Pixels:
        """Where no strip came it has glass, or a rescanned tile's earlier pixels."""
        held = self._held
        return held.pixels if held.earlier is None else np.where(held.missing[..., None], held.earlier, held.pixels)


class Assembler:
    """The first write to a pixel wins, unless a later one replaces it. It keeps copies, never a view of a strip.

    Each tile comes in its window, which is the tile with its margin. That has glass beyond the slide's edge.
    """

    def __init__(
        self, grid: TileGrid, limit_bytes: float, recent_bytes: float = 0, margin_px: tuple[int, int] = (0, 0)
    ) -> None:
        """`recent_bytes` are for the latest finished tiles, so that a part of one can be replaced."""
        self._grid = grid
        self._margin_px = margin_px
        width, height = (side + 2 * margin for side, margin in zip(grid.tile_px, margin_px, strict=True))
        self.shape = (height, width, 3)
        self._most_incomplete = int(limit_bytes // (height * width * 4))
        self._incomplete: dict[int, _Incomplete] = {}
        self._recent: OrderedDict[int, Pixels] = OrderedDict()
        self._most_recent = int(recent_bytes // (height * width * 3))
        self.finished = np.zeros(len(grid), bool)
        """The tiles that have been given out."""

    @property
    def incomplete(self) -> int:
        return len(self._incomplete)

    def tile_in(self, window: Pixels) -> Pixels:
        across, down = self._margin_px
        width, height = self._grid.tile_px
        return window[down : down + height, across : across + width]

    def check(self, strip: Pixels, x: int, y: int, replace: bool = False) -> None:
        """Raises the error for a strip that must not be added."""
        slide_width, slide_height = self._grid.slide_px
        if not (-strip.shape[1] < x < slide_width and -len(strip) < y < slide_height):
            raise InputError(
                f"A strip of {strip.shape[1]} × {len(strip)} pixels at ({x}, {y}) lies outside the slide's "
                f"{slide_width} × {slide_height}. Give x and y in pixels from the slide's top left corner."
            )
        count = len(self._incomplete)
        touched = len(list(self._spans(0, x, strip.shape[1]))) * len(list(self._spans(1, y, len(strip))))
        if count + touched <= self._most_incomplete:
            return
        for part in self._parts(strip, x, y):
            if replace or not self.finished[part.tile]:
                count += self._stays_incomplete(part) - (part.tile in self._incomplete)
        if count > self._most_incomplete:
            raise ScanError(
                f"This strip would leave {count:,} tiles incomplete, and the limit is {self._most_incomplete:,}. "
                "Push neighbouring strips closer together in time, or raise ScanLimits.incomplete_mb."
            )

    def add(self, strip: Pixels, x: int, y: int, replace: bool = False) -> Iterator[Assembled]:
        """Yield the tiles that the strip completes, and those still held whose margins it replaces."""
        for part in self._parts(strip, x, y):
            if self.finished[part.tile] and not replace:
                continue
            is_new_margin = self._is_new_margin(part)
            window = self._renew_margin(part) if is_new_margin else self._write(part, replace)
            if window is not None:
                self._recent[part.tile] = window
                if len(self._recent) > self._most_recent:
                    self._recent.popitem(last=False)
                yield Assembled(part.tile, window, is_new_margin)

    def has_finished(self, strip: Pixels, x: int, y: int) -> bool:
        """Whether every tile that the strip touches has been given out, so that it adds nothing unless it replaces."""
        return all(self.finished[part.tile] for part in self._parts(strip, x, y))

    def padded(self) -> list[Padded]:
        """Each incomplete tile as it would be if no more strips came. The next strip may change their pixels."""
        tiles = []
        for index, tile in self._incomplete.items():
            missing = tile.missing[self._own_place(index)]
            if not missing.all():
                tiles.append(Padded(index, tile, missing, is_rescan=bool(self.finished[index])))
        return tiles

    def take_incomplete(self) -> list[Padded]:
        """The same, once no more will come."""
        tiles = self.padded()
        self._recent.clear()
        self._incomplete.clear()
        self.finished[[padded.tile for padded in tiles]] = True
        return tiles

    def _write(self, part: _Part, replace: bool) -> Pixels | None:
        """The window, if this completes it."""
        index, place, pixels = part
        if pixels.shape == self.shape and index not in self._incomplete and not self.finished[index]:
            self.finished[index] = True
            return pixels.copy()
        tile = self._incomplete.pop(index, None) or self._new_tile(index)
        wanted = tile.missing[place]
        if replace or wanted.all():
            tile.pixels[place] = pixels
        else:
            np.copyto(tile.pixels[place], pixels, where=wanted[..., None])
        wanted[...] = False
        awaited = tile.missing[self._awaited(index)] if self.finished[index] else tile.missing
        if awaited.any():
            self._incomplete[index] = tile
            return None
        if self.finished[index] and tile.missing.any():
            margin = self._held_margin(index, tile.pixels) if tile.earlier is None else tile.earlier
            np.copyto(tile.pixels, margin, where=tile.missing[..., None])
        self.finished[index] = True
        return tile.pixels

    def _is_new_margin(self, part: _Part) -> bool:
        """Whether it touches only the margin of a finished tile."""
        is_finished = self.finished[part.tile] and part.tile not in self._incomplete
        return bool(is_finished and not _area(_common(part.place, self._own_place(part.tile))))

    def _renew_margin(self, part: _Part) -> Pixels | None:
        if part.tile not in self._recent:
            return None
        # The earlier window may still be waiting for a reader.
        window = self._recent[part.tile].copy()
        window[part.place] = part.pixels
        return window

    def _held_margin(self, index: int, window: Pixels) -> Pixels:
        """For a rescan that comes long after: the neighbours that are held, and else the tile's mirror image."""
        own = window[self._own_place(index)]
        margin = mirrored_margin(mirrored(own, self._grid.tile_px), self._margin_px)
        x, y, _, _ = self._grid.box(index)
        for neighbour in (part.tile for part in self._parts(own, x, y) if part.tile in self._recent):
            pixels = self._recent[neighbour][self._own_place(neighbour)]
            for part in self._parts(pixels, *self._grid.box(neighbour)[:2]):
                if part.tile == index:
                    margin[part.place] = part.pixels
        return margin

    def _new_tile(self, index: int) -> _Incomplete:
        missing = np.zeros(self.shape[:2], bool)
        missing[self._slide_place(index)] = True
        return _Incomplete(np.full(self.shape, GLASS[0], np.uint8), missing, self._recent.pop(index, None))

    def _stays_incomplete(self, part: _Part) -> bool:
        if self._is_new_margin(part):
            return False
        awaited = self._awaited(part.tile)
        given = _common(part.place, awaited)
        tile = self._incomplete.get(part.tile)
        if tile is None:
            return _area(given) < _area(awaited)
        return bool(np.count_nonzero(tile.missing[given]) < np.count_nonzero(tile.missing[awaited]))

    def _awaited(self, index: int) -> Place:
        """A rescan does not wait for its margin, which may never come again."""
        return self._own_place(index) if self.finished[index] else self._slide_place(index)

    def _own_place(self, index: int) -> Place:
        """Where the tile itself lies on the slide."""
        _, _, width, height = self._grid.box(index)
        across, down = self._margin_px
        return slice(down, down + height), slice(across, across + width)

    def _slide_place(self, index: int) -> Place:
        x, y, _, _ = self._grid.box(index)
        left, top = x - self._margin_px[0], y - self._margin_px[1]
        slide_width, slide_height = self._grid.slide_px
        rows = slice(max(0, -top), min(self.shape[0], slide_height - top))
        return rows, slice(max(0, -left), min(self.shape[1], slide_width - left))

    def _parts(self, strip: Pixels, x: int, y: int) -> Iterator[_Part]:
        columns = list(self._spans(0, x, strip.shape[1]))
        for row, in_rows, from_rows in self._spans(1, y, len(strip)):
            for column, in_columns, from_columns in columns:
                yield _Part(row * self._grid.columns + column, (in_rows, in_columns), strip[from_rows, from_columns])

    def _spans(self, axis: int, start: int, length: int) -> Iterator[tuple[int, slice, slice]]:
        """Along x or y: each window that a strip touches, with their common span in the window and in the strip."""
        side = self._grid.tile_px[axis]
        margin = self._margin_px[axis]
        slide_side = self._grid.slide_px[axis]
        first, end = max(start, 0), min(start + length, slide_side)
        for number in range(max(0, first - margin) // side, (min(slide_side, end + margin) - 1) // side + 1):
            origin = number * side - margin
            low, high = max(first, origin), min(end, origin + side + 2 * margin)
            yield number, slice(low - origin, high - origin), slice(low - start, high - start)


def _common(one: Place, other: Place) -> Place:
    rows, columns = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return rows, columns


def _area(place: Place) -> int:
    rows, columns = place
    return int(max(0, rows.stop - rows.start) * max(0, columns.stop - columns.start))
