"""Keeps the catalogue's rows true to the results in an output folder, and to their corrections and signatures."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.patients import SlideFigures, SlideRecord
from dbx_edge.runtime.progress import Notice, Reporter, some
from dbx_edge.runtime.results.catalogue import NO_RESULT, Catalogue, Entry
from dbx_edge.runtime.results.dicom_export import kept_dicom
from dbx_edge.runtime.results.file_names import (
    CORRECTIONS,
    DICOM_REPORT,
    HEATMAP,
    HISTORY,
    LOCK,
    MODELS,
    REPLACED,
    REPORT,
    SCORES,
)
from dbx_edge.runtime.results.folder_names import FolderNames
from dbx_edge.runtime.results.history import History
from dbx_edge.runtime.results.other_models import replaced_folder
from dbx_edge.runtime.results.places import open_places
from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.results.result_folder import ResultFolder, Writer
from dbx_edge.runtime.results.saved_corrections import SavedCorrections
from dbx_edge.runtime.results.signatures import checked, standing
from dbx_edge.runtime.results.signed_files import follow_signature
from dbx_edge.runtime.results.slide_figures import figures_of
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.cohort_table import cohort_row
from dbx_edge.runtime.slides import SlideFiles, list_slides, location_of

_DELETED = "deleted"
_SCENE = re.compile(r" scene \d+$")


class Listing:
    """For one thread at a time. The caller commits after `drop`, `take_in` and `put`."""

    def __init__(self, path: Path, catalogue: Catalogue, history: History, reporter: Reporter) -> None:
        self._path = path
        self._catalogue = catalogue
        self._history = history
        self._reporter = reporter

    def catch_up(self, names: FolderNames, page: str, slide_folders: Sequence[Path]) -> None:
        """With all that has happened since the folder was last open. `page` names the cohort's."""
        self._read_changes(names)
        self._follow_corrections(page, slide_folders)
        self._catch_up_with_history()

    def record(self, slide: SlideFiles, given: Path, record: SlideRecord, summary: Summary | None) -> None:
        folder = self._path / record.folder
        has_failed = record.status == "failed"
        entry = None
        # With the earlier result, if there is one, whose figures would otherwise come back.
        held = summary or (ResultFolder(folder).read() if has_failed else None)
        if held:
            entry = _entry(folder, held)._replace(location=slide.location())
        elif has_failed and os.path.lexists(slide.path):
            entry = Entry(slide.location(), "", NO_RESULT, location_of(given))
        self.put(record, summary, entry)
        if entry:
            self._catalogue.commit()

    def _read_changes(self, names: FolderNames) -> None:
        """Read the results that have come, gone or changed since the catalogue last saw them."""
        known = self._catalogue.times()
        foreign = []
        without_result = []
        with os.scandir(self._path) as entries:
            for entry in entries:
                if entry.name == REPLACED or not entry.is_dir():
                    continue
                is_as_known = known.pop(entry.name, None) == entry.stat().st_mtime_ns
                if os.path.isdir(f"{entry.path}/{MODELS}"):  # noqa: PTH112 - it is quicker, and there are thousands
                    self._recover_other_models(ResultFolder(Path(entry)))
                if is_as_known:
                    continue
                folder = ResultFolder(Path(entry))
                if not (folder.path / LOCK).exists():
                    folder.recover(self._path / REPLACED)
                summary = folder.read()
                if summary:
                    self.take_in(folder.path, summary)
                    continue
                without_result.append(entry.name)
                cause = folder.why_foreign()
                if cause:
                    names.leave_alone(entry.name)
                    foreign.append(f"{entry.name}/summary.json {cause}")
        self.drop([*known, *without_result])
        self._catalogue.commit()
        if foreign:
            text = f"Left alone, and not in the table: {some(sorted(foreign))}."
            self._reporter.note(Notice("foreign-result", text))

    def drop(self, folders: Sequence[str]) -> None:
        """A scene keeps a row while another of its file has a result, or the file would seem whole to its patient."""
        catalogue = self._catalogue
        records = [catalogue.record(folder) for folder in folders if self._catalogue.holds(folder)]
        for record in records:
            entry = catalogue.entry(record.folder)
            assert entry is not None
            catalogue.remove(record.folder)
            if entry.location and _SCENE.search(record.slide):
                deleted = record.with_status("failed", "Its result has been deleted. Score the file again.")
                self.put(deleted, None, Entry(entry.location, "", NO_RESULT, _DELETED))
        if records:
            catalogue.forget_failures_without_results(_DELETED)

    def _recover_other_models(self, folder: ResultFolder) -> None:
        for other in filter(Path.is_dir, list((folder.path / MODELS).iterdir())):
            ResultFolder(other).recover(replaced_folder(folder, self._path / REPLACED))

    def _follow_corrections(self, page: str, slide_folders: Sequence[Path]) -> None:
        """A kill or a full disk may have come between an edit and the files that follow from it."""
        for file in sorted((self._path / CORRECTIONS).glob("*.geojson")):
            if not self._catalogue.holds(file.stem) or self._catalogue.record(file.stem).status == "failed":
                continue
            folder = ResultFolder(self._path / file.stem, page)
            dicom = partial(self._dicom, folder, slide_folders)
            try:
                summary = SavedCorrections(folder.path).bring_up_to_date(folder, self._history, dicom)
            except DbxError as error:
                self._reporter.note(Notice("corrections-not-applied", f"{file.stem} keeps its figures: {error}"))
            else:
                if summary:
                    self.take_in(folder.path, summary)
                    self._catalogue.commit()

    def _dicom(
        self, folder: ResultFolder, slide_folders: Sequence[Path], stored: Summary, result: SlideResult
    ) -> Mapping[str, Writer]:
        if DICOM_REPORT not in stored.files or stored.source is None:
            return {}
        slides = list_slides(filter(Path.is_dir, slide_folders), skip=self._path, masks=False).slides
        named = (own for own in slides if own.name == stored.slide)
        slide = None
        with suppress(OSError):
            slide = next((own for own in named if own.content_hash() == stored.source.sha256), None)
        return kept_dicom(folder, stored, result, slide, self._reporter)

    def _catch_up_with_history(self) -> None:
        """A kill may have come between a signature and what follows from it."""
        history = self._history
        if history.unreadable_lines:
            text = f"{history.unreadable_lines:,} lines of {self._path / HISTORY} are damaged. Restore it from a copy."
            self._reporter.note(Notice("history-damaged", text))
        signed = {folder for folder in history.slides if standing(history.of_slide(folder))}
        self.follow_signatures(signed ^ self._catalogue.signed())

    def follow_signatures(self, folders: Iterable[str]) -> None:
        stored = (self._catalogue.record(folder) for folder in folders if self._catalogue.holds(folder))
        records = [checked(record.with_review(None), self._history) for record in stored if record.status != "failed"]
        for record in records:
            self._catalogue.set_review(record)
        # Before the commit, so that the next start does again what a kill cuts short here.
        for record in records:
            follow_signature(ResultFolder(self._path / record.folder), record)
        self._catalogue.commit()

    def take_in(self, folder: Path, summary: Summary) -> None:
        entry = _entry(folder, summary)
        earlier = self._catalogue.entry(folder.name)
        if earlier and earlier.result == entry.result:
            # Only the catalogue knows that the slide has moved, or that its rerun has failed.
            entry = entry._replace(location=earlier.location)
            record = self._catalogue.record(folder.name)
        else:
            path = self._catalogue.record(folder.name).path if earlier else None
            record = SlideRecord(
                slide=summary.slide, status=summary.status, cause=summary.cause, folder=folder.name, path=path
            )
        self.put(record, None if record.status == "failed" else summary, entry)

    def put(self, record: SlideRecord, summary: Summary | None, entry: Entry | None) -> None:
        record = record.model_copy(update={"page": None, "figures": SlideFigures()}).with_review(None)
        if summary:
            record = self._with_result(record, summary)
        self._catalogue.put(record, cohort_row(record, summary), entry)

    def _with_result(self, record: SlideRecord, summary: Summary) -> SlideRecord:
        folder = ResultFolder(self._path / record.folder)
        # A new summary lacks its files' hashes. That of the scores is the saved one's, whatever the outline.
        saved = summary if summary.files else folder.read()
        files = saved.files if saved else {}
        page = _page_in(folder.path)
        if saved is None and self._catalogue.holds(record.folder):
            # A review is just moving its files into place.
            earlier = self._catalogue.record(record.folder)
            files = {SCORES: earlier.figures.scores_sha256}
            page = earlier.page
        places = len(open_places(summary, self._history, record.folder))
        figures = figures_of(summary.model_copy(update={"files": files}), places)
        record = checked(record.model_copy(update={"page": page, "figures": figures}), self._history)
        if saved and saved.signature != record.signature:
            follow_signature(folder, record)
        return record


def _entry(folder: Path, summary: Summary) -> Entry:
    location = summary.source.location if summary.source else ""
    content = summary.source.sha256 if summary.source else ""
    result = json_hash(summary.model_dump(include={"source", "timings", "mean_cellularity"}))[:16]
    return Entry(location, content, folder.stat().st_mtime_ns, result)


def _page_in(folder: Path) -> str | None:
    return next((name for name in (REPORT, HEATMAP) if (folder / name).is_file()), None)
