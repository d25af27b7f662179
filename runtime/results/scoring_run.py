"""One slide on its way from tiles to a result, for files and scans alike."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Indices, Mask, Pixels
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.measurements import audit_weights, outlined, read_roi
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.results.result import SlideResult, result_of
from dbx_edge.runtime.results.tile_pictures import take_pictures
from dbx_edge.runtime.scoring import (
    Arrival,
    Collector,
    Deliver,
    FirstPass,
    LoadedModels,
    Score,
    ScoredSlide,
    SlideWeights,
    Timing,
    check_can_embed,
    conclude_audit,
)
from dbx_edge.runtime.slides import StageClock, TileGrid, TileState
from dbx_edge.runtime.system import release_freed_memory

TileSource = Callable[[Sequence[int]], Generator[tuple[int, Pixels], None, None]]
"""Gives those of some tiles of tissue that can be had again."""


@dataclass(frozen=True)
class SlideOptions:
    """What a caller asks of one slide, beyond its scores."""

    external_id: str | None = None
    embeddings: bool = False
    scores_all: bool = False
    """Whether the tiles outside an outline are scored too, so that it can be enlarged later."""


@dataclass(frozen=True)
class Task:
    """What one model is to do with a slide."""

    models: LoadedModels
    roi: Path | None
    options: SlideOptions
    is_essential: bool
    """Whether the slide fails if it does. Otherwise the other models go on."""


class ScoringRun:
    def __init__(self, name: str, grid: TileGrid, task: Task, origin_px: tuple[int, int], started: float) -> None:
        """`origin_px` is where the slide's scanned area starts, and `started` is by `time.perf_counter`."""
        models = task.models
        options = task.options
        roi = None if task.roi is None else read_roi(task.roi, name, grid, origin_px, models.manifest)
        self.name = name
        self.roi = roi
        self.is_essential = task.is_essential
        self.models = models
        self._started = started
        if models.kinds.only_embeds:
            options = replace(options, embeddings=True)
        self._options = options
        if options.embeddings:
            check_can_embed(models.manifest, models.student is not None)
        inside = roi.shares > 0 if roi else None
        self.collector = Collector(grid, models.manifest, inside, options.scores_all, options.embeddings)
        self.first_pass = FirstPass(models, len(grid), options.embeddings) if models.is_audited else None

    def score(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """`deliver` must add the answers to the collector."""
        tiles = self.collector.to_be_scored(tiles)
        if self.first_pass:
            self.first_pass.score(tiles, deliver)
        else:
            self.models.fast.scorer.score(tiles, deliver, self._options.embeddings)

    def so_far(self) -> ScoredSlide:
        """Without cells. No tile may be added meanwhile, but any may be afterwards."""
        slide = self.collector.slide(self.name, self.models.fast.provenance, with_cells=False)
        return replace(slide, states=slide.states.copy(), tissue_shares=slide.tissue_shares.copy())

    def answered_part(self, so_far: ScoredSlide, is_answered: Mask) -> ScoredSlide:
        """Under the outline. Tissue that still waits for the model counts neither as tumour nor as free of it."""
        is_waiting = (so_far.states == TileState.TISSUE) & ~is_answered
        states = np.where(is_waiting, np.uint8(TileState.UNSCANNED), so_far.states)
        slide = replace(so_far, states=states, answers=so_far.answers.rows(is_answered[list(so_far.scored)]))
        return outlined(slide, self.roi)

    def conclude(
        self, again: TileSource, arrival: Arrival, clock: StageClock, unmet: Mask | None = None, has_plan: bool = False
    ) -> SlideResult:
        """`unmet` marks the tiles of a scan that lack planned pixels."""
        self.collector.check(self.name)
        arrival = replace(arrival, cut_short=tuple(sorted({*arrival.cut_short, *self.collector.mark_lost(unmet)})))
        if not has_plan:
            arrival = replace(arrival, blank_band_px=self.collector.blank_band_px())
        audit = None
        if self.first_pass:
            audit = conclude_audit(self.first_pass.ledger, _Audited(self, again), self.collector.scored)
        if audit and audit.screen:
            self.collector.renew_galleries(again)
        if self.models.kinds.knows_tumour_cells and not arrival.is_mpp_confirmed:
            arrival = replace(arrival, mpp_factor=self.collector.scale_check.mpp_factor(self.models.fast.scorer))
        release_freed_memory(len(self.collector.grid))
        ran = self.models.reference if audit and audit.is_all_reference else self.models.fast
        scores = take_pictures(self.collector.slide(self.name, ran.provenance, arrival), self.roi, again)
        timing = Timing(time.perf_counter() - self._started, clock.seconds, self.models.cores.limit)
        scores = replace(scores, audit=audit, timing=timing)
        return result_of(scores, self.roi, external_id=self._options.external_id, embedded=self.collector.embeddings)


def outline_notices(runs: Iterable[ScoringRun]) -> list[Notice]:
    """Each once, though several models read the outline."""
    return list(dict.fromkeys(notice for run in runs if run.roi for notice in run.roi.notices))


@dataclass(frozen=True)
class _Audited:
    """The run as an `AuditedSlide`."""

    run: ScoringRun
    again: TileSource

    def tiles(self, indices: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
        return self.again(indices)

    def rescore(self, tiles: Iterable[tuple[int, Pixels]], score: Score) -> None:
        score(self.run.collector.to_be_scored(tiles), self.run.collector.add_answers)

    def revise(self, indices: Indices, answers: Answers) -> None:
        self.run.collector.revise(indices.tolist(), answers)

    def weights(self) -> SlideWeights:
        return audit_weights(self.run.so_far(), self.run.roi)
