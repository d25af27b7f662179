"""Numbered places on disk for tiles of one shape."""

import contextlib
import math
import tempfile
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import OutputError


class Spool:
    def __init__(self, folder: Path, shape: tuple[int, int, int]) -> None:
        self._folder, self._shape, self._tile_bytes = folder, shape, math.prod(shape)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # A file with no name: the system removes these pixels even if the process is killed.
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it lives until `close`
        except OSError as error:
            raise OutputError(f"The spool folder {folder} cannot be used ({error}). Choose a writable one.") from error

    def write(self, slot: int, pixels: Pixels) -> None:
        try:
            self._file.seek(slot * self._tile_bytes)
            self._file.write(np.ascontiguousarray(pixels).data)
            self._file.flush()
        except OSError as error:
            raise OutputError(f"Tiles cannot be spooled to {self._folder} ({error}). Free some space there.") from error

    def read(self, slot: int) -> Pixels:
        self._file.seek(slot * self._tile_bytes)
        return np.frombuffer(self._file.read(self._tile_bytes), np.uint8).reshape(self._shape)

    def close(self) -> None:
        """What a full disk has left unwritten is not wanted any more."""
        with contextlib.suppress(OSError):
            self._file.close()
