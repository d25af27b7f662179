"""A scan's events, kept on disk so that a client can carry on from any of them."""

import asyncio
import json
import tempfile
import threading
import time
from array import array
from collections.abc import AsyncIterator, Mapping, Sequence
from io import FileIO
from pathlib import Path

import numpy as np

from dbx_edge.runtime.kinds import Cells
from dbx_edge.runtime.progress import timestamp

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 10
_AT_ONCE = 1000
_WITH_CELLS_AT_ONCE = 50
_CLOSE = b"}\n\n"


class EventLog:
    """Events are numbered from 1. Any thread may add them.

    A tile's cells are kept as they came, and become text only for a client that asks for them.
    """

    def __init__(self, folder: Path, common: Mapping[str, object], cell_classes: Sequence[str]) -> None:
        """`common` has the fields that every event repeats."""
        # Without a buffer, which would keep what a full disk refuses, and so block every read.
        self._texts = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 - it lives until `discard`
        self._cells = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._common = common
        self._cell_classes = [json.dumps(name) for name in cell_classes]
        self._cell_type: np.dtype[np.void] = np.dtype([])
        self._lock = threading.Lock()
        self._ends = array("Q", [0])
        self._cell_ends = array("Q", [0])
        self._has_cells = bytearray([False])
        """All three by an event's number."""
        self._last: bytes | None = None
        """In memory, so that a client learns the end even of a scan that filled the disk."""
        self._is_discarded = False

    def __len__(self) -> int:
        return len(self._ends) - 1 + (self._last is not None)

    @property
    def keeps_cells(self) -> bool:
        return not self._cells.closed

    def add(self, event: str, each: Sequence[Mapping[str, object]], cells: Sequence[Cells] | None = None) -> None:
        """Raises `OSError` if there is no room."""
        with self._lock:
            if self._last is not None or self._is_discarded:
                return
            texts = self._as_texts(event, each)
            _write_at(self._texts, self._ends[-1], b"".join(texts))
            if cells:
                self._cell_type = cells[0].dtype
                _write_at(self._cells, self._cell_ends[-1], b"".join(own.tobytes() for own in cells))
            for row, text in enumerate(texts):
                self._has_cells.append(bool(cells))
                self._cell_ends.append(self._cell_ends[-1] + (cells[row].nbytes if cells else 0))
                self._ends.append(self._ends[-1] + len(text))

    def end(self, event: str, fields: Mapping[str, object]) -> None:
        with self._lock:
            if self._last is None:
                (self._last,) = self._as_texts(event, [fields])

    def is_over_at(self, after: int) -> bool:
        return self._is_discarded or (self._last is not None and after >= len(self))

    async def follow(self, after: int, with_cells: bool) -> AsyncIterator[bytes]:
        """The text of the events from number `after` + 1, until the last."""
        sent_at = time.monotonic()
        while not self.is_over_at(after) and (self.keeps_cells or not with_cells):
            if after < len(self):
                last = min(len(self), after + (_WITH_CELLS_AT_ONCE if with_cells else _AT_ONCE))
                yield self._read_with_cells(after, last) if with_cells else self._read(after, last)
                after = last
                # Sending need not wait for anything, and the strips' requests must get their turn.
                await asyncio.sleep(0)
            elif time.monotonic() - sent_at > _QUIET_SECONDS:
                # A comment, so that a client's read does not time out.
                yield b": waiting\n\n"
            else:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            sent_at = time.monotonic()

    def discard(self) -> None:
        with self._lock:
            self._is_discarded = True
            self._texts.close()
        self.discard_cells()

    def discard_cells(self) -> None:
        with self._lock:
            self._cells.close()

    def _as_texts(self, event: str, each: Sequence[Mapping[str, object]]) -> list[bytes]:
        common = {"event": event, "time": timestamp(), **self._common}
        return [
            f"id: {number}\nevent: {event}\ndata: {json.dumps({**common, **fields})}\n\n".encode()
            for number, fields in enumerate(each, len(self._ends))
        ]

    def _read(self, after: int, last: int) -> bytes:
        with self._lock:
            if self._is_discarded:
                return b""
            stored = min(last, len(self._ends) - 1)
            text = _read_between(self._texts, self._ends[after], self._ends[stored])
            return text + self._last if self._last and last > stored else text

    def _read_with_cells(self, after: int, last: int) -> bytes:
        texts = []
        for number in range(after + 1, last + 1):
            text = self._read(number - 1, number)
            if text and number < len(self._ends) and self._has_cells[number]:
                text = b'%s, "cells": [%s]%s' % (text.removesuffix(_CLOSE), self._cells_text(number), _CLOSE)
            texts.append(text)
        return b"".join(texts)

    def _cells_text(self, number: int) -> bytes:
        with self._lock:
            start, end = self._cell_ends[number - 1 : number + 1]
            stored = _read_between(self._cells, start, end) if self.keeps_cells else b""
        cells = np.frombuffer(stored, self._cell_type)
        rows = zip(*(cells[name].tolist() for name in ("x", "y", "class", "score")), strict=True)
        return ", ".join(
            f'{{"x": {x:.1f}, "y": {y:.1f}, "class": {self._cell_classes[kind]}, "score": {score:.3f}}}'
            for x, y, kind, score in rows
        ).encode()


def _write_at(file: FileIO, start: int, content: bytes) -> None:
    file.seek(start)
    # A disk that fills takes a part, and gives its error only for the rest.
    while content:
        content = content[file.write(content) :]


def _read_between(file: FileIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
