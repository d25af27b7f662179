"""Finds how confident a student must be for its answer to stand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import ScreenFigures, TileClass
from dbx_edge.runtime.scoring import CLEAR_MARGIN, cellularity, limits, margins

THRESHOLDS = np.linspace(0, 1, 201)
MIN_TILES_IN_A_SLIDE = 30
"""The mean of fewer tiles is mostly chance, so smaller slides count only in the mean of all."""

_HEADROOM = 0.5
"""Of what the teacher's own path leaves of each limit, the student may use this much. New slides get the rest."""


@dataclass(frozen=True, eq=False)
class PairAnswers:
    """Three sets of probabilities for the same tiles."""

    classes: Sequence[TileClass]
    slides: NDArray[np.int64]
    student: Floats
    teacher: Floats
    reference: Floats
    """The teacher's in FP32."""

    def at(self, threshold: float) -> ScreenFigures:
        doubtful = margins(self.student) < threshold
        return self.figures(np.where(doubtful[:, None], self.teacher, self.student), float(doubtful.mean()))

    def figures(self, pair: Floats, teacher_share: float) -> ScreenFigures:
        clear, same = margins(self.reference) >= CLEAR_MARGIN, pair.argmax(axis=1) == self.reference.argmax(axis=1)
        worst = None
        if (shifts := cellularity(self.classes, pair - self.reference)) is not None:
            counts = np.bincount(self.slides)
            large = counts >= MIN_TILES_IN_A_SLIDE
            worst = float(max([shifts.mean(), *(np.bincount(self.slides, shifts)[large] / counts[large])], key=abs))
        return ScreenFigures(
            tiles=len(same),
            clear_tiles=int(clear.sum()),
            clear_agreement=float(same[clear].mean()) if clear.any() else None,
            agreement=float(same.mean()),
            cellularity_shift=worst,
            teacher_share=teacher_share,
        )


def pick_threshold(answers: PairAnswers) -> float | None:
    """The lowest from which on every higher one keeps the limits too. None if the teacher alone does not."""
    alone = _used(answers.at(np.inf))
    allowed = alone + _HEADROOM * (1 - alone)
    lowest = None
    for threshold in THRESHOLDS[::-1].tolist() if (alone <= 1).all() else ():
        if (_used(answers.at(threshold)) > allowed + 1e-9).any():
            break
        lowest = round(threshold, 3)
    return lowest


def _used(figures: ScreenFigures) -> NDArray[np.float64]:
    """The share of each limit that is used up."""
    clear = 1 if figures.clear_agreement is None else figures.clear_agreement
    shares = [
        (1 - clear) / (1 - limits.CLEAR_AGREEMENT),
        (1 - figures.agreement) / (1 - limits.AGREEMENT),
        abs(figures.cellularity_shift or 0) / limits.CELLULARITY_SHIFT,
    ]
    return np.round(shares, 9)
