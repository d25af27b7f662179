"""Decodes a slide's pixels once, though the tiles of several models, or tiles with margins, overlap."""

import heapq
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import OutputFullError, UnreadableRegionError
from dbx_edge.runtime.slides.contract import GLASS, Slide
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers.levels import Box, LevelledSlide, overlaps
from dbx_edge.runtime.system import Spool

MEMORY_BYTES = 48 << 20
"""For the blocks that wait for their last use. Any more wait on disk, so that memory does not grow with the slide."""

_USUAL_BLOCK_PX = (256, 256)
_BLOCK_SIDES_PX = range(128, 513)

_Key = tuple[int, int]
"""A level, and a block's number in it."""


@dataclass
class _Block:
    pixels: Pixels | None = None
    slot: int | None = None
    """In its level's spool."""
    decoding: threading.Lock = field(default_factory=threading.Lock)


class SharedReads:
    """A `Slide` that gives the very pixels of another, from blocks that it keeps until their last use.

    It keeps nothing until it is told of those uses. Any number of threads may read it.
    """

    def __init__(self, slide: Slide) -> None:
        self._slide = slide
        self.size_px = slide.size_px
        self.downsamples = slide.downsamples
        self.stored_tiles_px = slide.stored_tiles_px
        self.stated_mpp = slide.stated_mpp
        self.bounds_origin_px = slide.bounds_origin_px
        self.objective_power = slide.objective_power
        self.is_phantom = slide.is_phantom
        self._grids = [self._blocks_of(level) for level in range(len(slide.downsamples))]
        self._last_use: Callable[[int, int], int] | None = None
        self._blocks: dict[_Key, _Block] = {}
        self._by_last_use: list[tuple[int, _Key]] = []
        self._held_bytes = 0
        self._spools: dict[int, _Slots] = {}
        self._lock = threading.Lock()

    def keep_until(self, last_use: Callable[[int, int], int]) -> None:
        """`last_use` gives the last step of the reading that needs a level-0 x, y, or anything above or left of it."""
        self._last_use = last_use

    def release(self, step: int) -> None:
        """The reading is over up to this step."""
        with self._lock:
            while self._by_last_use and self._by_last_use[0][0] <= step:
                _, key = heapq.heappop(self._by_last_use)
                self._forget(key)

    def release_all(self) -> None:
        """When no thread is reading. It keeps nothing from then on."""
        self._last_use = None
        self._blocks = {}
        self._by_last_use = []
        self._held_bytes = 0
        while self._spools:
            self._spools.popitem()[1].spool.close()

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        box = self._box(origin_px, level, size_px) if self._last_use else None
        if box is None:
            return self._slide.read(origin_px, level, size_px)
        region = np.empty((*size_px[::-1], 3), np.uint8)
        blocks = self._grids[level]
        if min(box[:2]) < 0 or box[0] + box[2] > blocks.slide_px[0] or box[1] + box[3] > blocks.slide_px[1]:
            region.fill(GLASS[0])
        try:
            for number, in_box, in_block in overlaps(blocks, box):
                region[in_box] = self._pixels(level, number)[in_block]
        except UnreadableRegionError:
            # The damage may lie in the block, yet outside this region.
            return self._slide.read(origin_px, level, size_px)
        return region

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        return self._slide.unstored(origin_px, level, size_px)

    def close(self) -> None:
        self.release_all()
        self._slide.close()

    def _blocks_of(self, level: int) -> TileGrid:
        """They are the file's own tiles where those have a handy size. They cover the level, with some to spare."""
        stored_px = self._slide.stored_tiles_px[level]
        width, height = (
            stored_px if stored_px and all(side in _BLOCK_SIDES_PX for side in stored_px) else _USUAL_BLOCK_PX
        )
        columns = int(self.size_px[0] / self.downsamples[level] / width) + 2
        rows = int(self.size_px[1] / self.downsamples[level] / height) + 2
        return TileGrid((columns * width, rows * height), (width, height))

    def _box(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Box | None:
        """In the level's pixels. None where OpenSlide interpolates between them, which no block could give."""
        if isinstance(self._slide, LevelledSlide):
            return self._slide.box(origin_px, level, size_px)
        factor = self.downsamples[level]
        if factor % 1 or origin_px[0] % factor or origin_px[1] % factor:
            return None
        return origin_px[0] // int(factor), origin_px[1] // int(factor), *size_px

    def _decode(self, level: int, box: Box) -> Pixels:
        if isinstance(self._slide, LevelledSlide):
            return self._slide.read_box(level, box)
        factor = int(self.downsamples[level])
        return self._slide.read((box[0] * factor, box[1] * factor), level, box[2:])

    def _pixels(self, level: int, number: int) -> Pixels:
        key = (level, number)
        with self._lock:
            block = self._blocks.get(key) or self._new_block(key)
        with block.decoding:
            with self._lock:
                if block.pixels is not None:
                    return block.pixels
                if block.slot is not None:
                    return self._spools[level].spool.read(block.slot)
            pixels = self._decode(level, self._grids[level].box(number))
            with self._lock:
                if self._blocks.get(key) is block:
                    self._keep(level, block, pixels)
        return pixels

    def _new_block(self, key: _Key) -> _Block:
        assert self._last_use is not None
        level, number = key
        left, top, width, height = self._grids[level].box(number)
        factor = self.downsamples[level]
        last_use = self._last_use(round((left + width) * factor) - 1, round((top + height) * factor) - 1)
        heapq.heappush(self._by_last_use, (last_use, key))
        self._blocks[key] = _Block()
        return self._blocks[key]

    def _keep(self, level: int, block: _Block, pixels: Pixels) -> None:
        if self._held_bytes + pixels.nbytes <= MEMORY_BYTES:
            block.pixels = pixels
            self._held_bytes += pixels.nbytes
            return
        # Without room on the disk it is decoded again, which gives the same pixels.
        with suppress(OutputFullError):
            if level not in self._spools:
                self._spools[level] = _Slots()
            block.slot = self._spools[level].put(pixels)

    def _forget(self, key: _Key) -> None:
        block = self._blocks.pop(key)
        if block.pixels is not None:
            self._held_bytes -= block.pixels.nbytes
        if block.slot is not None:
            self._spools[key[0]].free.append(block.slot)
            block.slot = None


class _Slots:
    """A spool whose slots are used again, so that its file stays as small as a few rows of blocks."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.free: list[int] = []

    def put(self, pixels: Pixels) -> int:
        if not self.free:
            return self.spool.append(pixels)
        self.spool.write(self.free[-1], pixels)
        return self.free.pop()
