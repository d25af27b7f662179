"""The old model beside the new, on the held-out patients' areas."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from dbx_edge.runtime.errors import InputError
from dbx_edge.training.data.census import markdown_table
from dbx_edge.training.reviewed.areas import Bag
from dbx_edge.training.reviewed.loop import importance

_LEAST_GAIN = 1.0
_ENOUGH_PATIENTS = 5
_FEWEST_TO_SUSPECT = 8
_BACKWARDS_AUC = 0.25
_POINTS = "Mean error of an area, points"
_BRIER = "Squared error of an area's malignancy, of 100"


def check_not_swapped(images: Sequence[Bag], old: NDArray[np.float64]) -> None:
    """`old` has their malignancies by the old model. Swapped labels would ruin it, and it would seem to gain."""
    is_malignant = np.array([image.is_malignant for image in images], bool)
    if min(is_malignant.sum(), (~is_malignant).sum()) < _FEWEST_TO_SUSPECT:
        return
    auc = roc_auc_score(is_malignant, old)
    if auc < _BACKWARDS_AUC:
        raise InputError(
            f"The images that are called benign look far more malignant than the others (AUC {auc:.2f}). Check that "
            "the labels are not swapped. If these are the model's mistakes, add as many images that it has right."
        )


@dataclass(frozen=True)
class Comparison:
    errors: dict[str, tuple[float, float]]
    """The old and the new model's mean error on an area, by `measure`, for each kind of area."""
    patients: int
    improved: int
    measure: str
    aucs: tuple[float, float]
    """For each model, the chance that an area of tumour gets more than a healthy one."""

    @classmethod
    def of_cellularity(cls, bags: Sequence[Bag], old: NDArray[np.float64], new: NDArray[np.float64]) -> Self:
        percents = np.array([bag.percent for bag in bags])
        return cls._of(bags, old, new, np.abs([old - percents, new - percents]), _POINTS)

    @classmethod
    def of_malignancy(cls, bags: Sequence[Bag], old: NDArray[np.float64], new: NDArray[np.float64]) -> Self:
        """`old` and `new` go from 0 to 1. The error is squared, since a plain one would reward false certainty."""
        truth = np.array([bag.is_malignant for bag in bags])
        return cls._of(bags, old, new, 100 * np.square([old - truth, new - truth]), _BRIER)

    @classmethod
    def _of(
        cls,
        bags: Sequence[Bag],
        old: NDArray[np.float64],
        new: NDArray[np.float64],
        errors: NDArray[np.float64],
        measure: str,
    ) -> Self:
        groups = np.array([bag.group for bag in bags])
        percents = np.array([bag.percent for bag in bags])
        weights = importance(bags)

        def mean(rows: NDArray[np.bool_]) -> tuple[float, float]:
            before, after = np.average(errors[:, rows], axis=1, weights=weights[rows]).tolist()
            return before, after

        kinds = {"Healthy areas": percents == 0, "Areas of tumour": percents > 0, "Both": percents >= 0}
        each = [mean(groups == group) for group in np.unique(groups)]
        aucs = (float(roc_auc_score(percents > 0, old)), float(roc_auc_score(percents > 0, new)))
        by_kind = {kind: mean(rows) for kind, rows in kinds.items()}
        return cls(by_kind, len(each), sum(before > after for before, after in each), measure, aucs)

    @property
    def is_better(self) -> bool:
        return self._shortfall is None

    @property
    def _shortfall(self) -> str | None:
        before, after = self.errors["Both"]
        if before - after < _LEAST_GAIN:
            return "its mean error did not fall by a point"
        # A judge gains on the few that it had wrong, so most patients need not improve.
        if self.measure == _BRIER:
            return "its AUC fell" if self.aucs[1] < self.aucs[0] else None
        return None if 2 * self.improved > self.patients else "it did not gain on most patients"

    def text(self) -> str:
        rows = [[kind, f"{before:.1f}", f"{after:.1f}"] for kind, (before, after) in self.errors.items()]
        rows.append(["AUC of tumour against healthy", *(f"{auc:.3f}" for auc in self.aucs)])
        tally = f"Its error fell on {self.improved} of {self.patients} held-out patient{'s' * (self.patients > 1)}."
        verdict = f"The new model is no better than the old, since {self._shortfall}. {tally}"
        if self.is_better:
            is_sure = self.patients >= _ENOUGH_PATIENTS
            verdict = f"The new model {'is' if is_sure else 'may be'} better on these areas. {tally}"
            if not is_sure:
                verdict += " That is too few to be sure."
            worse = (kind for kind, (before, after) in self.errors.items() if after - before >= _LEAST_GAIN)
            verdict += "".join(f" It is worse on {kind.lower()}." for kind in worse)
            verdict += " If these were chosen where the old model was wrong, check both on other data too."
        return f"{markdown_table([[self.measure, 'Old model', 'New model'], *rows])}\n\n{verdict}"
