"""The part of a scan that cuts and checks one size of tile, for all the models that take it.

push ─▶ assembler ─▶ complete tiles ─▶ readers: resize, find tissue ─▶ each model's feed
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.scoring import Arrival
from dbx_edge.runtime.slides import (
    TILES_AT_ONCE,
    StageClock,
    Tile,
    TileState,
    Windows,
    examine,
    outside_tile,
    runs_up_to,
)
from dbx_edge.runtime.stream.assembler import Assembled, Assembler
from dbx_edge.runtime.stream.backlog import Backlog
from dbx_edge.runtime.stream.feed import Feed
from dbx_edge.runtime.stream.limits import ScanLimits
from dbx_edge.runtime.stream.tickets import Tickets

Fail = Callable[[Sequence[Feed], BaseException], None]


class Lane:
    """One thread at a time may add strips, or end it."""

    def __init__(self, feeds: Sequence[Feed], limits: ScanLimits, clock: StageClock, fail: Fail) -> None:
        """The feeds have one tiling. `fail` is told of what stops some of them."""
        self.feeds = feeds
        self._grid = feeds[0].collector.grid
        self._tiling = feeds[0].tiling
        self._clock = clock
        self._fail = fail
        self._windows = Windows(self._grid, self._tiling)
        rescan_mb = limits.backlog_mb / 4 if limits.rescan_mb is None else limits.rescan_mb
        self.assembler = Assembler(self._grid, limits.incomplete_mb * 1e6, rescan_mb * 1e6, self._windows.margin_px)
        # Apart from the feeds' backlogs, so that glass is dropped and tissue shrunk before either waits for a model.
        spool = Path(limits.spool) if limits.spool is not None and limits.spool_backlog else None
        # They all pass on to the feeds, full or not, and may be enlarged on the way.
        largest = max(self.assembler.shape, (self._tiling.input_px, self._tiling.input_px, 3), key=math.prod)
        self.complete = Backlog(largest, limits.unchecked_bytes, spool)
        self._tickets = Tickets(len(self._grid))
        self._is_untold = np.zeros(len(self._grid), bool)
        self._examining = threading.Lock()
        self._padded: list[int] = []
        self._cut_short: list[int] = []
        self._unreplaced: list[int] = []
        self.threads: list[threading.Thread] = []
        """The scorers come last."""

    @property
    def has_failed(self) -> bool:
        return all(feed.failure for feed in self.feeds)

    @property
    def backlogs(self) -> list[Backlog]:
        """A strip is taken only when each has room."""
        return [self.complete, *(feed.tissue for feed in self.feeds)]

    def start(self, readers: int) -> None:
        self.threads += [self._thread("dbx-scan-reader", self._read, self.feeds) for _ in range(readers)]
        for feed in self.feeds:
            self.threads.append(self._thread("dbx-scan-scorer", partial(feed.score, self._tickets), [feed]))

    def add(self, strip: Pixels, x: int, y: int, replace: bool) -> None:
        self._enqueue(self.assembler.add(strip, x, y, replace))

    def end(self) -> None:
        """No more strips will come. The incomplete tiles are padded with glass."""
        self._enqueue(self._incomplete_tiles())
        self.complete.end()

    def wait(self) -> None:
        """After `end`, until every tile is scored, or after `discard`, until the threads have stopped."""
        for reader in self.threads[: -len(self.feeds)]:
            reader.join()
        for feed in self.feeds:
            feed.tissue.end()
        for scorer in self.threads[-len(self.feeds) :]:
            scorer.join()

    def arrival(self, feed: Feed, overhang: float) -> Arrival:
        scored = feed.collector.scored
        return Arrival(
            padded=tuple(sorted(index for index in self._padded if scored[index])),
            cut_short=tuple(sorted(filter(feed.collector.has_tissue, self._cut_short))),
            unreplaced=tuple(sorted(self._unreplaced)),
            overhang=overhang,
        )

    def discard(self) -> None:
        for backlog in self.backlogs:
            backlog.discard()

    def _incomplete_tiles(self) -> Iterator[Assembled]:
        for index, window, missing in self.assembler.take_incomplete():
            if window is None:
                self._unreplaced.append(index)
                continue
            if missing.any():
                self._padded.append(index)
                if runs_up_to(self.assembler.tile_in(window), missing):
                    self._cut_short.append(index)
            yield Assembled(index, window)

    def _enqueue(self, tiles: Iterable[Assembled]) -> None:
        # If a tile is lost, no result of this lane could be whole.
        with self._failing(self.feeds):
            for index, window, is_new_margin in tiles:
                for feed in self.feeds:
                    feed.count(1)
                with self._examining:
                    ticket = self._tickets.issue(index)
                    self._is_untold[index] |= not is_new_margin
                self.complete.put(ticket, window)

    def _read(self) -> None:
        # What a reader holds is outside the backlog, so it stays small beside it.
        at_once = min(TILES_AT_ONCE, 1 + self.complete.capacity // 8)
        while self.complete.wait_for_tile():
            taken = list(islice(iter(self.complete.take, None), at_once))
            tiles = [(self._tickets.tile_of(ticket), self.assembler.tile_in(window)) for ticket, window in taken]
            wanted = [tile for tile in tiles if self._is_wanted(tile[0])]
            examined = iter(examine(self._grid, wanted, self._tiling, self._clock))
            for (ticket, window), (index, pixels) in zip(taken, tiles, strict=True):
                tile = self._with_margin(next(examined), window) if self._is_wanted(index) else None
                own = [
                    tile if tile and feed.collector.wants(index) else outside_tile(index, pixels) for feed in self.feeds
                ]
                self._pass_on(ticket, own)

    def _is_wanted(self, index: int) -> bool:
        return any(feed.collector.wants(index) for feed in self.feeds)

    def _with_margin(self, tile: Tile, window: Pixels) -> Tile:
        if not self._tiling.margin_px or tile.state is not TileState.TISSUE:
            return tile
        origin_px = self._grid.box(tile.index)[:2]
        with self._clock.timing("resizing"):
            return tile.in_window(self._windows.model_input(origin_px, window[self._windows.on_slide(origin_px)]))

    def _pass_on(self, ticket: int, tiles: Sequence[Tile]) -> None:
        """`tiles` has the one tile as each feed takes it."""
        index = self._tickets.tile_of(ticket)
        with self._examining:
            is_latest = self._tickets.is_latest(ticket)
            is_news = bool(self._is_untold[index])
            if is_latest:
                self._is_untold[index] = False
                for feed, tile in zip(self.feeds, tiles, strict=True):
                    feed.collector.add_tile(tile)
        for feed, tile in zip(self.feeds, tiles, strict=True):
            if not is_latest:
                feed.count(-1)
                continue
            with self._failing([feed]):
                feed.take(ticket, tile, is_news)

    def _thread(self, name: str, work: Callable[[], None], feeds: Sequence[Feed]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:  # noqa: BLE001 - it is raised again, in the caller's thread
                self._fail(feeds, error)

        # A daemon, so that a scan which was never closed cannot keep its process alive.
        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    @contextmanager
    def _failing(self, feeds: Sequence[Feed]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._fail(feeds, error)
            if not isinstance(error, Exception):
                raise
