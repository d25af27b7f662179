"""A slide that is scored while its strips arrive.

push ─▶ assembler ─▶ complete tiles ─▶ readers: resize, find tissue ─▶ tissue tiles ─▶ scorer ─▶ callback
"""

import contextlib
import operator
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.errors import InputError, ScanCancelledError, ScanError, ScanTimeoutError
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.results import ScoringRun, SlideResult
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
from dbx_edge.runtime.stream.held_tiles import HeldTiles
from dbx_edge.runtime.stream.live_scores import LiveScores

_LATTICE_PX = 32


@dataclass(frozen=True)
class ScanLimits:
    backlog_mb: float = 256
    """Memory for complete tiles that wait to be scored."""
    spool: Path | str | None = None
    """A folder for the tiles beyond that, so that `push` never waits."""
    timeout_s: float | None = 60
    """Without a spool, how long `push` waits for room. None waits for as long as it takes."""
    incomplete_mb: float = 2048
    """Memory for tiles that still lack pixels."""
    rescan_mb: float | None = None
    """Memory for the latest complete tiles, so that a rescan may cover only a part of one. None is a quarter of
    `backlog_mb`."""
    audit_mb: float | None = None
    """Memory for the scored tiles that the audit may ask for again. With a spool, the others are kept there. None is
    three quarters of `backlog_mb`."""
    spool_backlog: bool = True
    """False keeps the spool for the audit alone, so that `push` waits when the backlog is full."""

    def __post_init__(self) -> None:
        if not (
            self.backlog_mb > 0
            and self.incomplete_mb > 0
            and (self.audit_mb or 0) >= 0
            and (self.rescan_mb or 0) >= 0
            and 0 <= (self.timeout_s or 0) <= 1e6
        ):
            raise InputError(
                f"{self} will not do: backlog_mb and incomplete_mb must be above 0, other memory not below, "
                f"and the timeout None or 0 to 1e6."
            )


@dataclass(frozen=True)
class TileScores:
    """One batch of scored tiles."""

    boxes_px: NDArray[np.int64]
    """Each tile's x, y, width and height."""
    probabilities: Floats
    """[tiles,classes], in the order of `Analyzer.classes`."""
    cellularity: Floats | None
    """In percent. None if the model's classes have none."""


@dataclass(frozen=True)
class LeftOutTile:
    """A tile that has all its pixels, and will not be scored."""

    box_px: tuple[int, int, int, int]
    """Its x, y, width and height."""
    state: str
    """`blurred`, `other_stain`, `ink`, `glass` or `outside`."""


@dataclass(frozen=True)
class ScanBacklog:
    """Counts of tiles."""

    incomplete: int
    """Those that have some of their pixels."""
    waiting: int
    """Complete, and neither scored nor found to be glass yet."""
    spooled: int
    """Of those waiting, the ones on disk."""
    scored: int


