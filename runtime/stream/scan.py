"""A slide that is scored while its strips arrive, by one model or several."""

import contextlib
import dataclasses
import math
import operator
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import InputError, ScanCancelledError, ScanError, ScanTimeoutError
from dbx_edge.runtime.results import OtherResults, ScoringRun, SlideResult
from dbx_edge.runtime.slides import StageClock
from dbx_edge.runtime.stream.assembler import Padded
from dbx_edge.runtime.stream.callbacks import Callbacks, Listeners
from dbx_edge.runtime.stream.dropped_rescans import DroppedRescans
from dbx_edge.runtime.stream.feed import Feed
from dbx_edge.runtime.stream.flaws import planned_flaw
from dbx_edge.runtime.stream.lane import Lane
from dbx_edge.runtime.stream.limits import ScanLimits
from dbx_edge.runtime.stream.plan import Plan, unfinished_end
from dbx_edge.runtime.stream.verdict import WAIT, ScanVerdict, verdict_on

_LATTICE_PX = 32


@dataclass(frozen=True)
class ScanBacklog:
    """Counts of tiles. Those that are scored are the first model's, and the others are of all the models together."""

    incomplete: int
    """Those that have some of their pixels."""
    waiting: int
    """Complete, and neither scored nor found to be glass yet."""
    spooled: int
    """Of those waiting, the ones on disk."""
    scored: int


