"""A slide to be scored, and what became of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dbx_edge.runtime.results import Summary
from dbx_edge.runtime.slides import SlideFiles


@dataclass(frozen=True)
class Job:
    slide: SlideFiles
    folder: Path
    settled_stamp: str | None = None
    """For a watched slide, its stamp when it was seen to be finished."""
    roi: Path | None = None
    failure: str | None = None
    """Why it cannot be scored, if that is known beforehand."""


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Literal["complete", "partial", "failed", "pending"]
    summary: Summary | None = None
    cause: str | None = None
    resumed: bool = False
    """Whether an earlier run had already done it."""
