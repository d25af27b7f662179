"""The gate's limits, and its verdict on a path's outputs."""

import math
from collections.abc import Sequence

import numpy as np

from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import GateFigures, GateRecord, Manifest, VariantName, Verdict
from dbx_edge.runtime.execution import centred_errors, graph_faults
from dbx_edge.runtime.kinds import CLEAR_MARGIN, FAR_TILE, Kinds, margins
from dbx_edge.runtime.scoring import agreement

MIN_TILES = 32
MIN_CLEAR_TILES = 300
MIN_TILES_IN_A_CLASS = 20


def verdict_on(
    manifest: Manifest,
    variant: VariantName,
    candidate: Digest,
    reference: Digest,
    real: bool,
    other_faults: Sequence[str] = (),
) -> tuple[Verdict, tuple[str, ...], GateFigures]:
    """Compare a path's outputs with FP32's on the same tiles. The reasons explain any verdict but a pass."""
    kinds = Kinds(manifest)
    exact = reference.answers
    with np.errstate(invalid="ignore", over="ignore"):
        figures = agreement.compare(candidate.answers, exact, kinds)
        errors = centred_errors(manifest, candidate.values, reference.values)
    centred = {name: agreement.finite(error) for name, error in errors.items()}
    figures = figures.model_copy(update={"centred_errors": centred})
    clear = exact.probabilities[margins(exact.probabilities) >= CLEAR_MARGIN]
    faults = [
        *graph_faults(manifest, variant, candidate.values, reference.values),
        *other_faults,
        *agreement.probability_faults(figures),
    ]
    if figures.tiles < MIN_TILES:
        faults.append(f"{figures.tiles} tiles are too few to judge; it takes {MIN_TILES}")
    unproven = reasons_unproven(clear, figures.tiles) if real else ["the tiles are phantoms"]
    # The shares of tiles that keep their class mean little among few or doubtful tiles. A kind's limits always hold.
    faults += kinds.faults(figures) if unproven else agreement.answer_faults(kinds, figures)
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
    of_kinds = "".join(f"  {name} {show(value, '.4g')}\n" for name, value in (figures.model_extra or {}).items())
    return (
        f"{record.path}: {record.verdict}{reasons}\n"
        f"  same class on {show(figures.agreement, '.1%')} of {figures.tiles} {record.data} tiles, and on "
        f"{show(figures.clear_agreement, '.1%')} of the {figures.clear_tiles} clear ones\n"
        f"  probability difference {show(figures.probability_difference, '.4f')}, "
        f"cellularity shift {show(figures.cellularity_shift, '+.2f')}, centred error: {errors}\n"
        f"{each_tile}{of_kinds}  {record.ms_per_tile:,.1f} ms a tile"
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
