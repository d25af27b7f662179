"""Tells the glass that a file leaves out to save space from tissue that it has lost."""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides.contract import Slide
from dbx_edge.runtime.slides.grid import TileGrid

_STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""In x and y. Opposite ones come in pairs."""

_MARGIN_PX = 8
_THIN_SEAM = 0.02
_STAINED_SHARE = 0.08
"""Of a tile. Less may have bled in from its neighbour, in a level that has 16 pixels to its side."""

_DARK = 170
_STAIN_DEPTH = 20
_BLACK = 16
_WHITE = 253


class Witness(Enum):
    """What a coarser level shows where level 0 has no pixels."""

    NOTHING = auto()
    """It has none either, or only the white or black that its writer filled the gap with."""
    GLASS = auto()
    STAIN = auto()


class Holes:
    """The parts of a grid's tiles that level 0 does not hold. Any number of threads may ask."""

    def __init__(self, slide: Slide, grid: TileGrid) -> None:
        self._slide = slide
        self._grid = grid
        self._leads_to_tissue = np.zeros((len(_STEPS), len(grid)), np.int8)
        """1 or -1 once it is known."""
        self._measured_borders = np.zeros((len(grid), len(_STEPS)), np.float32)
        self._is_measured = np.zeros(len(grid), bool)

    def at(self, origin_px: tuple[int, int]) -> Mask | None:
        return self._slide.unstored(origin_px, 0, self._grid.tile_px)

    def witness(self, origin_px: tuple[int, int], hole: Mask, level: int) -> Witness:
        width, height = (round(side / self._slide.downsamples[level]) for side in self._grid.tile_px)
        if level == 0 or self._slide.unstored(origin_px, level, (width, height)) is not None:
            return Witness.NOTHING
        try:
            pixels = self._slide.read(origin_px, level, (width, height))
        except UnreadableRegionError:
            return Witness.NOTHING
        rows = (np.arange(height) + 0.5) * len(hole) // height
        columns = (np.arange(width) + 0.5) * hole.shape[1] // width
        inside = hole[np.ix_(rows.astype(int), columns.astype(int))]
        green = pixels[..., 1][inside]
        if not green.size or np.mean(green <= _BLACK) > 0.5:
            return Witness.NOTHING
        if np.count_nonzero(_stained(green)) >= _STAINED_SHARE * inside.size:
            return Witness.STAIN
        return Witness.NOTHING if np.mean(green >= _WHITE) > 0.75 else Witness.GLASS

    def hides_tissue(self, index: int, hole: Mask, witness: Witness) -> bool:
        """Glass in a coarser level clears a hole beside tissue, but not one within it: that may be a writer's fill."""
        if np.count_nonzero(hole) < _THIN_SEAM * hole.size:
            return False
        if witness is Witness.STAIN:
            return True
        if witness is Witness.NOTHING and self._borders(index).sum() >= 1 / 2:
            return True
        return any(self._reaches_tissue(index, side) and self._reaches_tissue(index, side + 1) for side in (0, 2))

    def _borders(self, index: int) -> NDArray[np.float64]:
        """For each of the steps, along how much of a tile's side it leads from the hole on to stain."""
        if not self._is_measured[index]:
            self._measured_borders[index] = self._measure_borders(index)
            self._is_measured[index] = True
        return np.asarray(self._measured_borders[index], np.float64)

    def _measure_borders(self, index: int) -> NDArray[np.float64]:
        x, y, width, height = self._grid.box(index)
        left, top = max(0, x - _MARGIN_PX), max(0, y - _MARGIN_PX)
        right = min(x + width + _MARGIN_PX, self._grid.slide_px[0])
        bottom = min(y + height + _MARGIN_PX, self._grid.slide_px[1])
        size_px = (right - left, bottom - top)
        missing = self._slide.unstored((left, top), 0, size_px)
        if missing is None or missing.all():
            return np.zeros(len(_STEPS))
        try:
            green = self._slide.read((left, top), 0, size_px)[..., 1]
        except UnreadableRegionError:
            return np.zeros(len(_STEPS))
        stained = np.zeros_like(missing)
        stained[~missing] = _stained(green[~missing])
        stained = np.pad(stained, 1)
        x, y = x - left, y - top
        hole = missing[y : y + height, x : x + width]
        beside = (stained[y + 1 + down :, x + 1 + across :][:height, :width] for across, down in _STEPS)
        return np.array([np.count_nonzero(hole & own) for own in beside]) / min(self._grid.tile_px)

    def _reaches_tissue(self, index: int, side: int) -> bool:
        """Whether this tile's hole, followed in a straight line, ends at tissue."""
        grid = self._grid
        known = self._leads_to_tissue[side]
        row, column = divmod(index, grid.columns)
        passed: list[int] = []
        answer = -1
        while 0 <= row < grid.rows and 0 <= column < grid.columns:
            index = row * grid.columns + column
            if known[index]:
                answer = known[index]
                break
            if passed and self.at(grid.box(index)[:2]) is None:
                break
            passed.append(index)
            if self._borders(index)[side] >= 1 / 4:
                answer = 1
                break
            column += _STEPS[side][0]
            row += _STEPS[side][1]
        known[passed] = answer
        return bool(answer > 0)


def _stained(green: Pixels) -> Mask:
    return green < max(_DARK, int(green.max()) - _STAIN_DEPTH)
