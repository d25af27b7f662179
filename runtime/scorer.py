"""Turns tiles into probabilities on a loaded backend, for files and streams alike."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Protocol

import numpy as np

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.backends.contract import Backend
from dbx_edge.runtime.errors import InputError, NotFiniteError
from dbx_edge.runtime.fusion import fuse
from dbx_edge.runtime.manifest import ExecutionPath, Manifest
from dbx_edge.runtime.pipeline import Key, infer

Deliver = Callable[[Sequence[int], Floats], None]


class Scoring(Protocol):
    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """Deliver each batch's indices and probabilities, until the tiles run out."""


class Scores:
    """Probabilities by tile index, gathered in any order."""

    def __init__(self, classes: int) -> None:
        self._indices: list[int] = []
        self._rows = [np.empty((0, classes), np.float32)]

    def __len__(self) -> int:
        return len(self._indices)

    def add(self, indices: Sequence[int], probabilities: Floats) -> None:
        self._indices.extend(indices)
        self._rows.append(probabilities)

    def in_order(self) -> tuple[tuple[int, ...], Floats]:
        """Of a tile that was scored twice, the later answer holds."""
        indices, rows = np.unique(np.array(self._indices[::-1], np.intp), return_index=True)
        return tuple(indices.tolist()), np.concatenate(self._rows)[::-1][rows]


class Scorer:
    """Owns the backend. Callers on several threads take turns."""

    def __init__(self, manifest: Manifest, path: ExecutionPath, backend: Backend) -> None:
        self.batch_size = backend.batch_size
        self._fusion, self._path, self._backend = manifest.fusion, path, backend
        # Re-entrant, so that a scan's callback may score tiles of its own.
        self._turn = threading.RLock()
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise InputError("This Analyzer is closed. Make a new one.")

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        with closing(self.batches(tiles)) as batches:
            for indices, probabilities in batches:
                deliver(indices, probabilities)

    def batches(self, tiles: Iterable[tuple[Key, Pixels]]) -> Generator[tuple[Sequence[Key], Floats], None, None]:
        """Each batch's keys and probabilities. The turn lasts until the generator is closed."""
        with self._turn:
            self.check_open()
            with closing(infer(self._backend, tiles, self._fusion.graphs)) as batches:
                for keys, outputs in batches:
                    if not all(np.isfinite(logits).all() for logits in outputs.values()):
                        raise NotFiniteError(
                            f"{self._path} gave infinite or NaN values, so scoring was stopped. "
                            "Run again with --precision fp32."
                        )
                    yield keys, fuse(self._fusion, outputs)

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._backend.close()
