"""The one owner of the output folder: its lock, and the tables and pages that follow from its results."""

import errno
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from dbx_edge.runtime.errors import OutputError, OutputFullError
from dbx_edge.runtime.patients import Case, CaseTable, SlideRecord
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results.caseload import Caseload, WorkedOut
from dbx_edge.runtime.results.catalogue import NO_RESULT, Catalogue, Entry
from dbx_edge.runtime.results.file_names import (
    CASES,
    INDEX,
    LOCK,
    MODELS,
    PATIENTS,
    REPLACED,
    SUMMARY,
    TABLE,
)
from dbx_edge.runtime.results.folder_names import FolderNames
from dbx_edge.runtime.results.history import History
from dbx_edge.runtime.results.listing import Listing
from dbx_edge.runtime.results.patient_pages import PatientPages
from dbx_edge.runtime.results.result import SlideResult, write_result
from dbx_edge.runtime.results.result_folder import (
    ResultFolder,
    explained,
    has_mark,
    is_deleted,
    portable,
    tagged,
)
from dbx_edge.runtime.results.signed_files import follow_signature
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.table_files import TableFiles
from dbx_edge.runtime.results.writers.case_table import CASES_MARK, cases_table
from dbx_edge.runtime.results.writers.cohort_page import PAGE_MARK, cohort_page
from dbx_edge.runtime.results.writers.cohort_table import TABLE_MARK, Row, cohort_row, cohort_table
from dbx_edge.runtime.results.writers.worklist import worklist
from dbx_edge.runtime.slides import SlideFiles, location_of, scene_name
from dbx_edge.runtime.system import remove_leftovers, scratch_in

_CATALOGUE = ".dbx-edge.catalogue"
_PROBE_BYTES = 1 << 18
_FEW_SLIDES = 200


