"""The two checks that the gate and the self-test share: finite values, and each encoder's centred error."""

import math
from collections.abc import Sequence

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.bundle import TILES, Manifest, VariantName

CENTRED_ERROR_LIMIT: dict[VariantName, float] = {"fp32": 0.15, "fp16": 0.15, "int8": 0.35}


def centred_error(candidate: Floats, reference: Floats) -> float:
    """The error relative to how much the reference varies between tiles. A constant output scores 1 or more."""
    return _over_all([(candidate, reference)])


def centred_errors(manifest: Manifest, candidate: Outputs, reference: Outputs) -> dict[str, float]:
    """Of each graph that takes tiles, over all its outputs."""
    return {
        graph.name: _over_all([(candidate[name], reference[name]) for name in graph.output_names])
        for graph in manifest.graphs
        if graph.source == TILES
    }


def graph_faults(manifest: Manifest, variant: VariantName, candidate: Outputs, reference: Outputs) -> list[str]:
    broken = [name for name, values in candidate.items() if not np.isfinite(values).all()]
    if broken:
        return [f"the output {name} has infinite or NaN values" for name in broken]
    limit = CENTRED_ERROR_LIMIT[variant]
    return [
        f"the {name} graph's centred error is {error:.2f}, above {limit}"
        for name, error in centred_errors(manifest, candidate, reference).items()
        if not error <= limit
    ]


def _over_all(pairs: Sequence[tuple[Floats, Floats]]) -> float:
    """A tile at a time, since a copy of many maps in double precision would be large."""
    error = 0.0
    spread = 0.0
    for candidate, reference in pairs:
        mean = reference.mean(axis=0, dtype=np.float64)
        for fast, exact in zip(candidate, reference, strict=True):
            error += float(np.square(np.subtract(fast, exact, dtype=np.float64)).sum())
            spread += float(np.square(exact - mean).sum())
    if spread == 0:
        return 0.0 if error == 0 else math.inf
    return math.sqrt(error / spread)
