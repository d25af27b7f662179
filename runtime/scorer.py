"""Turns tiles into answers on a loaded backend, for files and streams alike."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Protocol

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.backends.contract import Backend
from dbx_edge.runtime.cell_maps import Cells
from dbx_edge.runtime.errors import InputError, NotFiniteError
from dbx_edge.runtime.fusion import Answers, cellularity, fuse
from dbx_edge.runtime.manifest import ExecutionPath, Manifest
from dbx_edge.runtime.pipeline import Key, infer
from dbx_edge.runtime.schema import TileClass

Deliver = Callable[[Sequence[int], Answers], None]


class Scoring(Protocol):
    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """Deliver each batch's indices and answers, until the tiles run out."""


class Scores:
    """Answers by tile index, gathered in any order. Of a tile that was scored twice, the later answer holds."""

    def __init__(self, classes: Sequence[TileClass]) -> None:
        self._indices: list[int] = []
        self._probabilities = [np.empty((0, len(classes)), np.float32)]
        self._percents = None if cellularity(classes, self._probabilities[0]) is None else [np.empty(0, np.float32)]
        self.cells: dict[int, Cells] = {}

    def __len__(self) -> int:
        return len(self._indices)

    def add(self, indices: Sequence[int], answers: Answers) -> None:
        self._indices.extend(indices)
        self._probabilities.append(answers.probabilities.copy())
        if self._percents is not None and answers.cellularity is not None:
            self._percents.append(answers.cellularity.copy())
        if answers.cells is not None:
            self.cells.update(zip(indices, answers.cells, strict=True))

    def in_order(self) -> tuple[tuple[int, ...], Answers]:
        """The tiles and their answers, without the cells."""
        indices, rows = np.unique(np.array(self._indices[::-1], np.intp), return_index=True)
        percents = None if self._percents is None else np.concatenate(self._percents)[::-1][rows]
        return tuple(indices.tolist()), Answers(np.concatenate(self._probabilities)[::-1][rows], percents)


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
