"""A student scores every tile, and its teacher those that it doubts, and a sample of the others as a check."""

import math
import random
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.bundle import ExecutionPath, Manifest, ScreenRecord
from dbx_edge.runtime.scoring.fusion import CLEAR_MARGIN, Answers, cellularity, margins
from dbx_edge.runtime.scoring.scorer import Deliver, Scorer

AUDIT_SHARE = 0.02
_EARLY_AUDITS = 4
"""The k-th confident tile is audited with a chance of at least 4 / (4 + k), so that a small slide is checked too."""

_TOLERATED_DISAGREEMENT = 0.02
_SIGNIFICANCE = 0.005
_TOLERATED_SHIFT = 1.0
_MIN_SHIFTS, _SHIFT_ERRORS = 8, 3.5


@dataclass(frozen=True)
class Screen:
    """A loaded student."""

    manifest: Manifest
    path: ExecutionPath
    record: ScreenRecord
    threshold: float
    scorer: Scorer


@dataclass(frozen=True)
class Screening:
    """What the student did on one slide."""

    manifest: Manifest
    path: ExecutionPath
    record: ScreenRecord
    by_student: frozenset[int]
    """The tiles whose scores are the student's."""
    audited: int
    disagreed: int
    distrusted: bool

    @property
    def flagged(self) -> bool:
        """Whether scores are left from a student that the audit has distrusted. Only a scan cannot redo them."""
        return self.distrusted and bool(self.by_student)


class Cascade:
    """Scores one slide. Once the audit distrusts the student, the teacher takes all that follows."""

    def __init__(self, teacher: Scorer, screen: Screen) -> None:
        self._teacher, self._screen = teacher, screen
        self._by_student: set[int] = set()
        self._rng, self._confident = random.Random(0), 0
        self._awaited: dict[int, Floats] = {}
        """The student's answers on the audited tiles that the teacher has yet to score."""
        self._audited = self._disagreed = 0
        self._shifts: list[float] = []
        self.distrusted = False

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        def check_and_deliver(indices: Sequence[int], answers: Answers) -> None:
            for index, teachers in zip(indices, answers.probabilities, strict=True):
                if index in self._awaited:
                    self._audit(self._awaited.pop(index), teachers)
            deliver(indices, answers)

        # The teacher pulls its tiles through the student, so its batches are full and its turn covers both.
        with closing(self._passed_on(iter(tiles), deliver)) as doubtful:
            self._teacher.score(doubtful, check_and_deliver)

    def withdraw(self) -> list[int]:
        """If the student is distrusted, the tiles that it scored, which must be scored again."""
        withdrawn = sorted(self._by_student) if self.distrusted else []
        self._by_student.difference_update(withdrawn)
        return withdrawn

    def screening(self) -> Screening:
        screen, counts = self._screen, (self._audited, self._disagreed, self.distrusted)
        return Screening(screen.manifest, screen.path, screen.record, frozenset(self._by_student), *counts)

    def _passed_on(
        self, tiles: Iterator[tuple[int, Pixels]], deliver: Deliver
    ) -> Generator[tuple[int, Pixels], None, None]:
        def while_trusted() -> Iterator[tuple[tuple[int, Pixels], Pixels]]:
            while not self.distrusted and (tile := next(tiles, None)) is not None:
                yield tile, tile[1]

        with closing(self._screen.scorer.batches(while_trusted())) as batches:
            for batch, answers in batches:
                probabilities = answers.probabilities
                kept = (margins(probabilities) >= self._screen.threshold) & (not self.distrusted)
                for row in np.flatnonzero(kept).tolist():
                    if self._draws_audit():
                        kept[row], self._awaited[batch[row][0]] = False, probabilities[row]
                if indices := [index for index, _ in compress(batch, kept)]:
                    self._by_student.update(indices)
                    deliver(indices, answers.only(kept))
                yield from compress(batch, ~kept)
        if self.distrusted:
            yield from tiles

    def _draws_audit(self) -> bool:
        chance = max(AUDIT_SHARE, _EARLY_AUDITS / (_EARLY_AUDITS + self._confident))
        self._confident += 1
        return self._rng.random() < chance

    def _audit(self, students: Floats, teachers: Floats) -> None:
        self._audited += 1
        if students.argmax() != teachers.argmax() and margins(teachers[None])[0] >= CLEAR_MARGIN:
            self._disagreed += 1
            self.distrusted |= _chance_of_so_many(self._disagreed, self._audited) < _SIGNIFICANCE
        if (shift := cellularity(self._screen.manifest.classes, students - teachers)) is not None:
            self._shifts.append(float(shift))
        if len(self._shifts) >= _MIN_SHIFTS:
            error = np.std(self._shifts, ddof=1) / math.sqrt(len(self._shifts))
            self.distrusted |= bool(abs(np.mean(self._shifts)) > _TOLERATED_SHIFT + _SHIFT_ERRORS * error)


def _chance_of_so_many(disagreed: int, audited: int) -> float:
    """The binomial tail, for a student that disagrees at just the tolerated rate."""
    rate, counts = _TOLERATED_DISAGREEMENT, np.arange(audited)
    steps = np.log((audited - counts) / (counts + 1) * rate / (1 - rate))
    return float(np.exp(audited * math.log1p(-rate) + np.cumsum(steps))[disagreed - 1 :].sum())
