"""The patients' table of a service that stays: it is read again whenever it has been saved."""

import time
from pathlib import Path

from dbx_edge.runtime.cohort.watch import being_written
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.patients import read_case_table
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.system import file_stamp

_STILL_SECONDS = 0.9
_HELD_SECONDS = 30
"""How long a table that has shrunk may wait for its writer. A spreadsheet holds it open for as long as it shows it."""
_LINE_ENDS = (b"\n", b"\r")


class PatientsFile:
    def __init__(self, file: Path, reporter: Reporter) -> None:
        """Raises `InputError` if it cannot be used."""
        self._file = file
        self._reporter = reporter
        self._stamp = _stamp_of(file)
        self._still_since = time.monotonic()
        self._is_judged = True
        self.table = read_case_table(file, reporter)
        """The last that was sound."""
        self._content = file.read_bytes()
        self.fault: str | None = None
        """Why the file as it is now cannot be used."""

    def poll(self) -> None:
        stamp = _stamp_of(self._file)
        if stamp != self._stamp:
            self._stamp = stamp
            self._still_since = time.monotonic()
            self._is_judged = False
        if self._is_judged or time.monotonic() - self._still_since < _STILL_SECONDS:
            return
        try:
            self._read()
        except OSError as error:
            # A lock goes without a change to the file, so it is tried again.
            self.fault = f"{self._file} cannot be read ({error.strerror}). Put it back, or close it in other programs."
        except InputError as error:
            self.fault = str(error)
            self._is_judged = True

    def _read(self) -> None:
        content = self._file.read_bytes()
        if _is_cut_short(content, self._content):
            raise InputError(f"{self._file} ends in the middle of a row, so it seems half saved. Save it whole.")
        is_fresh = time.monotonic() - self._still_since < _HELD_SECONDS
        if is_fresh and len(content) < len(self._content) and being_written([self._file]):
            return
        table = self.table if content == self._content else read_case_table(self._file, self._reporter)
        if _stamp_of(self._file) == self._stamp:
            self.table = table
            self.fault = None
            self._content = content
            self._is_judged = True


def _stamp_of(file: Path) -> tuple[int, ...] | None:
    try:
        return file_stamp(file)
    except OSError:
        return None


def _is_cut_short(content: bytes, earlier: bytes) -> bool:
    """Such a table may well be readable, with a patient's name or a number cut off."""
    if not earlier.startswith(content) or content.endswith(_LINE_ENDS):
        return False
    rest = earlier[len(content) :]
    return b"\n" in rest and not rest.startswith(_LINE_ENDS)