class Scan:
    """Made by `Analyzer.scan`. Any thread may push, read the backlog or cancel."""

    def __init__(
        self,
        run: ScoringRun,
        readers: int,
        limits: ScanLimits,
        on_scores: Callable[[TileScores], object] | None,
        on_left_out: Callable[[LeftOutTile], object] | None,
    ) -> None:
        self._run = run
        self._collector = run.collector
        self._grid = run.collector.grid
        self._tiling = run.models.manifest.tiling
        self._timeout_s = limits.timeout_s
        self._on_scores = on_scores
        self._live = LiveScores(self._grid)
        self._told_percents = np.zeros(len(self._grid), np.float32)
        self._on_left_out = on_left_out
        self._is_untold = np.zeros(len(self._grid), bool)
        self._calling = threading.Lock()
        rescan_mb = limits.backlog_mb / 4 if limits.rescan_mb is None else limits.rescan_mb
        self._windows = Windows(self._grid, self._tiling)
        self._assembler = Assembler(self._grid, limits.incomplete_mb * 1e6, rescan_mb * 1e6, self._windows.margin_px)
        self._tickets = np.arange(len(self._grid)) - len(self._grid)
        """A backlog holds tickets: a tile's index, plus the grid's length for each time that it was scanned before.
        These are each tile's latest, and an earlier one is dropped."""
        side = self._tiling.input_px
        spool = None if limits.spool is None else Path(limits.spool)
        # Two backlogs, so that glass is dropped and tissue shrunk before either waits for the model.
        overflow = spool if limits.spool_backlog else None
        self._complete = Backlog(self._assembler.shape, limits.backlog_mb * 1e6 / 2, overflow)
        self._tissue = Backlog((side, side, 3), limits.backlog_mb * 1e6 / 2, overflow)
        self._held = None
        if run.first_pass:
            audit_mb = limits.backlog_mb * 3 / 4 if limits.audit_mb is None else limits.audit_mb
            self._held = HeldTiles(run.first_pass.ledger.keys, (side, side, 3), audit_mb * 1e6, spool)
            run.first_pass.expect_at_most(self._held.capacity)
        self._assembling = threading.Lock()
        self._counting = threading.Lock()
        self._examining = threading.Lock()
        self._waiting = 0
        self._clock = StageClock()
        self._closing = False
        self._stained = np.zeros(2, np.int64)
        """Of a sample of the pushed pixels: in all, and on the slide."""
        self._failure: BaseException | None = None
        self._result: SlideResult | None = None
        self._readers = [self._thread("dbx-scan-reader", self._read) for _ in range(readers)]
        self._scoring = self._thread("dbx-scan-scorer", self._score)

    def push(self, strip: Pixels, x: int, y: int, *, replace: bool = False) -> None:
        """Add uint8 RGB pixels [H,W,3] whose top left corner is at (x, y), in pixels of the scan.

        The first write to a pixel wins. With `replace`, as after refocusing, these win and are scored again.
        The buffer may be reused at once. After `ScanTimeoutError` or the error for too many incomplete tiles,
        none of the strip has been taken, and the scan goes on.
        """
        strip = np.asarray(strip)
        if strip.dtype != np.uint8 or strip.ndim != 3 or strip.shape[2] != 3 or not strip.size:
            raise InputError(f"A strip must be uint8 RGB [H,W,3] and not empty; this is {strip.dtype} {strip.shape}.")
        try:
            x, y = operator.index(x), operator.index(y)
        except TypeError as error:
            raise InputError(f"A strip's position must be whole pixels, not ({x!r}, {y!r}). Round it.") from error
        self._check_not_in_callback()
        if not self._complete.wait_for_room(self._timeout_s):
            raise ScanTimeoutError(
                f"The backlog stayed full for {self._timeout_s:g} s, so the strip at ({x}, {y}) was not taken. "
                "Push it again, or give ScanLimits a spool folder."
            )
        with self._assembling:
            self._raise_failure()
            if self._closing:
                raise ScanError("This scan is closed. Start another with Analyzer.scan.")
            self._assembler.check(strip, x, y, replace)
            self._enqueue(self._assembler.add(strip, x, y, replace))
            self._stained += _count_stained(strip, x, y, self._grid.slide_px)

    @property
    def backlog(self) -> ScanBacklog:
        spooled = self._complete.on_disk + self._tissue.on_disk
        return ScanBacklog(self._assembler.incomplete, self._waiting, spooled, self._collector.answered)

    @property
    def failure(self) -> BaseException | None:
        """What has stopped the scan, if anything has. A strip that was only refused has not."""
        return self._failure

    @property
    def result(self) -> SlideResult:
        if self._result is None:
            self._raise_failure()
            raise ScanError("The scan has no result until it is closed. Leave its `with` block, or call close().")
        return self._result

    def close(self) -> SlideResult:
        """Pad the incomplete tiles with glass, wait until all are scored, and return the result."""
        self._check_not_in_callback()
        with self._assembling:
            if self._result is None:
                self._closing = True
                try:
                    self._result = self._finish()
                except BaseException as error:
                    self._fail(error)
                    raise
                finally:
                    self._wind_down()
        return self._result

    def cancel(self) -> None:
        """Stop soon, and drop what waits. It returns at once, and does nothing to a finished scan."""
        if self._result is None:
            self._fail(ScanCancelledError("The scan was cancelled, so it has no result."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.cancel()
        # The block's own error, or its wish to cancel, is what the caller should see.
        with contextlib.suppress(ScanCancelledError if kind is None else Exception):
            self.close()

    def _finish(self) -> SlideResult:
        padded = []
        cut_short = []
        unreplaced = []
        for index, pixels, missing in self._assembler.take_incomplete():
            if pixels is None:
                unreplaced.append(index)
                continue
            if missing.any():
                padded.append(index)
                if runs_up_to(self._assembler.tile_in(pixels), missing):
                    cut_short.append(index)
            self._enqueue([Assembled(index, pixels)])
        self._complete.end()
        for reader in self._readers:
            reader.join()
        self._tissue.end()
        self._scoring.join()
        self._raise_failure()
        self._collector.add_unscanned(~self._assembler.finished)
        scored = self._collector.scored
        arrival = Arrival(
            padded=tuple(sorted(index for index in padded if scored[index])),
            cut_short=tuple(sorted(filter(self._collector.has_tissue, cut_short))),
            unreplaced=tuple(sorted(unreplaced)),
            overhang=float(1 - self._stained[1] / self._stained[0]) if self._stained[0] else 0,
        )
        return self._run.conclude(self._again, arrival, self._clock)

    def _wind_down(self) -> None:
        for backlog in (self._complete, self._tissue):
            backlog.discard()
        for thread in (*self._readers, self._scoring):
            thread.join()
        if self._held:
            self._held.discard()

    def _enqueue(self, tiles: Iterable[Assembled]) -> None:
        for index, window, is_new_margin in tiles:
            self._count(1)
            try:
                with self._examining:
                    self._tickets[index] += len(self._grid)
                    self._is_untold[index] |= not is_new_margin
                self._complete.put(int(self._tickets[index]), window)
            except BaseException as error:
                # The tile is lost, so no result could be whole.
                self._fail(error)
                raise

    def _read(self) -> None:
        # What a reader holds is outside the backlog, so it stays small beside it.
        at_once = min(TILES_AT_ONCE, 1 + self._complete.capacity // 16)
        while self._complete.wait_for_tile():
            taken = list(islice(iter(self._complete.take, None), at_once))
            tiles = [(ticket % len(self._grid), self._assembler.tile_in(window)) for ticket, window in taken]
            wanted = [tile for tile in tiles if self._collector.wants(tile[0])]
            examined = iter(examine(self._grid, wanted, self._tiling, self._clock))
            for (ticket, window), (index, pixels) in zip(taken, tiles, strict=True):
                tile = next(examined) if self._collector.wants(index) else outside_tile(index, pixels)
                self._pass_on(ticket, self._with_margin(tile, window))

    def _with_margin(self, tile: Tile, window: Pixels) -> Tile:
        if not self._tiling.margin_px or tile.state is not TileState.TISSUE:
            return tile
        origin_px = self._grid.box(tile.index)[:2]
        with self._clock.timing("resizing"):
            return tile.in_window(self._windows.model_input(origin_px, window[self._windows.on_slide(origin_px)]))

    def _pass_on(self, ticket: int, tile: Tile) -> None:
        with self._examining:
            is_latest = self._tickets[tile.index] == ticket
            is_news = is_latest and self._is_untold[tile.index]
            if is_latest:
                self._collector.add_tile(tile)
                self._is_untold[tile.index] = False
        if is_news:
            self._tell_if_left_out(tile)
        if is_latest and tile.state is TileState.TISSUE:
            self._tissue.wait_for_room()
            self._tissue.put(ticket, tile.pixels)
        else:
            self._count(-1)

    def _tell_if_left_out(self, tile: Tile) -> None:
        """A tile beside the outline may be scored for its neighbours' sake. It is still outside."""
        if tile.state is not TileState.TISSUE:
            self._live.add_left_out(tile.index)
        state = tile.state if self._collector.is_outlined(tile.index) else TileState.OUTSIDE
        if state is not TileState.TISSUE and self._on_left_out is not None:
            with self._calling:
                self._on_left_out(LeftOutTile(self._grid.box(tile.index), state.word))

    def _score(self) -> None:
        # Each burst ends when the backlog is empty, so no tile waits for a batch to fill.
        while self._tissue.wait_for_tile():
            self._run.score(self._ready_tiles(), self._deliver)
        if self._failure is None:
            self._tell_scores((), has_ended=True)

    def _ready_tiles(self) -> Iterator[tuple[int, Pixels]]:
        while (taken := self._tissue.take()) is not None:
            ticket, pixels = taken
            index = ticket % len(self._grid)
            if self._tickets[index] == ticket:
                if self._held:
                    self._held.put(index, pixels)
                yield index, pixels
            else:
                self._count(-1)

    def _again(self, indices: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
        for tile in self._held.tiles(indices) if self._held else ():
            self._raise_failure()
            yield tile

    def _deliver(self, indices: Sequence[int], answers: Answers) -> None:
        self._raise_failure()
        self._collector.add_answers(indices, answers)
        self._count(-len(indices))
        if self._on_scores is not None:
            self._live.add_scored(indices, self._collector.kinds.is_provisional(answers))
            self._tell_scores(indices)

    def _tell_scores(self, new: Sequence[int], has_ended: bool = False) -> None:
        """The new tiles, and the earlier ones whose neighbours have settled them at another score."""
        if self._on_scores is None:
            return
        candidates = dict.fromkeys([*new, *self._live.take_settled(has_ended).tolist()])
        indices = np.array([index for index in candidates if self._collector.is_outlined(index)], np.int64)
        answers = self._collector.answers(indices)
        is_news = np.isin(indices, new)
        if answers.cellularity is not None:
            is_news |= answers.cellularity != self._told_percents[indices]
            self._told_percents[indices] = answers.cellularity
        if is_news.any():
            news = answers.rows(is_news)
            with self._calling:
                self._on_scores(TileScores(self._grid.boxes(indices[is_news]), news.probabilities, news.cellularity))

    def _thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:  # noqa: BLE001 - it is raised again, in the caller's thread
                self._fail(error)

        # A daemon, so that a scan which was never closed cannot keep its process alive.
        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def _fail(self, error: BaseException) -> None:
        with self._counting:
            self._failure = self._failure or error
            self._waiting = 0
        for backlog in (self._complete, self._tissue):
            backlog.discard()

    def _count(self, change: int) -> None:
        with self._counting:
            self._waiting = 0 if self._failure else self._waiting + change

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _check_not_in_callback(self) -> None:
        if threading.current_thread() in (self._scoring, *self._readers):
            raise ScanError(
                "A scan's callback may cancel it, but not push to it or close it: it would wait for itself."
            )


def _count_stained(strip: Pixels, x: int, y: int, slide_px: tuple[int, int]) -> tuple[int, int]:
    """Among a strip's pixels on a coarse lattice: in all, and on the slide. Glass and padding may overhang freely."""
    top, left = -y % _LATTICE_PX, -x % _LATTICE_PX
    sample = strip[top::_LATTICE_PX, left::_LATTICE_PX]
    places = np.argwhere((np.ptp(sample, axis=2) > 25) & (sample.min(axis=2) < 190))[:, ::-1] * _LATTICE_PX + (
        x + left,
        y + top,
    )
    return len(places), int(((places >= 0) & (places < slide_px)).all(axis=1).sum())
