"""One slide on its way from tiles to a result, for files and scans alike."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.measurements import Roi, are_inside, audit_weights
from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.scoring import Answers, Auditor, Collector, Deliver, Lineup, Score
from dbx_edge.runtime.slides import TileGrid

TileSource = Callable[[Sequence[int]], Generator[tuple[int, Pixels], None, None]]
"""Gives those of some tiles of tissue that can be had again."""


class ScoringRun:
    def __init__(
        self, name: str, grid: TileGrid, roi: Roi | None, lineup: Lineup, started: float, reference: str | None
    ) -> None:
        """`started` is by `time.perf_counter`."""
        self.name, self.roi, self.lineup, self._started = name, roi, lineup, started
        self._reference = reference
        self.collector = Collector(grid, lineup.manifest, roi.shares > 0 if roi else None)
        self.auditor = Auditor(lineup, len(grid)) if lineup.is_audited else None

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """`deliver` must add the answers to the collector."""
        (self.auditor or self.lineup.fast.scorer).score(self.collector.to_be_scored(tiles), deliver)

    def conclude(self, again: TileSource) -> SlideResult:
        self.collector.check(self.name)
        audit = self.auditor.conclude(_Audited(self, again), self.collector.scored) if self.auditor else None
        if audit and audit.screen:
            self.collector.renew_galleries(again)
        ran = self.lineup.reference if audit and audit.is_all_reference else self.lineup.fast
        slide = replace(self.collector.slide(self.name, ran.provenance), audit=audit, reference=self._reference)
        if self.roi and slide.cells is not None:
            inside = are_inside(slide.cells, self.roi.outline_px)
            slide = replace(slide, cells=slide.cells[inside], cells_outside=slide.cells[~inside])
        return SlideResult(**vars(replace(slide, seconds=time.perf_counter() - self._started)), roi=self.roi)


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
