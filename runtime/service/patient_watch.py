"""Keeps the patients true while the service runs: it follows their table, and each slide's tissue."""

import math
import threading
import time

from dbx_edge.runtime.cohort import PatientsFile, change_tissue
from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.patients import SlideRecord
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.results import DICOM_REPORT, ResultFolder
from dbx_edge.runtime.service.board import PATIENTS_TABLE, cause_of
from dbx_edge.runtime.service.reviews import Reviews
from dbx_edge.runtime.service.scans import Scans

_ROUND_SECONDS = 0.5
_RETRY_SECONDS = 10
_PATIENTS = "patients"
_OUT_OF_DATE = "out of date"
_DOUBTED = (_OUT_OF_DATE, "partial")
"""A partial slide keeps its status whatever its tissue, so only its result can tell."""


class PatientWatch:
    def __init__(self, file: PatientsFile | None, scans: Scans, reviews: Reviews) -> None:
        """The output folder has the file's table already."""
        self._file = file
        self._scans = scans
        self._out = scans.out
        self._board = scans.board
        self._reviews = reviews
        self._put_off: dict[str, tuple[SlideRecord, float]] = {}
        """By their folders, the slides that were looked at in vain, and when to try again if they stay as they are."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dbx-patients", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(_ROUND_SECONDS):
            try:
                if self._file:
                    self._follow_table(self._file)
                self._follow_tissues()
            except Exception as error:  # noqa: BLE001 - the service goes on
                text = f"The patients cannot be brought up to date. {cause_of(error)}"
                self._board.warn(_PATIENTS, Notice("patients-behind", text))
            else:
                self._board.clear(_PATIENTS)

    def _follow_table(self, file: PatientsFile) -> None:
        earlier = file.table
        file.poll()
        if file.fault:
            text = f"The table of patients cannot be used, so its last sound version still holds. {file.fault}"
            self._board.warn(PATIENTS_TABLE, Notice("patients-unreadable", text))
        else:
            self._board.clear(PATIENTS_TABLE)
        if file.table is not earlier:
            self._out.patients = file.table
            self._scans.show_changes()

    def _follow_tissues(self) -> None:
        doubted = {own.folder: own for case in self._out.cases for own in case.slides if own.status in _DOUBTED}
        for folder in self._put_off.keys() - doubted.keys():
            del self._put_off[folder]
            self._board.clear(_tissue_of(folder))
        for slide in doubted.values():
            as_it_was, due = self._put_off.get(slide.folder, (None, 0))
            if (slide != as_it_was or time.monotonic() >= due) and not self._stopping.is_set():
                self._follow_tissue(slide)

    def _follow_tissue(self, slide: SlideRecord) -> None:
        self._put_off.pop(slide.folder, None)
        try:
            has_changed = self._measure_again(slide)
        except (DbxError, OSError) as error:
            text = f"The tissue of {slide.name} has changed, and it cannot be measured again. {cause_of(error)}"
            self._board.warn(_tissue_of(slide.folder), Notice("tissue-not-changed", text))
            self._put_off[slide.folder] = (slide, time.monotonic() + _RETRY_SECONDS)
            return
        self._board.clear(_tissue_of(slide.folder))
        if has_changed:
            self._scans.show_changes()
        else:
            self._put_off[slide.folder] = (slide, math.inf)

    def _measure_again(self, slide: SlideRecord) -> bool:
        """False if its result is of the right tissue."""
        out = self._out
        table = out.patients
        folder = ResultFolder(out.path / slide.folder, out.page)
        is_node = table is not None and table.is_node(slide.name, slide.folder)
        stored = folder.read()
        if stored is None:
            return False
        if stored.is_node == is_node:
            if slide.status == _OUT_OF_DATE and not slide.figures.is_outdated:
                # A full disk may have come between the result and its row.
                out.take_in(folder.path, stored)
            return False
        with self._reviews.closed(slide.folder):
            files = self._reviews.find_slide(folder, stored) if DICOM_REPORT in stored.files else None
            summary = change_tissue(folder, is_node, files, self._reviews.reporter)
            if summary:
                out.take_in(folder.path, summary)
        return summary is not None


def _tissue_of(folder: str) -> str:
    return f"tissue of {folder}"
