"""Puts the tiles' cells on the slide, and counts a nucleus that two tiles share only once."""

from collections.abc import Mapping

import numpy as np
import shapely

from dbx_edge.runtime.scoring.cell_maps import CELL, Cells
from dbx_edge.runtime.slides import TileGrid

SAME_NUCLEUS_UM = 5.5
"""Two finds this close, one on each side of a seam, are the halves of one nucleus."""

_CUT_UM = 3.0
"""A nucleus that a seam cuts is found no farther than this from it."""


def place_cells(by_tile: Mapping[int, Cells], grid: TileGrid, tile_um: float) -> Cells:
    """All the cells in level-0 pixels, in the order of their tiles. Those beyond the slide's edge are dropped."""
    indices = sorted(by_tile)
    cells = np.concatenate([np.empty(0, CELL), *(by_tile[index] for index in indices)])
    tiles = np.repeat(np.array(indices, np.int32), [len(by_tile[index]) for index in indices])
    rim = _CUT_UM / tile_um
    near = np.flatnonzero((np.abs(cells["x"] - 0.5) > 0.5 - rim) | (np.abs(cells["y"] - 0.5) > 0.5 - rim))
    kept = np.ones(len(cells), bool)
    for name, place, axis in (("x", tiles % grid.columns, 0), ("y", tiles // grid.columns, 1)):
        cells[name] = (place + cells[name]) * grid.tile_px[axis]
        # By a margin, so that no position rounds up to the slide's size.
        kept &= cells[name] < grid.slide_px[axis] - 0.1
    near = near[kept[near]]
    points_um = np.column_stack([cells["x"][near], cells["y"][near]]) / grid.tile_px * tile_um
    points = shapely.points(points_um)
    first, second = shapely.STRtree(points).query(points, "dwithin", SAME_NUCLEUS_UM)
    across = tiles[near[first]] < tiles[near[second]]
    first, second = first[across], second[across]
    order = np.argsort(np.linalg.norm(points_um[first] - points_um[second], axis=1), kind="stable")
    scores = cells["score"]
    for one, other in zip(near[first[order]].tolist(), near[second[order]].tolist(), strict=True):
        if kept[one] and kept[other]:
            kept[one if scores[one] < scores[other] else other] = False
    return cells[kept]
