"""The kind `points` with named channels: a heat map for each class, [N,C,H,W]. Each peak from 0.5 is a cell.

Its class is the channel that is highest there. A channel called `background` gives none.
"""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices, Outputs
from dbx_edge.runtime.bundle import GateFigures, Output
from dbx_edge.runtime.kinds.answers import Answers, Cells, SlideAnswers
from dbx_edge.runtime.kinds.cell_table import CELLS_TABLE, write_cells
from dbx_edge.runtime.kinds.contract import Kind, Ranks, Shading
from dbx_edge.runtime.kinds.peaks import PEAK_RADIUS, find_cells
from dbx_edge.runtime.slides import TileGrid

BACKGROUND = "background"
MOST_CELLS = "Most cells"

F_SCORE = 0.95
"""A faster precision's cells must match the reference's this well."""
SPARE_CELLS = 5
"""So many more may differ, since the F of a few cells is mostly chance."""
SAME_CELL_PX = 2.5
"""In the heat map's pixels. Two precisions' cells of one class that lie this close are the same."""

_COUNT = "cells"
_PLAIN_NAME = re.compile(r"\w[\w +./-]*")
"""A name that `cells.csv` need not quote, and that no spreadsheet takes for a formula."""
_MOST_CLASSES = 255
_FINE_UM = 0.75


class NamedPoints(Kind):
    files = (CELLS_TABLE,)

    def check(self) -> None:
        for output in self.outputs:
            channels, *sides = output.shape
            self.require(len(sides) == 2 and sides[0] == sides[1] > 2 * output.rim_px, "a heat map must be square")
            self.require(channels == len(output.classes), "points need a name for each channel")
            self.require(bool(_channels(output)), f"points need a class beside {BACKGROUND}")
        names = self.cell_classes
        self.require(len(set(names)) == len(names) <= _MOST_CLASSES, "each class of points needs a name of its own")
        self.require(all(map(_PLAIN_NAME.fullmatch, names)), "a class of points is named with letters and digits")
        self.require(not self.manifest.tiling.whole, "points need a tile size")

    @cached_property
    def cell_classes(self) -> tuple[str, ...]:
        return tuple(output.classes[channel] for output in self.outputs for channel in _channels(output))

    @property
    def finds_cells_twice(self) -> bool:
        return any(output.rim_px < self._radius(output) for output in self.outputs)

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        by_output = [self._cells(output, outputs[output.name]) for output in self.outputs]
        cells = [np.concatenate(parts) for parts in zip(*by_output, strict=True)]
        counts = np.array([len(own) for own in cells], np.float32)
        return replace(answers, cells=cells).with_measures({_COUNT: counts})

    def on_grid(self, answers: Answers, indices: Indices, grid: TileGrid) -> Answers:
        """A tile at the slide's edge was filled out with its mirror image, whose cells are not counted."""
        if answers.cells is None:
            return answers
        coverage = (grid.boxes(indices)[:, 2:] / grid.tile_px).tolist()
        on_slide = zip(answers.cells, coverage, strict=True)
        counts = [np.count_nonzero((own["x"] < across) & (own["y"] < down)) for own, (across, down) in on_slide]
        return answers.with_measures({_COUNT: np.array(counts, np.float32)})

    def counted(self, answers: Answers, cells: Cells, scored: Indices, grid: TileGrid) -> Answers:
        counts = np.bincount(grid.tiles_at(np.column_stack([cells["x"], cells["y"]])), minlength=len(grid))
        return answers.with_measures({_COUNT: counts[scored].astype(np.float32)})

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        if fast.cells is None or exact.cells is None:
            return {}
        reach = SAME_CELL_PX / min(output.kept_px for output in self.outputs)
        matched = sum(_matches(ours, theirs, reach) for ours, theirs in zip(fast.cells, exact.cells, strict=True))
        cells = sum(map(len, (*fast.cells, *exact.cells))) / 2
        return {"f_points": matched / cells if cells else 1.0, "points": cells}

    def faults(self, figures: GateFigures) -> list[str]:
        score = figures.get("f_points")
        if score is None or (F_SCORE - score) * (figures.get("points") or 0) <= SPARE_CELLS:
            return []
        return [f"the F of the points is {score:.3f}, below {F_SCORE}"]

    def described(self, figures: GateFigures) -> dict[str, str]:
        count = figures.get("points")
        return {"F of the points": f"{figures.get('f_points'):.3f}, on {count:,.0f}"} if count else {}

    def columns(self, answers: Answers) -> dict[str, list[str]]:
        return {_COUNT: [f"{count:.0f}" for count in answers.measures[_COUNT].tolist()]}

    def write(self, slide: SlideAnswers, path: Path) -> None:
        write_cells(slide, self.cell_classes, path)

    def shading(self, answers: Answers) -> Shading | None:
        return Shading("Cells", answers.measures[_COUNT], starts_at_zero=True)

    def ranks(self, answers: Answers, usual: Ranks) -> Ranks:
        return {**usual, MOST_CELLS: -answers.measures[_COUNT]}

    def caption(self, gallery: str, answers: Answers, row: int) -> list[str]:
        return [f"{answers.measures[_COUNT][row]:.0f} cells"] if gallery == MOST_CELLS else []

    def _radius(self, output: Output) -> int:
        """In a coarse heat map, two cells may lie only two pixels apart."""
        return PEAK_RADIUS if self.manifest.tiling.step_um / output.kept_px <= _FINE_UM else 1

    def _cells(self, output: Output, heat: Floats) -> list[Cells]:
        """The peaks are found with the rim, so that one on a seam falls to exactly one tile."""
        channels = _channels(output)
        own = heat[:, channels] if len(channels) < len(output.classes) else heat
        first_class = self.cell_classes.index(output.classes[channels[0]])
        found = find_cells(own, own, output.rim_px, self._radius(output))
        for cells in found:
            cells["class"] += first_class
        return found


def _channels(output: Output) -> list[int]:
    return [channel for channel, name in enumerate(output.classes) if name != BACKGROUND]


def _matches(ours: Cells, theirs: Cells, reach: float) -> int:
    """How many cells of one tile are each other's nearest, within reach and of one class."""
    if not len(ours) or not len(theirs):
        return 0
    distances = np.hypot(ours["x"][:, None] - theirs["x"], ours["y"][:, None] - theirs["y"])
    distances[ours["class"][:, None] != theirs["class"]] = np.inf
    nearest = distances.argmin(axis=1)
    is_mutual = distances.argmin(axis=0)[nearest] == np.arange(len(ours))
    return int(np.count_nonzero(is_mutual & (distances.min(axis=1) <= reach)))
