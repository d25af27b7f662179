"""How long jobs report to their caller, since the library itself prints nothing."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


class Reporter:
    """Ignores everything. Subclass it to show progress."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """`done` of the stage's `total` steps are finished."""

    def track(self, stage: str, items: Sequence[Item]) -> Iterator[Item]:
        for done, item in enumerate(items):
            self.advance(stage, done, len(items))
            yield item
        self.advance(stage, len(items), len(items))


SILENT = Reporter()
