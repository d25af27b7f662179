"""What an acceptance test is asked, and what it finds, as its JSON holds it."""

from dataclasses import dataclass, field
from pathlib import Path

from dbx_edge.runtime.bundle import Record
from dbx_edge.runtime.execution import Request

USUAL_SCAN_S = 156.0
"""A NanoZoomer S360 in daily use."""


@dataclass(frozen=True)
class Terms:
    request: Request = field(default_factory=Request)
    model: Path | None = None
    """None is the built-in one."""
    scan_s: float = USUAL_SCAN_S
    """The time in which the scanner scans 15 × 15 mm."""
    mpp: float | None = None
    """The scanner's µm per pixel. None is the model's."""
    out: Path = Path()
    """Where the scanner will keep its results."""


class CheckFailedError(Exception):
    """Its text is the check's detail: the cause, and the remedy."""


class Check(Record):
    name: str
    passed: bool
    detail: str


class Acceptance(Record):
    accepted: bool
    date: str
    seconds: float
    checks: tuple[Check, ...]
    settings: dict[str, str]
    model: dict[str, str]
    machine: dict[str, str]
    versions: dict[str, str]
    notes: tuple[str, ...]
