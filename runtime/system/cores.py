"""Holds the work of many threads to a number of cores.

The threads take turns, and none is tied to a core. So the system can still move them away from a scanner's own.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class Cores:
    """A thread must not take them twice, or wait for another thread while it has any."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit if limit and limit < (os.cpu_count() or 1) else None
        """None if there is no need for turns."""
        self._used = 0
        self._wanted_singly = 0
        self._changed = threading.Condition()

    def one(self) -> AbstractContextManager[None]:
        """For reading pixels. That goes first, so that a scan's verdict does not wait for the model."""
        return self._taken(1, is_first=True)

    def all(self) -> AbstractContextManager[None]:
        """For a model, whose library spreads a batch over them."""
        return self._taken(self.limit or 0, is_first=False)

    @contextmanager
    def _taken(self, count: int, is_first: bool) -> Iterator[None]:
        limit = self.limit
        if limit is None:
            yield
            return
        with self._changed:
            self._wanted_singly += is_first
            try:
                self._changed.wait_for(lambda: self._used + count <= limit and (is_first or not self._wanted_singly))
            finally:
                self._wanted_singly -= is_first
                self._changed.notify_all()
            self._used += count
        try:
            yield
        finally:
            with self._changed:
                self._used -= count
                self._changed.notify_all()
