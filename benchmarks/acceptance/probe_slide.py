"""A slide on which the model sees exactly the bundle's probes, whose answers were stored when it was made."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Pixels, Tiles
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import COARSEST

_COLUMNS = 3
_GLASS = 245
_REFINEMENTS = 30


@dataclass(frozen=True, eq=False)
class ProbeSlide:
    pixels: Pixels
    mpp: float
    tile_px: int
    origins_px: list[tuple[int, int]]
    """Of each probe's tile, without its margin."""

    @classmethod
    def of(cls, probes: Tiles, tiling: Tiling) -> "ProbeSlide":
        """Glass lies between the probes, so that none changes another's answer."""
        # At the graphs' own size no tile is resized, but a scan may be only so coarse.
        factor = math.ceil(tiling.size_px / tiling.input_px / COARSEST)
        tile_px = factor * tiling.kept_px
        margin_px = factor * tiling.margin_px
        pitch_px = tile_px * (2 + math.ceil(2 * margin_px / tile_px))
        border_px = pitch_px - tile_px
        rows = math.ceil(len(probes) / _COLUMNS)
        pixels = np.full((border_px + rows * pitch_px, border_px + _COLUMNS * pitch_px, 3), _GLASS, np.uint8)
        origins_px = []
        for number, probe in enumerate(probes):
            row, column = divmod(number, _COLUMNS)
            x, y = border_px + column * pitch_px, border_px + row * pitch_px
            window = np.s_[y - margin_px : y + tile_px + margin_px, x - margin_px : x + tile_px + margin_px]
            pixels[window] = _enlarged(probe, factor, tiling)
            origins_px.append((x, y))
        return cls(pixels, tiling.step_um / tile_px, tile_px, origins_px)


def _enlarged(probe: Pixels, factor: int, tiling: Tiling) -> Pixels:
    """Pixels that the model's own filter shrinks to the probe again."""
    resampling = Image.Resampling[tiling.resize.upper()]
    large = np.zeros((factor * len(probe), factor * len(probe), 3), np.uint8)
    for _ in range(_REFINEMENTS):
        shrunk = Image.fromarray(large).resize((len(probe), len(probe)), resampling)
        missing = probe - np.asarray(shrunk, np.int16)
        if not missing.any():
            break
        large = (large + missing.repeat(factor, axis=0).repeat(factor, axis=1)).clip(0, 255).astype(np.uint8)
    return large
