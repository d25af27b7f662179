"""Cuts one slide for several models, in one pass from its top to its bottom."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dbx_edge.runtime.slides.cutter import GridCutter
from dbx_edge.runtime.slides.examination import TILES_AT_ONCE, Tile
from dbx_edge.runtime.slides.shared_reads import SharedReads


@dataclass(frozen=True)
class Taker:
    """One model's part in the reading."""

    cutter: GridCutter
    wants: Callable[[int], bool]
    """Whether a tile is to be scored. The others are only glanced at."""


class JointReading:
    """Each step cuts a few tiles of one grid, and each grid's tiles come in row order.

    Any number of threads may cut steps. Models whose tiles are alike but for their margins share the tile check.
    """

    def __init__(self, slide: SharedReads, takers: Sequence[Taker]) -> None:
        """The takers' cutters all read `slide`."""
        self._slide = slide
        self._takers = takers
        alike: dict[object, list[int]] = {}
        for number, taker in enumerate(takers):
            alike.setdefault((taker.cutter.grid, taker.cutter.own_tiling.model_dump_json()), []).append(number)
        self._groups = list(alike.values())
        self._grids = [takers[group[0]].cutter.grid for group in self._groups]
        self._margins_px = [max(takers[number].cutter.margin_px for number in group) for group in self._groups]
        firsts = [np.arange(0, len(grid), TILES_AT_ONCE) for grid in self._grids]
        corners = np.vstack(
            [
                grid.boxes(own)[:, :2] - margin
                for grid, own, margin in zip(self._grids, firsts, self._margins_px, strict=True)
            ]
        )
        order = np.lexsort(corners.T)
        counts = [len(own) for own in firsts]
        self._group_of_step = np.repeat(np.arange(len(counts)), counts)[order]
        self._first_of_step = np.concatenate(firsts)[order]
        self._steps_of_group = np.split(np.argsort(order), np.cumsum(counts)[:-1])
        self.tiles = sum(len(taker.cutter.grid) for taker in takers)
        """How many the steps give, for all the takers together."""
        if len(self._groups) > 1 or any(self._margins_px[0]):
            slide.keep_until(self._last_use)

    def __len__(self) -> int:
        return len(self._first_of_step)

    def cut(self, step: int) -> list[tuple[int, Tile]]:
        """The step's tiles, each with the number of its taker."""
        group = self._group_of_step[step]
        first = int(self._first_of_step[step])
        indices = range(first, min(first + TILES_AT_ONCE, len(self._grids[group])))
        takers = {number: self._takers[number] for number in self._groups[group]}
        cutter = next(iter(takers.values())).cutter
        wanted = [index for index in indices if any(taker.wants(index) for taker in takers.values())]
        examined = dict(zip(wanted, cutter.cut_without_margins(wanted), strict=True))
        cut = []
        for number, taker in takers.items():
            cut += [(number, taker.cutter.with_margin(examined[index])) for index in indices if taker.wants(index)]
            cut += [(number, cutter.cut_outside(index)) for index in indices if not taker.wants(index)]
        return cut

    def finish(self, step: int) -> None:
        """This step has been cut, and so have all before it."""
        self._slide.release(step)

    def _last_use(self, x: int, y: int) -> int:
        uses = []
        for grid, (across, down), steps in zip(self._grids, self._margins_px, self._steps_of_group, strict=True):
            column = min(grid.columns - 1, (x + across) // grid.tile_px[0])
            row = min(grid.rows - 1, (y + down) // grid.tile_px[1])
            uses.append(int(steps[(row * grid.columns + column) // TILES_AT_ONCE]))
        return max(uses)
