"""One slide under review. Its saved corrections are the truth, and its figures and files follow from them."""

import dataclasses
import weakref

from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.measurements import Marks, Shape, box_around, check_scored, roi_for, roi_of
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import (
    EDIT,
    OUTLINE,
    SEEN,
    OutputFolder,
    Recipe,
    ResultFolder,
    ReviewFacts,
    SavedCorrections,
    SlideResult,
    Step,
    Summary,
    made_on,
    open_places,
    outline_hash,
    page_name,
    place_key,
    review_page,
)
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.service.closeups import affordable_levels
from dbx_edge.runtime.service.desk_pages import signing_facts
from dbx_edge.runtime.service.edit_steps import areas_before, difference, to_take_back, words_for_taking_back
from dbx_edge.runtime.service.edits import Change, Edit, Editor, Verdict, by_id, is_score
from dbx_edge.runtime.service.onward import next_page
from dbx_edge.runtime.service.people import Person
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.review_files import ReviewFiles
from dbx_edge.runtime.slides import SlideFiles, open_slide


class Review:
    """For one thread at a time, but for `slide`, `result`, `marks` and `files`, which any may read."""

    def __init__(
        self,
        folder: ResultFolder,
        summary: Summary,
        scores: ScoredSlide,
        slide_files: SlideFiles,
        out: OutputFolder,
        reporter: Reporter,
    ) -> None:
        assert summary.source is not None
        self._folder = folder
        self._name = folder.path.name
        self._out = out
        self._reporter = reporter
        self._opened = summary
        self._source = summary.source
        self._made_on = made_on(summary)
        self._scores = scores
        self._saved = SavedCorrections(folder.path)
        self.slide = open_slide(slide_files.path, slide_files.scene)
        self.marks = Marks(scores)
        self.files = ReviewFiles(folder, summary, slide_files, self._saved, out, reporter)
        weakref.finalize(self, self.slide.close)
        roi = roi_for(scores, folder.path / OUTLINE if summary.roi else None)
        if roi and summary.roi:
            # The folder's outline is a copy of that file.
            roi = dataclasses.replace(roi, file=summary.roi.file)
        self.result = self._saved.result(scores, summary, roi, Recipe.parse(summary.source.recipe).outline)

    def page(self, person: Person | None) -> bytes:
        self._follow_the_file()
        result = self.result
        cases = [case for case in self._out.cases if any(slide.folder == self._name for slide in case.slides)]
        record = self._out.slide(self._name)
        if record is None:
            raise RefusalError(404, "no-such-page", "That result has been deleted.")
        facts = ReviewFacts(
            scores=self._scores,
            made_on=self._made_on,
            levels=affordable_levels(self.slide),
            open_places=open_places(result.typed_summary, self._out.history, self._name),
            cases=[(case, page_name(case)) for case in cases],
            next_page=next_page(self._name, cases, self._out.page),
            desk={"person": person, "root": "../", "signing": signing_facts(record, self._out, person)},
        )
        return review_page(result, result.measurements, result.typed_summary, self._out.page, facts)

    def edit(self, edit: Edit, person: Person) -> Step | None:
        """Returns its step in the history, unless it changes nothing. After an error, nothing has changed."""
        if edit.made_on not in (None, self._made_on):
            raise RefusalError(409, "changed", "This slide has been scored again. Look at it anew.")
        self._follow_the_file()
        blank = Step(person=person.name, action=EDIT, slide=self._name, text="", data={"made_on": self._made_on})
        editor = Editor(self.result, self._areas, self.marks)
        if edit.take_back is not None:
            return self._take_back(edit.take_back, blank)
        if edit.verdict and edit.verdict.is_only_seen:
            return self._see(edit.verdict, editor, blank)
        if edit.verdict:
            return self._save(editor.settled(edit.verdict), blank)
        if edit.stroke:
            return self._save(editor.drawn(edit.stroke, edit.seen), blank)
        return self._save(editor.removed(edit.remove or ""), blank)

    @property
    def _areas(self) -> dict[str, Shape]:
        return _areas_of(self.result)

    @property
    def _outline(self) -> str:
        """The hash of the file that the result follows."""
        assert self.result.source is not None
        return Recipe.parse(self.result.source.recipe).outline

    def _take_back(self, number: int, blank: Step) -> Step | None:
        history = self._out.history
        step = to_take_back(history, number, self._name, self._source.sha256)
        text = words_for_taking_back(step, history)
        back = blank.model_copy(update={"action": step.action, "text": text, "takes_back": number})
        if step.action == SEEN:
            return self._commit(_with(back, **step.data | {"is_seen": not step.data["is_seen"]}), self.result)
        return self._save(Change(areas_before(step, self._areas, history.of_slide(self._name)), text), back)

    def _see(self, verdict: Verdict, editor: Editor, blank: Step) -> Step:
        area_px = self.marks.outline(verdict.tiles)
        what = "Saw tumour outside the bed" if verdict.reason == "outside" else "Looked at tissue that was left out"
        step = blank.model_copy(update={"action": SEEN, "text": f"{what}: {editor.words_for(area_px)}."})
        place = place_key(verdict.reason, len(set(verdict.tiles)), box_around(area_px))
        self._out.check_room()
        return self._commit(_with(step, place=place, is_seen=True), self.result)

    def _save(self, change: Change, blank: Step) -> Step | None:
        scores = self._scores
        saved = self._saved
        areas = list(by_id(change.areas).values())
        roi = roi_of(areas, saved.file.name, scores.slide, scores.grid, scores.manifest) if areas else None
        before = self._areas
        if before.keys() == by_id(roi.areas if roi else ()).keys():
            return None
        check_scored(scores, roi)
        self._out.check_room(self._folder.size_bytes())
        with saved.turn, saved.restored_on_error():
            saved.save(roi.areas if roi else (), scores.arrival.bounds_origin_px, self._source.sha256, self._outline)
            outline = outline_hash(saved.file) if roi else ""
            if roi and any(area.by_model or area.is_tile or area.model_area_mm2 for area in roi.areas):
                # The file does not keep what the model drew apart from the rest.
                roi = roi_for(scores, saved.file)
            result = saved.result(scores, self._opened, roi, outline)
            after = _areas_of(result)
            if all(is_score((before.get(key) or after[key]).label) for key in before.keys() ^ after.keys()):
                result = dataclasses.replace(result, known_uncorrected=self.result.measurements.uncorrected)
            step = blank.model_copy(update={"text": change.text})
            step = self._commit(_with(step, outline=outline, **difference(before, after)), result)
        self.files.write_soon(result)
        return step

    def _commit(self, step: Step, result: SlideResult) -> Step:
        """It holds once the history has it. Nobody can sign the slide between that and its new figures."""
        summary = result.typed_summary
        with self._out.turn:
            (added,) = self._out.history.add(step)
            self.result = result
            self._list(summary)
        return added

    def _follow_the_file(self) -> None:
        """It may have been changed in QuPath."""
        saved = self._saved
        with saved.turn:
            is_changed = saved.exists() and outline_hash(saved.file) != self._outline
            file = saved.outline_to_use(None, self._source.sha256) if is_changed else None
            saved.account_for_changes(self._out.history, self._opened)
            outline = outline_hash(file) if file else ""
            if not is_changed or outline == self._outline:
                return
            self.result = saved.result(self._scores, self._opened, roi_for(self._scores, file), outline)
            self._list(self.result.typed_summary)
        self.files.write_soon(self.result)

    def _list(self, summary: Summary) -> None:
        """In the tables. One that a spreadsheet holds open is written later."""
        try:
            self._out.take_in(self._folder.path, summary)
            self._out.write_tables_soon()
        except OutputError as error:
            self._reporter.note(Notice("table-not-written", f"{error} It will be tried again."))


def _areas_of(result: SlideResult) -> dict[str, Shape]:
    return by_id(result.roi.areas if result.roi else ())


def _with(step: Step, **data: object) -> Step:
    return step.model_copy(update={"data": step.data | data})
