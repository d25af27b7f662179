"""The outline that the review page keeps for a slide, in the output folder. It is a file for `--roi` like any other."""

import json
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dbx_edge.runtime.errors import DbxError, InputError
from dbx_edge.runtime.measurements import Roi, Shape, roi_for
from dbx_edge.runtime.results.file_names import CORRECTIONS, REPLACED
from dbx_edge.runtime.results.history import History, Step
from dbx_edge.runtime.results.other_models import OtherResults
from dbx_edge.runtime.results.places import made_on
from dbx_edge.runtime.results.result import SlideResult, result_of
from dbx_edge.runtime.results.result_folder import ResultFolder, Writer, explained, vacant_name
from dbx_edge.runtime.results.summary import Recipe, Summary
from dbx_edge.runtime.results.writers.geojson import areas_as_geojson
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.system import flush_names, flush_to_disk, move, new_file, scratch_in, sha256

EDIT = "edit"
"""A step's action. Its data has `made_on`, and the hash of the `outline` file afterwards. A person's also has the ids
of the areas that were `added`, and the areas that were `removed`."""


class SavedCorrections:
    """It names the slide that it was drawn on, and the `--roi` file that it started from."""

    def __init__(self, result_folder: Path) -> None:
        self._out = result_folder.parent
        self.file = self._out / CORRECTIONS / f"{result_folder.name}.geojson"
        self.turn = threading.Lock()
        """For whoever changes the file, where there are several threads."""

    def exists(self) -> bool:
        # A slide's name may be too long to take the suffix.
        with suppress(OSError):
            return self.file.is_file()
        return False

    def outline_to_use(self, given: Path | None, slide_sha256: str, earlier_sha256: str | None = None) -> Path | None:
        """This file, or else the given one. An earlier slide's, whose name a scanner has used again, is set aside.

        A file that names no slide is for the one that the folder's earlier result was of.
        """
        if not self.exists():
            return given
        if given and given.samefile(self.file):
            given = None
        about = self._about()
        if about.get("slide_sha256", earlier_sha256 or slide_sha256) != slide_sha256:
            with explained(self._out):
                move(self.file, vacant_name(self._out / REPLACED, self.file.stem, self.file.suffix))
            return given
        if given and about.get("started_from") != outline_hash(given):
            raise InputError(
                f"This slide has corrections in {self.file}, which did not start from {given} as it is now. "
                "Move away the one that is not to be used."
            )
        # It is empty once every correction has been undone.
        return None if about.get("features") == [] else self.file

    def save(
        self, areas: Sequence[Shape], bounds_origin_px: tuple[int, int], slide_sha256: str, started_from: str
    ) -> None:
        """`started_from` is kept only when the file is new."""
        about = self._about() if self.exists() else {"started_from": started_from}
        origin = about.get("started_from") or None
        with explained(self._out):
            if self.exists() and "slide_sha256" not in about:
                # Another program saved it, perhaps with shapes that are no corrections.
                shutil.copyfile(self.file, vacant_name(self._out / REPLACED, self.file.stem, self.file.suffix))
            with new_file(self.file) as scratch:
                scratch.write_bytes(
                    areas_as_geojson(areas, bounds_origin_px, slide_sha256=slide_sha256, started_from=origin)
                )
            flush_names(self.file.parent)

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        """The file is put back as it was, which takes no room on the disk."""
        earlier = scratch_in(self.file.parent)
        existed = self.exists()
        try:
            if existed:
                with explained(self._out):
                    shutil.copyfile(self.file, earlier)
                    flush_to_disk(earlier)
            try:
                yield
            except DbxError:
                if existed:
                    move(earlier, self.file)
                else:
                    self.file.unlink(missing_ok=True)
                raise
        finally:
            earlier.unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        """Only once the result has followed it: until then it says that the corrections have been undone."""
        with self.turn:
            about = self._about() if self.exists() else {}
            if about.get("features") == [] and "slide_sha256" in about and not about.get("started_from"):
                self.file.unlink()

    def account_for_changes(self, history: History, summary: Summary) -> None:
        """Add a step by nobody if the file is not as this slide's last edit left it."""
        scores = made_on(summary)
        edits = (step.data for step in reversed(history.of_slide(self.file.stem)) if step.action == EDIT)
        last = next((data for data in edits if data.get("made_on", {}).get("slide") == scores["slide"]), {})
        outline = outline_hash(self.file) if self.exists() else ""
        if outline and outline != last.get("outline") and self._about().get("features") == []:
            outline = ""
        if outline != last.get("outline", ""):
            text = f"The corrections file was {'changed' if self.exists() else 'taken away'} outside the review."
            data = {"made_on": scores, "outline": outline}
            history.add(Step(person=None, action=EDIT, slide=self.file.stem, text=text, data=data))

    def result(self, scores: ScoredSlide, stored: Summary, roi: Roi | None, outline: str) -> SlideResult:
        """The stored result under `roi`, whose file has the hash `outline`."""
        assert stored.source is not None
        recipe = Recipe.parse(stored.source.recipe)._replace(outline=outline)
        source = stored.source.model_copy(update={"recipe": str(recipe)})
        others: OtherResults[SlideResult] = OtherResults(stored=stored.models)
        return result_of(
            scores, roi, source=source, is_node=recipe.is_node, external_id=stored.reference, models=others
        )

    def bring_up_to_date(
        self, folder: ResultFolder, history: History, more: Callable[[Summary, SlideResult], Mapping[str, Writer]]
    ) -> Summary | None:
        """Measure the folder's result again if it is not of this file as it is now, and return its new summary.

        `more` gives the writers of further files, for the stored result and the new one.
        """
        stored = folder.read()
        if stored is None or stored.source is None:
            return None
        file = self.outline_to_use(None, stored.source.sha256)
        self.account_for_changes(history, stored)
        outline = outline_hash(file) if file else ""
        is_behind = self.exists() and outline != Recipe.parse(stored.source.recipe).outline
        scores = folder.scores(stored) if is_behind else None
        summary = None
        if scores is not None:
            result = self.result(scores, stored, roi_for(scores, file), outline)
            summary = result.typed_summary
            writers = more(stored, result)
            folder.write(
                result, result.measurements, summary, self._out / REPLACED, writers, folder.model_hashes(stored)
            )
        if summary or not is_behind:
            self.remove_if_empty()
        return summary

    def _about(self) -> dict[str, object]:
        """QuPath keeps neither name when it saves the file. What is damaged is reported when the outline is read."""
        content = self.file.read_bytes()
        # Ours says all this before its areas, which may be megabytes.
        head, _, areas = content.partition(b',"features":[')
        is_ours = b'"slide_sha256"' in head and b'"started_from"' in head and areas.startswith(b"{")
        with suppress(ValueError, RecursionError):
            stored = json.loads(head + b"}" if is_ours else content)
            if isinstance(stored, dict):
                return stored
        return {}


def outline_hash(file: Path) -> str:
    return sha256(file)[:16]
