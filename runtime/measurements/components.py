"""Connected components, of a mask and of linked things. The runtime has no SciPy."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.slides import TileGrid

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Place:
    """Some tiles that touch."""

    tiles: int
    box_px: tuple[int, int, int, int]
    """The x, y, width and height of the rectangle around them."""

    def __str__(self) -> str:
        x, y, width, height = self.box_px
        return f"x {x} to {x + width}, y {y} to {y + height}"


def clusters(count: int, links: Iterable[tuple[int, int]]) -> Numbers:
    """For each of `count` things, the lowest number that it is linked to, however indirectly."""
    parent = list(range(count))

    def root(node: int) -> int:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for first, second in links:
        low, high = sorted((root(first), root(second)))
        parent[high] = low
    return np.array([root(node) for node in range(count)], np.int64)


def label(mask: NDArray[np.bool_], diagonal: bool) -> Numbers:
    """A number above 0 for each connected part of the mask, and 0 elsewhere."""
    starts = mask & ~np.pad(mask, ((0, 0), (1, 0)))[:, :-1]
    runs = np.cumsum(starts).reshape(mask.shape) * mask
    count, below = int(starts.sum()) + 1, np.pad(runs[1:], ((0, 0), (1, 1)))
    links: list[tuple[int, int]] = []
    for shift in (0, 1, 2) if diagonal else (1,):
        upper, lower = runs[:-1], below[:, shift : shift + mask.shape[1]]
        links += (
            divmod(pair, count) for pair in np.unique((upper * count + lower)[(upper > 0) & (lower > 0)]).tolist()
        )
    return clusters(count, links)[runs]


def places(numbers: Numbers, grid: TileGrid) -> list[Place]:
    """A place for each number above 0 that the tiles have, the largest first."""
    tiles = np.flatnonzero(numbers)
    tiles = tiles[np.argsort(numbers.ravel()[tiles], kind="stable")]
    _, starts, counts = np.unique(numbers.ravel()[tiles], return_index=True, return_counts=True)
    boxes = grid.boxes(tiles)
    low, high = np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, :2] + boxes[:, 2:], starts)
    found = map(Place, counts.tolist(), map(tuple, np.hstack([low, high - low]).tolist()))
    return sorted(found, key=lambda place: -place.tiles)
