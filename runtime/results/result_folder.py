"""One slide's files: writing them, reading them back, and keeping those that they replace."""

import errno
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dbx_edge.runtime.errors import OutputError, OutputFullError
from dbx_edge.runtime.kinds import KIND_FILES, SlideAnswers
from dbx_edge.runtime.measurements import Measurements
from dbx_edge.runtime.results.file_names import (
    EMBEDDINGS,
    GEOJSON,
    HEATMAP,
    OUTLINE,
    PICTURES,
    PIECES,
    REPORT,
    RESULT_FILES,
    SCORES,
    SUMMARY,
    THUMBNAIL,
    TILES_TABLE,
    is_label_image,
)
from dbx_edge.runtime.results.stored_scores import read_scores
from dbx_edge.runtime.results.summary import RESULT_FORMAT, Summary
from dbx_edge.runtime.results.tile_pictures import read_pictures, with_pictures
from dbx_edge.runtime.results.writers.geojson import write_geojson, write_outline
from dbx_edge.runtime.results.writers.heatmap import write_heatmap, write_thumbnail
from dbx_edge.runtime.results.writers.report import write_report
from dbx_edge.runtime.results.writers.tables import write_pieces, write_tiles
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.system import (
    Cores,
    flush_names,
    flush_to_disk,
    move,
    release_freed_memory,
    remove_leftovers,
    scratch_in,
    sha256,
)

Writer = Callable[[Path], object]
_WRITERS = {
    TILES_TABLE: write_tiles,
    HEATMAP: write_heatmap,
    GEOJSON: write_geojson,
    THUMBNAIL: write_thumbnail,
}
_LARGEST_SUMMARY_BYTES = 50_000_000


