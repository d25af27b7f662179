"""Finds the tiles on which a path lies furthest from FP32."""

from dataclasses import dataclass

import numpy as np

from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.calibration.tiles.sample import Place, Sample
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.execution import CENTRED_ERROR_LIMIT
from dbx_edge.runtime.kinds import FAR_TILE, PROBABILITY_DIFFERENCE, Answers
from dbx_edge.runtime.slides import fingerprint

_COUNT = 5


@dataclass(frozen=True)
class TileFault:
    place: Place
    change: str


def worst_tiles(manifest: Manifest, sample: Sample, candidate: Digest, reference: Digest) -> list[TileFault]:
    """The worst first, by how far each goes towards the gate's limits. Phantoms have no place, and give none."""
    fast = candidate.answers
    exact = reference.answers
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        errors = np.max([_errors(candidate.values[name], own) for name, own in reference.values.items()], axis=0)
        distances = errors / CENTRED_ERROR_LIMIT["int8"]
        distances += np.abs(fast.probabilities - exact.probabilities).mean(axis=1) / PROBABILITY_DIFFERENCE
        if fast.cellularity is not None and exact.cellularity is not None:
            distances += np.abs(fast.cellularity - exact.cellularity) / FAR_TILE
    faults = []
    for row in np.argsort(-np.nan_to_num(distances, nan=np.inf))[:_COUNT].tolist():
        place = sample.places.get(fingerprint(sample.gate[row]))
        if place:
            faults.append(TileFault(place, _change(manifest, fast, exact, row, float(errors[row]))))
    return faults


def _errors(candidate: Floats, reference: Floats) -> Floats:
    """Each tile's error in one output, against how much that output varies between tiles."""
    spread = max(float(np.sqrt(reference.var(axis=0).sum())), np.finfo(np.float32).tiny)
    return np.asarray(np.linalg.norm(candidate - reference, axis=1) / spread)


def _change(manifest: Manifest, fast: Answers, exact: Answers, row: int, error: float) -> str:
    if not np.isfinite(error):
        return "infinite or NaN values"
    changes = []
    if manifest.has_classes:
        top = int(exact.probabilities[row].argmax())
        name = manifest.classes[top].name
        changes.append(f"{name} {exact.probabilities[row, top]:.2f} became {fast.probabilities[row, top]:.2f}")
    if fast.cellularity is not None and exact.cellularity is not None:
        changes.append(f"cellularity {exact.cellularity[row]:.0f}% became {fast.cellularity[row]:.0f}%")
    if fast.cells is not None and exact.cells is not None:
        changes.append(f"cells {len(exact.cells[row])} became {len(fast.cells[row])}")
    return ", ".join([*changes, f"centred error {error:.2f}"])
