"""Reads SVS and tiled TIFF by decoding the file's own JPEG tiles, which is several times faster than OpenSlide."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.slides.contract import GLASS
from dbx_edge.runtime.slides.pyramid import CACHE_BYTES, PyramidSlide

VENDORS = frozenset({"aperio", "generic-tiff"})
"""Their tiles lie side by side from the corner. Other makers' overlap, or are offset."""

_LARGEST_TILE_PX = 4096
_ALIGNMENT_PX = 0.02
_START, _END, _SCAN = b"\xff\xd8", b"\xff\xd9", 0xDA
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_COLOUR_TRANSFORM = {tifffile.PHOTOMETRIC.RGB: b"\x00", tifffile.PHOTOMETRIC.YCBCR: b"\x01"}


@dataclass(frozen=True)
class _Level:
    size_px: tuple[int, int]
    tile_px: tuple[int, int]
    offsets: np.typing.NDArray[np.int64]
    counts: np.typing.NDArray[np.int64]
    header: bytes
    """What makes a stored tile a whole JPEG: the shared tables, and a marker that states its colour space."""


class JpegTileSlide(PyramidSlide):
    """Gives OpenSlide's very pixels. Whatever is out of the ordinary is left to OpenSlide, which knows its meaning."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with tifffile.TiffFile(path) as tiff:
            tiled = [page for page in tiff.pages if isinstance(page, tifffile.TiffPage) and page.is_tiled]
            self._levels = [_describe(tiled, size) for size in self.level_sizes_px]
        self._file, self._seeking = path.open("rb"), threading.Lock()
        largest = max((3 * level.tile_px[0] * level.tile_px[1] for level in self._levels if level), default=1)
        self._tile = functools.lru_cache(CACHE_BYTES // largest)(self._decode)

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        stored, (x, y) = self._levels[level], (start / self.downsamples[level] for start in origin_px)
        # Between a level's pixels, OpenSlide interpolates.
        if stored and min(x, y) >= 0 and max(abs(x - round(x)), abs(y - round(y))) <= _ALIGNMENT_PX:
            try:
                return self._assemble(level, stored, round(x), round(y), size_px)
            except (ValueError, IndexError):
                pass  # A missing or damaged tile.
        return super().read(origin_px, level, size_px)

    def close(self) -> None:
        self._tile.cache_clear()
        self._file.close()
        super().close()

    def _assemble(self, level: int, stored: _Level, left: int, top: int, size_px: tuple[int, int]) -> Pixels:
        (width, height), (across, down) = size_px, stored.tile_px
        right, bottom = min(left + width, stored.size_px[0]), min(top + height, stored.size_px[1])
        region = np.empty((height, width, 3), np.uint8)
        if (right - left, bottom - top) != size_px:
            region[:] = GLASS
        for y in range(top - top % down, bottom if bottom > top else 0, down):
            for x in range(left - left % across, right if right > left else 0, across):
                tile = self._tile(level, y // down * -(-stored.size_px[0] // across) + x // across)
                x0, y0, x1, y1 = max(x, left), max(y, top), min(x + across, right), min(y + down, bottom)
                region[y0 - top : y1 - top, x0 - left : x1 - left] = tile[y0 - y : y1 - y, x0 - x : x1 - x]
        return region

    def _decode(self, level: int, index: int) -> Pixels:
        stored = self._levels[level]
        assert stored is not None
        with self._seeking:
            self._file.seek(stored.offsets[index])
            data = self._file.read(stored.counts[index])
        buffer = np.empty((*stored.tile_px[::-1], 3), np.uint8)
        # Strict, since libjpeg otherwise paints the rest of a damaged tile grey and says nothing.
        tile: Pixels = simplejpeg.decode_jpeg(stored.header + _without_markers(data), buffer=buffer, strict=True)
        if tile.shape != buffer.shape:
            raise ValueError("the tile has another size than its directory states")
        return tile


def _describe(pages: list[tifffile.TiffPage], size_px: tuple[int, int]) -> _Level | None:
    matching = [page for page in pages if (page.imagewidth, page.imagelength) == size_px]
    if len(matching) != 1:
        return None
    page = matching[0]
    form = (page.compression, page.bitspersample, page.samplesperpixel, page.planarconfig, page.imagedepth)
    plain = form == (tifffile.COMPRESSION.JPEG, 8, 3, tifffile.PLANARCONFIG.CONTIG, 1)
    transform = _COLOUR_TRANSFORM.get(tifffile.PHOTOMETRIC(page.photometric))
    if not plain or transform is None or max(page.tilewidth, page.tilelength) > _LARGEST_TILE_PX:
        return None
    try:
        tables = _without_markers(page.jpegtables.rstrip(b"\0")).removesuffix(_END) if page.jpegtables else b""
    except (ValueError, IndexError):
        return None
    places = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
    return _Level(size_px, (page.tilewidth, page.tilelength), *places, _START + _ADOBE + transform + tables)


def _without_markers(jpeg: bytes) -> bytes:
    """A JPEG without its start and its application segments. In a TIFF the directory states the colour space."""
    if not jpeg.startswith(_START):
        raise ValueError("not a JPEG")
    kept, at = [], len(_START)
    while jpeg[at + 1] not in (_SCAN, _END[1]):
        end = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        if not 0xE0 <= jpeg[at + 1] <= 0xEF:
            kept.append(jpeg[at:end])
        at = end
    return b"".join([*kept, jpeg[at:]])
