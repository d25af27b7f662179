"""What the gate keeps of a path's outputs. Whole maps of 800 tiles would take gigabytes."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices, Outputs
from dbx_edge.runtime.kinds import Answers, Kinds

KEPT_VALUES = 16_384
"""Of one output for one tile."""


@dataclass(frozen=True, eq=False)
class Digest:
    answers: Answers
    """From the whole outputs."""
    values: Outputs
    """For the centred error: each output, or of a large one the same seeded sample of places in every tile."""

    @classmethod
    def of(cls, kinds: Kinds, batches: Iterable[Outputs]) -> "Digest":
        answers = []
        values = []
        for outputs in batches:
            with np.errstate(invalid="ignore", over="ignore"):
                answers.append(kinds.read(outputs))
                values.append({name: _thinned(own) for name, own in outputs.items()})
        joined = {field.name: _joined([getattr(own, field.name) for own in answers]) for field in fields(Answers)}
        return cls(Answers(**joined), _joined(values))


def _thinned(output: Floats) -> Floats:
    """The sample has the whole's norm, on average, and is not finite where the whole is not."""
    rows = output.reshape(len(output), -1)
    size = rows.shape[1]
    if size <= KEPT_VALUES:
        return rows
    kept = rows.take(_places(size), axis=1) * np.float32(math.sqrt(size / KEPT_VALUES))
    kept[~np.isfinite(rows).all(axis=1)] = np.nan
    return kept


@functools.cache
def _places(size: int) -> Indices:
    return np.sort(np.random.default_rng(0).choice(size, KEPT_VALUES, replace=False))


def _joined(parts: Sequence[Any]) -> Any:
    """One field of several batches, as one."""
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, Mapping):
        return {name: _joined([part[name] for part in parts]) for name in first}
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    return [row for part in parts for row in part]
