"""Notices and progress, which go to the caller, since the library itself prints nothing."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Self, TypeVar

Item = TypeVar("Item")

AUDIT_STAGE = ", audit"
"""After a slide's name, it makes the stage in which tiles are read again for the reference."""


class Notice(str):
    """A message whose `code` stays the same when its wording changes."""

    code: str

    def __new__(cls, code: str, message: str) -> Self:
        notice = super().__new__(cls, message)
        notice.code = code
        return notice

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)


class Reporter:
    """Ignores everything. Subclass it to show progress."""

    def note(self, message: str) -> None:
        """Something that the user should know. The runtime's messages are `Notice`s."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """`done` of the stage's `total` steps are finished."""

    def track(self, stage: str, items: Sequence[Item]) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.advance(stage, done, len(items))
            yield item
        self.advance(stage, len(items), len(items))


SILENT = Reporter()


def timestamp() -> str:
    """Now, in ISO 8601 and UTC."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few of a list, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
