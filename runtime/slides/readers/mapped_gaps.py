"""Formats that OpenSlide reads, and that are pieced together from fields or areas. A gap is clear in every level."""

import functools
import math
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers.levels import overlaps
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide

_COARSEST_MAP = 16.5
"""A downsample. The level that maps the gaps must not miss one that matters."""
_BLOCK_PX = 256
_CACHED_BLOCKS = 256


class MappedSlide(PyramidSlide):
    """A coarse level maps the gaps, so that finer pixels are decoded only along their edges."""

    _rim_px = 0
    """How far beyond the scanned part a gap counts. The rest of the glass slide is asked nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        properties = self._shared.properties
        self._scanned_px = []
        for start, name, whole in zip(self.bounds_origin_px, ("width", "height"), self.size_px, strict=True):
            end = start + int(properties.get(f"openslide.bounds-{name}", whole))
            self._scanned_px.append((start - self._rim_px, min(end + self._rim_px, whole)))
        self._map_level = max(level for level, factor in enumerate(self.downsamples) if factor <= _COARSEST_MAP)
        self._blocks = TileGrid(self.level_sizes_px[self._map_level], (_BLOCK_PX, _BLOCK_PX))
        self._clear_in_block = functools.lru_cache(_CACHED_BLOCKS)(self._read_block)

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        factor = self.downsamples[level]
        across, down = (
            slice(max(0, math.ceil((start - at) / factor)), min(side, int((end - at) / factor)))
            for at, side, (start, end) in zip(origin_px, size_px, self._scanned_px, strict=True)
        )
        if across.start >= across.stop or down.start >= down.stop:
            return None
        step = self.downsamples[self._map_level]
        left, top = (int(at / step) for at in origin_px)
        right, bottom = (math.ceil((at + side * factor) / step) for at, side in zip(origin_px, size_px, strict=True))
        box = (left, top, right - left, bottom - top)
        parts = [self._clear_in_block(index)[in_block] for index, _, in_block in overlaps(self._blocks, box)]
        if not any(part.any() for part in parts):
            return None
        clear = np.zeros(size_px[::-1], bool)
        is_all_clear = all(part.all() for part in parts)
        clear[down, across] = True if is_all_clear else self._clear(origin_px, level, size_px)[down, across]
        return clear if clear.any() else None

    def close(self) -> None:
        self._clear_in_block.cache_clear()
        super().close()

    def _read_block(self, index: int) -> Mask:
        x, y, width, height = self._blocks.box(index)
        step = self.downsamples[self._map_level]
        return self._clear((round(x * step), round(y * step)), self._map_level, (width, height))

    def _clear(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask:
        """Damage is no gap. Reading reports it."""
        try:
            return np.asarray(np.asarray(self.region(origin_px, level, size_px).getchannel("A")) == 0)
        except UnreadableRegionError:
            return np.zeros(size_px[::-1], bool)


class MiraxSlide(MappedSlide):
    """A camera's field that is lost at the edge shrinks the scanned part, so the rim around that counts too."""

    _rim_px = 1024


class AreasSlide(MappedSlide):
    """Leica's and Ventana's scanners choose rectangles to scan. A single one ends as any slide does, without a gap."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._has_several_areas = "openslide.region[1].x" in self._shared.properties

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        return super().unstored(origin_px, level, size_px) if self._has_several_areas else None
