"""A slide to be scored, the folder that it gets, and what became of it."""

import hashlib
import json
import os
from collections import Counter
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
        self._given: dict[str, str] = {}

    def assign(self, slides: Sequence[SlideFiles]) -> list[Path]:
        # Windows and macOS do not tell names apart by case.
        uses = Counter(slide.path.name.casefold() for slide in slides)
        return [self._assign(slide, uses[slide.path.name.casefold()] > 1) for slide in slides]

    def _assign(self, slide: SlideFiles, name_is_shared: bool) -> Path:
        here, key = location(slide), slide.path.name.casefold()
        plain, tagged = self._out / slide.path.name, self._out / f"{slide.path.name}~{here}"
        if plain.is_file():
            raise OutputError(f"{plain} is a file, so results cannot go there. Give -o a folder of its own.")
        if tagged.exists() or self._given.get(key, here) != here:
            return tagged
        earlier = read_summary(plain)
        source = (earlier or {}).get("source") or {}
        ours = key in self._given or source.get("location") == here
        if not ours and (name_is_shared or (earlier and not _has_content(slide, source.get("sha256")))):
            return tagged
        self._given[key] = here
        return plain


def _has_content(slide: SlideFiles, content_hash: str | None) -> bool:
    """Whether this is the slide of an earlier result, moved."""
    try:
        return content_hash is not None and slide.content_hash() == content_hash
    except OSError:
        return False
