"""Finds the peaks of heat maps."""

from itertools import pairwise

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices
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
    peaks = _peaks(flat, stride, radius)
    tile, row, column = np.unravel_index(peaks, heat.shape)
    places = np.array([column, row]) - rim
    steps = np.array([[1], [stride]])
    heights = flat[peaks]
    offsets = _summit(flat[peaks - steps], heights, flat[peaks + steps])
    is_inner = (places > 0) & (places < side - 1)
    cells = np.empty(len(peaks), CELL)
    cells["x"], cells["y"] = (places - rim_px + 0.5 + offsets * is_inner) / (side - 2 * rim_px)
    across, down = places // (side // class_maps.shape[2])
    cells["class"] = class_maps[tile, :, down, across].argmax(axis=1)
    cells["score"] = heights
    if rim_px:
        is_own = ((places >= rim_px) & (places < side - rim_px)).all(axis=0)
        cells = cells[is_own]
        tile = tile[is_own]
    return [cells[start:end] for start, end in pairwise(np.searchsorted(tile, np.arange(count + 1)).tolist())]


def heat_of(maps: Floats) -> Floats:
    return maps[:, 0] if maps.shape[1] == 1 else np.asarray(maps.max(axis=1))


def _peaks(flat: Floats, stride: int, radius: int) -> Indices:
    """In maps that lie row after row, each in a rim of `radius` zeros. Of two equal values, the first is the peak.

    It makes few calls, since each offers Python's lock to other threads.
    """
    # The four nearest neighbours leave few candidates, and are quicker to compare in place than to gather.
    own = flat[stride:-stride]
    is_candidate = own >= MIN_SCORE
    for step in (1, stride):
        is_candidate &= own > flat[stride - step : len(flat) - stride - step]
        is_candidate &= own >= flat[stride + step : len(flat) - stride + step]
    candidates = np.flatnonzero(is_candidate) + stride
    down, across = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    squares = down**2 + across**2
    steps = (down * stride + across)[(squares > 1) & (squares <= radius**2 + 1)]
    before, after = flat.take(candidates + steps.reshape(2, -1, 1)).max(axis=1)
    heights = flat[candidates]
    return np.asarray(candidates[(heights > before) & (heights >= after)])


def _summit(before: Floats, peak: Floats, after: Floats) -> Floats:
    """Where the parabola through three values is highest, from the middle one."""
    return np.asarray((after - before) / np.maximum(2 * (2 * peak - before - after), 1e-6))
