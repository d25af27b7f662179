"""Turns tiles into answers on a loaded backend, for files and streams alike."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from typing import Protocol

import numpy as np

from dbx_edge.runtime.arrays import Outputs, Pixels
from dbx_edge.runtime.bundle import Bundle, ExecutionPath
from dbx_edge.runtime.errors import InputError, NotFiniteError
from dbx_edge.runtime.execution import Backend, Key, SecondLook, infer, infer_twice, profiles
from dbx_edge.runtime.kinds import Answers, Kinds
from dbx_edge.runtime.system import Turn, reuse_freed_batches

Deliver = Callable[[Sequence[int], Answers], None]


class Score(Protocol):
    def __call__(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None: ...


class Scorer:
    """Owns the backend. Callers on several threads take turns."""

    def __init__(self, bundle: Bundle, path: ExecutionPath, backend: Backend, beside: "Scorer | None" = None) -> None:
        """Models that feed one another take their turns together, or two threads could each wait for the other."""
        self.batch_size = backend.batch_size
        self.kinds = Kinds(bundle.manifest)
        self._manifest = bundle.manifest
        self._path = path
        self._backend = backend
        self._argument = bundle.argument
        # Re-entrant, so that a scan's callback may score tiles of its own.
        self._turn: Turn = beside._turn if beside else Turn()
        self._closed = False
        reuse_freed_batches()

    def check_open(self) -> None:
        if self._closed:
            raise InputError("This Analyzer is closed. Make a new one.")

    def lent(self) -> AbstractContextManager[None]:
        """For a caller that must wait between two tiles. Other threads may score meanwhile."""
        return self._turn.lent()

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver, embeds: bool = False) -> None:
        with closing(self.batches(tiles, embeds)) as batches:
            for indices, answers in batches:
                deliver(indices, answers)

    def batches(
        self, tiles: Iterable[tuple[Key, Pixels]], embeds: bool = False
    ) -> Generator[tuple[Sequence[Key], Answers], None, None]:
        with closing(self.outputs(tiles, embeds)) as batches:
            for keys, outputs in batches:
                yield keys, self.kinds.read(outputs, embeds)

    def outputs(
        self, tiles: Iterable[tuple[Key, Pixels]], embeds: bool = False
    ) -> Generator[tuple[Sequence[Key], Outputs], None, None]:
        """Each batch's keys, and what the graphs gave. The turn lasts until the generator is closed."""
        with self._turn:
            self.check_open()
            with closing(self._infer(tiles, self.kinds.wanted(embeds))) as batches:
                for keys, outputs in batches:
                    if not all(np.isfinite(values).all() for values in outputs.values()):
                        raise NotFiniteError(
                            f"{self._path} gave infinite or NaN values, so scoring was stopped. {self._remedy()}"
                        )
                    yield keys, outputs

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._backend.close()

    def _infer(
        self, tiles: Iterable[tuple[Key, Pixels]], wanted: Sequence[str]
    ) -> Generator[tuple[Sequence[Key], Outputs], None, None]:
        kind = self.kinds.second_look
        if kind is None:
            return infer(self._backend, tiles, wanted)
        later = {output.name for output in kind.outputs}
        first = [name for name in wanted if name not in later]
        return infer_twice(self._backend, tiles, first, SecondLook(kind.outputs, kind.chosen_tiles, kind.second_view))

    def _remedy(self) -> str:
        if self._path.precision == "fp32":
            return "Check the model with dbx-run --check, and export it again."
        if self._path.backend == "tensorrt" and not any(held.variant == "fp32" for held in self._manifest.engines):
            card = self._path.device if self._path.device in profiles() else "cuda:0"
            build = f"dbx-export {self._argument} --device {card} --precision fp32 -o NEW_BUNDLE"
            return f"Build FP32 engines with `{build}`, and run that bundle with --precision fp32."
        return "Run again with --precision fp32."
