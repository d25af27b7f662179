"""The gate's limits, and its verdict on a path's outputs."""

import math
from collections.abc import Sequence

import numpy as np

from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import GateFigures, GateRecord, Manifest, VariantName, Verdict
from dbx_edge.runtime.execution import centred_errors, graph_faults
from dbx_edge.runtime.kinds import CLEAR_MARGIN, FAR_TILE, Answers, Kinds, margins
from dbx_edge.runtime.scoring import agreement

MIN_TILES = 32
MIN_CLEAR_TILES = 300
MIN_TILES_IN_A_CLASS = 20
MIN_TILES_WITH_CELLS = 20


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
    faults = [
        *graph_faults(manifest, variant, candidate.values, reference.values),
        *other_faults,
        *agreement.probability_faults(figures),
    ]
    if figures.tiles < MIN_TILES:
        faults.append(f"{figures.tiles} tiles are too few to judge; it takes {MIN_TILES}")
    unproven = reasons_unproven(manifest, exact) if real else ["the tiles are phantoms"]
    # The shares of tiles that keep their class mean little among few or doubtful tiles. A kind's limits always hold.
    faults += kinds.faults(figures) if unproven else agreement.answer_faults(kinds, figures)
    verdict: Verdict = "failed" if faults else "inconclusive" if unproven else "passed"
    return verdict, tuple(faults or unproven), figures


def show(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def describe(record: GateRecord, manifest: Manifest) -> str:
    reasons = f" ({'; '.join(record.reasons)})" if record.reasons else ""
    errors = ", ".join(f"{name} {show(error, '.3f')}" for name, error in record.figures.centred_errors.items())
    lines = [
        *describe_answers(record.figures, manifest),
        f"centred error on {record.figures.tiles} {record.data} tiles: {errors}",
        f"{record.ms_per_tile:,.1f} ms a tile",
    ]
    return "\n  ".join([f"{record.path}: {record.verdict}{reasons}", *lines])


def describe_answers(figures: GateFigures, manifest: Manifest) -> list[str]:
    """A line for each thing that this model's answers are compared by."""
    kinds = Kinds(manifest)
    lines = []
    if manifest.has_classes:
        shift = f", cellularity shift {show(figures.cellularity_shift, '+.2f')}" if manifest.has_cellularity else ""
        lines += [
            f"same {'largest ' if kinds.gives_shares else ''}class on {show(figures.agreement, '.1%')} of the tiles, "
            f"and on {show(figures.clear_agreement, '.1%')} of the {figures.clear_tiles} clear ones",
            f"{'share' if kinds.gives_shares else 'probability'} difference "
            f"{show(figures.probability_difference, '.4f')}{shift}",
        ]
    if figures.tile_error is not None:
        lines.append(
            f"a tile's cellularity differs by {figures.tile_error:.2f} points on average, "
            f"and by over {FAR_TILE:g} on {show(figures.far_tiles, '.1%')} of them"
        )
    return lines + [f"{title} {text}" for title, text in kinds.described(figures).items()]


def reasons_unproven(manifest: Manifest, exact: Answers) -> list[str]:
    """Why tiles with these answers cannot prove that answers are kept."""
    probabilities = exact.probabilities
    kinds = Kinds(manifest)
    if manifest.has_classes and not kinds.gives_shares:
        found = _unproven_classes(probabilities)
    else:
        found = []
        if len(probabilities) < MIN_CLEAR_TILES:
            found.append(f"there are only {len(probabilities)} tiles, and it takes {MIN_CLEAR_TILES}")
    for name, labels in exact.labels.items():
        # A class of a map, such as nuclei, may never be a tile's largest.
        tiles_with_class = np.bincount(np.concatenate([np.flatnonzero(np.bincount(own.ravel())) for own in labels]))
        if np.sum(tiles_with_class >= MIN_TILES_IN_A_CLASS) < 2:
            found.append(f"fewer than two classes of the map {name} occur in {MIN_TILES_IN_A_CLASS} tiles")
    is_judged_by_f = bool(kinds.cell_classes) and not kinds.knows_tumour_cells
    if is_judged_by_f and sum(len(cells) > 0 for cells in exact.cells or ()) < MIN_TILES_WITH_CELLS:
        found.append(f"fewer than {MIN_TILES_WITH_CELLS} tiles have a cell")
    return found


def _unproven_classes(probabilities: Floats) -> list[str]:
    clear = probabilities[margins(probabilities) >= CLEAR_MARGIN]
    needed = max(MIN_CLEAR_TILES, math.ceil(len(probabilities) / 2))
    found = []
    if len(clear) < needed:
        found.append(f"only {len(clear)} tiles are clear, and it takes {needed}")
    if np.sum(np.bincount(clear.argmax(axis=1)) >= MIN_TILES_IN_A_CLASS) < 2:
        found.append(f"fewer than two classes have {MIN_TILES_IN_A_CLASS} clear tiles")
    return found
