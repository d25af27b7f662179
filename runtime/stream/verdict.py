"""Tells a scanner whether its slide may leave the stage, or which few regions to scan again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.slides import TileGrid, label, places

Reason = Literal["unscanned", "blurred", "illumination", "pixels_outside"]
Boxes = NDArray[np.int64]
"""Each row has a left, top, right and bottom."""

MOST_REGIONS = 4
"""For each reason. Each costs the stage a move, and the camera a new focus."""
_MOST_TO_PAIR = 64


@dataclass(frozen=True)
class RescanRegion:
    """In pixels of the scan. It is made of whole tiles."""

    x: int
    y: int
    width: int
    height: int
    reason: Reason


@dataclass(frozen=True)
class ScanVerdict:
    verdict: Literal["wait", "unload", "rescan"]
    regions: tuple[RescanRegion, ...] = ()
    """Only `rescan` has any."""
    hint: str | None = None
    """For the program's author: why pushing the regions again has not mended them."""


WAIT = ScanVerdict("wait")


@dataclass(frozen=True, eq=False)
class Flaw:
    """Some tiles that a rescan would mend."""

    reason: Reason
    grid: TileGrid
    tiles: Mask


def verdict_on(flaws: Sequence[Flaw]) -> ScanVerdict:
    """The flaws may be on the grids of several models."""
    regions = []
    for reason in dict.fromkeys(flaw.reason for flaw in flaws):
        boxes = np.vstack([_boxes_around(flaw.tiles, flaw.grid) for flaw in flaws if flaw.reason == reason])
        for left, top, right, bottom in _merged(boxes).tolist():
            regions.append(RescanRegion(left, top, right - left, bottom - top, reason))
    regions.sort(key=lambda region: (region.y, region.x))
    return ScanVerdict("rescan" if regions else "unload", tuple(regions))


def _boxes_around(tiles: Mask, grid: TileGrid) -> Boxes:
    """Tiles that lie close share a box. The reach grows until there are few enough to compare each pair."""
    shape = (grid.rows, grid.columns)
    near = tiles
    while True:
        near = grid.grown(near)
        found = places(label(near.reshape(shape), diagonal=True) * tiles.reshape(shape), grid)
        if len(found) <= _MOST_TO_PAIR:
            boxes = np.array([place.box_px for place in found], np.int64).reshape(-1, 4)
            return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _merged(boxes: Boxes) -> Boxes:
    """Joins those that overlap, and then the pairs that add the least area, until few are left."""
    while len(boxes) > 1:
        first, second = np.triu_indices(len(boxes), 1)
        one, other = boxes[first], boxes[second]
        joined = np.hstack([np.minimum(one[:, :2], other[:, :2]), np.maximum(one[:, 2:], other[:, 2:])])
        overlaps = ((one[:, :2] < other[:, 2:]) & (other[:, :2] < one[:, 2:])).all(axis=1)
        added = np.where(overlaps, 0, _areas(joined) - _areas(one) - _areas(other))
        best = added.argmin()
        if added[best] > 0 and len(boxes) <= MOST_REGIONS:
            break
        boxes = np.vstack([np.delete(boxes, (first[best], second[best]), axis=0), joined[best]])
    return boxes


def _areas(boxes: Boxes) -> NDArray[np.int64]:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
