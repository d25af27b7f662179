"""Holds a contender in a process of its own, so that its memory and its threads are its alone."""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import psutil

from dbx_edge.runtime.errors import BackendError, DbxError

_PEAK = "peak memory"


class Worker:
    """Builds `factory(*arguments)` in a fresh process, and calls its methods there."""

    def __init__(self, factory: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, factory, arguments))
        self._process.start()
        far_end.close()
        try:
            self._answer()
        except BaseException:
            self.__exit__()
            raise

    def call(self, method: str, *arguments: object) -> Any:
        self._pipe.send((method, arguments))
        return self._answer()

    def peak_host_mb(self) -> float:
        return float(self.call(_PEAK))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        self._process.join(5)
        self._process.terminate()
        self._process.join()

    def _answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError) as error:
            raise BackendError("A benchmark process died. Check the free memory, and any error above.") from error
        if isinstance(answer, DbxError):
            raise answer
        return answer


def _serve(pipe: "Connection[Any, Any]", factory: Callable[..., object], arguments: tuple[object, ...]) -> None:
    # Ctrl-C is for the parent, which then ends this process in a way that lets it delete its scratch files.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        contender = factory(*arguments)
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(_peak_mb() if method == _PEAK else getattr(contender, method)(*arguments))
    except DbxError as error:
        pipe.send(error)
    except (EOFError, ConnectionError):
        return


def _peak_mb() -> float:
    """The most resident memory that this process has had."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    # getrusage would not do: a child inherits its parent's peak.
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6
