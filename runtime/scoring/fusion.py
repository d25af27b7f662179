"""Turns the graphs' outputs into each tile's answer: its probabilities, its cellularity, and perhaps its cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.bundle import Manifest, TileClass
from dbx_edge.runtime.scoring.cell_maps import Cells, class_probabilities, find_cells, tumour_percents
from dbx_edge.runtime.scoring.malignancy import Glands

CLEAR_MARGIN = 0.1
"""A tile is clear if its top two probabilities differ by this much."""


@dataclass(frozen=True, eq=False)
class Answers:
    """A row for each of some tiles."""

    probabilities: Floats
    cellularity: Floats | None
    """In percent. None if the model's classes have none."""
    cells: Sequence[Cells] | None = None
    """With x and y as shares of the tile's side. None if the model finds no cells."""
    embeddings: Floats | None = None
    glands: Glands | None = None
    """If the model has a judge. The other fields are then each tile's by itself, with all epithelial cells tumour."""

    def only(self, kept: NDArray[np.bool_]) -> "Answers":
        return Answers(
            self.probabilities[kept],
            None if self.cellularity is None else self.cellularity[kept],
            None if self.cells is None else list(compress(self.cells, kept)),
        )


def margins(probabilities: Floats) -> Floats:
    """The gap between each tile's top two probabilities."""
    ranked = np.sort(probabilities, axis=1)
    return np.asarray(ranked[:, -1] - ranked[:, -2])


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def fuse(manifest: Manifest, outputs: Outputs) -> Answers:
    fusion = manifest.fusion
    members = [outputs[name] for name in fusion.graphs]
    if fusion.rule == "cell_maps":
        glands = Glands.of(members[0], members[1], fusion.doubt) if fusion.doubt else None
        answers = by_cellularity(manifest, glands.alone().cellularity if glands else tumour_percents(members[0]))
        return replace(answers, cells=find_cells(members[0]), glands=glands)
    if fusion.rule == "mean_probabilities":
        logits = np.log(np.mean([softmax(member) for member in members], axis=0) + np.finfo(np.float32).tiny)
    else:
        logits = np.sum(members, axis=0)
    probabilities = softmax(logits / fusion.temperature)
    return Answers(probabilities, cellularity(manifest.classes, probabilities))


def by_cellularity(manifest: Manifest, percents: Floats) -> Answers:
    """For a model that measures cellularity, whose classes follow from it."""
    return Answers(class_probabilities(percents, manifest.cutoffs or (), manifest.fusion.temperature), percents)


def cellularity(classes: Sequence[TileClass], probabilities: Floats) -> Floats | None:
    """The mean of the classes' percentages by each tile's probabilities, or None if the classes have none."""
    values = [tile_class.cellularity for tile_class in classes]
    return None if None in values else probabilities @ np.array(values, np.float32)
