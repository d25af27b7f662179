"""Where a slide's tiles lie."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

_STEPS_DOWN, _STEPS_ACROSS = np.mgrid[-1:2, -1:2].reshape(2, -1)
_Value = TypeVar("_Value", bound=np.generic)


def grown(mask: NDArray[np.bool_], steps: int = 1) -> NDArray[np.bool_]:
    """A mask of rows and columns, with all that lies within so many steps of it, diagonals included."""
    wider = mask.copy()
    for axis in (wider, wider.T):
        for _ in range(steps):
            axis[1:] |= axis[:-1]
            axis[:-1] |= axis[1:]
    return wider


def beside(sides: NDArray[_Value]) -> NDArray[_Value]:
    """From planes for the tiles' tops, rights, bottoms and lefts, the same for the sides that face them, or 0."""
    top, right, bottom, left = sides
    facing = np.zeros_like(sides)
    facing[0, 1:] = bottom[:-1]
    facing[1, :, :-1] = left[:, 1:]
    facing[2, :-1] = top[1:]
    facing[3, :, 1:] = right[:, :-1]
    return facing


@dataclass(frozen=True)
class TileGrid:
    """Tiles side by side from (0, 0), numbered in row order. All sizes are in level-0 pixels."""

    slide_px: tuple[int, int]
    tile_px: tuple[int, int]
    mpp: tuple[float, float] | None = None
    """µm per pixel in x and y. None for an image that is taken whole, which is a grid of one tile."""

    @classmethod
    def at_scale(cls, slide_px: tuple[int, int], mpp: tuple[float, float], tile_um: float) -> "TileGrid":
        return cls(slide_px, (round(tile_um / mpp[0]), round(tile_um / mpp[1])), mpp)

    @property
    def columns(self) -> int:
        return -(-self.slide_px[0] // self.tile_px[0])

    @property
    def rows(self) -> int:
        return -(-self.slide_px[1] // self.tile_px[1])

    def __len__(self) -> int:
        return self.columns * self.rows

    def box(self, index: int) -> tuple[int, int, int, int]:
        """A tile's x, y, width and height, cut off at the slide's edge."""
        row, column = divmod(index, self.columns)
        width, height = self.tile_px
        x, y = column * width, row * height
        return x, y, min(width, self.slide_px[0] - x), min(height, self.slide_px[1] - y)

    def boxes(self, indices: ArrayLike) -> NDArray[np.int64]:
        """The same for many tiles, [N,4]."""
        row, column = np.divmod(np.asarray(indices, np.int64), self.columns)
        origins = np.column_stack([column, row]) * self.tile_px
        return np.hstack([origins, np.minimum(self.tile_px, self.slide_px - origins)])

    def tiles_at(self, points_px: ArrayLike) -> NDArray[np.int64]:
        """The tile that holds each point [N,2] of the slide. Its far edges belong to the last tiles."""
        # Each axis by itself, since numpy is several times slower along one of length 2.
        x, y = np.asarray(points_px).T
        column = np.minimum(x.astype(int) // self.tile_px[0], self.columns - 1)
        row = np.minimum(y.astype(int) // self.tile_px[1], self.rows - 1)
        return np.asarray(row * self.columns + column)

    def neighbourhoods(self, indices: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The 3 × 3 tiles around each, [N,9], and which of them exist. The nearest stands in for one that does not."""
        row, column = np.divmod(indices[:, None], self.columns)
        rows, columns = row + _STEPS_DOWN, column + _STEPS_ACROSS
        held_rows, held_columns = rows.clip(0, self.rows - 1), columns.clip(0, self.columns - 1)
        return held_rows * self.columns + held_columns, (rows == held_rows) & (columns == held_columns)

    def grown(self, marked: NDArray[np.bool_], steps: int = 1) -> NDArray[np.bool_]:
        """The marked tiles, and all that lie within so many steps of one, diagonals included."""
        return grown(marked.reshape(self.rows, self.columns), steps).ravel()

    def areas_px(self) -> NDArray[np.int64]:
        """Each tile's area on the slide."""
        widths, heights = (
            np.diff([*range(0, side, tile), side]) for side, tile in zip(self.slide_px, self.tile_px, strict=True)
        )
        return np.outer(heights, widths).ravel()

    def is_sliver(self, index: int) -> bool:
        """Whether most of a tile lies beyond the slide's edge, which makes it unfit to train or calibrate on."""
        across, down = self.coverage(index)
        return across * down < 0.5

    def coverage(self, index: int) -> tuple[float, float]:
        """The shares of a tile's width and height that lie on the slide."""
        _, _, width, height = self.box(index)
        return width / self.tile_px[0], height / self.tile_px[1]
