"""Notices the slides in watched folders that have finished arriving."""

import contextlib
import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from dbx_edge.runtime.slides import SlideFiles, find_slide_files

SETTLE_SECONDS = 5.0


@dataclass
class _Seen:
    stamp: str
    since: float
    offered: bool = False


class Watcher:
    """A slide is finished once its files have been still for a while, and no program holds one open to write."""

    def __init__(self, inputs: Sequence[Path], out: Path, settle_s: float = SETTLE_SECONDS) -> None:
        self._inputs, self._out, self._settle_s = inputs, out, settle_s
        self._seen: dict[Path, _Seen] = {}

    def poll(self, busy: Collection[Path] = ()) -> list[tuple[SlideFiles, str]]:
        """The slides that are newly finished, with their stamps. One that changes later comes again."""
        try:
            slides = find_slide_files(self._inputs, skip=self._out)
        except OSError:
            # A file went away while its folder was being listed.
            return []
        now, before, still = time.monotonic(), self._seen, []
        self._seen = {}
        for slide in slides:
            with contextlib.suppress(OSError):
                stamp, seen = slide.stamp(), before.get(slide.path)
                seen = self._seen[slide.path] = seen if seen and seen.stamp == stamp else _Seen(stamp, now)
                if not seen.offered and now - seen.since >= self._settle_s and slide.path not in busy:
                    still.append(slide)
        written = being_written([member for slide in still for member in slide.members]) if still else set()
        finished = [slide for slide in still if written.isdisjoint(slide.members)]
        for slide in finished:
            self._seen[slide.path].offered = True
        return [(slide, self._seen[slide.path].stamp) for slide in finished]


if sys.platform == "win32":
    import _winapi

    _SHARE_READ, _SHARING_VIOLATION = 1, 32

    def being_written(files: Sequence[Path]) -> set[Path]:
        """Windows refuses to open a file without sharing writes while any program, even a remote one, can write it."""
        busy = set()
        for file in files:
            try:
                handle = _winapi.CreateFile(
                    str(file), _winapi.GENERIC_READ, _SHARE_READ, 0, _winapi.OPEN_EXISTING, 0, 0
                )
                _winapi.CloseHandle(handle)
            except OSError as error:
                if error.winerror == _SHARING_VIOLATION:
                    busy.add(file)
        return busy

else:

    def being_written(files: Sequence[Path]) -> set[Path]:
        """As far as this user can see: other users' programs and other machines are hidden."""
        writing = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                writing |= {file.path for file in process.open_files() if getattr(file, "mode", "r") != "r"}
        return {file for file in files if str(file.resolve()) in writing}
