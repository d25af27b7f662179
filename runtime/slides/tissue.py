"""Whether a tile is tissue, judged from its own pixels alone."""

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels

MIN_SHARE = 0.015
"""Of a tile's pixels, the share that must be stained and textured. Fat has little more than its membranes."""

_GLASS = 245
_MIN_CHROMA = 12
_MIN_CONTRAST = 6
_FLAT_RANGE = 6
_INK = 90


def stained(pixels: Pixels) -> NDArray[np.bool_]:
    """Pixels with the hue of haematoxylin or eosin, both of which absorb green most.

    Glass and dust are grey, a coverslip's edge is bluish, blue and green ink absorb red most, and red ink absorbs
    blue as much as green.
    """
    red, green, blue = (pixels[..., channel].astype(np.int16) for channel in range(3))
    over_red, over_blue = red - green, blue - green
    # A stain that darkens a pixel also colours it; a shadow with a slight cast does not, in proportion.
    coloured = over_red + over_blue >= np.maximum(_MIN_CHROMA, (_GLASS - green) * 2 // 5)
    return np.asarray(coloured & (5 * over_blue >= over_red) & (5 * over_red >= over_blue))


def is_tissue(pixels: Pixels) -> bool:
    """Judge the scanned part of a tile. Tinted glass and the rim of a pen stroke have the hue but no texture."""
    sample = pixels[::2, ::2]
    green = sample[..., 1].astype(np.int16)
    across = np.abs(np.diff(green, axis=1, append=green[:, -1:]))
    down = np.abs(np.diff(green, axis=0, append=green[-1:]))
    # Black ink is grainy, and often has a purple cast. Even the densest tissue has lighter pixels than that.
    light = np.maximum(sample[..., 0], sample[..., 2]) > _INK
    return bool(np.mean(stained(sample) & light & (np.maximum(across, down) >= _MIN_CONTRAST)) >= MIN_SHARE)


def is_blank(overview: Pixels) -> bool:
    """Whether a tile's low-resolution view is so even and colourless that reading it in full is pointless."""
    return int(np.ptp(overview[..., 1])) < _FLAT_RANGE and not stained(overview).any()