class OutputFolder:
    """Close it to unlock it."""

    def __init__(self, path: Path, reporter: Reporter, slide_folders: Sequence[Path] = ()) -> None:
        """A result that a kill left behind its corrections needs its slide to keep its DICOM objects."""
        if path.is_file():
            raise OutputError(f"{path} is a file, so results cannot go there. Give -o a folder.")
        self.path = path
        self._reporter = reporter
        self._pages = PatientPages(path)
        self._failed_scans: list[tuple[SlideRecord, Row]] = []
        self._tables_are_behind = False
        self.deletions = 0
        """How often it has found that results have gone."""
        self.turn = threading.RLock()
        """For callers on several threads to hold."""
        with ExitStack() as opened, self._writing():
            check_writable(path)
            opened.enter_context(_lock(path))
            remove_leftovers(path)
            self.history = History(path)
            self._catalogue = Catalogue(path / _CATALOGUE)
            opened.callback(self._catalogue.close)
            self.names = FolderNames(path, self._catalogue, self.turn)
            self._files = TableFiles(path, self._catalogue, reporter)
            self.tables = self._files.paths
            """Where the page and the tables are, since a user's own file may have the usual name."""
            self._remembered_table = self._remembered_patients()
            self._caseload = Caseload(self.history, self._remembered_table)
            self._listing = Listing(path, self._catalogue, self.history, reporter)
            self._listing.catch_up(self.names, self.page, slide_folders)
            self.close = opened.pop_all().close

    @property
    def patients(self) -> CaseTable | None:
        """The table, with what has been entered on the pages."""
        with self.turn:
            return self._caseload.patients

    @patients.setter
    def patients(self, table: CaseTable | None) -> None:
        """The folder keeps the table, so that a later run or a review keeps the patients' figures true."""
        with self.turn:
            if table is not self._caseload.patients:
                self._caseload.table = table

    @property
    def cases(self) -> list[Case]:
        return [own.case for own in self.worked_out().values()]

    def worked_out(self) -> Mapping[str, WorkedOut]:
        """The patients as they stand now, by `patient_id`."""
        with self.turn, self._writing():
            return self._caseload.work_out(self._catalogue.records()) if self.patients else {}

    def slide(self, folder: str) -> SlideRecord | None:
        with self.turn, self._writing():
            return self._catalogue.shown().get(folder)

    def unlisted_slides(self) -> Sequence[SlideRecord]:
        """Those that are no patient's."""
        with self.turn, self._writing():
            table = self.patients
            return [own for own in self._catalogue.records() if not (table and table.rows_for(own.name, own.folder))]

    @property
    def page(self) -> str:
        """The name of the cohort's page."""
        return self.tables[INDEX].name

    def holds(self, folder: str) -> bool:
        """Whether this is the name of one of its results."""
        with self.turn:
            return self._catalogue.holds(folder)

    def knows(self, slide: SlideFiles) -> bool:
        return any(self._catalogue.namesakes(name) for name in (slide.name, scene_name(slide.path, 1)))

    def check(self) -> None:
        """Raises `OutputError` if no result could be saved now."""
        if not (self.path / _CATALOGUE).exists():
            raise self._gone()
        check_writable(self.path)

    def check_room(self, more_bytes: int = 0) -> None:
        """Raises `OutputFullError` unless the disk has room for new tables, and so much more. It writes nothing."""
        with self._writing():
            tables = sum(file.stat().st_size for file in self.tables.values() if file.is_file())
            if shutil.disk_usage(self.path).free < _PROBE_BYTES + tables + more_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def record(self, slide: SlideFiles, given: Path, record: SlideRecord, summary: Summary | None) -> None:
        """Set the row of a slide that lies below `given`. The summary supplies the record's page and figures."""
        with self._writing():
            self._listing.record(slide, given, record, summary)

    def add_scan(self, result: SlideResult, folder: Path) -> None:
        """Save a scan in its new folder. It takes the turn only once the files are written."""
        with self._writing():
            try:
                write_result(result, ResultFolder(folder, self.page), self.path / REPLACED)
            except BaseException:
                # The scan still holds them all, and may be saved again.
                if not (folder / SUMMARY).exists():
                    shutil.rmtree(folder / MODELS, ignore_errors=True)
                raise
        self.take_in(folder, result.typed_summary)

    def add_failed_scan(self, name: str, tag: str, external_id: str | None, cause: str) -> None:
        """If its row cannot be written now, it comes with the next tables."""
        record = SlideRecord(slide=name, folder=tagged(portable(name), tag), status="failed", cause=cause)
        with self.turn:
            self._failed_scans.append((record, cohort_row(record, None) | {"reference": external_id}))
            self.write_tables()

    def take_in(self, folder: Path, summary: Summary) -> None:
        """For a result that has just been written, other than by a cohort."""
        with self.turn, self._writing():
            self._listing.take_in(folder, summary)
            self._catalogue.commit()

    def forget_failures(self, given: Path) -> None:
        """Before all the slides below a folder are recorded again, so that a bad file's row goes when the file does."""
        with self._writing():
            self._catalogue.forget_failures(location_of(given))

    def forget_failure(self, folder: Path) -> None:
        """For a bad file that has gone. The row of a folder with a result stays."""
        with self.turn, self._writing():
            self._catalogue.forget_failure(folder.name)
            self._catalogue.commit()

    def note_stamp(self, folder: Path, stamp: str, content_hash: str) -> None:
        """For a slide that has been touched or copied since it was scored, so that it need not be hashed again."""
        with self.turn, self._writing():
            self._catalogue.remember(f"stamp of {folder.name!a}", [stamp, content_hash])
            self._catalogue.commit()

    def has_noted(self, folder: Path, stamp: str | None, content_hash: str) -> bool:
        with self.turn, self._writing():
            return bool(self._catalogue.recall(f"stamp of {folder.name!a}") == [stamp, content_hash])

    def shows(self, path: str, but_in: Path) -> bool:
        """Whether another folder's row has this path."""
        return self._catalogue.has_path(path, but_in.name)

    def drop_deleted(self, among: Iterable[str] | None = None) -> bool:
        """Forget the results that have been deleted or moved away since it was opened. True if there were any.

        Of a large folder it looks only `among` those named, if any are: thousands take long beside busy threads.
        """
        # If all of it has gone, nothing can be written either.
        if not (self.path / _CATALOGUE).exists():
            return False
        with self.turn, self._writing():
            names = self._catalogue.folders() if among is None or self._is_small else list(filter(self.holds, among))
        gone = [name for name in names if is_deleted(f"{self.path}/{name}")]
        if not gone:
            return False
        with self.turn, self._writing():
            self._tables_are_behind = True
            self.deletions += 1
            self._listing.drop([name for name in gone if is_deleted(f"{self.path}/{name}")])
            self._catalogue.commit()
        return True

    def keep_tables_true(self) -> None:
        """For a process that stays: write them if they are behind, or a result has gone. Errors are let pass."""
        with suppress(OutputError):
            if self.drop_deleted() or self._tables_are_behind:
                self._write_tables()

    def write_tables_soon(self) -> None:
        """For a process that stays, and keeps them true. A small folder's are written at once, which may fail."""
        with self.turn:
            self._tables_are_behind = True
            self.worked_out()
            if self._is_small:
                self.write_tables()

    def write_tables(self) -> None:
        self._tables_are_behind = True
        self.drop_deleted()
        self._write_tables()

    @property
    def _is_small(self) -> bool:
        return len(self._catalogue.shown()) < _FEW_SLIDES

    def _write_tables(self) -> None:
        catalogue = self._catalogue
        with self.turn, self._writing():
            self._tables_are_behind = True
            for record, row in self._failed_scans:
                catalogue.put(record, row, Entry("", "", NO_RESULT, ""))
            catalogue.commit()
            self._failed_scans.clear()
            worked_out = self.worked_out().values()
            # The pages first, since a spreadsheet may be holding a table open.
            self._files.write(INDEX, PAGE_MARK, self.cohort_page())
            self._pages.write({own.row["page"]: own.case for own in worked_out}, self.page)
            self._files.write(TABLE, TABLE_MARK, cohort_table(catalogue.table()))
            table = self._caseload.table
            if table is not self._remembered_table:
                catalogue.remember(PATIENTS, table and table.model_dump())
                self._remembered_table = table
            if worked_out or has_mark(self.tables[CASES], CASES_MARK):
                self._files.write(CASES, CASES_MARK, cases_table([own.row for own in worked_out]))
            self._tables_are_behind = False

    def cohort_page(self, desk: Mapping[str, object] | None = None) -> bytes:
        """`desk` has what only the service's page shows."""
        catalogue = self._catalogue
        with self.turn, self._writing():
            patients = worklist(own.worklist_row for own in self.worked_out().values())
            return cohort_page(self.path, catalogue.shapes(), catalogue.counts(), catalogue.cells(), patients, desk)

    def follow_history(self, folders: Iterable[str]) -> None:
        """After entries, or after these slides have been signed or their signatures withdrawn.

        Those steps hold whatever comes of this, so files that cannot be written now are left for later.
        """
        with self.turn:
            try:
                with self._writing():
                    self._listing.follow_signatures(folders)
                self.write_tables_soon()
            except OutputError as error:
                self._reporter.note(Notice("table-not-written", f"{error} It will be tried again."))

    def mark_files(self, folder: str) -> None:
        """For a result whose files have been written since it was taken in."""
        with self.turn, self._writing():
            record = self.slide(folder)
            if record and record.page and self.history.of_slide(folder):
                follow_signature(ResultFolder(self.path / folder), record)

    def _remembered_patients(self) -> CaseTable | None:
        """Deleting `cases.csv` makes the folder forget them."""
        stored = self._catalogue.recall(PATIENTS)
        is_wanted = any(has_mark(self.path / name, CASES_MARK) for name in (CASES, f"dbx-edge-{CASES}"))
        if stored and not is_wanted:
            self._catalogue.remember(PATIENTS, None)
            self._catalogue.commit()
        return CaseTable.model_validate(stored) if stored and is_wanted else None

    def _gone(self) -> OutputFullError:
        return OutputFullError(f"{self.path} was moved or deleted during the run. Run again, with -o where it is now.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with explained(self.path):
                yield
        except sqlite3.Error as error:
            if not (self.path / _CATALOGUE).exists():
                raise self._gone() from error
            raise OutputFullError(
                f"{self.path / _CATALOGUE} cannot be used ({error}). Free some space, or delete it."
            ) from error


def check_writable(out: Path) -> None:
    """Before a slide is scored, so that no time is spent on a result that cannot be kept."""
    probe = scratch_in(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        probe.write_bytes(bytes(_PROBE_BYTES))
    except OSError as error:
        raise OutputFullError(
            f"Nothing can be written to {out} ({error.strerror}). Choose a writable folder with free space."
        ) from error
    finally:
        with suppress(OSError):
            probe.unlink()


def _lock(out: Path) -> AbstractContextManager[object]:
    """The system lets go of it when the process ends, however it ends."""
    try:
        return filelock.FileLock(out / LOCK, thread_local=False).acquire(blocking=False)
    except filelock.Timeout as error:
        raise OutputError(f"Another run is writing to {out}. Wait for it to end, or give -o another folder.") from error
