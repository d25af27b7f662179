"""Keeps arrays on disk that would not all fit in memory."""

import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from dbx_edge.runtime.errors import OutputFullError
from dbx_edge.runtime.system.storage import cache_folder

# numpy is imported only where it is used: a command loads this package before it listens for Ctrl-C.
if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class SpoolFile:
    """Bytes on disk. For one thread at a time.

    The file has no name, so the system removes it even if the process is killed. It goes with this object.
    """

    def __init__(self, folder: Path | None = None) -> None:
        """The default folder is the cache, since /tmp is often memory."""
        self._folder = folder or cache_folder()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self.file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 - it lives as long as this object
        except OSError as error:
            raise OutputFullError(
                f"The spool folder {self._folder} cannot be used ({error}). Choose a writable one."
            ) from error
        weakref.finalize(self, _close, self.file)
        self._size = 0

    def append(self, content: bytes | bytearray) -> int:
        """Returns where it starts."""
        start = self._size
        self.write(start, content)
        return start

    def write(self, start: int, content: bytes | bytearray) -> None:
        try:
            self.file.seek(start)
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            raise OutputFullError(
                f"The spool in {self._folder} cannot grow ({error}). Free some space there."
            ) from error
        self._size = max(self._size, start + len(content))

    def read(self, start: int, length: int) -> bytes:
        self.file.seek(start)
        return self.file.read(length)


class Spool:
    """Numbered slots in a `SpoolFile`, for rows that all have the first one's shape and type."""

    def __init__(self, folder: Path | None = None) -> None:
        self._bytes = SpoolFile(folder)
        self._slots = 0
        self._row_shape: tuple[int, ...] = ()
        self._row_type: DTypeLike = float
        self._row_bytes = 0

    def append(self, row: "NDArray[Any]") -> int:
        """Write to a new slot, and return its number."""
        slot = self._slots
        self.write(slot, row)
        return slot

    def write(self, slot: int, row: "NDArray[Any]") -> None:
        if not self._slots:
            self._row_shape = row.shape
            self._row_type = row.dtype
            self._row_bytes = row.nbytes
        if row.shape != self._row_shape or row.dtype != self._row_type:
            raise ValueError(f"A spool of {self._row_type} {self._row_shape} cannot take {row.dtype} {row.shape}.")
        self._bytes.write(slot * self._row_bytes, row.tobytes())
        self._slots = max(self._slots, slot + 1)

    def read(self, slot: int) -> "NDArray[Any]":
        import numpy as np

        content = self._bytes.read(slot * self._row_bytes, self._row_bytes)
        return np.frombuffer(content, self._row_type).reshape(self._row_shape)

    def finish(self) -> "NDArray[Any]":
        """Close the spool, and give its rows as one read-only array. The file then goes with the array."""
        import numpy as np

        with self._bytes.file:
            return np.memmap(self._bytes.file, self._row_type, "r", shape=(self._slots, *self._row_shape))

    def close(self) -> None:
        _close(self._bytes.file)


def _close(file: IO[bytes]) -> None:
    """What a full disk has left unwritten is not wanted any more."""
    with suppress(OSError):
        file.close()
