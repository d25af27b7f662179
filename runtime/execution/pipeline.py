"""Overlaps reading and inference, with a bound on what waits between them."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Outputs, Pixels, Tiles, stacked
from dbx_edge.runtime.bundle import Output
from dbx_edge.runtime.execution.backends.contract import IN_FLIGHT, Backend, Pending
from dbx_edge.runtime.progress import SILENT, Reporter

Key = TypeVar("Key")
Value = TypeVar("Value")


def read_ahead(
    read: Callable[[Key], Value], keys: Iterable[Key], threads: int, depth: int
) -> Generator[Value, None, None]:
    """Yield `read(key)` in order, while threads work at most `depth` keys ahead."""
    readers = ThreadPoolExecutor(threads, thread_name_prefix="dbx-reader")
    waiting: deque[Future[Value]] = deque()
    try:
        for key in keys:
            waiting.append(readers.submit(read, key))
            if len(waiting) >= depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        readers.shutdown(cancel_futures=True)


def infer(
    backend: Backend, tiles: Iterable[tuple[Key, Pixels]], wanted: Sequence[str], batch_size: int | None = None
) -> Generator[tuple[Sequence[Key], Outputs], None, None]:
    """Yield each batch's keys and outputs in order. The next batch is queued before one is waited for."""
    batches = _batches(tiles, batch_size or backend.batch_size)
    return _in_flight((keys, backend.submit(pixels, wanted)) for keys, pixels in batches)


@dataclass(frozen=True)
class SecondLook:
    """Some outputs, and the tiles that their graph is to see. The others get zeros."""

    outputs: Sequence[Output]
    chosen: Callable[[Outputs], NDArray[np.bool_]]
    """From the first graphs' outputs."""
    view: Callable[[Tiles], Tiles]
    """What it is shown of them."""


def infer_twice(
    backend: Backend, tiles: Iterable[tuple[Key, Pixels]], wanted: Sequence[str], second: SecondLook
) -> Generator[tuple[Sequence[Key], Outputs], None, None]:
    """As `infer`, with the second look's outputs beside the wanted ones."""
    names = [output.name for output in second.outputs]

    def second_look(pixels: Tiles, outputs: Outputs) -> Pending:
        rows = np.flatnonzero(second.chosen(outputs))
        pending = backend.submit(second.view(pixels[rows]), names) if len(rows) else None
        return _Joined(outputs, second.outputs, rows, pending)

    batches = _batches(tiles, backend.batch_size)
    with closing(_in_flight(((keys, pixels), backend.submit(pixels, wanted)) for keys, pixels in batches)) as seen:
        yield from _in_flight((keys, second_look(pixels, outputs)) for (keys, pixels), outputs in seen)


@dataclass(frozen=True)
class _Joined:
    first: Outputs
    outputs: Sequence[Output]
    rows: NDArray[np.int64]
    second: Pending | None

    def result(self) -> Outputs:
        tiles = len(next(iter(self.first.values())))
        values = {output.name: np.zeros((tiles, *output.shape), np.float32) for output in self.outputs}
        if self.second:
            for name, seen in self.second.result().items():
                values[name][self.rows] = seen
        return self.first | values

    def cancel(self) -> object:
        return self.second and self.second.cancel()


def _batches(tiles: Iterable[tuple[Key, Pixels]], size: int) -> Iterator[tuple[Sequence[Key], Tiles]]:
    source = iter(tiles)
    while batch := list(islice(source, size)):
        keys, pixels = zip(*batch, strict=True)
        yield keys, stacked(pixels)


def _in_flight(submissions: Iterable[tuple[Key, Pending]]) -> Generator[tuple[Key, Outputs], None, None]:
    """Each is submitted as it is drawn from `submissions`. Those that are left at the end are cancelled."""
    running: deque[tuple[Key, Pending]] = deque()
    try:
        for submission in submissions:
            running.append(submission)
            if len(running) == IN_FLIGHT:
                yield _collect(running)
        while running:
            yield _collect(running)
    finally:
        for _, pending in running:
            pending.cancel()


def _collect(running: deque[tuple[Key, Pending]]) -> tuple[Key, Outputs]:
    """The batch stays in `running` while it is waited for, so that an interruption cancels it too."""
    outputs = running[0][1].result()
    return running.popleft()[0], outputs


def run_graphs(
    backend: Backend,
    tiles: Tiles,
    wanted: Sequence[str],
    reporter: Reporter = SILENT,
    stage: str = "",
    batch_size: int | None = None,
) -> Outputs:
    """The wanted outputs for one or more tiles that are already in memory."""
    batches = []
    for keys, outputs in infer(backend, enumerate(tiles), wanted, batch_size):
        batches.append(outputs)
        reporter.advance(stage, keys[-1] + 1, len(tiles))
    return {name: np.concatenate([outputs[name] for outputs in batches]) for name in wanted}
