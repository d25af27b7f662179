"""One slide under review. Its saved corrections are the truth, and its figures and files follow from them."""

import dataclasses
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.measurements import Roi, Shape, box_around, check_scored, roi_for, roi_of
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import (
    OUTLINE,
    REPLACED,
    OtherResults,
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
from dbx_edge.runtime.slides import Slide

_SMALL_TILES = 2000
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
        self._recipe = Recipe.parse(summary.source.recipe)
        self._scores = scores
        self._saved = SavedCorrections(folder.path)
        self.slide = slide
        self._has_written = False
        weakref.finalize(self, slide.close)
        roi = roi_for(scores, folder.path / OUTLINE if summary.roi else None)
        if roi and summary.roi:
            # The folder's outline is a copy of that file.
            roi = dataclasses.replace(roi, file=summary.roi.file)
        self.result = self._measured(roi)

    def page(self) -> bytes:
        self._follow_the_file()
        name = self._folder.path.name
        areas = self._areas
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
        before = self._areas
        scores = self._scores
        bed = self.result.tumour_bed
        # The model's bed is convex, but for the areas that are left out. Those must not become holes of a drawn one.
        areas = edited(before, edit, bed.outline_px.convex_hull if bed else None, scores.grid.slide_px)
        roi = roi_of(areas, self._saved.file.name, scores.slide, scores.grid, scores.manifest) if areas else None
        check_scored(scores, roi)
        self._saved.save(
            roi.areas if roi else (), scores.arrival.bounds_origin_px, self._source.sha256, self._recipe.outline
        )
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
        outline = outline_hash(file) if file else ""
        if outline == self._recipe.outline:
            return
        roi = roi_for(self._scores, file)
        self._recipe = self._recipe._replace(outline=outline)
        result = self._measured(roi)
        self.result = result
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
        self._stored = self._folder.read() or was
        self._has_written = True

    def _try(self, write: Callable[[], None]) -> None:
        try:
            write()
        except DbxError as error:
            self._reporter.note(
                Notice("table-not-written", f"{error} The corrections are saved, and dbx-run will apply them.")
            )

    def _measured(self, roi: Roi | None) -> SlideResult:
        source = self._source.model_copy(update={"recipe": str(self._recipe)})
        stored = self._stored
        others: OtherResults[SlideResult] = OtherResults(stored=stored.models)
        return result_of(
            self._scores, roi, source=source, is_node=self._recipe.is_node, external_id=stored.reference, models=others
        )
