"""How far a faster precision's answers lie from the reference's, and how far they may. The gate and audit share it."""

import math

import numpy as np

from dbx_edge.runtime.bundle import GateFigures
from dbx_edge.runtime.kinds import CLEAR_MARGIN, PROBABILITY_DIFFERENCE, Answers, Kinds, margins

CLEAR_AGREEMENT = 0.99
AGREEMENT = 0.95
CELLULARITY_SHIFT = 1.0


def compare(fast: Answers, exact: Answers, kinds: Kinds | None = None) -> GateFigures:
    """The figures that every model has, and those of its kinds of output."""
    differences = kinds.differences(fast, exact) if kinds else {}
    is_clear = margins(exact.probabilities) >= CLEAR_MARGIN
    is_same = fast.probabilities.argmax(axis=1) == exact.probabilities.argmax(axis=1)
    shift = None
    if fast.cellularity is not None and exact.cellularity is not None:
        shift = finite(float(np.mean(fast.cellularity - exact.cellularity)))
    return GateFigures(
        tiles=len(is_same),
        clear_tiles=int(is_clear.sum()),
        centred_errors={},
        clear_agreement=float(is_same[is_clear].mean()) if is_clear.any() else None,
        agreement=float(is_same.mean()),
        probability_difference=finite(float(np.abs(fast.probabilities - exact.probabilities).mean())),
        cellularity_shift=shift,
        **{name: finite(value) for name, value in differences.items()},
    )


def probability_faults(figures: GateFigures) -> list[str]:
    difference = figures.probability_difference or 0
    if difference <= PROBABILITY_DIFFERENCE:
        return []
    return [f"probabilities differ by {difference:.3f}, above {PROBABILITY_DIFFERENCE}"]


def answer_faults(kinds: Kinds, figures: GateFigures) -> list[str]:
    faults = [
        f"the class is kept on {kept:.1%} of {which} tiles, below {limit:.0%}"
        for which, kept, limit in (
            ("clear", figures.clear_agreement, CLEAR_AGREEMENT),
            ("all", figures.agreement, AGREEMENT),
        )
        if kept is not None and kept < limit
    ]
    if abs(figures.cellularity_shift or 0) > CELLULARITY_SHIFT:
        faults.append(
            f"mean cellularity shifts by {figures.cellularity_shift:+.2f} points, beyond {CELLULARITY_SHIFT:g}"
        )
    return faults + kinds.faults(figures)


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
