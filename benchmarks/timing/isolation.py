"""Holds a contender in a process of its own, so that its memory and its threads are its alone."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from dbx_edge.runtime.errors import BackendError

_held: list[object] = []


@contextmanager
def kept_to(cores: int | None) -> Iterator[int]:
    """Ties this process, and each contender that it starts, to so many cores. Yields how many it has."""
    process = psutil.Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:cores])
    try:
        yield len(allowed[:cores])
    finally:
        process.cpu_affinity(allowed)


class Isolated(ProcessPoolExecutor):
    """Builds `factory(*arguments)` in a fresh process, and calls its methods there."""

    def __init__(self, factory: Callable[..., object], *arguments: object) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self._run(_build, factory, *arguments)

    def call(self, method: str, *arguments: object) -> Any:
        return self._run(_call, method, *arguments)

    def peak_host_mb(self) -> float:
        return float(self._run(_peak_mb))

    def _run(self, work: Callable[..., object], *arguments: object) -> Any:
        try:
            return self.submit(_interruptibly, work, *arguments).result()
        except BrokenExecutor as error:
            raise BackendError("A benchmark process died. Check the free memory, and any error above.") from error


def _interruptibly(work: Callable[..., object], *arguments: object) -> object:
    """Ctrl-C stops the work, which can then delete its scratch files. An idle process leaves it to the parent."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return work(*arguments)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _build(factory: Callable[..., object], *arguments: object) -> None:
    _held.append(factory(*arguments))


def _call(method: str, *arguments: object) -> object:
    return getattr(_held[0], method)(*arguments)


def _peak_mb() -> float:
    """The most resident memory that this process has had."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    # getrusage would not do: a child inherits its parent's peak.
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6
