"""A slide to be scored, the folder that it gets, and what became of it."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.results import SUMMARY
from dbx_edge.runtime.slides.files import SlideFiles


@dataclass(frozen=True)
class Job:
    slide: SlideFiles
    folder: Path
    settled_stamp: str | None = None
    """For a watched slide, its stamp when it was seen to be finished."""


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


class Folders:
    """Gives each slide `out/<its file name>`, or, if that is another slide's, the same with a tag for its path."""

    def __init__(self, out: Path) -> None:
        if out.is_file():
            raise OutputError(f"{out} is a file, so results cannot go there. Give -o a folder.")
        self._out = out
        self._holders: dict[Path, Path] = {}
        """The slide that each folder has been given to in this run."""
        self._by_name: defaultdict[str, set[Path]] = defaultdict(set)
        for folder in out.glob("*/"):
            if summary := read_summary(folder):
                self._by_name[str(summary.get("slide")).casefold()].add(folder)

    def assign(self, slides: Sequence[SlideFiles]) -> list[Path]:
        # Windows and macOS do not tell names apart by case.
        uses = Counter(slide.path.name.casefold() for slide in slides)
        folders: dict[SlideFiles, Path] = {}
        # All slides get their own earlier folders before any is taken for a slide that has moved.
        for choose in (
            self._own,
            self._left_behind,
            lambda slide: self._new(slide, uses[slide.path.name.casefold()] > 1),
        ):
            for slide in slides:
                if slide not in folders and (folder := choose(slide)):
                    folders[slide], self._holders[folder] = folder, slide.path
                    self._by_name[slide.path.name.casefold()].add(folder)
        return [folders[slide] for slide in slides]

    def _own(self, slide: SlideFiles) -> Path | None:
        for folder, source in self._namesakes(slide):
            holder = self._holders.get(folder)
            if holder == slide.path or (holder is None and source.get("location") == location(slide)):
                return folder
        return None

    def _left_behind(self, slide: SlideFiles) -> Path | None:
        free = {
            source["sha256"]: folder
            for folder, source in self._namesakes(slide)
            if "sha256" in source and not (folder in self._holders and self._holders[folder].exists())
        }
        try:
            return free.get(slide.content_hash()) if free else None
        except OSError:
            return None

    def _new(self, slide: SlideFiles, name_is_shared: bool) -> Path:
        plain = self._out / slide.path.name
        if plain.is_file():
            raise OutputError(f"{plain} is a file, so results cannot go there. Give -o a folder of its own.")
        taken = name_is_shared or self._by_name[slide.path.name.casefold()] or read_summary(plain)
        return self._out / tagged(slide.path.name, location(slide)) if taken else plain

    def _namesakes(self, slide: SlideFiles) -> list[tuple[Path, dict[str, str]]]:
        folders = sorted(self._by_name[slide.path.name.casefold()])
        return [(folder, (read_summary(folder) or {}).get("source") or {}) for folder in folders]


def tagged(name: str, tag: str) -> str:
    """Shortened, since most file systems take 255 bytes a name."""
    return f"{os.fsencode(name)[:230].decode(errors='ignore')}~{tag}"
