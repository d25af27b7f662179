"""The part of a scan that cuts and checks one size of tile, for all the models that take it.

push ─▶ assembler ─▶ complete tiles ─▶ readers: resize, find tissue ─▶ each model's feed
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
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
from dbx_edge.runtime.stream.assembler import Assembled, Assembler, Padded
from dbx_edge.runtime.stream.backlog import Backlog
from dbx_edge.runtime.stream.feed import Feed
from dbx_edge.runtime.stream.flaws import find_flaws
from dbx_edge.runtime.stream.limits import ScanLimits
from dbx_edge.runtime.stream.tickets import Tickets
from dbx_edge.runtime.stream.verdict import Flaw

Fail = Callable[[Sequence[Feed], BaseException], None]

_MOST_AT_ONCE = 2 * TILES_AT_ONCE
"""As many as a card takes in a batch."""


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
        self._examining = threading.Condition()
        self._unchecked = 0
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

    def wait_until_checked(self, timeout_s: float) -> bool:
        with self._examining:
            return self._examining.wait_for(lambda: not self._unchecked or self.has_failed, timeout_s)

    def flaws(self, padded: Sequence[Padded], overhang: float) -> list[Flaw]:
        """As if the scan ended now, with these incomplete tiles. They are checked, and stay open for more pixels."""
        kept = [own for own in padded if not own.is_lost]
        batches = [kept[start : start + TILES_AT_ONCE] for start in range(0, len(kept), TILES_AT_ONCE)]
        with ThreadPoolExecutor(len(self.threads) - len(self.feeds), "dbx-scan-verdict") as pool:
            looks = [look for batch in pool.map(self._look_at, batches) for look in batch]
        cut_short = [*self._cut_short, *(tiles[0].index for tiles, is_cut in looks if is_cut)]
        flaws: list[Flaw] = []
        for number, feed in enumerate(self.feeds):
            if feed.failure is None:
                with self._examining:
                    checked = feed.checked.with_tiles(tiles[number] for tiles, _ in looks)
                with_tissue = [index for index in cut_short if checked.tissue_shares[index] > 0]
                flaws += find_flaws(feed, checked, with_tissue, overhang)
        return flaws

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
        with self._examining:
            self._examining.notify_all()

    def _incomplete_tiles(self) -> Iterator[Assembled]:
        for padded in self.assembler.take_incomplete():
            if padded.is_lost:
                self._unreplaced.append(padded.tile)
                continue
            if padded.has_hole:
                self._padded.append(padded.tile)
            if self._is_cut_short(padded):
                self._cut_short.append(padded.tile)
            yield Assembled(padded.tile, padded.window())

    def _is_cut_short(self, padded: Padded) -> bool:
        return padded.has_hole and runs_up_to(self.assembler.tile_in(padded.window()), padded.missing)

    def _look_at(self, batch: Sequence[Padded]) -> list[tuple[list[Tile], bool]]:
        """Each tile as each feed would take it, without its pixels, and whether its tissue is cut short."""
        tiles = [(padded.tile, self.assembler.tile_in(padded.window())) for padded in batch]
        looks = []
        for padded, (index, pixels), tile in zip(batch, tiles, self._examined(tiles), strict=True):
            for_feeds = self._for_each_feed(index, pixels, tile)
            own = [replace(own, pixels=pixels[:0], own=None, view=None) for own in for_feeds]
            has_tissue = tile is not None and tile.tissue_share > 0
            looks.append((own, has_tissue and self._is_cut_short(padded)))
        return looks

    def _enqueue(self, tiles: Iterable[Assembled]) -> None:
        # If a tile is lost, no result of this lane could be whole.
        with self._failing(self.feeds):
            for index, window, is_new_margin in tiles:
                for feed in self.feeds:
                    feed.count(1)
                with self._examining:
                    ticket = self._tickets.issue(index)
                    self._unchecked += 1
                    self._is_untold[index] |= not is_new_margin
                self.complete.put(ticket, window)

    def _read(self) -> None:
        # What a reader holds is outside the backlog, so it stays small beside it.
        at_once = min(_MOST_AT_ONCE, 1 + self.complete.capacity // 8)
        while self.complete.wait_for_tile():
            self._check(list(islice(iter(self.complete.take, None), at_once)))

    def _check(self, taken: Sequence[tuple[int, Pixels]]) -> None:
        """The windows go on to the feeds together, or a scorer would wake for each, and make a batch of it."""
        tiles = [(self._tickets.tile_of(ticket), self.assembler.tile_in(window)) for ticket, window in taken]
        checked = []
        for (ticket, window), (index, pixels), tile in zip(taken, tiles, self._examined(tiles), strict=True):
            for_feeds = self._for_each_feed(index, pixels, tile and self._with_margin(tile, window))
            self._note(ticket, for_feeds)
            checked.append((ticket, for_feeds))
        for number, feed in enumerate(self.feeds):
            with self._failing([feed]):
                feed.take((ticket, for_feeds[number]) for ticket, for_feeds in checked)

    def _examined(self, tiles: Sequence[tuple[int, Pixels]]) -> list[Tile | None]:
        """None for one that no model wants."""
        wanted = [(index, pixels) for index, pixels in tiles if self._is_wanted(index)]
        examined = iter(examine(self._grid, wanted, self._tiling, self._clock))
        return [next(examined) if self._is_wanted(index) else None for index, _ in tiles]

    def _for_each_feed(self, index: int, pixels: Pixels, tile: Tile | None) -> list[Tile]:
        return [tile if tile and feed.collector.wants(index) else outside_tile(index, pixels) for feed in self.feeds]

    def _is_wanted(self, index: int) -> bool:
        return any(feed.collector.wants(index) for feed in self.feeds)

    def _with_margin(self, tile: Tile, window: Pixels) -> Tile:
        if not self._tiling.margin_px or tile.state is not TileState.TISSUE:
            return tile
        origin_px = self._grid.box(tile.index)[:2]
        with self._clock.timing("resizing"):
            return tile.in_window(self._windows.model_input(origin_px, window[self._windows.on_slide(origin_px)]))

    def _note(self, ticket: int, tiles: Sequence[Tile]) -> None:
        """`tiles` has the one tile as each feed takes it."""
        index = self._tickets.tile_of(ticket)
        with self._examining:
            is_latest = self._tickets.is_latest(ticket)
            is_news = bool(self._is_untold[index])
            if is_latest:
                self._is_untold[index] = False
                for feed, tile in zip(self.feeds, tiles, strict=True):
                    feed.add(tile)
            self._unchecked -= 1
            if not self._unchecked:
                self._examining.notify_all()
        if is_latest and is_news:
            for feed, tile in zip(self.feeds, tiles, strict=True):
                with self._failing([feed]):
                    feed.tell(tile)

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
