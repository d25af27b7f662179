"""Reads an SVS by decoding the file's own JPEG tiles, which is several times faster than OpenSlide."""

from pathlib import Path

from tifffile import COMPRESSION, TiffFile

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.slides.readers.direct_reads import read_directly
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide
from dbx_edge.runtime.slides.readers.tiff_slide import TiffSlide

_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)


def is_as_aperio_writes(tiff: TiffFile, slide: TiffSlide) -> bool:
    """OpenSlide misreads focal stacks, and what only converters write."""
    finest = slide.levels[0]
    return (
        finest.page.compression in _CODECS
        and finest.page.tags.valueof("Orientation", 1) == 1
        and finest.bits == 8
        and sum(page.aspage().is_tiled for page in tiff.pages) == len(slide.levels)
        and not slide.is_padded
        and not any(level.is_plain_jpeg and level.is_mislabelled for level in slide.levels)
    )


class AperioSlide(PyramidSlide):
    """Gives OpenSlide's very pixels. Whatever is out of the ordinary is left to OpenSlide, which knows its meaning."""

    def __init__(self, path: Path, stored: TiffSlide) -> None:
        super().__init__(path)
        self._stored = stored
        by_size = {level.size_px: level for level in stored.levels}
        self._levels = [by_size.get(size_px) for size_px in self.level_sizes_px]

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        stored = self._levels[level]
        pixels = None
        if stored and stored.is_plain_jpeg:
            pixels = read_directly(stored, self.downsamples[level], origin_px, size_px)
        return super().read(origin_px, level, size_px) if pixels is None else pixels

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        stored = self._levels[level]
        if not (stored and stored.has_gaps):
            return None
        x, y = (round(at / self.downsamples[level]) for at in origin_px)
        return stored.unstored((x, y, *size_px))

    def close(self) -> None:
        self._stored.close()
        super().close()
