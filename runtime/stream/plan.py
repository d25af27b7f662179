"""What a scanner meant to scan. Pixels alone cannot tell glass that was skipped from a scan that stopped early."""

import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from dbx_edge.runtime.arrays import Indices, Mask
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.slides import Planned, TileGrid
from dbx_edge.runtime.stream.assembler import Padded

Area = tuple[int, int, int, int]
"""x, y, width and height, in pixels of the scan."""

MOST_AREAS = 20_000
_SLACK = 1 / 8
"""Of a tile. A stage does not stop on the very pixel."""


class Plan:
    def __init__(self, areas: Iterable[Area], slide_px: tuple[int, int]) -> None:
        try:
            boxes = np.array([list(map(operator.index, (x, y, w, h))) for x, y, w, h in areas], np.int64).reshape(-1, 4)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError("`planned` must list areas, each (x, y, width, height) in whole pixels.") from error
        if len(boxes) > MOST_AREAS:
            raise InputError(f"`planned` has {len(boxes):,} areas, and the limit is {MOST_AREAS:,}. Join neighbours.")
        self._starts = boxes[:, :2].clip(0)
        self._ends = np.minimum(boxes[:, :2] + boxes[:, 2:], slide_px)
        is_empty = (self._ends <= self._starts).any(axis=1)
        if is_empty.any():
            raise InputError(
                f"The planned area {tuple(boxes[is_empty][0].tolist())} has no pixel of the slide's "
                f"{slide_px[0]} × {slide_px[1]}. Give x, y, width and height in pixels from its top left corner."
            )

    def unmet(self, grid: TileGrid, finished: Mask, padded: Sequence[Padded]) -> Mask:
        """The tiles that lack planned pixels. `finished` and `padded` are the assembler's."""
        unmet = self._reached(grid) & ~finished
        for own in padded:
            unmet[own.tile] = unmet[own.tile] and self._lacks_pixels(grid, own)
        return unmet

    def tiles(self, grid: TileGrid) -> Planned:
        starts = -(-self._starts // grid.tile_px)
        ends = np.where(self._ends == grid.slide_px, (grid.columns, grid.rows), self._ends // grid.tile_px)
        wholly = _within(grid, starts, np.maximum(starts, ends))
        return Planned(self._reached(grid) | wholly, wholly)

    def _reached(self, grid: TileGrid) -> Mask:
        """Those that an area reaches into by more than the slack."""
        slack = np.minimum(np.multiply(grid.tile_px, _SLACK).astype(int), (self._ends - self._starts - 1) // 2)
        return _within(grid, (self._starts + slack) // grid.tile_px, (self._ends - slack - 1) // grid.tile_px + 1)

    def _lacks_pixels(self, grid: TileGrid, padded: Padded) -> bool:
        x, y, width, height = grid.box(padded.tile)
        starts, ends = ((own - (x, y)).clip(0, (width, height)) for own in (self._starts, self._ends))
        is_planned = np.zeros_like(padded.missing)
        for left, top, right, bottom in np.hstack([starts, ends])[(starts < ends).all(axis=1)].tolist():
            is_planned[top:bottom, left:right] = True
        return bool(np.count_nonzero(is_planned & padded.missing) > _SLACK * math.prod(grid.tile_px))


def _within(grid: TileGrid, starts: Indices, ends: Indices) -> Mask:
    """The tiles in any of some boxes, whose corners are a column and a row."""
    left, top = starts.T
    right, bottom = ends.T
    corners = np.zeros((grid.rows + 1, grid.columns + 1), np.int32)
    for rows, columns, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(corners, (rows, columns), sign)
    return np.asarray(corners.cumsum(axis=0).cumsum(axis=1)[:-1, :-1].ravel() > 0)


def unfinished_end(grid: TileGrid, has_come: Mask) -> Area | None:
    """The rest of a slide that came from one edge in whole rows or columns, with no glass skipped, and then stopped.

    A scanner may also stop so on purpose, after the last tissue.
    """
    came = has_come.reshape(grid.rows, grid.columns)
    rows, columns = (np.flatnonzero(~came.all(axis=axis)) for axis in (1, 0))
    if not came.any() or came.all():
        return None
    # The last row may have begun.
    is_in_rows = came[rows].any(axis=1).sum() <= 1 < len(rows) < grid.rows
    is_in_columns = came[:, columns].any(axis=0).sum() <= 1 < len(columns) < grid.columns
    lines, count = (rows, grid.rows) if is_in_rows else (columns, grid.columns)
    is_one_end = lines[-1] == len(lines) - 1 or lines[0] == count - len(lines)
    if not (is_in_rows or is_in_columns) or not is_one_end:
        return None
    x, y, _, _ = grid.box(int(rows[0] * grid.columns + columns[0]))
    last_x, last_y, width, height = grid.box(int(rows[-1] * grid.columns + columns[-1]))
    return x, y, last_x + width - x, last_y + height - y
