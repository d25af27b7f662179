"""Chooses how a judge's logits are read, on a laboratory that it has not learnt from. No weight changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from dbx_edge.models.judged_cells import JudgedCells
from dbx_edge.runtime.bundle import Doubt
from dbx_edge.runtime.measurements import BY_CELLULARITY, grow_regions, patches_of_doubt
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides import TileGrid
from dbx_edge.training.cells.fields import TILING, Field
from dbx_edge.training.cells.scoring import as_cell_model, score_field

Values = NDArray[np.float64]

_AS_THEY_ARE = Doubt(midpoint=0, benign_below=0.5, sure_from=0.5)
_LOGITS = np.arange(-4, 6, 0.1)
_MPP = (TILING.mpp, TILING.mpp)
_SMOOTHING = 0.5
"""In logits. With few images, a limit would otherwise sit right beside one of them."""
_NARROWEST_BAND = 0.5
"""In logits. Even a judge that parts these images cleanly must be able to doubt."""
_COST_OF_DOUBTING_A_CARCINOMA = 0.5
"""Where a bed on a benign image costs 1. A carcinoma without a bed still gets a look."""
_COST_OF_CLEARING_A_CARCINOMA = 5.0
"""Where asking for a look at a benign image costs 1."""


@dataclass(frozen=True, eq=False)
class _Image:
    grid: TileGrid
    epithelium: Values
    logits: Values
    """Each tile's, in its context."""

    def has_bed(self, percents: Values) -> bool:
        return not all(own.is_speck for own in grow_regions(self.grid, _MPP, percents, percents, BY_CELLULARITY))

    def has_place(self, percents: Values) -> bool:
        return bool(patches_of_doubt(self.grid, _MPP, percents).any())

    def level(self, test: Callable[[Values], bool]) -> float:
        """The highest logit from which enough epithelium is left to pass the test."""
        above = (np.reshape(self.epithelium * (self.logits >= limit), (self.grid.rows, -1)) for limit in _LOGITS)
        return float(_LOGITS[0] + 0.1 * (sum(map(test, above)) - 1))


def choose_doubt(model: JudgedCells, fields: Sequence[Field], reporter: Reporter) -> tuple[Doubt, str]:
    """Also says what the limits make of these images, for the model card."""
    images = [_image(model, field) for field in reporter.track("Choosing the limits of doubt", fields)]
    malignant = np.array([field.malignant for field in fields], bool)
    bed_levels = np.array([image.level(image.has_bed) for image in images])
    place_levels = np.array([image.level(image.has_place) for image in images])
    upper = _best_limit(bed_levels, malignant, _COST_OF_DOUBTING_A_CARCINOMA)
    lower = min(upper - _NARROWEST_BAND, _best_limit(place_levels, malignant, _COST_OF_CLEARING_A_CARCINOMA))
    sure_from = round(float(expit((upper - lower) / 2)), 2)
    doubt = Doubt(midpoint=round((lower + upper) / 2, 2), benign_below=round(1 - sure_from, 2), sure_from=sure_from)
    text = (
        f"Epithelium is benign below a malignancy of {doubt.benign_below:g}, and surely malignant from "
        f"{doubt.sure_from:g}. These limits and the logit at 0.5 were chosen on {np.sum(~malignant):,} benign "
        f"and {np.sum(malignant):,} malignant images of another laboratory. No weight was fitted on them."
    )
    return doubt, text


def _image(model: JudgedCells, field: Field) -> _Image:
    found = score_field(as_cell_model(model, _AS_THEY_ARE), field.pixels)
    assert found.glands is not None
    malignancy = found.glands.in_context(found.grid, np.arange(len(found.grid))).malignancy
    return _Image(found.grid, found.glands.epithelium.astype(np.float64), logit(malignancy.clip(1e-6, 1 - 1e-6)))


def _best_limit(levels: Values, malignant: NDArray[np.bool_], cost_of_a_miss: float) -> float:
    reached = expit((levels[:, None] - _LOGITS) / _SMOOTHING)
    costs = cost_of_a_miss * (1 - reached[malignant]).mean(axis=0) + reached[~malignant].mean(axis=0)
    return float(_LOGITS[costs.argmin()])
