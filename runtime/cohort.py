"""Scores many slides into one output folder."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.errors import DbxError, InputError, OutputError
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.slides.files import find_slides


@dataclass(frozen=True)
class Job:
    slide: Path
    folder: Path


def plan_jobs(inputs: Sequence[Path], out: Path) -> list[Job]:
    """Give each slide `out/<its file name>`. Slides that share a name also get a tag for their folder."""
    slides = find_slides(inputs)
    if not slides:
        raise InputError(f"No slides or images were found in {', '.join(map(str, inputs))}. Check the path.")
    # Windows and macOS do not tell names apart by case.
    uses = Counter(slide.name.casefold() for slide in slides)
    jobs = [Job(s, out / (s.name if uses[s.name.casefold()] == 1 else _tagged(s))) for s in slides]
    for folder in (out, *(job.folder for job in jobs)):
        if folder.is_file():
            raise OutputError(f"{folder} is a file, so results cannot go there. Give -o a folder of its own.")
    return jobs


def run_jobs(
    analyzer: Analyzer, jobs: Sequence[Job], mpp: float | None, override_mpp: bool
) -> Iterator[tuple[Job, SlideResult | DbxError]]:
    """Score and save each slide. One that fails yields its error, and the rest go on."""
    for job in jobs:
        try:
            result = analyzer.analyze(job.slide, mpp=mpp, override_mpp=override_mpp)
            result.save(job.folder)
        except DbxError as error:
            yield job, error
        else:
            yield job, result


def _tagged(slide: Path) -> str:
    return f"{slide.name}~{hashlib.sha256(os.fsencode(slide.resolve())).hexdigest()[:8]}"
