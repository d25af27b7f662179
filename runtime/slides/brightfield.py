"""Refuses pixels that are stored as RGB and yet are no brightfield colour scan."""

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import SlideError

_DARK = 48
_SAMPLED_PX = 600


def check_brightfield(name: str, overview: Pixels) -> None:
    """Otherwise such a slide would end as one with no tissue, or with scores that mean nothing."""
    step = -(-max(overview.shape) // _SAMPLED_PX)
    # numpy is many times slower along a last axis of length 3.
    planes = np.ascontiguousarray(np.moveaxis(overview[::step, ::step], 2, 0))
    brightest = planes.max(axis=0)
    dimmest = planes.min(axis=0)
    scanned = dimmest < 255
    levels = brightest[scanned]
    if not levels.size:
        return
    # Some scanners fill what they skipped with black, but then there is glass somewhere too.
    if np.median(levels) < _DARK and np.mean(dimmest[scanned] > 160) < 0.01 and np.mean(scanned) > 0.02:
        raise SlideError(f"{name} is dark, as fluorescence is. Give a brightfield scan of H&E, with white glass.")
    greys = levels[(levels > _DARK) & (levels < 215)]
    if (brightest - dimmest).max() <= 2 and greys.size > 0.1 * levels.size and greys.std() > 10:
        raise SlideError(f"{name} has no colour, and tissue is found by its stain. Give a colour scan of H&E.")
