"""Puts the tiles' cells on the slide, and counts a nucleus that two tiles share only once."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.kinds.answers import CELL, Cells
from dbx_edge.runtime.slides import TileGrid

SAME_NUCLEUS_UM = 5.5
"""Two finds this close, one on each side of a seam, are the halves of one nucleus."""

_CUT_UM = 3.0
"""A nucleus that a seam cuts is found no farther than this from it."""


def place_cells(by_tile: Mapping[int, Cells], grid: TileGrid, tile_um: float, has_twins: bool = True) -> Cells:
    """All the cells in level-0 pixels, in the order of their tiles. Those beyond the slide's edge are dropped.

    `has_twins` is whether two tiles may have found one nucleus.
    """
    indices = sorted(by_tile)
    # numpy would compare the fields of every array that it joins.
    cells = np.frombuffer(bytearray().join(by_tile[index].tobytes() for index in indices), CELL)
    tiles = np.repeat(np.array(indices, np.int32), [len(by_tile[index]) for index in indices])
    rim = _CUT_UM / tile_um
    near = np.flatnonzero((np.abs(cells["x"] - 0.5) > 0.5 - rim) | (np.abs(cells["y"] - 0.5) > 0.5 - rim))
    kept = np.ones(len(cells), bool)
    for name, place, axis in (("x", tiles % grid.columns, 0), ("y", tiles // grid.columns, 1)):
        cells[name] = (place + cells[name]) * grid.tile_px[axis]
        # By a margin, so that no position rounds up to the slide's size.
        kept &= cells[name] < grid.slide_px[axis] - 0.1
    if not has_twins:
        return cells[kept]
    near = near[kept[near]]
    points_um = np.column_stack([cells["x"][near], cells["y"][near]]) / grid.tile_px * tile_um
    first, second = _pairs_across_seams(points_um, tiles[near], grid, tile_um)
    order = np.argsort(np.linalg.norm(points_um[first] - points_um[second], axis=1), kind="stable")
    scores = cells["score"]
    for one, other in zip(near[first[order]].tolist(), near[second[order]].tolist(), strict=True):
        if kept[one] and kept[other]:
            kept[one if scores[one] < scores[other] else other] = False
    return cells[kept]


def _pairs_across_seams(
    points_um: NDArray[np.float64], tiles: NDArray[np.int32], grid: TileGrid, tile_um: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The points of two tiles that could be one nucleus. The first of each pair is in the earlier tile."""
    pairs = []
    for axis, place in enumerate((tiles % grid.columns, tiles // grid.columns)):
        seam = np.rint(points_um[:, axis] / tile_um)
        is_close = np.abs(points_um[:, axis] - seam * tile_um) <= SAME_NUCLEUS_UM
        # The seams are laid end to end, so that one sorted search serves them all.
        along = seam * (max(grid.columns, grid.rows) + 1) * tile_um + points_um[:, 1 - axis]
        before = np.flatnonzero(is_close & (place < seam))
        after = np.flatnonzero(is_close & (place >= seam))
        after = after[np.argsort(along[after])]
        starts = np.searchsorted(along[after], along[before] - SAME_NUCLEUS_UM)
        counts = np.searchsorted(along[after], along[before] + SAME_NUCLEUS_UM, "right") - starts
        partners = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        pairs.append(np.stack([np.repeat(before, counts), after[partners]]))
    first, second = np.sort(np.hstack(pairs), axis=0)
    is_one = np.linalg.norm(points_um[first] - points_um[second], axis=1) <= SAME_NUCLEUS_UM
    return first[is_one], second[is_one]
