"""Proves each slide's result: a random sample of its tiles also goes to the reference."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.bundle import ExecutionPath, GateFigures
from dbx_edge.runtime.scoring.fusion import Answers, cellularity, margins
from dbx_edge.runtime.scoring.limits import answer_faults, compare, probability_faults
from dbx_edge.runtime.scoring.lineup import Lineup
from dbx_edge.runtime.scoring.refit import refit
from dbx_edge.runtime.scoring.sampling import Evidence, Indices, Stratum, Values, first_size, tile_keys
from dbx_edge.runtime.scoring.scorer import Deliver
from dbx_edge.runtime.scoring.student import Student, can_refit

Mask = NDArray[np.bool_]

_STUDENT, _FAST, _REFERENCE = 1, 2, 3
WORST_ERROR_OF_A_PRECISION = 40.0
"""In points. It is the same model, and has been through the gate. A student's may be as large as the scale."""

_DECIDING_TILES = 400
"""A sample that seems to break the gate's limits grows to this before it is believed."""

_GLARING_TILES, _GLARING_AGREEMENT, _GLARING_SHIFT = 24, 0.7, 5.0
"""What is so far beyond those limits that the reference takes over before the slide ends."""


class AuditedSlide(Protocol):
    """A slide all of whose tiles have a first answer."""

    def tiles(self, indices: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
        """Those of them that can be had again. A scan holds only some."""

    def rescore(self, tiles: Iterable[tuple[int, Pixels]], score: "Score") -> None:
        """Have `score` answer these tiles, in place of their earlier answers."""

    def revise(self, indices: Indices, answers: Answers) -> None: ...

    def weights(self) -> tuple[Values, Values | None, bool]:
        """As it stands: each tile's weight in the slide's mean and in the bed's, and whether there is tumour."""


class Score(Protocol):
    def __call__(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None: ...


@dataclass(frozen=True, eq=False)
class Audit:
    """What the audit found on one slide."""

    reference: ExecutionPath
    figures: GateFigures
    """The fast answers against the reference's, on the sample."""
    disagreements: int
    evidence: Evidence | None
    """None if the classes have no cellularity."""
    screen: Student | None
    by_student: Mask
    """For each tile of the grid, whether its answer is the student's."""
    faults: tuple[str, ...]
    """Why the reference was to take over, if it was."""
    is_clearing: bool
    """Whether it was to take over because the student found no tumour."""
    left_over: int
    """The tiles that it could then not score, since a scan no longer held them."""
    seconds: float
    is_stored: bool = False
    """Whether it was read back, so that its sample may have been sized for another outline."""

    @property
    def is_all_reference(self) -> bool:
        return (bool(self.faults) or self.is_clearing) and not self.left_over


class Auditor:
    """For one slide. `score` gives its tiles their first answers, and `conclude` their last."""

    def __init__(self, lineup: Lineup, count: int, embeds: bool = False) -> None:
        self._embeds = embeds
        self._lineup, self._screen, manifest = lineup, lineup.screen, lineup.manifest
        self._refits = self._screen is not None and can_refit(self._screen.manifest, manifest)
        top = max(tile_class.cellularity or 0 for tile_class in manifest.classes)
        self._worst = max(top, WORST_ERROR_OF_A_PRECISION) if self._screen else WORST_ERROR_OF_A_PRECISION
        self.keys = tile_keys(count)
        self._can_wait = True
        self._awaiting: dict[int, Pixels] = {}
        self._by, self._known = np.zeros(count, np.uint8), np.zeros(count, bool)
        # Each row is a tile's probabilities, and then its cellularity.
        self._first, self._estimates, self._exact = np.zeros((3, count, len(manifest.classes) + 1), np.float32)
        self._features: dict[int, Floats] = {}
        self._faults: list[str] = []
        self._seconds = 0.0

    def expect_at_most(self, tiles: float) -> None:
        """Say how many tiles can be had again at the end. If that is too few, the sample is checked as it comes."""
        self._can_wait = tiles >= first_size(len(self.keys), self._worst)

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        source, fast, reference = iter(tiles), self._lineup.fast, self._lineup.reference

        def while_trusted() -> Iterator[tuple[int, Pixels]]:
            while not self._faults and (tile := next(source, None)) is not None:
                yield tile

        # The teacher pulls its tiles through the student, so that its batches are full.
        with (
            closing(self._doubtful(while_trusted(), deliver)) as doubtful,
            closing(fast.scorer.batches(((tile, tile[1]) for tile in doubtful), self._embeds)) as batches,
        ):
            for batch, answers in batches:
                self._take(batch, answers, _REFERENCE if fast is reference else _FAST, deliver)
        self._check_awaiting()
        if self._faults:
            self._score_exactly(source, deliver)

    def conclude(self, slide: AuditedSlide, scored: Mask) -> Audit | None:
        """None if the slide has no tissue."""
        if not scored.any():
            return None
        started = time.perf_counter()
        self._by[~scored], self._known[~scored] = 0, False
        evidence, has_tumour = (None, True) if self._faults else self._sample(slide)
        sampled = self._known & (self._by != _REFERENCE)
        ours, exact = (
            self._answers(rows[sampled if sampled.any() else scored]) for rows in (self._estimates, self._exact)
        )
        figures = compare(ours, exact, by_tile=True)
        is_clearing, left_over = not has_tumour and bool(self._by_student().any()), 0
        if self._faults or is_clearing:
            left_over = self._take_over(slide)
            evidence = self._evidence(None)
        return Audit(
            reference=self._lineup.reference.provenance.path,
            figures=figures if sampled.any() else figures.model_copy(update={"tiles": 0}),
            disagreements=round(figures.tiles * (1 - (figures.agreement or 0))),
            evidence=evidence if self._lineup.manifest.has_cellularity else None,
            screen=Student(self._screen.manifest, self._screen.path, self._screen.record) if self._screen else None,
            by_student=self._by_student(),
            faults=tuple(self._faults),
            is_clearing=is_clearing,
            left_over=left_over,
            seconds=self._seconds + time.perf_counter() - started,
        )

    def _doubtful(
        self, tiles: Iterator[tuple[int, Pixels]], deliver: Deliver
    ) -> Generator[tuple[int, Pixels], None, None]:
        if self._screen is None:
            yield from tiles
            return
        with closing(self._screen.batches(tiles)) as batches:
            for batch, answers, features in batches:
                kept = margins(answers.probabilities) >= (self._screen.threshold or 0)
                self._features.update(zip((index for index, _ in batch), features, strict=True))
                if kept.any():
                    self._take(list(compress(batch, kept)), answers.only(kept), _STUDENT, deliver)
                yield from compress(batch, ~kept)

    def _take(self, batch: Sequence[tuple[int, Pixels]], answers: Answers, by: int, deliver: Deliver) -> None:
        indices = [index for index, _ in batch]
        self._note(indices, answers, by)
        deliver(indices, answers)
        # A tile is checked now if it is in the sample however much tissue is to come, or may be and cannot wait.
        count = len(self.keys) if self._can_wait else int(np.count_nonzero(self._by))
        early = first_size(count, self._worst) / count
        for index, pixels in batch:
            self._awaiting.pop(index, None)
            if by != _REFERENCE and self.keys[index] < early:
                self._awaiting[index] = pixels
        if len(self._awaiting) >= self._lineup.reference.scorer.batch_size:
            self._check_awaiting()

    def _note(self, indices: Sequence[int], answers: Answers, by: int) -> None:
        rows = list(indices)
        self._by[rows], self._known[rows] = by, by == _REFERENCE
        self._first[rows] = self._estimates[rows] = self._exact[rows] = self._rows(answers)

    def _score_exactly(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        def note_and_deliver(indices: Sequence[int], answers: Answers) -> None:
            self._note(indices, answers, _REFERENCE)
            deliver(indices, answers)

        self._lineup.reference.scorer.score(tiles, note_and_deliver, self._embeds)

    def _check(self, tiles: Iterable[tuple[int, Pixels]]) -> None:
        def note(indices: Sequence[int], answers: Answers) -> None:
            self._exact[list(indices)], self._known[list(indices)] = self._rows(answers), True

        self._lineup.reference.scorer.score(tiles, note)

    def _check_awaiting(self) -> None:
        tiles, self._awaiting = self._awaiting, {}
        if not tiles:
            return
        started = time.perf_counter()
        self._check(tiles.items())
        self._seconds += time.perf_counter() - started
        if not (found := self._judged()) or found.tiles < _GLARING_TILES:
            return
        if (found.agreement or 0) < _GLARING_AGREEMENT or abs(found.cellularity_shift or 0) > _GLARING_SHIFT:
            self._faults = self._faults or self._faults_in(found)

    def _judged(self) -> GateFigures | None:
        """The sample's answers that are held to the gate's limits. A refitted student's are held to the interval."""
        judged = self._known & ((self._by == _FAST) | ((self._by == _STUDENT) & (not self._refits)))
        if not judged.any():
            return None
        ours, exact = self._answers(self._first[judged]), self._answers(self._exact[judged])
        return compare(ours, exact, self._lineup.manifest.finds_cells)

    def _faults_in(self, figures: GateFigures | None) -> list[str]:
        if figures is None:
            return []
        # A pair's threshold was chosen for the class alone.
        return answer_faults(figures) + ([] if self._screen else probability_faults(figures))

    def _sample(self, slide: AuditedSlide) -> tuple[Evidence, bool]:
        """Grow the sample until it is large enough, or shows a fault. Also says whether the slide has tumour."""

        def grow(indices: Indices) -> bool:
            before = int(self._known.sum())
            with closing(slide.tiles(sorted(indices.tolist()))) as tiles:
                self._check(tiles)
            return int(self._known.sum()) > before

        def grow_to(size: int) -> None:
            (whole,) = self._evidence(None).strata
            grow(whole.unknown[: max(0, size - len(whole.sample))])

        grow_to(first_size(int(np.isin(self._by, (_STUDENT, _FAST)).sum()), self._worst))
        weights = None
        while True:
            if self._faults_in(self._judged()):
                grow_to(_DECIDING_TILES)
                self._faults = self._faults_in(self._judged())
            if self._screen:
                self._revise(slide)
            overall, in_bed, has_tumour = weights = slide.weights() if self._screen or weights is None else weights
            evidence = self._evidence(in_bed)
            if self._faults or not self._lineup.manifest.has_cellularity:
                return evidence, True
            if not grow(evidence.wanted([overall] if in_bed is None else [in_bed, overall])):
                return evidence, has_tumour

    def _revise(self, slide: AuditedSlide) -> None:
        """The student's tiles get the new head's answers, and those of the sample the reference's."""
        assert self._screen is not None
        own = np.flatnonzero(self._by == _STUDENT)
        if not len(own):
            return
        known = self._known[own]
        if self._refits:
            features = np.stack([self._features[index] for index in own.tolist()])
            start = self._first[own, :-1] * self._screen.shares_classes
            fitted = refit(features, start, known, self._exact[own[known], :-1])
            self._estimates[own] = self._rows(Answers(fitted, cellularity(self._lineup.manifest.classes, fitted)))
        slide.revise(own, self._answers(np.where(known[:, None], self._exact[own], self._estimates[own])))

    def _evidence(self, in_bed: Values | None) -> Evidence:
        open_to_doubt = np.isin(self._by, (_STUDENT, _FAST))
        parts = [open_to_doubt] if in_bed is None else [open_to_doubt & (in_bed > 0), open_to_doubt & (in_bed == 0)]
        strata = [Stratum.of(np.flatnonzero(part), self.keys, self._known) for part in parts]
        errors = (self._exact[:, -1].astype(np.float64) - self._estimates[:, -1]) * self._known
        return Evidence(strata, errors, errors * (self._by == _FAST), self._worst)

    def _take_over(self, slide: AuditedSlide) -> int:
        """Returns how many tiles keep an answer that is not the reference's."""
        if self._screen:
            self._revise(slide)
        doubted = np.flatnonzero((self._by == _FAST) | self._by_student())
        with closing(slide.tiles(doubted.tolist())) as tiles:
            slide.rescore(tiles, self._score_exactly)
        return int(np.count_nonzero(self._by[doubted] != _REFERENCE))

    def _by_student(self) -> Mask:
        return np.asarray((self._by == _STUDENT) & ~self._known)

    def _rows(self, answers: Answers) -> Floats:
        percents = (
            np.zeros(len(answers.probabilities), np.float32) if answers.cellularity is None else answers.cellularity
        )
        return np.column_stack([answers.probabilities, percents])

    def _answers(self, rows: Floats) -> Answers:
        return Answers(rows[:, :-1], rows[:, -1] if self._lineup.manifest.has_cellularity else None)
