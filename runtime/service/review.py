"""One slide under review. Its saved corrections are the truth, and its figures and files follow from them."""

import dataclasses
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np
import shapely

from dbx_edge.runtime.errors import DbxError, OutputError, OutputFullError
from dbx_edge.runtime.measurements import Shape, check_scored, roi_for, roi_of
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import (
    OUTLINE,
    REPLACED,
    OutputFolder,
    Recipe,
    ResultFolder,
    ReviewFacts,
    SavedCorrections,
    SlideResult,
    Summary,
    outline_hash,
    page_name,
    review_page,
)
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.service.closeups import affordable_levels
from dbx_edge.runtime.service.edits import Edit, edited, undoing
from dbx_edge.runtime.slides import Slide

_FEW_TILES_AND_AREAS = 2000
_PAUSE_SECONDS = 1.0


class Review:
    """For one thread at a time, but for `slide` and `result`, which any may read."""

    def __init__(
        self,
        folder: ResultFolder,
        summary: Summary,
        scores: ScoredSlide,
        slide: Slide,
        out: OutputFolder,
        writer: Executor,
        reporter: Reporter,
    ) -> None:
        assert summary.source is not None
        self._folder = folder
        self._out = out
        self._writer = writer
        self._reporter = reporter
        self._stored = summary
        self._source = summary.source
        self._scores = scores
        self._saved = SavedCorrections(folder.path)
        self.slide = slide
        self._has_written = False
        self._saving = threading.Lock()
        """Keeps the writer from an edit that may still be taken back."""
        weakref.finalize(self, slide.close)
        roi = roi_for(scores, folder.path / OUTLINE if summary.roi else None)
        if roi and summary.roi:
            # The folder's outline is a copy of that file.
            roi = dataclasses.replace(roi, file=summary.roi.file)
        self.result = self._saved.result(scores, summary, roi, Recipe.parse(summary.source.recipe).outline)

    def page(self) -> bytes:
        self._follow_the_file()
        name = self._folder.path.name
        areas = self._areas
        corners = np.rint(shapely.bounds([area.geometry for area in areas])).astype(int).reshape(-1, 4)
        boxes = np.hstack([corners[:, :2], np.maximum(1, corners[:, 2:] - corners[:, :2])]).tolist()
        facts = ReviewFacts(
            scores=self._scores,
            levels=affordable_levels(self.slide),
            areas=[(area.digest, area.label or "", tuple(box)) for area, box in zip(areas, boxes, strict=True)],
            cases=[(case, page_name(case)) for case in self._out.cases if any(s.folder == name for s in case.slides)],
        )
        return review_page(self.result, self.result.measurements, self.result.typed_summary, self._out.page, facts)

    def edit(self, edit: Edit) -> Edit:
        """Save it, and return the edit that undoes it. After an error, nothing has changed."""
        self._follow_the_file()
        before = self._areas
        scores = self._scores
        bed = self.result.tumour_bed
        # The model's bed is convex, but for the areas that are left out. Those must not become holes of a drawn one.
        areas = edited(before, edit, bed.outline_px.convex_hull if bed else None, scores.grid.slide_px)
        roi = roi_of(areas, self._saved.file.name, scores.slide, scores.grid, scores.manifest) if areas else None
        check_scored(scores, roi)
        self._out.check_room(self._folder.size_bytes())
        earlier = self.result
        try:
            with self._saving, self._saved.restored_on_error():
                origin_px = scores.arrival.bounds_origin_px
                self._saved.save(roi.areas if roi else (), origin_px, self._source.sha256, self._outline)
                outline = outline_hash(self._saved.file) if roi else ""
                if roi and any(area.by_model or area.is_tile or area.model_area_mm2 for area in roi.areas):
                    # The file does not keep what the model drew apart from the rest.
                    roi = roi_for(scores, self._saved.file)
                self._show(self._saved.result(scores, self._stored, roi, outline))
        except DbxError:
            self._try(lambda: self._show(earlier))
            raise
        self._write_soon()
        return undoing(before, self._areas)

    @property
    def _areas(self) -> Sequence[Shape]:
        return self.result.roi.areas if self.result.roi else ()

    @property
    def _outline(self) -> str:
        """The hash of the file that the result follows."""
        assert self.result.source is not None
        return Recipe.parse(self.result.source.recipe).outline

    def _follow_the_file(self) -> None:
        """It may have been changed in QuPath."""
        with self._saving:
            result = self._as_the_file_has_it() if self._saved.exists() else None
            if result is None:
                return
            self._try(lambda: self._show(result))
        self._write_soon()

    def _as_the_file_has_it(self) -> SlideResult | None:
        """None if the result is that already."""
        if outline_hash(self._saved.file) == self._outline:
            return None
        file = self._saved.outline_to_use(None, self._source.sha256)
        outline = outline_hash(file) if file else ""
        if outline == self._outline:
            return None
        return self._saved.result(self._scores, self._stored, roi_for(self._scores, file), outline)

    def _show(self, result: SlideResult) -> None:
        """In the page and the tables. A table that a spreadsheet holds open is written later."""
        self.result = result
        self._out.take_in(self._folder.path, result.typed_summary)
        try:
            self._out.write_tables()
        except OutputFullError:
            raise
        except OutputError as error:
            self._reporter.note(Notice("table-not-written", f"{error} It will be tried again."))

    def _write_soon(self) -> None:
        """A large result's files take seconds. They are written once the page has had its answer."""
        result = self.result
        is_small = len(result.scored) + len(self._areas) < _FEW_TILES_AND_AREAS
        self._writer.submit(self._pause, result, 0 if is_small else _PAUSE_SECONDS)
        writing = self._writer.submit(self._try, lambda: self._write(result))
        if is_small:
            writing.result()

    def _pause(self, result: SlideResult, seconds: float) -> None:
        if result is self.result:
            time.sleep(seconds)

    def _write(self, result: SlideResult) -> None:
        with self._saving:
            if result is not self.result:
                return
        was = self._stored
        # The step before in a review follows from the scores and its areas, so only other results are kept.
        is_a_step = self._has_written and self._folder.is_whole(was)
        keep_in = None if is_a_step else self._out.path / REPLACED
        self._folder.write(
            result, result.measurements, result.typed_summary, keep_in, {}, self._folder.model_hashes(was)
        )
        self._stored = self._folder.read() or was
        self._has_written = True
        with self._saving:
            if result is self.result:
                self._saved.remove_if_empty()

    def _try(self, write: Callable[[], None]) -> None:
        try:
            write()
        except DbxError as error:
            self._reporter.note(
                Notice("table-not-written", f"{error} The next start brings all files up to the corrections.")
            )
