"""Notices the slides in watched folders that have finished arriving."""

import contextlib
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from dbx_edge.runtime.errors import InputError, OutputError
from dbx_edge.runtime.progress import SILENT, Notice, Reporter, some
from dbx_edge.runtime.results import KEPT_SCANS
from dbx_edge.runtime.slides import Listing, SlideFiles, list_slides

SETTLE_SECONDS = 5.0
_MOST_NAMED = 20
_FILES_A_QUIET_POLL = 50
_FILES_A_BUSY_POLL = 2000
"""A listing of N files is followed by N over this many polls without one: if no folder changes, and if one does."""


@dataclass
class _Seen:
    slide: SlideFiles
    stamp: str
    since: float
    offered: bool = False
    is_arriving: bool = True
    """False for one that was there at the start, until it shows that it is still being written."""


class Watcher:
    """A slide is finished once its files have been still for a while, and no program holds one open to write.

    Listing thousands of files takes a second, so between two listings only their folders' dates are looked at.
    """

    def __init__(
        self, inputs: Sequence[Path], out: Path, settle_s: float = SETTLE_SECONDS, reporter: Reporter = SILENT
    ) -> None:
        self._inputs = inputs
        self._out = out
        self._settle_s = settle_s
        self._seen: dict[Path, _Seen] = {}
        self._reporter = reporter
        self.unlisted: dict[Path, Notice] = {}
        """The folders that cannot be listed, each with what was said of it."""
        self._passed_over: dict[Path, float] = {}
        """When each file that is no slide was first seen. Infinite once it has been named."""
        self._listing: Listing | None = None
        self._folder_dates: dict[Path, int | None] = {}
        """From just before that listing."""
        self._polls_since_listing = 0

    @property
    def arriving(self) -> list[SlideFiles]:
        """The slides that are not finished yet. Any thread may ask."""
        return [seen.slide for seen in list(self._seen.values()) if seen.is_arriving and not seen.offered]

    @property
    def is_starting(self) -> bool:
        """Whether some of the slides that were there at the start have not been still for long enough."""
        return self._listing is None or not all(seen.is_arriving for seen in self._seen.values())

    def has(self, file: Path) -> bool:
        """Whether a slide is still there, or is only out of sight."""
        return file in self._seen

    def poll(self, busy: Collection[Path] = ()) -> list[tuple[SlideFiles, str]]:
        """The slides that are newly finished, with their stamps. One that changes later comes again."""
        self._polls_since_listing += 1
        try:
            if self._is_listing_due():
                self._list()
            else:
                self._stamp_the_unfinished()
        except OSError:
            # A file went away while its folder was being listed.
            return []
        now = time.monotonic()
        self._tell_of_files(now)
        unfinished = (seen for path, seen in self._seen.items() if not (seen.offered or path in busy))
        still = [seen for seen in unfinished if now - seen.since >= self._settle_s and self._is_in_sight(seen)]
        written = being_written([member for seen in still for member in seen.slide.members]) if still else set()
        for seen in still:
            seen.offered = written.isdisjoint(seen.slide.members)
            seen.is_arriving = True
        return [(seen.slide, seen.stamp) for seen in still if seen.offered]

    def _is_listing_due(self) -> bool:
        """A file that is written over leaves its folder's date as it was, so a listing comes now and then anyway."""
        if self._listing is None:
            return True
        files = sum(len(slide.members) for slide in self._listing.slides) + len(self._listing.passed_over)
        if self._polls_since_listing > files // _FILES_A_QUIET_POLL:
            return True
        return self._polls_since_listing > files // _FILES_A_BUSY_POLL and self._have_folders_changed()

    def _have_folders_changed(self) -> bool:
        return self._dates_now() != self._folder_dates

    def _dates_now(self) -> dict[Path, int | None]:
        return {folder: _date_of(folder) for folder in (*self._inputs, *(self._listing or Listing()).folders)}

    def _list(self) -> None:
        dates = self._dates_now()
        gone = {folder: "it is not there" for folder in self._inputs if not os.access(folder, os.F_OK)}
        listing = list_slides((folder for folder in self._inputs if folder not in gone), self._out, masks=False)
        self._tell_of_folders(gone | listing.unlisted)
        now = time.monotonic()
        self._passed_over = {file: self._passed_over.get(file, now) for file in listing.passed_over}
        # What is out of sight for a while is not offered again when it comes back.
        found = {path: seen for path, seen in self._seen.items() if not self._is_in_sight(seen)}
        for slide in listing.slides:
            with contextlib.suppress(OSError):
                found[slide.path] = self._stamped(slide)
        self._seen = found
        self._listing = listing
        self._folder_dates = dates
        self._polls_since_listing = 0

    def _stamp_the_unfinished(self) -> None:
        unfinished = [seen for seen in self._seen.values() if not seen.offered and self._is_in_sight(seen)]
        now = time.monotonic()
        due = [seen for seen in unfinished if seen.is_arriving or now - seen.since >= self._settle_s]
        # A new file may be a part of one that seems finished.
        if any(now - seen.since >= self._settle_s for seen in due) and self._have_folders_changed():
            self._list()
            return
        for seen in due:
            try:
                self._seen[seen.slide.path] = self._stamped(seen.slide)
            except OSError:
                del self._seen[seen.slide.path]

    def _stamped(self, slide: SlideFiles) -> _Seen:
        stamp = slide.stamp()
        seen = self._seen.get(slide.path)
        if seen and seen.stamp == stamp:
            return seen
        return _Seen(slide, stamp, time.monotonic(), is_arriving=self._listing is not None)

    def _is_in_sight(self, seen: _Seen) -> bool:
        return not any(map(seen.slide.path.is_relative_to, self.unlisted))

    def _tell_of_folders(self, causes: dict[Path, str]) -> None:
        unlisted = {}
        for folder, cause in causes.items():
            text = f"The folder {folder} cannot be listed ({cause}). Its slides wait, and the watch goes on."
            unlisted[folder] = Notice("folder-unlisted", text)
            if folder not in self.unlisted:
                self._reporter.note(unlisted[folder])
        for folder in self.unlisted.keys() - unlisted.keys():
            if os.access(folder, os.F_OK):
                self._reporter.note(Notice("folder-back", f"The folder {folder} is being watched again."))
        self.unlisted = unlisted

    def _tell_of_files(self, now: float) -> None:
        """Only after a while, since a slide's first bytes or its main file may be still to come."""
        settled = [file for file, since in self._passed_over.items() if now - since > self._settle_s]
        if settled:
            self._reporter.note(passed_over_notice(settled))
            self._passed_over |= dict.fromkeys(settled, math.inf)