@dataclass(frozen=True)
class ResultFolder:
    """`summary.json` is the last file to come and the first to go, so a folder without it is unfinished."""

    path: Path
    cohort_page: str | None = None
    """The name of the page one folder up that lists it, if there is one."""

    def read(self) -> Summary | None:
        try:
            return Summary.model_validate(self._stored())
        except (OSError, ValueError, TypeError, RecursionError):
            return None

    def why_foreign(self) -> str | None:
        """For a folder whose summary cannot be read: why it is left alone. None if that is only damaged, or absent."""
        try:
            stored = self._stored()
        except FileNotFoundError:
            return None
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        except (ValueError, RecursionError):
            stored = None
        number = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(number, int) and number > RESULT_FORMAT:
            return f"has format {number}, which needs a newer dbx-edge"
        return None if stored is None and (self.path / TILES_TABLE).is_file() else "is not a result of dbx-edge"

    def is_whole(self, summary: Summary) -> bool:
        """Whether the files are still those that the summary was written for."""
        try:
            return bool(summary.files) and summary.files == _hashes(self.path, summary.files.keys() & _names(summary))
        except OSError:
            return False

    def size_bytes(self) -> int:
        """Of the files that an outline changes."""
        files = [self.path / name for name in RESULT_FILES if name not in (SCORES, PICTURES, EMBEDDINGS)]
        total = 0
        for file in files:
            with suppress(OSError):
                total += file.stat().st_size
        return total

    def holds(self, summary: Summary, name: str) -> bool:
        """The same for one file."""
        return (self.path / name).is_file() and summary.files.get(name) == sha256(self.path / name)

    def scores(self, summary: Summary) -> ScoredSlide | None:
        """None if they are damaged, or the result is from a release that stored none."""
        scores = read_scores(self.path / SCORES, summary.slide) if self.holds(summary, SCORES) else None
        if scores is None or not self.holds(summary, PICTURES):
            return scores
        return with_pictures(scores, read_pictures(self.path / PICTURES))

    def model_hashes(self, summary: Summary) -> dict[str, str]:
        """Of the undamaged files that no outline changes."""
        names = (SCORES, PICTURES, EMBEDDINGS, *filter(is_label_image, summary.files))
        return {name: summary.files[name] for name in names if self.holds(summary, name)}

    def write(
        self,
        slide: ScoredSlide,
        measured: Measurements,
        summary: Summary,
        keep_in: Path | None,
        more: Mapping[str, Writer],
        staying: Mapping[str, str] | None = None,
    ) -> Path | None:
        """Files of a result that differ from the new ones move to a folder in `keep_in`, which is returned.

        `more` writes further files, by name. `staying` has the hashes of those here that the new result shares.
        """
        staying = staying or {}
        writers: dict[str, Writer] = {
            name: partial(write, slide, measured, summary) for name, write in _WRITERS.items()
        }
        writers |= slide.kinds.writers(_for_writing(slide, summary))
        if slide.grid.mpp:
            writers[PIECES] = partial(write_pieces, slide, measured)
        if measured.roi:
            writers[OUTLINE] = partial(write_outline, slide, measured, summary)
        writers |= {REPORT: partial(write_report, slide, measured, summary, self.cohort_page), **more}
        writers = {name: write for name, write in writers.items() if name not in staying}
        release_freed_memory(len(slide.grid))
        with explained(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            remove_leftovers(self.path)
            scratch = scratch_in(self.path)
            scratch.mkdir()
            try:
                written = _write_all(scratch, writers, Cores(slide.timing.most_cores))
                files = dict(sorted({**written, **staying}.items()))
                summary = summary.model_copy(update={"files": files})
                text = json.dumps(summary.model_dump(), indent=2) + "\n"
                (scratch / SUMMARY).write_text(text, encoding="utf-8", newline="\n")
                flush_to_disk(scratch / SUMMARY)
                names = dict.fromkeys((*_names(self.read()), *_names(summary)))
                ours = (self.path / name for name in names if name not in staying)
                going = [file for file in ours if os.path.lexists(file)]
                kept = None
                if keep_in and not all(self._is_same(file, summary) for file in going):
                    kept = vacant_name(keep_in, self.path.resolve().name)
                    kept.mkdir()
                    if SCORES in staying:
                        shutil.copyfile(self.path / SCORES, kept / SCORES)
                # The user's other files stay, since an outline among them may be needed again.
                for file in going:
                    move(file, kept / file.name if kept else scratch / f"old-{file.name}")
                for name in (*writers, SUMMARY):
                    move(scratch / name, self.path / name)
                flush_names(self.path, self.path.parent)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        return kept

    def recover(self, keep_in: Path) -> None:
        """After a kill: put in place a result that was written whole, and delete the scratch files of any other."""
        scratches = _scratches_in(self.path)
        for scratch in scratches:
            summary = ResultFolder(scratch).read()
            if summary and not (self.path / SUMMARY).exists():
                ours = (self.path / name for name in _names(summary))
                going = [file for file in ours if os.path.lexists(file) and not self.holds(summary, file.name)]
                kept = vacant_name(keep_in, self.path.name) if going else keep_in
                for file in going:
                    kept.mkdir(exist_ok=True)
                    move(file, kept / file.name)
                for name in (*summary.files.keys() & _names(summary), SUMMARY):
                    if (scratch / name).exists():
                        move(scratch / name, self.path / name)
        if scratches:
            remove_leftovers(self.path)
            with suppress(OSError):
                self.path.rmdir()

    def set_aside(self, keep_in: Path) -> Path:
        """Move the whole folder, with anything that a user has put in it."""
        with explained(self.path):
            target = vacant_name(keep_in, self.path.name)
            move(self.path, target)
        return target

    def _stored(self) -> object:
        file = self.path / SUMMARY
        return json.loads(file.read_bytes()) if file.stat().st_size <= _LARGEST_SUMMARY_BYTES else []

    def _is_same(self, file: Path, summary: Summary) -> bool:
        """Whether nothing would be lost if this result were written over the file."""
        if file.name != SUMMARY:
            return self.holds(summary, file.name)
        earlier = self.read()
        return earlier is not None and earlier.model_copy(update={"timings": summary.timings}) == summary


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
            raise OutputFullError(
                f"Nothing can be written to {folder} ({error.strerror}). Free some space, or choose another folder."
            ) from error
        raise OutputError(
            f"The results cannot be written to {folder} ({error}). Close its files, or choose a writable folder."
        ) from error


def is_deleted(folder: str) -> bool:
    """A result that is being written again lacks its summary for a moment. It takes a string, for speed."""
    summary = f"{folder}/{SUMMARY}"
    return not (os.path.lexists(summary) or _scratches_in(Path(folder)) or os.path.lexists(summary))


def vacant_name(folder: Path, name: str, suffix: str = "") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    names = (folder / f"{tagged(name, str(number))}{suffix}" for number in itertools.count(1))
    return next(path for path in names if not os.path.lexists(path))


def has_mark(file: Path, mark: bytes) -> bool:
    """Whether a file starts as ours do."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return mark in opened.read(2000)


def portable(name: str) -> str:
    """A user's text as a name that every file system takes."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$', "_", name)
    return re.sub(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))", "_", name)


def tagged(name: str, tag: str) -> str:
    """Shortened, since most file systems take 255 bytes a name."""
    return f"{os.fsencode(name)[:230].decode(errors='ignore')}~{tag}"


def _scratches_in(folder: Path) -> list[Path]:
    return list(folder.glob(".partial-*"))


def _names(summary: Summary | None) -> tuple[str, ...]:
    """Of the files that a result may have. An image that it does not list is the user's."""
    return (*RESULT_FILES, *filter(is_label_image, summary.files if summary else ()))


def _for_writing(slide: ScoredSlide, summary: Summary) -> SlideAnswers:
    model_cells = (slide.uncorrected or slide).cells if summary.corrections else None
    return SlideAnswers(slide.grid, np.array(slide.scored, np.int64), slide.answers, slide.cells, model_cells)


def _write_all(folder: Path, writers: Mapping[str, Writer], cores: Cores) -> dict[str, str]:
    """Returns each file's hash. The slowest writers hardly hold the interpreter, so they run beside the others."""

    def write(name: str) -> str:
        with cores.one():
            writers[name](folder / name)
        flush_to_disk(folder / name)
        return sha256(folder / name)

    with ThreadPoolExecutor(2, "dbx-writer") as pool:
        slowest = (name for name in writers if name in (HEATMAP, *KIND_FILES) or is_label_image(name))
        beside = {name: pool.submit(write, name) for name in slowest}
        hashes = {name: write(name) for name in writers if name not in beside}
        return hashes | {name: hashing.result() for name, hashing in beside.items()}


def _hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: sha256(folder / name) for name in names}
