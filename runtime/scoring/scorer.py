"""Turns tiles into answers on a loaded backend, for files and streams alike."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Protocol

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import ExecutionPath, Manifest
from dbx_edge.runtime.errors import InputError, NotFiniteError
from dbx_edge.runtime.execution import Backend, Key, infer
from dbx_edge.runtime.scoring.fusion import Answers, fuse

Deliver = Callable[[Sequence[int], Answers], None]


class Scoring(Protocol):
    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """Deliver each batch's indices and answers, until the tiles run out."""


class Scorer:
    """Owns the backend. Callers on several threads take turns."""

    def __init__(self, manifest: Manifest, path: ExecutionPath, backend: Backend) -> None:
        self.batch_size = backend.batch_size
        self._manifest, self._path, self._backend = manifest, path, backend
        # Re-entrant, so that a scan's callback may score tiles of its own.
        self._turn = threading.RLock()
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise InputError("This Analyzer is closed. Make a new one.")

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        with closing(self.batches(tiles)) as batches:
            for indices, answers in batches:
                deliver(indices, answers)

    def batches(self, tiles: Iterable[tuple[Key, Pixels]]) -> Generator[tuple[Sequence[Key], Answers], None, None]:
        """Each batch's keys and answers. The turn lasts until the generator is closed."""
        with self._turn:
            self.check_open()
            with closing(infer(self._backend, tiles, self._manifest.fusion.graphs)) as batches:
                for keys, outputs in batches:
                    if not all(np.isfinite(logits).all() for logits in outputs.values()):
                        raise NotFiniteError(
                            f"{self._path} gave infinite or NaN values, so scoring was stopped. "
                            "Run again with --precision fp32."
                        )
                    yield keys, fuse(self._manifest, outputs)

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._backend.close()