def _date_of(folder: Path) -> int | None:
    try:
        return folder.stat().st_mtime_ns
    except OSError:
        return None


def check_watchable(inputs: Sequence[Path], out: Path, roi: Path | None = None) -> None:
    for path in inputs:
        if not path.is_dir():
            raise InputError(f"--watch takes folders, and {path} is not one. Create it, or check the path.")
    if roi and not roi.is_dir():
        raise InputError("With --watch, --roi takes a folder with an outline for each slide.")
    if out.resolve() in (path.resolve() for path in inputs):
        raise OutputError(f"{out} is watched, so results cannot go there. Give -o a folder of its own.")
    if (out / KEPT_SCANS).resolve() in (path.resolve() for path in inputs):
        raise InputError(f"The scans in {out / KEPT_SCANS} have their results, and need no watch. Leave it out.")


def passed_over_notice(files: Sequence[Path]) -> Notice:
    what = "1 file that is no slide" if len(files) == 1 else f"{len(files):,} files that are no slides"
    kinds = Counter(file.suffix.lower() or "no suffix" for file in files)
    names = some([file.name for file in files], _MOST_NAMED)
    if len(files) > _MOST_NAMED:
        names += f" ({', '.join(f'{kind}: {count:,}' for kind, count in kinds.most_common())})"
    return Notice("files-passed-over", f"Passed over {what}: {names}.")


if sys.platform == "win32":
    import _winapi

    _SHARE_READ = 1
    _SHARING_VIOLATION = 32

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
