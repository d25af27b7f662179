"""Gives each stage of reading a core, and adds up the processor time that it takes, over all threads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dbx_edge.runtime.system import Cores


class StageClock:
    def __init__(self, cores: Cores | None = None) -> None:
        self.cores = cores or Cores()
        self.seconds: dict[str, float] = {}
        self._adding = threading.Lock()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.thread_time()
        try:
            with self.cores.one():
                yield
        finally:
            spent = time.thread_time() - started
            with self._adding:
                self.seconds[stage] = self.seconds.get(stage, 0) + spent
