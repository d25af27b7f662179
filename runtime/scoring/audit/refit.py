"""Fits a new head on a student's features, to what its teacher has said of some of this slide's tiles."""

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, softmax
from dbx_edge.runtime.kinds import Answers, cellularity
from dbx_edge.runtime.scoring.audit.ledger import Ledger
from dbx_edge.runtime.scoring.audit.record import AuditedSlide

_PENALTIES = (0.3, 3.0, 30.0, 300.0, 1e5)
_ROUNDS = 8
_FARTHEST = 6.0
"""In deviations. A tile unlike any in the sample is not extrapolated to without end."""


def refit_student(ledger: Ledger, slide: AuditedSlide) -> None:
    """The student's tiles get the new head's answers, and those of the sample the reference's."""
    student = ledger.models.student
    own = np.flatnonzero(ledger.is_estimated)
    if student is None or not len(own):
        return
    classes = ledger.models.manifest.classes
    known = ledger.is_known[own]
    teachers = ledger.exact.all.probabilities[own[known]]
    features = np.stack([ledger.student_features[index] for index in own.tolist()])
    fitted = refit(features, features[:, : len(classes)] * student.shares_classes, known, teachers)
    if not ledger.models.manifest.has_cellularity and known.any():
        fitted = with_class_counts(fitted, known, np.bincount(teachers.argmax(axis=1), minlength=len(classes)))
    estimates = Answers(fitted, cellularity(classes, fitted))
    ledger.estimates.put(own, estimates)
    slide.revise(own, estimates)
    slide.revise(own[known], ledger.exact.all.rows(own[known]))


def is_no_better_than_guessing(ledger: Ledger) -> bool:
    """The fit's noise then decides the sample's classes, and they say nothing of the other tiles' errors."""
    exact = ledger.exact.all.probabilities[ledger.is_checked].argmax(axis=1)
    estimated = ledger.estimates.all.probabilities[ledger.is_checked].argmax(axis=1)
    return bool(np.sum(exact == estimated) < np.bincount(exact, minlength=1).max())


def with_class_counts(probabilities: Floats, known: NDArray[np.bool_], counts: NDArray[np.int64]) -> Floats:
    """Weights the classes until each is the likeliest in so many `known` tiles. A fit favours the common ones."""
    logits = np.log(probabilities.astype(np.float64))
    for _ in range(_ROUNDS):
        for own, count in enumerate(counts.tolist()):
            leads = np.sort(logits[known, own] - np.delete(logits[known], own, axis=1).max(axis=1))[::-1]
            if np.sum(leads > 0) != count:
                around = np.concatenate([leads[:1] + 0.1, leads, leads[-1:] - 0.1])[count : count + 2]
                logits[:, own] -= around.mean()
    return softmax(logits.astype(np.float32))


def refit(features: Floats, start: Floats, known: NDArray[np.bool_], teachers: Floats) -> Floats:
    """Probabilities for each tile, by ridge regression from `start`. `teachers` are those of the `known` ones.

    Each known tile gets what a fit without it would give, so its error is like that of the others.
    """
    if len(teachers) < 2:
        return _probabilities(start + np.float32(1e-6))
    scaled = np.clip((features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6), -_FARTHEST, _FARTHEST)
    scaled = (scaled - scaled[known].mean(axis=0)).astype(np.float64)
    targets = teachers - start[known].astype(np.float64)
    level = targets.mean(axis=0)
    strengths, axes = np.linalg.eigh(scaled[known].T @ scaled[known])
    turned = scaled[known] @ axes

    def fit(penalty: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        shrunk = turned / (strengths + penalty)
        weights = shrunk.T @ (targets - level)
        leverage = (shrunk * turned).sum(axis=1, keepdims=True) + 1 / len(targets)
        return axes @ weights, (targets - level - turned @ weights) / np.maximum(1 - leverage, 1e-6)

    weights, misses = min(map(fit, _PENALTIES), key=lambda found: float(np.square(found[1]).sum()))
    fitted = start + level + scaled @ weights
    fitted[known] = teachers - misses
    # Clipping shifts each class's mean, so the classes are weighted until the known tiles have the teacher's again.
    probabilities = _probabilities(fitted)
    for _ in range(_ROUNDS):
        gains = (teachers.mean(axis=0) + 1e-6) / (probabilities[known].mean(axis=0) + 1e-6)
        probabilities = _probabilities(probabilities * gains)
    return probabilities


def _probabilities(values: NDArray[np.floating]) -> Floats:
    positive = np.maximum(values, 1e-6)
    return np.asarray(positive / positive.sum(axis=1, keepdims=True), np.float32)
