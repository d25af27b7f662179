"""A scan's pixels on their way to a slide file in the output folder. That file never costs the scan its result."""

import errno
import math
import os
import shutil
import threading
import time
from collections import deque
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.results.file_names import KEPT_SCANS
from dbx_edge.runtime.results.summary import Source
from dbx_edge.runtime.results.writers.slide_pyramid import TILE_PX, SlidePyramid
from dbx_edge.runtime.slides import SlideFiles, TileGrid
from dbx_edge.runtime.system import Cores, flush_names, flush_to_disk, move, scratch_in, sha256

_WAITING_BYTES = 64 << 20
_TURN_SECONDS = 0.2
_MOST_SPARED_BYTES = 512 << 20
_LEAST_SPARED_BYTES = 8 << 20
"""What is left free for the scan's own spool and result. In between, it is the size of the scan's raw pixels."""


def kept_file(result_folder: Path) -> Path:
    return result_folder.parent / KEPT_SCANS / f"{result_folder.name}.tif"


class _Band(NamedTuple):
    pixels: Pixels
    x: int
    y: int
    replace: bool


class KeptScan:
    """A thread of its own writes the file. If that fails, it frees the room, and says why in `failure`."""

    def __init__(self, out: Path, grid: TileGrid, cores: Cores) -> None:
        self.failure: Exception | None = None
        self._scratch = scratch_in(out)
        self._file = self._scratch
        self._grid = grid
        self._cores = cores
        self._spared_bytes = min(_MOST_SPARED_BYTES, _LEAST_SPARED_BYTES + 3 * math.prod(grid.slide_px))
        self._waiting: deque[_Band] = deque()
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        self._has_ended = False
        self._is_discarded = False
        self._sha256 = ""
        self._thread = threading.Thread(target=self._keep, name="dbx-keeper", daemon=True)
        self._thread.start()

    def add(self, strip: Pixels, x: int, y: int, replace: bool) -> None:
        """The strip is not copied, and must stay as it is. It waits only if the thread is far behind."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting_bytes < _WAITING_BYTES or self._has_ended)
            if self._has_ended:
                return
            for top in range(-(y % TILE_PX), len(strip), TILE_PX):
                first = max(0, top)
                self._waiting.append(_Band(strip[first : top + TILE_PX], x, y + first, replace))
            self._waiting_bytes += strip.size
            self._changed.notify_all()

    def end(self) -> None:
        """No more strips will come. It returns at once, and the file is finished while the model catches up."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def place_beside(self, result_folder: Path) -> Source | None:
        """After `end`. Returns what a summary needs to find the file, but for the recipe. None if there is no file."""
        self._thread.join()
        if self.failure or self._is_discarded:
            return None
        target = kept_file(result_folder)
        try:
            target.parent.mkdir(exist_ok=True)
            self._move_to(target)
            flush_names(target.parent)
            slide = SlideFiles(target, (target,))
            return Source(location=slide.location(), stamp=slide.stamp(), sha256=self._sha256, recipe="")
        except OSError as error:
            self.give_up(error)
            return None

    def take_back(self) -> None:
        """After its result could not be saved. The next try may be in another folder."""
        with suppress(OSError):
            self._move_to(self._scratch)

    def give_up(self, cause: Exception) -> None:
        self.failure = self.failure or cause
        self.discard()

    def discard(self) -> None:
        """The room is free when it returns."""
        self._is_discarded = True
        self.end()
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._waiting.clear()
        with suppress(OSError):
            self._file.unlink()

    def _move_to(self, target: Path) -> None:
        move(self._file, target)
        self._file = target

    def _keep(self) -> None:
        try:
            self._write()
        except Exception as error:  # noqa: BLE001 - the scan goes on without its file
            self.give_up(error)

    def _write(self) -> None:
        assert self._grid.mpp is not None
        with closing(SlidePyramid(self._scratch, self._grid.slide_px, self._grid.mpp)) as pyramid:
            while self._wait_for_a_band():
                self._check_room()
                # Several bands a turn, since the model takes a whole batch between two turns.
                with self._cores.one():
                    deadline = time.monotonic() + _TURN_SECONDS
                    while self._waiting and time.monotonic() < deadline:
                        self._write_a_band(pyramid)
            if self._is_discarded:
                return
            with self._cores.one():
                pyramid.finish()
        flush_to_disk(self._scratch)
        with self._cores.one():
            self._sha256 = sha256(self._scratch)

    def _wait_for_a_band(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._has_ended)
            return bool(self._waiting) and not self._is_discarded

    def _write_a_band(self, pyramid: SlidePyramid) -> None:
        band = self._waiting.popleft()
        pyramid.add(*band)
        with self._changed:
            self._waiting_bytes -= band.pixels.size
            self._changed.notify_all()

    def _check_room(self) -> None:
        if shutil.disk_usage(self._scratch.parent).free < self._spared_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
