"""Levels that are stored as tiles, and a slide that is made of such levels."""

import contextlib
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import SlideError, UnreadableRegionError
from dbx_edge.runtime.slides.contract import CACHE_BYTES, GLASS, MAX_DECODED_PIXELS
from dbx_edge.runtime.slides.grid import TileGrid

Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, width and height."""

_Part: TypeAlias = tuple[slice, slice]
_SPARE_TILES = 16
_LARGE_PIXELS = 4_000_000


def overlaps(tiles: TileGrid, box: Box) -> Iterator[tuple[int, _Part, _Part]]:
    """Each tile that the box touches, with their common part in the box's pixels and in the tile's."""
    left, top, width, height = box
    across, down = tiles.tile_px
    first_x, first_y = max(left, 0), max(top, 0)
    right, bottom = min(left + width, tiles.slide_px[0]), min(top + height, tiles.slide_px[1])
    if right <= first_x or bottom <= first_y:
        return
    for y in range(first_y - first_y % down, bottom, down):
        for x in range(first_x - first_x % across, right, across):
            x0, y0 = max(x, left), max(y, top)
            x1, y1 = min(x + across, right), min(y + down, bottom)
            in_box = (slice(y0 - top, y1 - top), slice(x0 - left, x1 - left))
            in_tile = (slice(y0 - y, y1 - y), slice(x0 - x, x1 - x))
            yield y // down * tiles.columns + x // across, in_box, in_tile


def unstored_in(tiles: TileGrid, box: Box, is_stored: Callable[[int], bool]) -> Mask | None:
    parts = [part for index, part, _ in overlaps(tiles, box) if not is_stored(index)]
    if not parts:
        return None
    mask = np.zeros((box[3], box[2]), bool)
    for part in parts:
        mask[part] = True
    return mask


class TiledLevel(ABC):
    """Reads any region from the stored tiles, in bounded memory. Any number of threads may read it."""

    has_gaps = True
    """False if every tile is known to be stored."""

    def __init__(self, name: str, tiles: TileGrid, cached_rows: int = 0) -> None:
        """It keeps at least `cached_rows` rows of pixels of one column of tiles."""
        self.name = name
        self.tiles = tiles
        self.size_px = tiles.slide_px
        across, down = tiles.tile_px
        if across * max(down, cached_rows) > MAX_DECODED_PIXELS:
            raise SlideError(
                f"{name} is stored in pieces of over {MAX_DECODED_PIXELS // 10**6} megapixels. Save it as a tiled TIFF."
            )
        # Tiles are read in row order, so two rows of stored ones are all that can be asked for again.
        two_rows = 2 * tiles.columns + _SPARE_TILES
        cached = max(4, min(two_rows, CACHE_BYTES // (3 * across * down)), cached_rows // down + 2)
        self._cached_tile = functools.lru_cache(cached)(self._tile)
        # Otherwise every thread would decode its own copy of a large piece.
        self._turn = threading.Lock() if across * down > _LARGE_PIXELS else contextlib.nullcontext()

    def read(self, box: Box) -> Pixels:
        """In the level's own pixels."""
        left, top, width, height = box
        region = np.empty((height, width, 3), np.uint8)
        if min(left, top) < 0 or left + width > self.size_px[0] or top + height > self.size_px[1]:
            region.fill(GLASS[0])
        for index, in_box, in_tile in overlaps(self.tiles, box):
            target = region[in_box]
            # No neighbouring region needs a stored tile that this one uses whole, so that is not kept.
            fetch = self._tile if target.shape[1::-1] == self.tiles.tile_px else self._cached_tile
            with self._turn:
                target[:] = fetch(index)[in_tile]
        return region

    def samples(self, boxes: Sequence[Box]) -> Iterator[Pixels]:
        """Those of the boxes that can be read."""
        for box in boxes:
            with contextlib.suppress(UnreadableRegionError):
                yield self.read(box)

    def unstored(self, box: Box) -> Mask | None:
        return unstored_in(self.tiles, box, self.is_stored) if self.has_gaps else None

    def drawn_tiles(self) -> Iterator[int]:
        """The stored tiles, in a seeded random order."""
        return filter(self.is_stored, map(int, np.random.default_rng(0).permutation(len(self.tiles))))

    def close(self) -> None:
        self._cached_tile.cache_clear()

    @abstractmethod
    def is_stored(self, index: int) -> bool: ...

    @abstractmethod
    def _decode(self, index: int) -> Pixels:
        """A stored tile. Raises `UnreadableRegionError` if it is damaged."""

    def _tile(self, index: int) -> Pixels:
        if self.has_gaps and not self.is_stored(index):
            return np.broadcast_to(np.uint8(GLASS[0]), (*self.tiles.tile_px[::-1], 3))
        return self._decode(index)


class LevelledSlide:
    """The `Slide` contract over levels that we read ourselves."""

    bounds_origin_px = (0, 0)
    objective_power: float | None = None
    is_phantom = False

    def __init__(
        self,
        levels: Sequence[TiledLevel],
        scales: Sequence[tuple[float, float]],
        stated_mpp: tuple[float, float] | None,
    ) -> None:
        """`scales` has the level-0 pixels to a pixel of each level, in x and y."""
        finest = levels[0]
        if finest.has_gaps and next(finest.drawn_tiles(), None) is None:
            raise SlideError(
                f"{finest.name} stores no pixels at full resolution. Check that it was written and copied whole."
            )
        self._levels = levels
        self._scales = scales
        self.size_px = levels[0].size_px
        self.downsamples = tuple((x + y) / 2 for x, y in scales)
        self.stored_tiles_px = tuple(level.tiles.tile_px for level in levels)
        self.stated_mpp = stated_mpp

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        return self.read_box(level, self.box(origin_px, level, size_px))

    def read_box(self, level: int, box: Box) -> Pixels:
        return self._levels[level].read(box)

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        held = self._levels[level]
        return held.unstored(self.box(origin_px, level, size_px)) if held.has_gaps else None

    def close(self) -> None:
        for level in self._levels:
            level.close()

    def box(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Box:
        """A region in the level's own pixels."""
        across, down = self._scales[level]
        return round(origin_px[0] / across), round(origin_px[1] / down), *size_px
