"""A slide to be scored, the folder that it gets, and what became of it."""

import functools
import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dbx_edge.runtime.errors import InputError, OutputError
from dbx_edge.runtime.results import SUMMARY
from dbx_edge.runtime.slides.files import SlideFiles


@dataclass(frozen=True)
class Job:
    slide: SlideFiles
    folder: Path
    settled_stamp: str | None = None
    """For a watched slide, its stamp when it was seen to be finished."""
    roi: Path | InputError | None = None
    """Its outline, or why it has none though it should."""


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Literal["complete", "partial", "failed", "pending"]
    summary: dict[str, Any] | None = None
    cause: str | None = None
    resumed: bool = False
    """Whether an earlier run had already done it."""


def location(slide: SlideFiles) -> str:
    """Stands for the slide's path, whose folders may be named for a patient."""
    return hashlib.sha256(os.fsencode(slide.path.resolve())).hexdigest()[:8]


def read_summary(folder: Path) -> dict[str, Any] | None:
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return None
    return summary if isinstance(summary, dict) and summary.get("status") in ("complete", "partial") else None


def read_summaries(out: Path) -> dict[Path, dict[str, Any]]:
    """The results that earlier runs left in an output folder."""
    return {folder: summary for folder in out.glob("*/") if (summary := read_summary(folder))}


class Folders:
    """Gives each slide `out/<its file name>`, or, if that is another slide's, the same with a tag for its path."""

    def __init__(self, out: Path, earlier: Mapping[Path, dict[str, Any]]) -> None:
        if out.is_file():
            raise OutputError(f"{out} is a file, so results cannot go there. Give -o a folder.")
        self._out = out
        self._holders: dict[Path, Path] = {}
        """The slide that each folder has been given to in this run."""
        self._by_name: defaultdict[str, set[Path]] = defaultdict(set)
        self._by_location: dict[tuple[str, str], Path] = {}
        for folder, summary in sorted(earlier.items()):
            name = str(summary.get("slide")).casefold()
            self._by_name[name].add(folder)
            self._by_location.setdefault((name, (summary.get("source") or {}).get("location", "")), folder)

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
                    self._by_location[slide.path.name.casefold(), location(slide)] = folder
        return [folders[slide] for slide in slides]

    def _own(self, slide: SlideFiles) -> Path | None:
        folder = self._by_location.get((slide.path.name.casefold(), location(slide)))
        return folder if folder and self._holders.get(folder, slide.path) == slide.path else None

    def _left_behind(self, name: str) -> dict[str, Path]:
        """The folders of this name whose slides are gone, by the slide's hash."""
        free = (f for f in sorted(self._by_name[name]) if not (f in self._holders and self._holders[f].exists()))
        sources = {folder: (read_summary(folder) or {}).get("source") or {} for folder in free}
        return {source["sha256"]: folder for folder, source in sources.items() if "sha256" in source}

    def _new(self, slide: SlideFiles, name_is_shared: bool) -> Path:
        plain = self._out / slide.path.name
        if plain.is_file():
            raise OutputError(f"{plain} is a file, so results cannot go there. Give -o a folder of its own.")
        taken = name_is_shared or self._by_name[slide.path.name.casefold()] or read_summary(plain)
        return self._out / tagged(slide.path.name, location(slide)) if taken else plain


def _claim(free: dict[str, Path], slide: SlideFiles) -> Path | None:
    try:
        return free.pop(slide.content_hash(), None) if free else None
    except OSError:
        return None


def tagged(name: str, tag: str) -> str:
    """Shortened, since most file systems take 255 bytes a name."""
    return f"{os.fsencode(name)[:230].decode(errors='ignore')}~{tag}"
