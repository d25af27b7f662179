"""What the kinds make of a model's outputs: for some tiles, for a whole grid, and for a slide that is saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Indices, Labels, Mask
from dbx_edge.runtime.slides import TileGrid

CELL_CLASSES = ("tumour", "benign", "lymphocyte", "stroma")
CELL = np.dtype([("x", np.float32), ("y", np.float32), ("class", np.uint8), ("score", np.float32)])
Cells: TypeAlias = NDArray[np.void]
"""Records of `CELL`. `class` is a position in `Kinds.cell_classes`, and `score` how sure the find is."""


@dataclass(frozen=True, eq=False)
class Answers:
    """A row for each of some tiles."""

    probabilities: Floats
    """[tiles,classes]"""
    cellularity: Floats | None = None
    """In percent. None if the model's classes have none."""
    measures: Mapping[str, Floats] = field(default_factory=dict)
    """Any further numbers, by name. They are collected, audited, stored and cut to an outline with the others."""
    cells: Sequence[Cells] | None = None
    """With x and y as shares of the tile's side."""
    embeddings: Floats | None = None
    labels: Mapping[str, Labels] = field(default_factory=dict)
    """For each map, the class of each place, [tiles,side,side]."""

    def with_measures(self, measures: Mapping[str, Floats]) -> "Answers":
        return replace(self, measures={**self.measures, **measures})

    def rows(self, chosen: Mask | Indices) -> "Answers":
        """Those tiles' numbers, without cells, labels and embeddings."""
        return Answers(
            probabilities=self.probabilities[chosen],
            cellularity=None if self.cellularity is None else self.cellularity[chosen],
            measures={name: values[chosen] for name, values in self.measures.items()},
        )


class AnswerSheet:
    """The latest numbers for each tile of a grid. They are 0 until it has been answered."""

    def __init__(self, example: Answers, tiles: int) -> None:
        self.all = example.rows(np.zeros(tiles, np.int64))
        for values in (self.all.probabilities, self.all.cellularity, *self.all.measures.values()):
            if values is not None:
                values[:] = 0

    def put(self, indices: Sequence[int] | Indices, answers: Answers) -> None:
        rows = np.asarray(indices, np.int64)
        self.all.probabilities[rows] = answers.probabilities
        if self.all.cellularity is not None:
            self.all.cellularity[rows] = answers.cellularity
        for name, values in answers.measures.items():
            self.all.measures[name][rows] = values


@dataclass(frozen=True, eq=False)
class SlideAnswers:
    """What a kind needs to write its own files."""

    grid: TileGrid
    scored: Indices
    """The grid's index of each row of `answers`."""
    answers: Answers
    cells: Cells | None
    """In level-0 pixels."""
    model_cells: Cells | None
    """The same cells as the model named them, if a pathologist has corrected the slide."""
