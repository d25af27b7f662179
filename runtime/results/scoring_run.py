"""One slide on its way from tiles to a result, for files and scans alike."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.measurements import Roi, audit_weights
from dbx_edge.runtime.results.result import SlideResult, result_of
from dbx_edge.runtime.scoring import Answers, Auditor, Collector, Deliver, Lineup, Score, check_can_embed
from dbx_edge.runtime.slides import TileGrid
from dbx_edge.runtime.system import release_freed_memory

TileSource = Callable[[Sequence[int]], Generator[tuple[int, Pixels], None, None]]
"""Gives those of some tiles of tissue that can be had again."""


@dataclass(frozen=True)
class Wishes:
    """What a caller asks of one slide, beyond its scores."""

    reference: str | None = None
    embeddings: bool = False
    scores_all: bool = False
    """Whether the tiles outside an outline are scored too, so that it can be enlarged later."""


class ScoringRun:
    def __init__(
        self, name: str, grid: TileGrid, roi: Roi | None, lineup: Lineup, started: float, wishes: Wishes
    ) -> None:
        """`started` is by `time.perf_counter`."""
        self.name, self.roi, self.lineup, self._started, self._wishes = name, roi, lineup, started, wishes
        if wishes.embeddings:
            check_can_embed(lineup.manifest, lineup.screen is not None)
        inside = roi.shares > 0 if roi else None
        self.collector = Collector(grid, lineup.manifest, inside, wishes.scores_all, wishes.embeddings)
        self.auditor = Auditor(lineup, len(grid), wishes.embeddings) if lineup.is_audited else None

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """`deliver` must add the answers to the collector."""
        if self.auditor:
            self.auditor.score(self.collector.to_be_scored(tiles), deliver)
        else:
            self.lineup.fast.scorer.score(self.collector.to_be_scored(tiles), deliver, self._wishes.embeddings)

    def conclude(self, again: TileSource) -> SlideResult:
        self.collector.check(self.name)
        audit = self.auditor.conclude(_Audited(self, again), self.collector.scored) if self.auditor else None
        if audit and audit.screen:
            self.collector.renew_galleries(again)
        release_freed_memory(len(self.collector.grid))
        ran = self.lineup.reference if audit and audit.is_all_reference else self.lineup.fast
        scores = replace(self.collector.slide(self.name, ran.provenance), audit=audit, reference=self._wishes.reference)
        return result_of(
            scores, self.roi, seconds=time.perf_counter() - self._started, embedded=self.collector.embeddings
        )


@dataclass(frozen=True)
class _Audited:
    """The run as an `AuditedSlide`."""

    run: ScoringRun
    again: TileSource

    def tiles(self, indices: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
        return self.again(indices)

    def rescore(self, tiles: Iterable[tuple[int, Pixels]], score: Score) -> None:
        score(self.run.collector.to_be_scored(tiles), self.run.collector.add_answers)

    def revise(self, indices: NDArray[np.int64], answers: Answers) -> None:
        self.run.collector.revise(indices.tolist(), answers)

    def weights(self) -> tuple[NDArray[np.float64], NDArray[np.float64] | None, bool]:
        run = self.run
        return audit_weights(run.collector.slide(run.name, run.lineup.fast.provenance, with_cells=False), run.roi)
