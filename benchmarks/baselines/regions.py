"""Reads tiles as a plain loop does: one `read_region` each, and Pillow's resize."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.slides import TileGrid

_LEVEL_TOLERANCE = 1.02


class Regions:
    """Some tiles of a grid, each with its margin, from the coarsest level that has enough pixels."""

    def __init__(self, slide: Path, grid: TileGrid, indices: Sequence[int], tiling: Tiling) -> None:
        self._slide = open_plainly(slide)
        self._tiling = tiling
        margin_px = np.rint(np.multiply(grid.tile_px, tiling.margin_px / tiling.kept_px)).astype(int)
        self._corners_px = grid.boxes(indices)[:, :2] - margin_px
        self._size_px = grid.tile_px + 2 * margin_px
        ends_px = self._corners_px + self._size_px
        self.on_slide = (self._corners_px >= 0).all(axis=1) & (ends_px <= grid.slide_px).all(axis=1)
        """Which tiles lie wholly on the slide. OpenSlide fills the others with black, and dbx-edge by mirroring."""

    def __len__(self) -> int:
        return len(self._corners_px)

    def read(self, row: int) -> Pixels:
        level = self._slide.get_best_level_for_downsample(min(self._size_px) / self._tiling.size_px * _LEVEL_TOLERANCE)
        width, height = np.rint(self._size_px / self._slide.level_downsamples[level]).astype(int).tolist()
        x, y = self._corners_px[row].tolist()
        region = self._slide.read_region((x, y), level, (width, height)).convert("RGB")
        side = self._tiling.input_px
        return np.array(region.resize((side, side), Image.Resampling[self._tiling.resize.upper()]))


def open_plainly(slide: Path) -> openslide.AbstractSlide:
    try:
        return openslide.open_slide(slide)
    except (openslide.OpenSlideError, OSError, Image.DecompressionBombError) as error:
        raise SlideError(
            f"The baseline reads with OpenSlide, which cannot open {slide.name}. Time another slide, or none."
        ) from error
