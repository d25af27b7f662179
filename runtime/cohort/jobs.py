"""A slide to be scored, and what became of it."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dbx_edge.runtime.results import INDEX, ModelStatus, Summary
from dbx_edge.runtime.slides import SlideFiles


@dataclass(frozen=True)
class Job:
    slide: SlideFiles
    folder: Path
    shown_path: str
    """Its path below the folder that was given."""
    settled_stamp: str | None = None
    """For a watched slide, its stamp when it was seen to be finished."""
    roi: Path | None = None
    roi_was_matched: bool = False
    """Whether the outline was found by the slide's name, and not named by the user."""
    cohort_page: str = INDEX
    is_node: bool = False
    scores_all: bool = False
    """Whether the tiles outside its outline are scored too."""
    keeps_result: bool = False
    """Whether a result of the same pixels stays as it is, whatever model or outline gave it."""
    failure: str | None = None
    """Why it cannot be scored, if that is known beforehand."""
    scan_name: str | None = None
    """For a scan that the output folder has kept, the name that its result has."""

    @property
    def name(self) -> str:
        return self.scan_name or self.slide.name


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Literal["complete", "partial", "failed", "pending"]
    summary: Summary | None = None
    cause: str | None = None
    resumed: bool = False
    """Whether an earlier run had already done it."""
    remeasured: bool = False
    """Whether its stored scores were used, and the first model did not run."""
    others: tuple[tuple[str, ModelStatus], ...] = ()
    """What became of this run's other models, by name."""


def shown_paths(
    slides: Sequence[SlideFiles], inputs: Collection[Path], is_taken: Callable[[int, str], bool]
) -> list[str]:
    """Each slide's path below its input, with as many folders above that as it takes to tell it from the others.

    `is_taken` says whether the slide at a position would share a path with one from an earlier run.
    """
    folders = {path for path in inputs if path.is_dir()}
    parts = [(*Path(os.path.normpath(slide.path.absolute())).parts[1:-1], slide.name) for slide in slides]
    depths = [
        next((depth + (len(folders) > 1) for depth, above in enumerate(slide.path.parents, 1) if above in folders), 1)
        for slide in slides
    ]
    while True:
        paths = ["/".join(own[-depth:]) for own, depth in zip(parts, depths, strict=True)]
        uses = Counter(paths)
        shared = [
            n for n, path in enumerate(paths) if depths[n] < len(parts[n]) and (uses[path] > 1 or is_taken(n, path))
        ]
        if not shared:
            return paths
        for number in shared:
            depths[number] += 1
