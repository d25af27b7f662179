"""How far a faster precision's answers may lie from the reference's. The gate and each slide's audit share these."""

import math

import numpy as np

from dbx_edge.runtime.bundle import GateFigures
from dbx_edge.runtime.scoring.fusion import CLEAR_MARGIN, Answers, margins

CLEAR_AGREEMENT = 0.99
AGREEMENT = 0.95
PROBABILITY_DIFFERENCE = 0.02
CELLULARITY_SHIFT = 1.0
TILE_ERROR, FAR_TILE, FAR_TILES = 1.0, 5.0, 0.01
"""For a model that finds cells: a tile's cellularity may differ by 1 point on average, and by over 5 in 1% of them."""


def compare(ours: Answers, exact: Answers, by_tile: bool) -> GateFigures:
    """`by_tile` says that each tile's cellularity is measured, and is judged too."""
    fast, slow = ours.probabilities, exact.probabilities
    clear, same = margins(slow) >= CLEAR_MARGIN, fast.argmax(axis=1) == slow.argmax(axis=1)
    shifts = None if ours.cellularity is None or exact.cellularity is None else ours.cellularity - exact.cellularity
    distances = np.abs(shifts) if by_tile and shifts is not None else None
    return GateFigures(
        tiles=len(slow),
        clear_tiles=int(clear.sum()),
        centred_errors={},
        clear_agreement=float(same[clear].mean()) if clear.any() else None,
        agreement=float(same.mean()),
        probability_difference=finite(float(np.abs(fast - slow).mean())),
        cellularity_shift=None if shifts is None else finite(float(shifts.mean())),
        tile_error=None if distances is None else finite(float(distances.mean())),
        far_tiles=None if distances is None else float(np.mean(distances > FAR_TILE)),
    )


def probability_faults(figures: GateFigures) -> list[str]:
    difference = figures.probability_difference or 0
    return [f"probabilities differ by {difference:.3f}, above {PROBABILITY_DIFFERENCE}"] * (
        difference > PROBABILITY_DIFFERENCE
    )


def answer_faults(figures: GateFigures) -> list[str]:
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
    if (figures.tile_error or 0) > TILE_ERROR:
        faults.append(
            f"a tile's cellularity differs by {figures.tile_error:.2f} points on average, above {TILE_ERROR:g}"
        )
    if (figures.far_tiles or 0) > FAR_TILES:
        faults.append(f"{figures.far_tiles:.1%} of tiles differ by over {FAR_TILE:g} points, above {FAR_TILES:.0%}")
    return faults


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
