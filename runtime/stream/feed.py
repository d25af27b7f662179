"""One model's part of a scan: the tissue that waits for it, and the thread that scores that."""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.measurements import TumourBed, bed_alone, gaps_alone
from dbx_edge.runtime.results import ScoringRun
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import Tile, TileState
from dbx_edge.runtime.stream.backlog import Backlog
from dbx_edge.runtime.stream.callbacks import Callbacks
from dbx_edge.runtime.stream.checked_tiles import CheckedTiles
from dbx_edge.runtime.stream.held_tiles import HeldTiles
from dbx_edge.runtime.stream.limits import ScanLimits
from dbx_edge.runtime.stream.live_bed import LiveBed
from dbx_edge.runtime.stream.plan import Plan
from dbx_edge.runtime.stream.tickets import Tickets


class Feed:
    def __init__(self, name: str, run: ScoringRun, callbacks: Callbacks, limits: ScanLimits, plan: Plan | None) -> None:
        self.name = name
        self.run = run
        self.collector = run.collector
        self.tiling = run.models.manifest.tiling
        self.failure: BaseException | None = None
        self._waiting = 0
        self._callbacks = callbacks
        self._counting = threading.Condition()
        grid = self.collector.grid
        is_wanted = np.fromiter(map(self.collector.wants, range(len(grid))), bool)
        self.checked = CheckedTiles(grid, is_wanted, plan.tiles(grid) if plan else None)
        self._adding = threading.Lock()
        self._is_answered = np.zeros(len(grid), bool)
        self._bed = LiveBed(self._bed_so_far, callbacks.bed_changed) if callbacks.wants_bed else None
        shape = (self.tiling.input_px, self.tiling.input_px, 3)
        spool = None if limits.spool is None else Path(limits.spool)
        self.tissue = Backlog(shape, limits.unscored_bytes, spool if limits.spool_backlog else None)
        self._held = None
        if run.first_pass:
            audit_mb = limits.backlog_mb * 3 / 4 if limits.audit_mb is None else limits.audit_mb
            self._held = HeldTiles(run.first_pass.ledger.keys, shape, audit_mb * 1e6, spool)
            run.first_pass.expect_at_most(self._held.capacity)

    @property
    def waiting(self) -> int:
        """Complete tiles that are neither scored nor told to be left out yet."""
        return 0 if self.failure else self._waiting + self._callbacks.untold

    def count(self, change: int) -> None:
        with self._counting:
            self._waiting += change
            if not self._waiting:
                self._counting.notify_all()

    def blur_matters(self, timeout_s: float) -> bool | None:
        """As the result will have it. None if the model does not catch up in time."""
        with self._counting:
            if not self._counting.wait_for(lambda: not self._waiting, timeout_s):
                return None
        return any(gap.matters for gap in gaps_alone(self._so_far(), self.run.roi) if gap.state is TileState.BLURRED)

    def add(self, tile: Tile) -> None:
        with self._adding:
            self.checked.add(tile)
            self.collector.add_tile(tile)

    def add_unscanned(self) -> None:
        """Once no more tiles will come."""
        with self._adding:
            for index in np.flatnonzero(self.checked.unscanned()).tolist():
                self.collector.add_tile(Tile(index, TileState.UNSCANNED, np.empty((0, 0, 3), np.uint8)))

    def tell(self, tile: Tile) -> None:
        """Of a tile that has been added."""
        self._callbacks.examined(tile)

    def take(self, tiles: Iterable[tuple[int, Tile]]) -> None:
        """Checked tiles with their tickets. It never waits, so that the tile check is not held up by the model."""
        for ticket, tile in tiles:
            if tile.state is TileState.TISSUE:
                self.tissue.put(ticket, tile.pixels)
            else:
                self.count(-1)

    def score(self, tickets: Tickets) -> None:
        """Until the backlog ends. Each burst ends when it is empty, so no tile waits for a batch to fill."""
        while self.tissue.wait_for_tile():
            self.run.score(self._ready_tiles(tickets), self._deliver)
            if self._bed and self._bed.is_stale and not self.tissue.wait_for_tile(self._bed.due_in_s):
                self.raise_failure()
                self._bed.tell_if_changed()
        if self.failure is None:
            self._callbacks.ended()

    def again(self, indices: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
        for tile in self._held.tiles(indices) if self._held else ():
            self.raise_failure()
            yield tile

    def fail(self, error: BaseException) -> None:
        with self._counting:
            self.failure = self.failure or error
        self.tissue.discard()

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure

    def discard(self) -> None:
        """Once its thread has ended."""
        if self._held:
            self._held.discard()

    def _ready_tiles(self, tickets: Tickets) -> Iterator[tuple[int, Pixels]]:
        while (taken := self.tissue.take()) is not None:
            ticket, pixels = taken
            index = tickets.tile_of(ticket)
            if tickets.is_latest(ticket):
                if self._held:
                    self._held.put(index, pixels)
                yield index, pixels
            else:
                self.count(-1)

    def _deliver(self, indices: Sequence[int], answers: Answers) -> None:
        self.raise_failure()
        self.collector.add_answers(indices, answers)
        self._is_answered[list(indices)] = True
        self.count(-len(indices))
        self._callbacks.scored(indices, answers)
        if self._bed:
            self._bed.is_stale = True
            if not self._bed.due_in_s:
                self._bed.tell_if_changed()

    def _bed_so_far(self) -> TumourBed | None:
        return bed_alone(self._so_far(), self.run.roi)

    def _so_far(self) -> ScoredSlide:
        with self._adding:
            slide = self.run.so_far()
        return self.run.answered_part(slide, self._is_answered.copy())
