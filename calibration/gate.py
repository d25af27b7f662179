"""The gate's limits, and its verdict on a path's outputs."""

import math
from collections.abc import Sequence

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.bundle import GateFigures, GateRecord, Manifest, VariantName, Verdict
from dbx_edge.runtime.execution import centred_errors, graph_faults
from dbx_edge.runtime.scoring import CLEAR_MARGIN, fuse, margins

CLEAR_AGREEMENT = 0.99
AGREEMENT = 0.95
PROBABILITY_DIFFERENCE = 0.02
CELLULARITY_SHIFT = 1.0
TILE_ERROR, FAR_TILE, FAR_TILES = 1.0, 5.0, 0.01
"""For a model that finds cells: a tile's cellularity may differ by 1 point on average, and by over 5 in 1% of them."""

MIN_TILES = 32
MIN_CLEAR_TILES = 300
MIN_TILES_IN_A_CLASS = 20


def verdict_on(
    manifest: Manifest,
    variant: VariantName,
    candidate: Outputs,
    reference: Outputs,
    real: bool,
    other_faults: Sequence[str] = (),
) -> tuple[Verdict, tuple[str, ...], GateFigures]:
    """Compare a path's outputs with FP32's on the same tiles. The reasons explain any verdict but a pass."""
    with np.errstate(invalid="ignore", over="ignore"):
        ours, exact = fuse(manifest, candidate), fuse(manifest, reference)
        errors = centred_errors(manifest, candidate, reference)
    fast, slow = ours.probabilities, exact.probabilities
    clear = margins(slow) >= CLEAR_MARGIN
    same = fast.argmax(axis=1) == slow.argmax(axis=1)
    shifts = None if ours.cellularity is None or exact.cellularity is None else ours.cellularity - exact.cellularity
    distances = np.abs(shifts) if manifest.finds_cells and shifts is not None else None
    figures = GateFigures(
        tiles=len(slow),
        clear_tiles=int(clear.sum()),
        centred_errors={name: _finite(error) for name, error in errors.items()},
        clear_agreement=float(same[clear].mean()) if clear.any() else None,
        agreement=float(same.mean()),
        probability_difference=_finite(float(np.abs(fast - slow).mean())),
        cellularity_shift=None if shifts is None else _finite(float(shifts.mean())),
        tile_error=None if distances is None else _finite(float(distances.mean())),
        far_tiles=None if distances is None else float(np.mean(distances > FAR_TILE)),
    )
    faults = [*graph_faults(manifest, variant, candidate, reference), *other_faults]
    if (figures.probability_difference or 0) > PROBABILITY_DIFFERENCE:
        faults.append(f"probabilities differ by {figures.probability_difference:.3f}, above {PROBABILITY_DIFFERENCE}")
    if figures.tiles < MIN_TILES:
        faults.append(f"{figures.tiles} tiles are too few to judge; it takes {MIN_TILES}")
    unproven = reasons_unproven(slow[clear], figures.tiles) if real else ["the tiles are phantoms"]
    if not unproven:
        faults += _answer_faults(figures)
    verdict: Verdict = "failed" if faults else "inconclusive" if unproven else "passed"
    return verdict, tuple(faults or unproven), figures


def show(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def describe(record: GateRecord) -> str:
    figures = record.figures
    errors = ", ".join(f"{name} {show(error, '.3f')}" for name, error in figures.centred_errors.items())
    reasons = f" ({'; '.join(record.reasons)})" if record.reasons else ""
    each_tile = (
        f"  a tile's cellularity differs by {figures.tile_error:.2f} points on average, "
        f"and by over {FAR_TILE:g} on {show(figures.far_tiles, '.1%')} of them\n"
        if figures.tile_error is not None
        else ""
    )
    return (
        f"{record.path}: {record.verdict}{reasons}\n"
        f"  same class on {show(figures.agreement, '.1%')} of {figures.tiles} {record.data} tiles, and on "
        f"{show(figures.clear_agreement, '.1%')} of the {figures.clear_tiles} clear ones\n"
        f"  probability difference {show(figures.probability_difference, '.4f')}, "
        f"cellularity shift {show(figures.cellularity_shift, '+.2f')}, centred error: {errors}\n"
        f"{each_tile}  {record.ms_per_tile:,.1f} ms a tile"
    )


def reasons_unproven(clear: Floats, tiles: int) -> list[str]:
    """Why these tiles cannot prove that the answers are kept."""
    found = []
    needed = max(MIN_CLEAR_TILES, math.ceil(tiles / 2))
    if len(clear) < needed:
        found.append(f"only {len(clear)} tiles are clear, and it takes {needed}")
    if np.sum(np.bincount(clear.argmax(axis=1)) >= MIN_TILES_IN_A_CLASS) < 2:
        found.append(f"fewer than two classes have {MIN_TILES_IN_A_CLASS} clear tiles")
    return found


def _answer_faults(figures: GateFigures) -> list[str]:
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


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
