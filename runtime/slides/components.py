"""Connected components, of a mask and of linked things. The runtime has no SciPy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.slides.grid import TileGrid

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Place:
    """Some tiles that touch."""

    tiles: int
    box_px: tuple[int, int, int, int]
    """The x, y, width and height of the rectangle around them."""
    indices: Numbers = field(kw_only=True, compare=False, repr=False)
    """Each tile's in the grid."""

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
    count = int(starts.sum()) + 1
    below = np.pad(runs[1:], ((0, 0), (1, 1)))
    links: list[tuple[int, int]] = []
    for shift in (0, 1, 2) if diagonal else (1,):
        upper = runs[:-1]
        lower = below[:, shift : shift + mask.shape[1]]
        links += (
            divmod(pair, count) for pair in np.unique((upper * count + lower)[(upper > 0) & (lower > 0)]).tolist()
        )
    return clusters(count, links)[runs]


def tiles_by_number(numbers: Numbers) -> list[Numbers]:
    """For each number above 0 that the grid's tiles have, in rising order, the tiles that have it."""
    numbers = numbers.ravel()
    tiles = np.flatnonzero(numbers)
    tiles = tiles[np.argsort(numbers[tiles], kind="stable")]
    starts = np.flatnonzero(np.diff(numbers[tiles])) + 1
    return np.split(tiles, starts) if len(tiles) else []


def places_of(groups: Sequence[Numbers], grid: TileGrid) -> list[Place]:
    """A place for each group of tiles."""
    if not groups:
        return []
    counts = [len(tiles) for tiles in groups]
    starts = np.cumsum([0, *counts[:-1]])
    boxes = grid.boxes(np.concatenate(groups))
    low = np.minimum.reduceat(boxes[:, :2], starts)
    high = np.maximum.reduceat(boxes[:, :2] + boxes[:, 2:], starts)
    around = np.hstack([low, high - low]).tolist()
    return [Place(len(tiles), tuple(box), indices=tiles) for tiles, box in zip(groups, around, strict=True)]


def places(numbers: Numbers, grid: TileGrid) -> list[Place]:
    """A place for each number above 0 that the tiles have, the largest first."""
    return sorted(places_of(tiles_by_number(numbers), grid), key=lambda place: -place.tiles)
