"""Judges each tile's epithelium benign or malignant, together with the epithelium around it.

The judge gives each tile a logit from its own pixels. Their mean over the neighbouring tiles depends on no order, so
files and scans agree.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import Doubt
from dbx_edge.runtime.scoring.cell_maps import tumour_percents
from dbx_edge.runtime.slides import TileGrid

LEAST_EPITHELIUM = 0.5
"""In percent of a tile, which is less than one cell. The judge does not see a tile with less."""

WINDOW = np.outer((0.5, 1, 0.5), (0.5, 1, 0.5)).astype(np.float32).ravel()
"""The weights of a tile and its eight neighbours. They add up to a square of two tiles, or 256 µm."""

FIRM_MARGIN = 0.25
"""A malignancy this close to 0 or 1 counts as 0 or 1 in the cellularity, so that benign glands score exactly 0."""

_PRIOR_WEIGHT = 0.01
_PRIOR_LOGIT = -6.0
"""Where the judge has seen nothing, nothing is malignant."""


@dataclass(frozen=True, eq=False)
class Glands:
    """What each of some tiles says by itself."""

    epithelium: Floats
    """In percent of the tile."""
    logits: Floats
    """Of malignancy. It means nothing where there is too little epithelium to judge."""

    @classmethod
    def of(cls, maps: Floats, logits: Floats, doubt: Doubt) -> Self:
        """From the two graphs' outputs."""
        return cls(tumour_percents(maps), logits[:, 0] - doubt.midpoint)

    def alone(self) -> "Judgement":
        """As if no tile had a neighbour."""
        weights = self._weights()
        return _judgement(self.epithelium, weights * self.logits, weights)

    def in_context(self, grid: TileGrid, indices: NDArray[np.int64]) -> "Judgement":
        """For these tiles, where the arrays have a value for each tile of the grid."""
        around, is_on_grid = grid.neighbourhoods(indices)
        near = Glands(self.epithelium[around], self.logits[around])
        weights = near._weights() * is_on_grid * WINDOW
        return _judgement(self.epithelium[indices], (weights * near.logits).sum(axis=1), weights.sum(axis=1))

    def _weights(self) -> Floats:
        return np.asarray(self.epithelium * has_epithelium(self.epithelium), np.float32)


@dataclass(frozen=True, eq=False)
class Judgement:
    epithelium: Floats
    malignancy: Floats
    """From 0 to 1."""

    @property
    def cellularity(self) -> Floats:
        """The best estimate, in percent."""
        malignant = np.clip((self.malignancy - FIRM_MARGIN) / (1 - 2 * FIRM_MARGIN), 0, 1)
        return np.asarray(self.epithelium * malignant, np.float32)

    def doubtful(self, doubt: Doubt) -> Floats:
        """The percentage of each tile that is epithelium which cannot be called."""
        is_doubtful = (self.malignancy >= doubt.benign_below) & (self.malignancy < doubt.sure_from)
        return np.asarray(self.epithelium * is_doubtful, np.float32)


def has_epithelium(percents: Floats) -> NDArray[np.bool_]:
    return percents >= LEAST_EPITHELIUM


def _judgement(epithelium: Floats, weighted_logits: Floats, weights: Floats) -> Judgement:
    logits = (weighted_logits + _PRIOR_WEIGHT * _PRIOR_LOGIT) / (weights + _PRIOR_WEIGHT)
    return Judgement(epithelium, np.asarray((1 + np.tanh(logits / 2)) / 2, np.float32))
