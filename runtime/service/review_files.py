"""Brings a result's files up to its review. The corrections are saved already, so this may come later, or fail."""

import threading
import time
from contextlib import suppress

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import (
    REPLACED,
    SCORES,
    SUMMARY,
    OutputFolder,
    ResultFolder,
    SavedCorrections,
    SlideResult,
    Summary,
    kept_dicom,
)
from dbx_edge.runtime.slides import SlideFiles
from dbx_edge.runtime.system import file_stamp

_FEW_TILES_AND_AREAS = 200
_PAUSE_SECONDS = 30.0
"""Longer than a person looks between two edits."""
_GLANCE_SECONDS = 0.5
_ONE_AT_A_TIME = threading.Lock()


class ReviewFiles:
    def __init__(
        self,
        folder: ResultFolder,
        stored: Summary,
        slide: SlideFiles,
        saved: SavedCorrections,
        out: OutputFolder,
        reporter: Reporter,
    ) -> None:
        self._folder = folder
        self._stored = stored
        self._slide = slide
        self._stamp: object = None
        self._out = out
        self._reporter = reporter
        self._saved = saved
        self._writing = threading.Lock()
        self._wanted: SlideResult | None = None
        self._written: SlideResult | None = None
        self._waiting: threading.Thread | None = None
        self._cancelled = threading.Event()

    @property
    def are_behind(self) -> bool:
        return self._waiting is not None and self._waiting.is_alive()

    def are_replaced(self) -> bool:
        """Whether the folder holds another result by now, or none."""
        if not self._writing.acquire(blocking=False):
            return False
        try:
            return self._are_replaced()
        finally:
            self._writing.release()

    def write_soon(self, result: SlideResult) -> None:
        """A large result's files take seconds. They are written once the edits pause, or the slide is signed."""
        self._wanted = result
        self._cancelled.set()
        if len(result.scored) + len(result.roi.areas if result.roi else ()) < _FEW_TILES_AND_AREAS:
            self._write()
            return
        self._cancelled = threading.Event()
        self._waiting = threading.Thread(target=self._write_when_due, args=[self._cancelled], daemon=True)
        self._waiting.start()

    def finish(self) -> None:
        self._cancelled.set()
        self._write()

    def _write_when_due(self, cancelled: threading.Event) -> None:
        due = time.monotonic() + _PAUSE_SECONDS
        while time.monotonic() < due and not self._is_signed():
            if cancelled.wait(_GLANCE_SECONDS):
                return
        with _ONE_AT_A_TIME:
            if not cancelled.is_set():
                self._write()

    def _is_signed(self) -> bool:
        with suppress(DbxError):
            record = self._out.slide(self._folder.path.name)
            return record is not None and record.signature is not None
        return False

    def _are_replaced(self) -> bool:
        stamp = None
        with suppress(OSError):
            stamp = file_stamp(self._folder.path / SUMMARY)
        if stamp is not None and stamp == self._stamp:
            return False
        present = self._folder.read()
        if present is None or _identity(present) != _identity(self._stored):
            return True
        self._stored = present
        self._stamp = stamp
        return False

    def _write(self) -> None:
        with self._writing:
            result = self._wanted
            if result is None or result is self._written or self._are_replaced():
                return
            try:
                self._replace_with(result)
            except DbxError as error:
                text = f"{error} The next start brings all files up to the corrections."
                self._reporter.note(Notice("table-not-written", text))

    def _replace_with(self, result: SlideResult) -> None:
        folder = self._folder
        was = self._stored
        # The step before in a review follows from the scores and the history, so only other results are kept.
        is_a_step = self._written is not None and folder.is_whole(was)
        keep_in = None if is_a_step else self._out.path / REPLACED
        dicom = kept_dicom(folder, was, result, self._slide, self._reporter)
        folder.write(result, result.measurements, result.typed_summary, keep_in, dicom, folder.model_hashes(was))
        self._stored = folder.read() or was
        self._written = result
        if result.roi is None:
            self._saved.remove_if_empty()
        self._out.mark_files(folder.path.name)


def _identity(summary: Summary) -> object:
    """A signature changes none of this."""
    return summary.source, summary.timings, summary.files.get(SCORES)
