"""One slide under review. Its saved corrections are the truth, and its figures and files follow from them."""

import dataclasses
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.measurements import Roi, Shape, box_around, reaches_unscored, read_roi, roi_of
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
    result_of,
    review_page,
)
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.service.closeups import affordable_levels
from dbx_edge.runtime.service.edits import Edit, area_id, edited, undoing
from dbx_edge.runtime.service.limits import RefusalError
from dbx_edge.runtime.slides import Slide

_SMALL_TILES, _PAUSE_SECONDS = 2000, 1.0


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
        self._folder, self._out, self._writer, self._reporter = folder, out, writer, reporter
        self._stored, self._source, self._recipe = summary, summary.source, Recipe.parse(summary.source.recipe)
        self._scores, self._saved = scores, SavedCorrections(folder.path)
        self.slide, self._has_written = slide, False
        weakref.finalize(self, slide.close)
        roi = self._read(folder.path / OUTLINE) if summary.roi else None
        self.result = self._measured(dataclasses.replace(roi, file=summary.roi.file) if roi and summary.roi else None)

    def page(self) -> bytes:
        self._follow_the_file()
        name, areas = self._folder.path.name, self._areas
        facts = ReviewFacts(
            scores=self._scores,
            levels=affordable_levels(self.slide),
            areas=[(area_id(area), area.label or "", box_around(area.geometry)) for area in areas],
            cases=[(case, page_name(case)) for case in self._out.cases if any(s.folder == name for s in case.slides)],
        )
        return review_page(self.result, self.result.measurements, self.result.typed_summary, self._out.page, facts)

    def edit(self, edit: Edit) -> Edit:
        """Save it, and return the edit that undoes it."""
        self._follow_the_file()
        before, scores, bed = self._areas, self._scores, self.result.tumour_bed
        # The model's bed is convex, but for the areas that are left out. Those must not become holes of a drawn one.
        areas = edited(before, edit, bed.outline_px.convex_hull if bed else None, scores.grid.slide_px)
        roi = roi_of(areas, self._saved.file.name, scores.slide, scores.grid, scores.manifest) if areas else None
        self._check_scored(roi)
        self._saved.save(roi.areas if roi else (), scores.bounds_origin_px, self._source.sha256, self._recipe.outline)
        self._follow_the_file(may_be_gone=True)
        return undoing(before, self._areas)

    @property
    def _areas(self) -> Sequence[Shape]:
        return self.result.roi.areas if self.result.roi else ()

    def _follow_the_file(self, may_be_gone: bool = False) -> None:
        """It may also have been changed in QuPath, or saved just before a kill."""
        if not (self._saved.exists() or may_be_gone):
            return
        file = self._saved.outline_to_use(None, self._source.sha256)
        if (outline := outline_hash(file) if file else "") == self._recipe.outline:
            return
        self._check_scored(roi := self._read(file) if file else None)
        self._recipe = self._recipe._replace(outline=outline)
        self.result = result = self._measured(roi)
        self._out.take_in(self._folder.path, result.typed_summary)
        self._try(self._out.write_tables)
        # A large slide's files take seconds. They are written once the page has had its answer.
        is_small = len(result.scored) < _SMALL_TILES
        self._writer.submit(time.sleep, 0 if is_small else _PAUSE_SECONDS)
        writing = self._writer.submit(self._try, lambda: self._write(result))
        if is_small:
            writing.result()

    def _write(self, result: SlideResult) -> None:
        if result is not self.result:
            return
        was = self._stored
        # The step before in a review follows from the scores and its areas, so only other results are kept.
        is_a_step = self._has_written and self._folder.is_whole(was)
        keep_in = None if is_a_step else self._out.path / REPLACED
        self._folder.write(
            result, result.measurements, result.typed_summary, keep_in, {}, self._folder.model_hashes(was)
        )
        self._stored, self._has_written = self._folder.read() or was, True

    def _try(self, write: Callable[[], None]) -> None:
        try:
            write()
        except DbxError as error:
            self._reporter.note(
                Notice("table-not-written", f"{error} The corrections are saved, and dbx-run will apply them.")
            )

    def _check_scored(self, roi: Roi | None) -> None:
        if reaches_unscored(self._scores, roi):
            text = (
                "That reaches tiles that were never scored. Stop the service, and run dbx-run again with --score-all."
            )
            raise RefusalError(422, "unscored", text)

    def _read(self, file: Path) -> Roi:
        scores = self._scores
        return read_roi(file, scores.slide, scores.grid, scores.bounds_origin_px, scores.manifest)

    def _measured(self, roi: Roi | None) -> SlideResult:
        source = self._source.model_copy(update={"recipe": str(self._recipe)})
        return result_of(
            self._scores, roi, source=source, is_node=self._recipe.is_node, reference=self._stored.reference
        )
