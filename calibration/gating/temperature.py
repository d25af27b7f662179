"""Temperature scaling: one divisor of the logits that makes the probabilities honest."""

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, softmax

# Held-out labels that are all called right would drive it to 0, and magnify every rounding error.
TEMPERATURES = np.geomspace(0.5, 20, 400)


def fit_temperature(logits: Floats, labels: NDArray[np.int64]) -> float:
    """The temperature under which held-out labels are most likely, to within 1%."""

    def loss(temperature: float) -> float:
        likelihood = softmax(logits / np.float32(temperature))[np.arange(len(labels)), labels]
        return float(-np.log(np.maximum(likelihood, 1e-30)).mean())

    best: float = min(map(float, TEMPERATURES), key=loss)
    return round(best, 3)
