"""Fits a new head on a student's features, to what its teacher has said of some of this slide's tiles."""

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats

_PENALTIES = (0.3, 3.0, 30.0, 300.0, 1e5)
_FARTHEST = 6.0
"""In deviations. A tile unlike any in the sample is not extrapolated to without end."""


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
    for _ in range(8):
        gains = (teachers.mean(axis=0) + 1e-6) / (probabilities[known].mean(axis=0) + 1e-6)
        probabilities = _probabilities(probabilities * gains)
    return probabilities


def _probabilities(values: NDArray[np.floating]) -> Floats:
    positive = np.maximum(values, 1e-6)
    return np.asarray(positive / positive.sum(axis=1, keepdims=True), np.float32)
