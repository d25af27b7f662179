"""A queue of tiles that holds a bounded amount of memory."""

import math
import threading
from collections import deque
from pathlib import Path

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.system import Spool


class Backlog:
    """Tiles of one shape, first in and first out. Beyond the budget they go to disk if there is a spool folder."""

    def __init__(self, shape: tuple[int, int, int], budget_bytes: float, spool: Path | None) -> None:
        self.capacity = max(1, int(budget_bytes // math.prod(shape)))
        self._spool = None if spool is None else Spool(spool)
        self._free_slots: list[int] = []
        self._waiting: deque[tuple[int, Pixels | int]] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self.in_memory = 0
        self.on_disk = 0

    def wait_for_room(self, timeout_s: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(self._has_room, timeout_s)

    def put(self, index: int, pixels: Pixels) -> None:
        """Never waits: without a spool, `wait_for_room` is what holds the source back."""
        with self._changed:
            if self._ended:
                return
            if self._spool is None or self.in_memory < self.capacity:
                self._waiting.append((index, pixels))
                self.in_memory += 1
            else:
                self._waiting.append((index, self._write(self._spool, pixels)))
                self.on_disk += 1
            self._changed.notify_all()

    def wait_for_tile(self, timeout_s: float | None = None) -> bool:
        """False once the backlog has ended and is empty, or the time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended, timeout_s)
            return bool(self._waiting)

    def take(self) -> tuple[int, Pixels] | None:
        """The oldest tile, or None if there is none just now."""
        with self._changed:
            if not self._waiting:
                return None
            index, held = self._waiting.popleft()
            if isinstance(held, int):
                return index, self._read(held)
            self.in_memory -= 1
            self._changed.notify_all()
            return index, held

    def end(self) -> None:
        """No more tiles will come."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def discard(self) -> None:
        with self._changed:
            self._waiting.clear()
            self.in_memory = 0
            self.on_disk = 0
            self.end()
            if self._spool is not None:
                self._spool.close()

    def _has_room(self) -> bool:
        return self._spool is not None or self._ended or self.in_memory < self.capacity

    def _write(self, spool: Spool, pixels: Pixels) -> int:
        # Slots are reused, so the file is only as large as the backlog has been.
        slot = self._free_slots.pop() if self._free_slots else self.on_disk
        spool.write(slot, pixels)
        return slot

    def _read(self, slot: int) -> Pixels:
        assert self._spool is not None
        self._free_slots.append(slot)
        self.on_disk -= 1
        return self._spool.read(slot)
