"""Philips TIFF, read by OpenSlide. The file's directories say which tiles it leaves out."""

from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.slides.readers.levels import unstored_in
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide
from dbx_edge.runtime.slides.readers.tiff_layout import damage_explained, open_tiff
from dbx_edge.runtime.slides.readers.tiff_level import tiles_of


class PhilipsSlide(PyramidSlide):
    def __init__(self, path: Path) -> None:
        with open_tiff(path) as tiff, damage_explained(path):
            pages = [page.aspage() for page in tiff.pages]
            self._levels = [(tiles_of(page), np.array(page.databytecounts) > 0) for page in pages if page.is_tiled]
        super().__init__(path)

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        """A directory that is too short is damage, which reading reports."""
        tiles, is_stored = self._levels[level]
        x, y = (round(at / self.downsamples[level]) for at in origin_px)
        return unstored_in(tiles, (x, y, *size_px), lambda index: index >= len(is_stored) or bool(is_stored[index]))
