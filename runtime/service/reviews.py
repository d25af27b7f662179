"""Finds the slide of a result under `--slides`, and keeps the latest few open."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.progress import Notice, Reporter, some
from dbx_edge.runtime.results import OutputFolder, ResultFolder, Summary, kept_file
from dbx_edge.runtime.service.review import Review
from dbx_edge.runtime.slides import SlideFiles, list_slides, open_slide

_OPEN_AT_ONCE = 3


class Reviews:
    def __init__(
        self, folders: Sequence[Path], out: OutputFolder, reporter: Reporter, is_watching: bool = False
    ) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"--slides takes folders, and {folder} is not one. Check the path.")
        self.out = out
        self._folders = [folder.resolve() for folder in folders]
        self._reporter = reporter
        self._open: OrderedDict[str, Review] = OrderedDict()
        self._opening = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "dbx-review")
        self.editing = threading.Lock()
        """Held for each edit, so that two tabs take turns."""
        self._closed: dict[str, threading.Event] = {}
        self._slides = self._list()
        unscored = [slide.path.name for slide in self._slides if not out.knows(slide)]
        if unscored and not is_watching:
            text = f"{out.path} has no result yet for {some(unscored)}. To score those, add --watch."
            reporter.note(Notice("slide-unscored", text))

    def get(self, folder: str) -> Review | None:
        """None if the result has no slide here, or stores no scores."""
        reopened = self._closed.get(folder)
        if reopened:
            reopened.wait()
        with self._opening:
            if not self.out.holds(folder):
                self._open.pop(folder, None)
            if folder not in self._open:
                review = self._load(folder)
                if review is None:
                    return None
                self._open[folder] = review
                if len(self._open) > _OPEN_AT_ONCE:
                    self._open.popitem(last=False)
            self._open.move_to_end(folder)
            return self._open[folder]

    @contextmanager
    def closed(self, folder: str) -> Iterator[None]:
        """While another writes that result. Its review is then opened anew."""
        reopened = threading.Event()
        try:
            with self.editing:
                self._closed[folder] = reopened
            self._writer.submit(lambda: None).result()
            yield
        finally:
            with self._opening:
                self._open.pop(folder, None)
            self._closed.pop(folder, None)
            reopened.set()

    def expect(self, slide: SlideFiles, folder: str) -> None:
        """Before a file is scored. The folder's review may be of the file that it has replaced."""
        self._slides = [slide, *self._slides]
        if folder in self._open:
            with self.closed(folder):
                pass

    def close(self) -> None:
        self._writer.shutdown()

    def _load(self, name: str) -> Review | None:
        # Its files may be just being written.
        self._writer.submit(lambda: None).result()
        folder = ResultFolder(self.out.path / name, self.out.page)
        summary = folder.read() if self.out.holds(name) else None
        if summary is None:
            return None
        slide = _kept_scan(folder, summary) or self._slide_of(summary)
        if slide is None and summary.source:
            self._slides = self._list()
            slide = self._slide_of(summary)
        if slide is None:
            return None
        scores = folder.scores(summary)
        if scores is None or scores.grid.mpp is None:
            return None
        return Review(
            folder, summary, scores, open_slide(slide.path, slide.scene), self.out, self._writer, self._reporter
        )

    def _slide_of(self, summary: Summary) -> SlideFiles | None:
        """By its content, so that a file which has taken its name is never shown under its scores."""
        source = summary.source
        if source is None:
            return None
        named = (slide for slide in self._slides if summary.slide.startswith(slide.path.name))
        for slide in sorted(named, key=lambda slide: slide.location() != source.location):
            with suppress(OSError):
                if self._is_inside(slide) and (slide.stamp() == source.stamp or slide.content_hash() == source.sha256):
                    return next((scene for scene in slide.scenes() if scene.name == summary.slide), None)
        return None

    def _is_inside(self, slide: SlideFiles) -> bool:
        """A link may lead out of the folders."""
        return all(any(map(member.resolve().is_relative_to, self._folders)) for member in slide.members)

    def _list(self) -> list[SlideFiles]:
        return list_slides(self._folders, skip=self.out.path, masks=False).slides


def _kept_scan(folder: ResultFolder, summary: Summary) -> SlideFiles | None:
    file = kept_file(folder.path)
    slide = SlideFiles(file, (file,))
    source = summary.source
    with suppress(OSError):
        if source and (slide.stamp() == source.stamp or slide.content_hash() == source.sha256):
            return slide
    return None
