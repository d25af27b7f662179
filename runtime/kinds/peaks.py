"""Finds the peaks of heat maps."""

import math

import numpy as np

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.kinds.answers import CELL, Cells

MIN_SCORE = 0.5
PEAK_RADIUS = 2


def find_cells(heat_maps: Floats, class_maps: Floats, rim_px: int = 0, radius: int = PEAK_RADIUS) -> list[Cells]:
    """Each tile's cells, with x and y as shares of the tile's side. Peaks in the maps' rim belong to other tiles.

    A peak is the highest value within `radius` pixels.
    """
    count, _, side, _ = heat_maps.shape
    rim = radius
    heat = np.zeros((count, side + 2 * rim, side + 2 * rim), np.float32)
    heat[:, rim:-rim, rim:-rim] = heat_of(heat_maps)
    flat = heat.ravel()
    stride = heat.shape[2]
    peaks = np.flatnonzero(flat >= MIN_SCORE)
    steps = [(y, x) for y in range(-rim, rim + 1) for x in range(-rim, rim + 1) if 0 < x * x + y * y <= rim * rim + 1]
    # The nearest neighbours remove the most candidates. Of two equal values, the first is the peak.
    for y, x in sorted(steps, key=lambda step: math.hypot(*step)):
        own = flat[peaks]
        other = flat[peaks + y * stride + x]
        peaks = peaks[own > other if (y, x) < (0, 0) else own >= other]
    if rim_px:
        places = np.array(np.unravel_index(peaks, heat.shape)[1:]) - rim
        peaks = peaks[((places >= rim_px) & (places < side - rim_px)).all(axis=0)]
    tile, row, column = np.unravel_index(peaks, heat.shape)
    cells = np.empty(len(peaks), CELL)
    for name, position, step in (("x", column - rim, 1), ("y", row - rim, stride)):
        offset = _summit(flat[peaks - step], flat[peaks], flat[peaks + step])
        is_inner = (position > 0) & (position < side - 1)
        cells[name] = (position - rim_px + 0.5 + offset * is_inner) / (side - 2 * rim_px)
    coarseness = side // class_maps.shape[2]
    cells["class"] = class_maps[tile, :, (row - rim) // coarseness, (column - rim) // coarseness].argmax(axis=1)
    cells["score"] = flat[peaks]
    return np.split(cells, np.searchsorted(tile, np.arange(1, count)))


def heat_of(maps: Floats) -> Floats:
    return maps[:, 0] if maps.shape[1] == 1 else np.asarray(maps.max(axis=1))


def _summit(before: Floats, peak: Floats, after: Floats) -> Floats:
    """Where the parabola through three values is highest, from the middle one."""
    return np.asarray((after - before) / np.maximum(2 * (2 * peak - before - after), 1e-6))
