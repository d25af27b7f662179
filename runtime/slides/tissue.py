"""Whether a tile is tissue, judged from its own pixels alone."""

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels

MIN_SHARE = 0.015
"""Of a tile's pixels, the share that must be stained and textured. Fat has little more than its membranes."""

_WHITE = np.array([245, 245, 245], np.int16)
_MIN_PIXELS = 4
_STRONGEST_TINT = 36
_MIN_CHROMA = 12
_MIN_CONTRAST = 6
_FLAT_RANGE = 6
_INK = 90
_MARK, _MARKED_SHARE = 170, 0.03


def is_tissue(pixels: Pixels) -> bool:
    """Judge the scanned part of a tile. The rim of a red pen stroke has the hue but no texture."""
    sample = pixels[::2, ::2]
    green = sample[..., 1].astype(np.int16)
    across = np.abs(np.diff(green, axis=1, append=green[:, -1:]))
    down = np.abs(np.diff(green, axis=0, append=green[-1:]))
    textured = np.maximum(across, down) >= _MIN_CONTRAST
    # Black ink is grainy, and often has a purple cast. Even the densest tissue has lighter pixels than that.
    light = np.maximum(sample[..., 0], sample[..., 2]) > _INK
    count = np.count_nonzero(_stained(sample, _glass_colour(sample)) & light & textured)
    # In a sliver at the slide's edge, the share alone would be met by one pixel of JPEG noise.
    return bool(count >= max(MIN_SHARE * green.size, _MIN_PIXELS))


def is_marked(pixels: Pixels) -> bool:
    """Whether a tile that is no tissue holds something else, as ink or dirt. It changes no score."""
    return bool(np.mean(pixels[::4, ::4].min(axis=2) < _MARK) >= _MARKED_SHARE)


def looks_stained(view: Pixels) -> bool:
    """A rough judgement from a coarse view, for a tile that is not to be scored."""
    return bool(_stained(view, _WHITE).mean() >= _MARKED_SHARE)


def is_blank(overview: Pixels) -> bool:
    """Whether a tile's low-resolution view is so even and colourless that reading it in full is pointless."""
    return int(np.ptp(overview[..., 1])) < _FLAT_RANGE and not _stained(overview, _WHITE).any()


def _glass_colour(pixels: Pixels) -> NDArray[np.int16]:
    """The colour of the tile's lightest pixels, if glass could have it: lamps and cameras tint the whole picture."""
    green = pixels[..., 1]
    lightest: NDArray[np.int16] = pixels[green >= np.percentile(green, 98)].mean(axis=0).astype(np.int16)
    return lightest if np.ptp(lightest) <= _STRONGEST_TINT else _WHITE


def _stained(pixels: Pixels, glass: NDArray[np.int16]) -> NDArray[np.bool_]:
    """Pixels with the hue of haematoxylin or eosin, both of which absorb green most.

    Dust and shadows are grey, blue and green ink absorb red most, and red ink absorbs blue as much as green.
    """
    red, green, blue = (pixels[..., channel] - glass[channel] for channel in range(3))
    over_red, over_blue = red - green, blue - green
    # A stain that darkens a pixel colours it in proportion, which a shadow with a slight cast does not.
    coloured = over_red + over_blue >= np.maximum(_MIN_CHROMA, -green // 4)
    return np.asarray(coloured & (5 * over_blue >= over_red) & (12 * over_red >= over_blue))
