"""The colours that every output shares."""

import numpy as np
from numpy.typing import ArrayLike

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.scoring import ScoredSlide

# Lightness falls steadily along the ramp, so it reads in grey and with any colour blindness.
RAMP = np.array([(250, 235, 110), (120, 200, 110), (35, 145, 145), (50, 80, 145), (55, 10, 85)])
UNREADABLE = (230, 30, 30)
CELL_COLOURS = ((255, 125, 0), (0, 225, 90), (0, 210, 255), (255, 255, 255))
"""In the order of `CELL_CLASSES`. H&E has none of them, and each dot has a dark rim."""


def ramp(shares: ArrayLike) -> Pixels:
    """The colour of each value from 0 to 1."""
    stops = np.linspace(0, 1, len(RAMP))
    return np.stack([np.interp(np.asarray(shares), stops, channel) for channel in RAMP.T], axis=-1).astype(np.uint8)


def class_colours(slide: ScoredSlide) -> Pixels:
    percents = [tile_class.cellularity for tile_class in slide.manifest.classes]
    spread = np.linspace(0, 1, len(percents), dtype=np.float32)
    return ramp(spread if None in percents else np.array(percents, np.float32) / 100)


def tile_colours(slide: ScoredSlide) -> Pixels:
    """Each scored tile's: by its cellularity, or else by its class."""
    if slide.cellularity is None:
        return np.asarray(class_colours(slide)[slide.probabilities.argmax(axis=1)])
    return ramp(slide.cellularity / 100)
