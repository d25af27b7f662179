"""Writes strips that come in any order as a pyramid of JPEG tiles, in a TIFF that OpenSlide and QuPath open.

The directories come first, each tile is appended once it is whole, and the tiles' places are filled in at the end.
"""

import itertools
import math
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.slides import GLASS, TileGrid
from dbx_edge.runtime.system import Spool

TILE_PX = 256
_SHRINKING = 4
"""From each level to the next."""
_QUALITY = 90
_OPEN_TILES = 512
"""Of level 0, in memory: 134 MB, or a row of a scan that is 131,000 pixels wide."""
_FEWEST_OPEN_TILES = 16

_Place = tuple[slice, slice]


class SlidePyramid:
    """For one thread at a time. Tiles that get no pixels are left out, and readers show them as glass."""

    def __init__(self, path: Path, size_px: tuple[int, int], mpp: tuple[float, float]) -> None:
        self._path = path
        grids = [TileGrid(size_px, (TILE_PX, TILE_PX))]
        while len(grids[-1]) > 1:
            width, height = (math.ceil(side / _SHRINKING) for side in grids[-1].slide_px)
            grids.append(TileGrid((width, height), (TILE_PX, TILE_PX)))
        _write_directories(path, grids, mpp)
        self._file = path.open("a+b")
        self._levels: list[_Level] = []
        for number, grid in reversed(list(enumerate(grids))):
            open_tiles = _OpenTiles(max(_FEWEST_OPEN_TILES, _OPEN_TILES // _SHRINKING**number), path.parent)
            self._levels.insert(0, _Level(grid, self._file, open_tiles, next(iter(self._levels), None)))

    def add(self, strip: Pixels, x: int, y: int, replace: bool) -> None:
        """As in a scan, the first write to a pixel wins, unless a later one replaces it."""
        self._levels[0].add(strip, x, y, replace)

    def finish(self) -> None:
        for level in self._levels:
            level.store_open_tiles()
        self._file.close()
        with tifffile.TiffFile(self._path, mode="r+") as tiff:
            for page, level in zip(tiff.pages, self._levels, strict=True):
                tags = page.aspage().tags
                tags["TileOffsets"].overwrite(level.offsets.tolist(), dtype=tifffile.DATATYPE.LONG8)
                tags["TileByteCounts"].overwrite(level.lengths.tolist(), dtype=tifffile.DATATYPE.LONG8)

    def close(self) -> None:
        """What a full disk has left unwritten is not wanted any more."""
        self._levels.clear()
        with suppress(OSError):
            self._file.close()


def _write_directories(path: Path, grids: list[TileGrid], mpp: tuple[float, float]) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for number, grid in enumerate(grids):
            file.write(
                itertools.repeat(b"", len(grid)),
                shape=(*grid.slide_px[::-1], 3),
                dtype=np.uint8,
                tile=grid.tile_px,
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(1e4 / mpp[0] / _SHRINKING**number, 1e4 / mpp[1] / _SHRINKING**number),
                resolutionunit="CENTIMETER",
                subfiletype=int(number > 0),
                software="dbx-edge",
                metadata=None,
            )


class _OpenTile:
    """One that awaits pixels. It is one array, so that it fits a spool's slot."""

    def __init__(self, packed: Pixels) -> None:
        self.packed = packed
        self.pixels: Pixels = packed[:3].reshape(TILE_PX, TILE_PX, 3)
        self.missing: Mask = packed[3].view(bool)


class _OpenTiles:
    """The latest are in memory, and the others on disk."""

    def __init__(self, capacity: int, folder: Path) -> None:
        self._capacity = capacity
        self._held: OrderedDict[int, _OpenTile] = OrderedDict()
        self._spool = Spool(folder)
        self._slots: dict[int, int] = {}
        self._free_slots: list[int] = []

    @property
    def indices(self) -> list[int]:
        return sorted((*self._held, *self._slots))

    def take(self, index: int) -> _OpenTile | None:
        if index not in self._slots:
            return self._held.pop(index, None)
        self._free_slots.append(self._slots.pop(index))
        return _OpenTile(self._spool.read(self._free_slots[-1]).copy())

    def put(self, index: int, tile: _OpenTile) -> None:
        self._held[index] = tile
        if len(self._held) > self._capacity:
            oldest, going = self._held.popitem(last=False)
            self._slots[oldest] = self._free_slots.pop() if self._free_slots else len(self._slots)
            self._spool.write(self._slots[oldest], going.packed)


class _Level:
    def __init__(self, grid: TileGrid, file: BinaryIO, open_tiles: _OpenTiles, coarser: "_Level | None") -> None:
        self._grid = grid
        self._file = file
        self._open = open_tiles
        self._coarser = coarser
        self.offsets = np.zeros(len(grid), np.int64)
        self.lengths = np.zeros(len(grid), np.int64)

    def add(self, strip: Pixels, x: int, y: int, replace: bool) -> None:
        width, height = self._grid.slide_px
        columns = list(_spans(x, strip.shape[1], width))
        for row, in_rows, from_rows in _spans(y, len(strip), height):
            for column, in_columns, from_columns in columns:
                index = row * self._grid.columns + column
                if replace or not self.lengths[index]:
                    self._add_part(index, (in_rows, in_columns), strip[from_rows, from_columns], replace)

    def store_open_tiles(self) -> None:
        for index in self._open.indices:
            tile = self._open.take(index)
            assert tile is not None
            self._store(index, tile.pixels)

    def _add_part(self, index: int, place: _Place, part: Pixels, replace: bool) -> None:
        tile = self._open.take(index)
        if part.shape[:2] == (TILE_PX, TILE_PX) and (replace or tile is None):
            self._store(index, np.ascontiguousarray(part))
            return
        tile = tile or self._opened(index)
        wanted = tile.missing[place]
        if replace or wanted.all():
            tile.pixels[place] = part
        else:
            np.copyto(tile.pixels[place], part, where=wanted[..., None])
        wanted[...] = False
        if tile.missing.any():
            self._open.put(index, tile)
        else:
            self._store(index, tile.pixels)

    def _opened(self, index: int) -> _OpenTile:
        """One that is scanned again awaits all its pixels anew, so that it is not compressed again for each strip."""
        tile = _OpenTile(np.full((4, TILE_PX, TILE_PX), GLASS[0], np.uint8))
        _, _, width, height = self._grid.box(index)
        tile.missing[...] = False
        tile.missing[:height, :width] = True
        if self.lengths[index]:
            self._file.seek(self.offsets[index])
            tile.pixels[...] = simplejpeg.decode_jpeg(self._file.read(self.lengths[index]))
        return tile

    def _store(self, index: int, pixels: Pixels) -> None:
        jpeg = simplejpeg.encode_jpeg(pixels, _QUALITY, colorsubsampling="420")
        self.offsets[index] = self._file.seek(0, os.SEEK_END)
        self.lengths[index] = self._file.write(jpeg)
        if self._coarser:
            x, y, _, _ = self._grid.box(index)
            shrunk = np.asarray(Image.fromarray(pixels).reduce(_SHRINKING))
            self._coarser.add(shrunk, x // _SHRINKING, y // _SHRINKING, replace=True)


def _spans(start: int, length: int, slide_side: int) -> Iterator[tuple[int, slice, slice]]:
    """Along x or y: each tile that a strip touches, with their common span in the tile and in the strip."""
    first = max(start, 0)
    end = min(start + length, slide_side)
    for origin in range(first - first % TILE_PX, end, TILE_PX) if first < end else ():
        low = max(first, origin)
        high = min(end, origin + TILE_PX)
        yield origin // TILE_PX, slice(low - origin, high - origin), slice(low - start, high - start)
