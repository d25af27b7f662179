"""What the cohort's page shows beside the results: the files on their way, and what a person must put right."""

import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.progress import Notice, Reporter

PATIENTS_TABLE = "table of patients"
"""The subject of a warning."""


@dataclass(frozen=True)
class FileInHand:
    name: str
    share_done: float = 0
    """Of its tiles, from 0 to 1."""
    is_paused: bool = False


@dataclass(frozen=True)
class Files:
    """Those of a watch."""

    is_starting: bool
    """Whether it has yet to look through what was there at the start."""
    in_hand: FileInHand | None
    waiting: Sequence[str]
    arriving: Sequence[str]
    to_compare: int
    """How many have a result, but have been touched or copied since."""
    lost_folders: Sequence[Notice]


class Board:
    """Any thread may call it."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._warnings: dict[str, Notice] = {}
        self._warning = threading.Lock()
        self.revision = secrets.token_hex(8)
        """Another whenever a slide or the patients' table has come or gone."""
        self.files: Callable[[], Files] | None = None
        """None without a watch."""

    @property
    def warnings(self) -> list[Notice]:
        with self._warning:
            return list(self._warnings.values())

    @property
    def table_fault(self) -> Notice | None:
        """Why the patients' table as it was last saved is not the one in force."""
        return self._warnings.get(PATIENTS_TABLE)

    def warn(self, subject: str, notice: Notice) -> None:
        """It is logged once, and shown until its subject is cleared or has another warning."""
        with self._warning:
            is_news = self._warnings.get(subject) != notice
            self._warnings[subject] = notice
        if is_news:
            self._reporter.note(notice)

    def clear(self, subject: str) -> None:
        with self._warning:
            self._warnings.pop(subject, None)

    def changed(self) -> None:
        self.revision = secrets.token_hex(8)


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, DbxError) else f"The cause is {error!r}."
