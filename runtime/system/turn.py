"""A lock that its holder can lend to other threads for a while."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Held(threading.local):
    times = 0


class Turn:
    """A thread may take it again while it has it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held = _Held()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._held.times += 1

    def __exit__(self, *_: object) -> None:
        self._held.times -= 1
        self._lock.release()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Others may have it during the block. It does nothing for a thread that does not hold it."""
        times = self._held.times
        for _ in range(times):
            self.__exit__()
        try:
            yield
        finally:
            for _ in range(times):
                self.__enter__()
