"""Reads the maps that a cell-finding graph gives for each tile: its nuclei, and its area of tumour."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import CELL_CHANNELS

CELL_CLASSES = ("tumour", "benign", "lymphocyte", "stroma")
TUMOUR, BENIGN, LYMPHOCYTE, STROMA = range(len(CELL_CLASSES))

CELL = np.dtype([("x", np.float32), ("y", np.float32), ("class", np.uint8), ("score", np.float32)])
Cells: TypeAlias = NDArray[np.void]
"""Records of `CELL`. `class` is a position in `CELL_CLASSES`, and `score` how sure it is that there is a nucleus."""

NUCLEI, CLASSES, TUMOUR_AREA = slice(0, 4), slice(4, 8), 8
"""The graph's output is [N,CELL_CHANNELS,side,side], flattened, with values from 0 to 1.

`NUCLEI` is one map of twice that side: the four channels are a 2 × 2 square, in row order.
"""

MIN_SCORE = 0.5
_PEAK_RADIUS = 2


def tumour_percents(output: Floats) -> Floats:
    """Each tile's cellularity."""
    return np.asarray(100 * _maps(output)[:, TUMOUR_AREA].mean(axis=(1, 2)), np.float32)


def map_features(output: Floats) -> Floats:
    """A few numbers for each tile: how much of it is tumour and how surely, and its nuclei by class and place."""
    maps = _maps(output)
    area, nuclei = maps[:, TUMOUR_AREA], maps[:, NUCLEI].mean(axis=1, keepdims=True)
    surer = [(area > limit).mean(axis=(1, 2)) for limit in (0.02, 0.1, 0.3, 0.6, 0.9)]
    by_class = nuclei * maps[:, CLASSES]
    means = [held.mean(axis=(2, 3)) for held in (maps[:, CLASSES.start :], by_class, by_class * area[:, None])]
    return np.asarray(np.column_stack([*surer, *means, *map(np.sqrt, means), nuclei.std(axis=(1, 2, 3))]), np.float32)


def find_cells(output: Floats) -> list[Cells]:
    """Each tile's cells, with x and y as shares of the tile's side."""
    maps = _maps(output)
    count, side, rim = len(maps), 2 * maps.shape[2], _PEAK_RADIUS
    heat = np.zeros((count, side + 2 * rim, side + 2 * rim), np.float32)
    for channel, (down, across) in enumerate(np.ndindex(2, 2)):
        heat[:, rim + down : -rim : 2, rim + across : -rim : 2] = maps[:, channel]
    flat, stride = heat.ravel(), heat.shape[2]
    peaks = np.flatnonzero(flat >= MIN_SCORE)
    steps = [(y, x) for y in range(-rim, rim + 1) for x in range(-rim, rim + 1) if 0 < x * x + y * y <= rim * rim + 1]
    # The nearest neighbours remove the most candidates. Of two equal values, the first is the peak.
    for y, x in sorted(steps, key=lambda step: math.hypot(*step)):
        own, other = flat[peaks], flat[peaks + y * stride + x]
        peaks = peaks[own > other if (y, x) < (0, 0) else own >= other]
    tile, row, column = np.unravel_index(peaks, heat.shape)
    cells = np.empty(len(peaks), CELL)
    for name, position, step in (("x", column - rim, 1), ("y", row - rim, stride)):
        offset = _summit(flat[peaks - step], flat[peaks], flat[peaks + step])
        cells[name] = (position + 0.5 + offset * ((position > 0) & (position < side - 1))) / side
    cells["class"] = maps[tile, CLASSES, (row - rim) // 2, (column - rim) // 2].argmax(axis=1)
    cells["score"] = flat[peaks]
    return np.split(cells, np.searchsorted(tile, np.arange(1, count)))


def named_by_malignancy(cells: Cells, malignancy: float) -> Cells:
    """A tile's cells, whose epithelial ones are all called tumour, with those renamed if they are likelier benign."""
    if malignancy >= 0.5:
        return cells
    cells = cells.copy()
    cells["class"][cells["class"] == TUMOUR] = BENIGN
    return cells


def class_probabilities(percents: Floats, cutoffs: Sequence[float], temperature: float) -> Floats:
    """The chance that each tile's true cellularity lies in each class, given its estimate.

    The error is taken as logistic, with `temperature` as its scale, in the arcsine of the root of the share.
    That narrows it near 0 and 100%, as a share's error does.
    """
    estimates, limits = (np.arcsin(np.sqrt(np.clip(np.divide(v, 100), 0, 1))) for v in (percents, cutoffs))
    below = (1 + np.tanh((limits - estimates[:, None]) / (2 * temperature))) / 2
    return np.asarray(np.diff(below, axis=1, prepend=0, append=1), np.float32)


def _maps(output: Floats) -> Floats:
    side = math.isqrt(output.shape[1] // CELL_CHANNELS)
    return output.reshape(len(output), CELL_CHANNELS, side, side)


def _summit(before: Floats, peak: Floats, after: Floats) -> Floats:
    """Where the parabola through three values is highest, from the middle one."""
    return np.asarray((after - before) / np.maximum(2 * (2 * peak - before - after), 1e-6))
