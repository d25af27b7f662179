"""MIRAX, read by OpenSlide, which leaves a camera's field clear in every level if full resolution lacks it."""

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
_RIM_PX = 1024
"""Around the scanned area. The rest of the glass slide, which is most of the file's frame, is asked nothing."""
_BLOCK_PX = 256
_CACHED_BLOCKS = 256


class MiraxSlide(PyramidSlide):
    """A coarse level maps the gaps, so that finer pixels are decoded only along their edges."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        properties = self._shared.properties
        sides = (int(properties.get(f"openslide.bounds-{name}", 0)) for name in ("width", "height"))
        self._scanned_px = [
            (at - _RIM_PX, at + side + _RIM_PX) for at, side in zip(self.bounds_origin_px, sides, strict=True)
        ]
        self._map_level = max(level for level, factor in enumerate(self.downsamples) if factor <= _COARSEST_MAP)
        self._blocks = TileGrid(self.level_sizes_px[self._map_level], (_BLOCK_PX, _BLOCK_PX))
        self._clear_in_block = functools.lru_cache(_CACHED_BLOCKS)(self._read_block)

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        factor = self.downsamples[level]
        for at, side, (start, end) in zip(origin_px, size_px, self._scanned_px, strict=True):
            if at + side * factor <= start or at >= end:
                return None
        step = self.downsamples[self._map_level]
        left, top = (int(at / step) for at in origin_px)
        right, bottom = (math.ceil((at + side * factor) / step) for at, side in zip(origin_px, size_px, strict=True))
        box = (left, top, right - left, bottom - top)
        parts = [self._clear_in_block(index)[in_block] for index, _, in_block in overlaps(self._blocks, box)]
        if not any(part.any() for part in parts):
            return None
        if all(part.all() for part in parts):
            return np.ones(size_px[::-1], bool)
        clear = self._clear(origin_px, level, size_px)
        # Beyond the slide's edge, nothing is missing.
        width, height = (int((end - at) / factor) for at, end in zip(origin_px, self.size_px, strict=True))
        clear[height:] = False
        clear[:, width:] = False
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