class Scan:
    """Made by `Analyzer.scan`. Any thread may push, read the backlog, ask for the verdict or cancel."""

    def __init__(
        self,
        runs: Mapping[str, ScoringRun],
        refusals: Mapping[str, Exception],
        readers: int,
        limits: ScanLimits,
        listeners: Listeners,
        plan: Plan | None,
    ) -> None:
        """`runs` are by their models' names. The callbacks are the first one's, and the scan fails only with it."""
        (name, run), *others = runs.items()
        self._first = Feed(name, run, Callbacks(run, listeners), limits, plan)
        self._feeds = [self._first]
        self._feeds += (Feed(name, run, Callbacks(run, Listeners()), limits, plan) for name, run in others)
        self._refusals = refusals
        self._plan = plan
        self._unmet_at_close: dict[Lane, Mask] = {}
        self._dropped = DroppedRescans()
        self._timeout_s = limits.timeout_s
        self._clock = StageClock(run.models.cores)
        alike: dict[str, list[Feed]] = {}
        for feed in self._feeds:
            alike.setdefault(feed.tiling.model_dump_json(), []).append(feed)
        self._lanes = [Lane(feeds, limits, self._clock, self._fail) for feeds in alike.values()]
        self._backlogs = [backlog for lane in self._lanes for backlog in lane.backlogs]
        self._assembling = threading.Lock()
        self._closing = False
        self._finishing = threading.Lock()
        self._judging = threading.Lock()
        self._changes = 0
        """Counts the strips, and the close."""
        self._verdict = (0, WAIT)
        """The latest, after so many changes."""
        self._stained = np.zeros(2, np.int64)
        """Of a sample of the pushed pixels: in all, and on the slide."""
        self._result: SlideResult | None = None
        for lane in self._lanes:
            lane.start(readers)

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
        if not self._wait_for_room():
            raise ScanTimeoutError(
                f"The backlog stayed full for {self._timeout_s:g} s, so the strip at ({x}, {y}) was not taken. "
                "Push it again, or give ScanLimits a spool folder."
            )
        with self._assembling:
            self._raise_failure()
            if self._closing:
                raise ScanError("This scan is closed. Start another with Analyzer.scan.")
            lanes = [lane for lane in self._lanes if not lane.has_failed]
            for lane in lanes:
                lane.assembler.check(strip, x, y, replace)
            self._changes += 1
            self._note_rescan(strip, x, y, replace)
            for lane in lanes:
                lane.add(strip, x, y, replace)
            self._raise_failure()
            self._stained += _count_stained(strip, x, y, self._first.collector.grid.slide_px)

    def verdict(self, timeout_s: float | None = 1.0) -> ScanVerdict:
        """Ask after the last strip: `unload` the slide, or `rescan` some regions and push them with `replace`.

        It judges the strips so far as if no more would come. It needs only the tile check, and no model.
        It is `wait` before the first strip, if a strip comes meanwhile, or if the check needs over `timeout_s`.
        None waits for as long as the check takes.
        """
        self._check_not_in_callback()
        deadline = time.monotonic() + min(math.inf if timeout_s is None else timeout_s, threading.TIMEOUT_MAX / 2)
        with self._judging:
            with self._assembling:
                self._raise_failure()
                changes = self._changes
                if self._verdict[0] == changes:
                    return self._verdict[1]
                padded = {lane: lane.assembler.padded() for lane in self._lanes if not lane.has_failed}
                unmet = self._unmet_at_close or {lane: self._unmet(lane, tiles) for lane, tiles in padded.items()}
            is_checked = all(lane.wait_until_checked(deadline - time.monotonic()) for lane in padded)
            self._raise_failure()
            if not is_checked or changes != self._changes:
                return WAIT
            flaws = [flaw for lane, tiles in padded.items() for flaw in lane.flaws(tiles, self._overhang)]
            flaws += (planned_flaw(feed, unmet[lane]) for lane in padded for feed in lane.feeds if not feed.failure)
            found = verdict_on(flaws)
            if changes != self._changes:
                return WAIT
            self._verdict = (changes, dataclasses.replace(found, hint=self._dropped.hint_for(found)))
            return self._verdict[1]

    @property
    def backlog(self) -> ScanBacklog:
        incomplete = sum(lane.assembler.incomplete for lane in self._lanes if not lane.has_failed)
        waiting = sum(feed.waiting for feed in self._feeds)
        spooled = sum(backlog.on_disk for backlog in self._backlogs)
        return ScanBacklog(incomplete, waiting, spooled, self._first.collector.answered)

    @property
    def failure(self) -> BaseException | None:
        """What has stopped the scan, if anything has. A strip that was only refused has not."""
        return self._first.failure

    @property
    def result(self) -> SlideResult:
        if self._result is None:
            self._raise_failure()
            raise ScanError("The scan has no result until it is closed. Leave its `with` block, or call close().")
        return self._result

    def close(self) -> SlideResult:
        """Pad the incomplete tiles with glass, wait until all are scored, and return the result."""
        self._check_not_in_callback()
        with self._finishing:
            if self._result is None:
                try:
                    self._result = self._finish()
                except BaseException as error:
                    self._fail(self._feeds, error)
                    raise
                finally:
                    self._wind_down()
        return self._result

    def cancel(self) -> None:
        """Stop soon, and drop what waits. It returns at once, and does nothing to a finished scan."""
        if self._result is None:
            self._fail(self._feeds, ScanCancelledError("The scan was cancelled, so it has no result."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.cancel()
        # The block's own error, or its wish to cancel, is what the caller should see.
        with contextlib.suppress(ScanCancelledError if kind is None else Exception):
            self.close()

    @property
    def _overhang(self) -> float:
        stained, on_slide = self._stained.tolist()
        return 1 - on_slide / stained if stained else 0

    def _unmet(self, lane: Lane, padded: Sequence[Padded]) -> Mask:
        finished = lane.assembler.finished
        if self._plan is None:
            return np.zeros_like(finished)
        return self._plan.unmet(lane.feeds[0].collector.grid, finished, padded)

    def _note_rescan(self, strip: Pixels, x: int, y: int, replace: bool) -> None:
        """Before the strip is added."""
        height, width, _ = strip.shape
        asked = self._verdict[1]
        if replace:
            self._dropped.replaced(x, y, width, height)
        elif asked.regions and self._lanes[0].assembler.has_finished(strip, x, y):
            self._dropped.add((x + width // 2, y + height // 2), asked)

    def _wait_for_room(self) -> bool:
        if self._timeout_s is None:
            return all(backlog.wait_for_room() for backlog in self._backlogs)
        deadline = time.monotonic() + self._timeout_s
        return all(backlog.wait_for_room(max(0, deadline - time.monotonic())) for backlog in self._backlogs)

    def _finish(self) -> SlideResult:
        with self._assembling:
            self._closing = True
            self._changes += 1
            self._unmet_at_close = {lane: self._unmet(lane, lane.assembler.padded()) for lane in self._lanes}
            for lane in self._lanes:
                lane.end()
        for lane in self._lanes:
            lane.wait()
        first, *others = ((lane, feed) for lane in self._lanes for feed in lane.feeds)
        result = self._conclude(*first)
        results = {}
        failures = dict(self._refusals)
        for lane, feed in others:
            try:
                results[feed.name] = self._conclude(lane, feed)
            except Exception as error:  # noqa: BLE001 - the pixels cannot be had again, so the other results must stay
                failures[feed.name] = error
        self._raise_failure()
        return dataclasses.replace(result, models=OtherResults(results, failures)) if others or failures else result

    def _conclude(self, lane: Lane, feed: Feed) -> SlideResult:
        feed.raise_failure()
        feed.add_unscanned()
        is_bounded = self._plan is not None or feed.run.roi is not None
        arrival = dataclasses.replace(
            lane.arrival(feed, self._overhang),
            unfinished_px=None if is_bounded else unfinished_end(feed.checked.grid, feed.checked.has_come),
            has_dropped_rescan=bool(self._dropped),
        )
        unmet = self._unmet_at_close[lane] | feed.checked.blanked()
        return feed.run.conclude(feed.again, arrival, self._clock, unmet, has_plan=self._plan is not None)

    def _wind_down(self) -> None:
        for lane in self._lanes:
            lane.discard()
        for lane in self._lanes:
            lane.wait()
        for feed in self._feeds:
            feed.discard()

    def _fail(self, feeds: Sequence[Feed], error: BaseException) -> None:
        for feed in self._feeds if self._first in feeds else feeds:
            feed.fail(error)
        for lane in self._lanes:
            if lane.has_failed:
                lane.discard()

    def _raise_failure(self) -> None:
        self._first.raise_failure()

    def _check_not_in_callback(self) -> None:
        if any(threading.current_thread() in lane.threads for lane in self._lanes):
            raise ScanError(
                "A scan's callback may cancel it, but not push, close or ask for the verdict: it would wait for itself."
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
