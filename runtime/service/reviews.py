"""Finds the slide of a result under `--slides`, and keeps the latest few open."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from dbx_edge.runtime.errors import InputError, OutputError
from dbx_edge.runtime.progress import Notice, Reporter, some
from dbx_edge.runtime.results import OutputFolder, ResultFolder, Source, Summary, kept_file
from dbx_edge.runtime.service.review import Review
from dbx_edge.runtime.slides import SlideFiles, list_slides

_OPEN_AT_ONCE = 8


class Reviews:
    def __init__(
        self, folders: Sequence[Path], out: OutputFolder, reporter: Reporter, is_watching: bool = False
    ) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"--slides takes folders, and {folder} is not one. Check the path.")
        self.out = out
        self._folders = [folder.resolve() for folder in folders]
        self.reporter = reporter
        self._open: OrderedDict[str, Review] = OrderedDict()
        self._turns: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self._at_work = 0
        self._listing = threading.Lock()
        """For these three, and only ever held for a moment."""
        self._slides = self._list()
        unscored = [slide.path.name for slide in self._slides if not out.knows(slide)]
        if unscored and not is_watching:
            text = f"{out.path} has no result yet for {some(unscored)}. To score those, add --watch."
            reporter.note(Notice("slide-unscored", text))

    @property
    def are_busy(self) -> bool:
        """Whether somebody waits for an edit or a page."""
        return self._at_work > 0

    def get(self, folder: str) -> Review | None:
        """To read from, even during an edit. None if the result has no slide here, or stores no scores."""
        with self._listing:
            review = self._open.get(folder)
            if review:
                self._open.move_to_end(folder)
        if review and not review.files.are_replaced():
            return review
        with self.editing(folder) as review:
            return review

    @contextmanager
    def editing(self, folder: str) -> Iterator[Review | None]:
        """The same, for one thread at a time. Other slides do not wait for it."""
        with self._busy(), self._turn(folder):
            review = self._open.get(folder)
            if review is None or review.files.are_replaced() or not self.out.holds(folder):
                self._close(folder)
                review = self._load(folder)
            if review:
                with self._listing:
                    self._open[folder] = review
                    self._open.move_to_end(folder)
                self._close_the_oldest()
            yield review

    @contextmanager
    def closed(self, folder: str) -> Iterator[None]:
        """While another writes that result. Its review is then opened anew."""
        with self._turn(folder):
            self._close(folder)
            yield

    def expect(self, slide: SlideFiles, folder: str) -> None:
        """Before a file is scored. The folder's review may be of the file that it has replaced."""
        self._slides = [slide, *self._slides]
        with self._turn(folder):
            self._close(folder)

    def find_slide(self, folder: ResultFolder, summary: Summary) -> SlideFiles | None:
        slide = self._kept_scan(folder, summary) or self._slide_of(folder, summary)
        if slide is None and summary.source:
            self._slides = self._list()
            slide = self._slide_of(folder, summary)
        return slide

    def close(self) -> None:
        for folder in list(self._open):
            with self._turn(folder):
                self._close(folder)

    @contextmanager
    def _busy(self) -> Iterator[None]:
        with self._listing:
            self._at_work += 1
        try:
            yield
        finally:
            with self._listing:
                self._at_work -= 1

    def _turn(self, folder: str) -> "threading.RLock":
        with self._listing:
            return self._turns.setdefault(folder, threading.RLock())

    def _close(self, folder: str) -> None:
        """For whoever has its turn."""
        with self._listing:
            review = self._open.pop(folder, None)
        if review:
            review.files.finish()

    def _close_the_oldest(self) -> None:
        """One that is busy stays, so that nobody waits for another's slide."""
        with self._listing:
            oldest = list(self._open.items())[:-_OPEN_AT_ONCE]
        for folder, review in oldest:
            turn = self._turn(folder)
            if turn.acquire(blocking=False):
                try:
                    if not review.files.are_behind:
                        self._close(folder)
                finally:
                    turn.release()

    def _load(self, name: str) -> Review | None:
        folder = ResultFolder(self.out.path / name, self.out.page)
        summary = folder.read() if self.out.holds(name) else None
        if summary is None:
            return None
        slide = self.find_slide(folder, summary)
        if slide is None:
            return None
        scores = folder.scores(summary)
        if scores is None or scores.grid.mpp is None:
            return None
        return Review(folder, summary, scores, slide, self.out, self.reporter)

    def _slide_of(self, folder: ResultFolder, summary: Summary) -> SlideFiles | None:
        """By its content, so that a file which has taken its name is never shown under its scores."""
        source = summary.source
        if source is None:
            return None
        named = (slide for slide in self._slides if summary.slide.startswith(slide.path.name))
        for slide in sorted(named, key=lambda slide: slide.location() != source.location):
            with suppress(OSError):
                if self._is_inside(slide) and self._is_source(slide, folder, source):
                    return next((scene for scene in slide.scenes() if scene.name == summary.slide), None)
        return None

    def _kept_scan(self, folder: ResultFolder, summary: Summary) -> SlideFiles | None:
        file = kept_file(folder.path)
        slide = SlideFiles(file, (file,))
        with suppress(OSError):
            if summary.source and self._is_source(slide, folder, summary.source):
                return slide
        return None

    def _is_source(self, slide: SlideFiles, folder: ResultFolder, source: Source) -> bool:
        """A slide that has been copied or touched is hashed once, since that can take seconds."""
        stamp = slide.stamp()
        if stamp == source.stamp or self.out.has_noted(folder.path, stamp, source.sha256):
            return True
        if slide.content_hash() != source.sha256:
            return False
        with suppress(OutputError):
            self.out.note_stamp(folder.path, stamp, source.sha256)
        return True

    def _is_inside(self, slide: SlideFiles) -> bool:
        """A link may lead out of the folders."""
        return all(any(map(member.resolve().is_relative_to, self._folders)) for member in slide.members)

    def _list(self) -> list[SlideFiles]:
        return list_slides(self._folders, skip=self.out.path, masks=False).slides
