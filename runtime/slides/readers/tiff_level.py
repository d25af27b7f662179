"""One level of a TIFF, decoded from its stored tiles or strips."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffFrame, TiffPage

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides.contract import on_glass
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers import padding
from dbx_edge.runtime.slides.readers.bit_depth import DEPTH_SAMPLES, to_8_bits, used_bits
from dbx_edge.runtime.slides.readers.colour_space import from_ycbcr, holds_ycbcr
from dbx_edge.runtime.slides.readers.focal_planes import PLACES
from dbx_edge.runtime.slides.readers.jpeg import decode_jpeg
from dbx_edge.runtime.slides.readers.levels import Box, TiledLevel

Pages: TypeAlias = Sequence[TiffPage | TiffFrame]
"""One page in colour, or three grey ones for red, green and blue."""

_CACHED_ROWS = 2048
_LIKE_LEVELS = 8


def form_of(pages: Pages) -> TiffPage:
    """The directory that describes them. tifffile reads only the first of several that are alike."""
    assert pages[0].keyframe is not None
    return pages[0].keyframe


def is_understood(page: TiffPage) -> bool:
    """Whether `TiffLevel` can read it. Palettes, inks and the oldest JPEG are left to other readers."""
    if page.is_subsampled and page.compression not in TIFF.IMAGE_COMPRESSIONS:
        return False
    is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and page.samplesperpixel >= 3
    return (
        (is_colour or (page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel in (1, 3)))
        and page.dtype in (np.uint8, np.uint16)
        and page.imagedepth == 1
        and page.compression != COMPRESSION.OJPEG
        and page.compression in TIFF.DECOMPRESSORS
    )


def tiles_of(page: TiffPage) -> TileGrid:
    """A strip is a tile as wide as the image."""
    width, height = page.imagewidth, page.imagelength
    strip_px = (width, min(height, page.rowsperstrip))
    return TileGrid((width, height), (page.tilewidth, page.tilelength) if page.is_tiled else strip_px)


class TiffLevel(TiledLevel):
    """It can be read for as long as its file is open."""

    def __init__(self, pages: Pages, bits: int | None = None) -> None:
        """`bits` is how many of 16 the file uses. Without it, this level's own samples decide."""
        self._pages = pages
        self.page = form_of(pages)
        page = self.page
        self._file = pages[0].parent.filehandle
        self._file.set_lock(True)
        tiles = tiles_of(page)
        # A strip spans the slide, so a row of the model's tiles needs many at once.
        cached_rows = 0 if page.is_tiled else min(page.imagelength, _CACHED_ROWS + tiles.tile_px[1])
        super().__init__(self._file.name, tiles, cached_rows)
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self.has_gaps = not all(all(own.databytecounts) and all(own.dataoffsets) for own in pages)
        self.is_plain_jpeg = (
            page.compression == COMPRESSION.JPEG and page.bitspersample == 8 and page.shaped[-1] in (1, 3)
        )
        self.bits = 8
        if page.dtype != np.uint8:
            drawn = itertools.islice(self.drawn_tiles(), DEPTH_SAMPLES)
            self.bits = bits or min(page.bitspersample, used_bits(self._stored_samples([*self._fullest, *drawn])))

    @functools.cached_property
    def is_ycbcr(self) -> bool:
        samples = [to_8_bits(stored[..., :3], self.bits) for stored in self._stored_samples(self._fullest)]
        # The decoders of the newer codecs give RGB whatever the directory says.
        is_raw = self.page.compression == COMPRESSION.JPEG or self.page.compression not in TIFF.IMAGE_COMPRESSIONS
        return holds_ycbcr(samples, is_raw and self.page.photometric == PHOTOMETRIC.YCBCR)

    @property
    def is_mislabelled(self) -> bool:
        return self.is_ycbcr != (self.page.photometric == PHOTOMETRIC.YCBCR)

    def fullest_places(self) -> list[Box]:
        """The stored tiles that have the most detail."""
        return [self.tiles.box(index) for index in self._fullest]

    def padded_step(self, finer: "TiffLevel") -> int | None:
        """By how much it was shrunk from a finer level, if it was then padded."""
        steps = padding.padded_steps(finer.size_px, self.tiles) if self.page.is_tiled else []
        return padding.padded_step(finer, self, steps, finer.fullest_places()) if steps else None

    def is_reduction_of(self, finer: "TiffLevel") -> bool:
        """Whether the two show the same, where the finer one has the most detail."""
        padded = self.padded_step(finer)
        step = (padded, padded) if padded else padding.size_ratio(finer.size_px, self.size_px)
        return padding.mismatch(finer, self, step, finer.fullest_places()) < _LIKE_LEVELS

    def is_stored(self, index: int) -> bool:
        """A directory that is too short is damage, which decoding reports."""
        return all(
            page.databytecounts[part] and page.dataoffsets[part]
            for page, part in self._parts(index)
            if part < min(len(page.databytecounts), len(page.dataoffsets))
        )

    @functools.cached_property
    def _fullest(self) -> list[int]:
        """The tiles that took the most bytes. Of equal ones, as without compression, a seeded draw."""
        sizes = np.array(self._pages[0].databytecounts[: len(self.tiles)])
        order = np.argsort(-(sizes + np.random.default_rng(0).random(len(sizes))))
        return [int(index) for index in order[:PLACES] if self.is_stored(index)]

    def _decode(self, index: int) -> Pixels:
        # The JPEG decoder converts faster, and gives the very pixels that OpenSlide does.
        in_decoder = self.is_plain_jpeg and self.page.shaped[-1] == 3
        pixels = to_8_bits(self._components(index, in_decoder and self.is_ycbcr), self.bits)
        if self.is_ycbcr and not in_decoder:
            return from_ycbcr(pixels[..., :3])
        if pixels.shape[2] > 3 and any(self.page.extrasamples[:1]):
            return np.asarray(on_glass(Image.fromarray(pixels[..., :4])))
        return pixels[..., :3]

    def _stored_samples(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        for index in indices:
            with contextlib.suppress(UnreadableRegionError):
                yield self._components(index, False)

    def _parts(self, index: int) -> list[tuple[TiffPage | TiffFrame, int]]:
        """Where a tile's components lie: each one's page, and its number there."""
        return [(page, index + plane * len(self.tiles)) for page in self._pages for plane in range(self._planes)]

    def _components(self, index: int, to_rgb: bool) -> NDArray[Any]:
        try:
            parts = [self._part(page, number, to_rgb) for page, number in self._parts(index)]
            _, _, width, height = self.tiles.box(index)
            if any(len(part) < height or part.shape[1] < width for part in parts):
                raise ValueError("it is smaller than its directory states")
            return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        except (ValueError, IndexError, RuntimeError) as error:
            raise UnreadableRegionError(f"{self.name} has a damaged tile: {error}") from error

    def _part(self, page: TiffPage | TiffFrame, number: int, to_rgb: bool) -> NDArray[Any]:
        with self._file.lock:
            self._file.seek(page.dataoffsets[number])
            data = self._file.read(page.databytecounts[number])
        across, down = self.tiles.tile_px
        if self.is_plain_jpeg:
            return decode_jpeg(data, page.jpegtables, (down, across, self.page.shaped[-1]), to_rgb)
        return np.asarray(np.asarray(self.page.decode(data, number, jpegtables=page.jpegtables)[0])[0])
