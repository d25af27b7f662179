"""The one owner of the output folder: which slide gets which folder, and all that is written, moved or read there."""

import functools
import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.measurements import Measurements
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.cohort_page import cohort_page
from dbx_edge.runtime.results.writers.cohort_table import Row, cohort_row, cohort_table
from dbx_edge.runtime.results.writers.geojson import write_geojson
from dbx_edge.runtime.results.writers.heatmap import write_heatmap, write_thumbnail
from dbx_edge.runtime.results.writers.report import write_report
from dbx_edge.runtime.results.writers.tables import write_cells, write_tiles
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import SlideFiles
from dbx_edge.runtime.system import new_file, remove_leftovers, sha256, write_text

SUMMARY, REPORT, TILES_TABLE, CELLS = "summary.json", "report.html", "tiles.csv", "cells.csv"
TABLE, INDEX = "slides.csv", "index.html"
_HEATMAP, _THUMBNAIL, _REPLACED = "heatmap.png", "thumbnail.jpg", "replaced"
_WRITERS = {
    TILES_TABLE: write_tiles,
    _HEATMAP: write_heatmap,
    REPORT: write_report,
    "tiles.geojson": write_geojson,
    _THUMBNAIL: write_thumbnail,
    CELLS: write_cells,
}


@dataclass(frozen=True)
class ResultFolder:
    """One slide's files. `summary.json` is written last, so a folder without it is unfinished."""

    path: Path

    def read(self) -> Summary | None:
        try:
            return Summary.model_validate(json.loads((self.path / SUMMARY).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def is_whole(self, summary: Summary) -> bool:
        """Whether the files are still those that the summary was written for."""
        try:
            return summary.files == self._hashes(summary)
        except OSError:
            return False

    def write(self, slide: ScoredSlide, measured: Measurements, summary: Summary) -> None:
        try:
            remove_leftovers(self.path)
            with ExitStack() as files:
                for name in _file_names(summary):
                    _WRITERS[name](slide, measured, summary, files.enter_context(new_file(self.path / name)))
                if (earlier := self.read()) and earlier.cells and not summary.cells:
                    (self.path / CELLS).unlink(missing_ok=True)
                (self.path / SUMMARY).unlink(missing_ok=True)
            stored = summary.model_dump() | {"files": self._hashes(summary)}
            write_text(self.path / SUMMARY, json.dumps(stored, indent=2) + "\n")
        except OSError as error:
            raise OutputError(
                f"The results cannot be written to {self.path} ({error}). Choose a writable folder with free space."
            ) from error

    def set_aside(self) -> None:
        """Move the result to `replaced/`."""
        names = (self.path.parent / _REPLACED / _tagged(self.path.name, str(n)) for n in itertools.count(1))
        target = next(name for name in names if not name.exists())
        try:
            target.parent.mkdir(exist_ok=True)
            self.path.rename(target)
        except OSError as error:
            raise OutputError(
                f"The old result in {self.path} cannot be moved aside ({error}). Close its files."
            ) from error

    def _hashes(self, summary: Summary) -> dict[str, str]:
        return {name: sha256(self.path / name) for name in _file_names(summary)}


class OutputFolder:
    """Gives each slide `<its file name>/`, or, if that is another slide's, the same with a tag for its path."""

    def __init__(self, path: Path) -> None:
        if path.is_file():
            raise OutputError(f"{path} is a file, so results cannot go there. Give -o a folder.")
        self.path = path
        remove_leftovers(path)
        self._rows: dict[str, Row] = {}
        self._holders: dict[Path, Path] = {}
        """The slide that each folder has been given to in this run."""
        self._by_name: defaultdict[str, set[Path]] = defaultdict(set)
        self._by_location: dict[tuple[str, str], Path] = {}
        for folder in sorted(path.glob("*/")):
            if summary := ResultFolder(folder).read():
                name = summary.slide.casefold()
                self._by_name[name].add(folder)
                self._by_location.setdefault((name, summary.source.location if summary.source else ""), folder)
                self.record(folder, summary.slide, summary.status, summary)

    def record(self, folder: Path, slide: str, status: str, summary: Summary | None, cause: str | None = None) -> None:
        """Set a slide's row in the cohort's table and page."""
        pages = [name for name in (REPORT, _HEATMAP) if summary and (folder / name).is_file()]
        thumbnail = (folder / _THUMBNAIL).read_bytes() if pages and (folder / _THUMBNAIL).is_file() else None
        columns = {"slide": slide, "status": status, "folder": folder.name, "cause": cause}
        self._rows[folder.name] = cohort_row(columns, summary, next(iter(pages), None), thumbnail)

    def write_tables(self) -> None:
        rows = [self._rows[folder] for folder in sorted(self._rows)]
        # The page first, since a spreadsheet may be holding the table open.
        for name, content in ((INDEX, cohort_page(rows)), (TABLE, cohort_table(rows))):
            try:
                with new_file(self.path / name) as scratch:
                    scratch.write_bytes(content)
            except OSError as error:
                raise OutputError(
                    f"{self.path / name} cannot be written ({error}). Close it in other programs, and check the space."
                ) from error

    def assign(self, slides: Sequence[SlideFiles]) -> list[Path]:
        # Windows and macOS do not tell names apart by case.
        uses = Counter(slide.path.name.casefold() for slide in slides)
        folders: dict[SlideFiles, Path] = {}
        # All slides get their own earlier folders before any is taken for a slide that has moved.
        left_behind = functools.cache(self._left_behind)
        for choose in (
            self._own,
            lambda slide: _claim(left_behind(slide.path.name.casefold()), slide),
            lambda slide: self._new(slide, uses[slide.path.name.casefold()] > 1),
        ):
            for slide in slides:
                if slide not in folders and (folder := choose(slide)):
                    folders[slide], self._holders[folder] = folder, slide.path
                    self._by_name[slide.path.name.casefold()].add(folder)
                    self._by_location[slide.path.name.casefold(), slide.location()] = folder
        return [folders[slide] for slide in slides]

    def _own(self, slide: SlideFiles) -> Path | None:
        folder = self._by_location.get((slide.path.name.casefold(), slide.location()))
        return folder if folder and self._holders.get(folder, slide.path) == slide.path else None

    def _left_behind(self, name: str) -> dict[str, Path]:
        """The folders of this name whose slides are gone, by the slide's hash."""
        free = (f for f in sorted(self._by_name[name]) if not (f in self._holders and self._holders[f].exists()))
        summaries = {folder: ResultFolder(folder).read() for folder in free}
        return {held.source.sha256: folder for folder, held in summaries.items() if held and held.source}

    def _new(self, slide: SlideFiles, name_is_shared: bool) -> Path:
        plain = self.path / slide.path.name
        if plain.is_file():
            raise OutputError(f"{plain} is a file, so results cannot go there. Give -o a folder of its own.")
        taken = name_is_shared or self._by_name[slide.path.name.casefold()] or ResultFolder(plain).read()
        return self.path / _tagged(slide.path.name, slide.location()) if taken else plain


def _claim(free: dict[str, Path], slide: SlideFiles) -> Path | None:
    try:
        return free.pop(slide.content_hash(), None) if free else None
    except OSError:
        return None


def _tagged(name: str, tag: str) -> str:
    """Shortened, since most file systems take 255 bytes a name."""
    return f"{os.fsencode(name)[:230].decode(errors='ignore')}~{tag}"


def _file_names(summary: Summary) -> list[str]:
    return [name for name in _WRITERS if name != CELLS or summary.cells]
