"""What the service takes in besides scans, and what it keeps of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dbx_edge.runtime.cohort import SETTLE_SECONDS


@dataclass(frozen=True)
class Intake:
    slides: Sequence[Path] = ()
    """The folders whose slides may be reviewed."""
    watch: bool = False
    """Whether the slides that arrive in those are scored."""
    settle_s: float = SETTLE_SECONDS
    patients: Path | None = None
    keep_scans: bool = False
