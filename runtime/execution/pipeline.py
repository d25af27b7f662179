"""Overlaps reading and inference, with a bound on what waits between them."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np

from dbx_edge.runtime.arrays import Outputs, Pixels, Tiles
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
    source = iter(tiles)
    running: deque[tuple[Sequence[Key], Pending]] = deque()
    try:
        while batch := list(islice(source, batch_size or backend.batch_size)):
            keys, pixels = zip(*batch, strict=True)
            running.append((keys, backend.submit(np.stack(pixels), wanted)))
            if len(running) == IN_FLIGHT:
                yield _collect(running)
        while running:
            yield _collect(running)
    finally:
        for _, pending in running:
            pending.cancel()


def _collect(running: deque[tuple[Sequence[Key], Pending]]) -> tuple[Sequence[Key], Outputs]:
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
    """The wanted graphs' outputs for one or more tiles that are already in memory."""
    batches = []
    for keys, outputs in infer(backend, enumerate(tiles), wanted, batch_size):
        batches.append(outputs)
        reporter.advance(stage, keys[-1] + 1, len(tiles))
    return {name: np.concatenate([outputs[name] for outputs in batches]) for name in wanted}
