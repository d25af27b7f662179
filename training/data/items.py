"""What a layout finds before any pixel is read."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from dbx_edge.runtime.measurements import Annotations
from dbx_edge.runtime.progress import Reporter, some


@dataclass(frozen=True)
class Item:
    """An image with one of a label, a mask, annotations or a file of dots."""

    image: Path
    slide: str
    """The name that `--patients` knows it by."""
    where: str
    label: str | None = None
    mask: Path | None = None
    annotations: Annotations | None = None
    dots: Path | None = None
    patient: str | None = None
    mpp: float | None = None
    """What the data set is known to have."""


@dataclass
class Omissions:
    """What is left out, gathered so that each cause takes one message."""

    found: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, cause: str, where: str) -> None:
        self.found[cause].append(where)

    def report(self, reporter: Reporter) -> None:
        for cause, places in self.found.items():
            reporter.note(f"Left out {len(places):,} with {cause}: {some(places)}.")
