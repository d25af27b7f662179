"""Formats that OpenSlide reads, and in which any level may leave tiles out. The file's own list says which."""

import sqlite3
import struct
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers.levels import unstored_in
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide
from dbx_edge.runtime.slides.readers.tiff_layout import damage_explained, open_tiff
from dbx_edge.runtime.slides.readers.tiff_level import tiles_of

_COLOURS = 3


class _ListedSlide(PyramidSlide, ABC):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            self._levels = self._stored_tiles()
        except BaseException:
            self.close()
            raise

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        """A list that is too short is damage, which reading reports."""
        tiles, is_stored = self._levels[level]
        x, y = (round(at / self.downsamples[level]) for at in origin_px)
        return unstored_in(tiles, (x, y, *size_px), lambda index: index >= len(is_stored) or bool(is_stored[index]))

    @abstractmethod
    def _stored_tiles(self) -> list[tuple[TileGrid, Mask]]:
        """Each level's tiles, and which of them the file holds."""


class VendorTiffSlide(_ListedSlide):
    """A TIFF whose first tiled directories are its levels: that of Philips or ARGOS."""

    def _stored_tiles(self) -> list[tuple[TileGrid, Mask]]:
        with open_tiff(self._path) as tiff, damage_explained(self._path):
            pages = [page.aspage() for page in tiff.pages]
            return [(tiles_of(page), np.array(page.databytecounts) > 0) for page in pages if page.is_tiled]


class SakuraSlide(_ListedSlide):
    """A database, with a row for each colour of a tile. OpenSlide leaves a tile clear if any is absent."""

    def _stored_tiles(self) -> list[tuple[TileGrid, Mask]]:
        levels = zip(self.level_sizes_px, self.stored_tiles_px, strict=True)
        grids = [TileGrid(size_px, tile_px or size_px) for size_px, tile_px in levels]
        colours = [np.zeros((grid.rows, grid.columns), np.uint8) for grid in grids]
        level_of = {round(factor): level for level, factor in enumerate(self.downsamples)}
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as database:
                for (name,) in _tile_names(database):
                    _, x, y, factor, _, _ = name.replace("|", ";").split(";")
                    level = level_of.get(int(factor))
                    if level is not None:
                        step = int(factor) * grids[level].tile_px[0]
                        row, column = int(y) // step, int(x) // step
                        colours[level][row : row + 1, column : column + 1] += 1
        except sqlite3.Error as error:
            raise SlideError(f"{self._path.name} is damaged ({error}). Copy it again.") from error
        return [(grid, own.ravel() >= _COLOURS) for grid, own in zip(grids, colours, strict=True)]


def _tile_names(database: sqlite3.Connection) -> sqlite3.Cursor:
    """Each is `T;x|y;downsample;colour;plane`. They are of the middle focal plane, which OpenSlide reads."""
    (table,) = database.execute("SELECT quote(TableName) FROM DataManagerSQLiteConfigXPO").fetchone()
    (header,) = database.execute(f"SELECT CAST(data AS BLOB) FROM {table} WHERE id = 'Header'").fetchone()
    (planes,) = struct.unpack_from("<I", header, 16)
    return database.execute(f"SELECT id FROM {table} WHERE id GLOB ?", [f"T;*;{(planes - 1) // 2}"])
