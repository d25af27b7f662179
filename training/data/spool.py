"""An array that grows on disk, so that a data set need not fit in memory."""

import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.system import cache_folder


class Spool:
    """Its file has no name, and is gone with the array. It is in the cache, since /tmp is often memory."""

    def __init__(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 - `finish` closes it
        self._last: NDArray[Any] = np.empty(0)
        self.count = 0

    def append(self, row: NDArray[Any]) -> None:
        self._file.write(row.tobytes())
        self._last, self.count = row, self.count + 1

    def finish(self) -> NDArray[Any]:
        with self._file:
            self._file.flush()
            return np.memmap(self._file, self._last.dtype, "r", shape=(self.count, *self._last.shape))
