"""One slide's file on its way to the results of one or more models. It is read once for them all."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.execution import read_ahead
from dbx_edge.runtime.progress import AUDIT_STAGE, SILENT, Notice, Reporter
from dbx_edge.runtime.results.other_models import OtherResults
from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.results.scoring_run import ScoringRun, Task, outline_notices
from dbx_edge.runtime.scoring import Arrival
from dbx_edge.runtime.slides import (
    TILES_AT_ONCE,
    GridCutter,
    JointReading,
    SharedReads,
    StageClock,
    Taker,
    Tile,
    TileState,
    open_slide,
    scene_name,
    slide_grid,
)

Tissue = tuple[int, Pixels]
"""A tile's index, and its pixels for the model."""


@dataclass(frozen=True)
class SlideFile:
    """The fields are `Analyzer.analyze`'s arguments."""

    path: Path
    scene: int | None = None
    mpp: float | None = None
    override_mpp: bool = False


@dataclass(frozen=True, eq=False)
class _Model:
    name: str
    run: ScoringRun
    cutter: GridCutter

    def score(self, tiles: Iterable[Tissue]) -> None:
        self.run.score(tiles, self.run.collector.add_answers)


class FileRun:
    """Each model gets the tiles of a run by itself, in the same order and batches, and so gives the same result."""

    def __init__(self, file: SlideFile, tasks: Mapping[str, Task], readers: int, reporter: Reporter) -> None:
        """`tasks` are by their models' names."""
        self._file = file
        self._name = scene_name(file.path, file.scene)
        self._tasks = tasks
        self._readers = readers
        self._reporter = reporter
        batch_size = max(task.models.fast.scorer.batch_size for task in tasks.values())
        self._steps_ahead = max(2 * readers, 2 * batch_size // TILES_AT_ONCE)
        self._clock = StageClock(next(iter(tasks.values())).models.cores)
        self._failures: dict[str, Exception] = {}

    def score(self) -> OtherResults[SlideResult]:
        """Raises what stops an essential task."""
        try:
            return OtherResults(self._results(), self._failures)
        except Exception as error:
            if any(task.is_essential for task in self._tasks.values()):
                raise
            return OtherResults({}, dict.fromkeys(self._tasks, error))

    def _results(self) -> dict[str, SlideResult]:
        started = time.perf_counter()
        results = {}
        with closing(SharedReads(open_slide(self._file.path, self._file.scene))) as slide:
            models = self._start(slide, started)
            if models:
                self._read(slide, models)
            arrival = Arrival(slide.bounds_origin_px, is_mpp_confirmed=self._file.override_mpp)
            for model in (model for model in models if model.name not in self._failures):
                with self._failing_alone(model.name):
                    results[model.name] = model.run.conclude(partial(self._again, model), arrival, self._clock)
        return results

    @contextmanager
    def _failing_alone(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._tasks[name].is_essential:
                raise
            self._failures[name] = error

    def _start(self, slide: SharedReads, started: float) -> list[_Model]:
        file = self._file
        models = []
        for name, task in self._tasks.items():
            with self._failing_alone(name):
                tiling = task.models.manifest.tiling
                grid = slide_grid(slide, file.path.name, tiling, file.mpp, file.override_mpp)
                run = ScoringRun(self._name, grid, task, slide.bounds_origin_px, started)
                models.append(_Model(name, run, GridCutter(slide, grid, tiling, self._clock)))
        used_mpp = next((model.cutter.grid.mpp[0] for model in models if model.cutter.grid.mpp), None)
        if file.mpp and used_mpp and not math.isclose(file.mpp, used_mpp, rel_tol=0.05):
            text = f"{self._name} states {used_mpp:.3g} µm pixels, which wins over --mpp {file.mpp:g}."
            self._reporter.note(Notice("mpp-ignored", text))
        for notice in outline_notices(model.run for model in models):
            self._reporter.note(notice)
        return models

    def _read(self, slide: SharedReads, models: Sequence[_Model]) -> None:
        """The first model scores in this thread, where Ctrl-C reaches it, and hands the others their tiles."""
        first, *others = models
        with ExitStack() as running:
            running.callback(slide.release_all)
            followers = [running.enter_context(closing(_Follower(model))) for model in others]
            tissue = running.enter_context(closing(self._tissue(slide, models)))
            dealer = _Dealer(tissue, followers)
            with self._failing_alone(first.name):
                first.score(dealer)
            dealer.deal_the_rest()
            for model, follower in zip(others, followers, strict=True):
                with self._failing_alone(model.name):
                    follower.finish()

    def _tissue(self, slide: SharedReads, models: Sequence[_Model]) -> Generator[tuple[int, Tissue], None, None]:
        """Each tile that is to be scored, with its model's position."""
        reading = JointReading(slide, [Taker(model.cutter, model.run.collector.wants) for model in models])

        def cut(step: int) -> list[tuple[int, Tile]]:
            tiles = reading.cut(step)
            for position, tile in tiles:
                models[position].run.collector.add_tile(tile)
            return tiles

        done = 0
        with closing(read_ahead(cut, range(len(reading)), self._readers, self._steps_ahead)) as steps:
            for step, tiles in enumerate(steps):
                reading.finish(step)
                for position, tile in tiles:
                    self._reporter.advance(self._name, done, reading.tiles)
                    done += 1
                    if tile.state is TileState.TISSUE:
                        yield position, (tile.index, tile.pixels)
        self._reporter.advance(self._name, done, reading.tiles)

    def _again(self, model: _Model, chosen: Sequence[int]) -> Generator[Tissue, None, None]:
        # Without an audit, only the report's few pictures are read again.
        reporter = self._reporter if model.run.first_pass else SILENT
        stage = self._name + AUDIT_STAGE
        steps = (chosen[start : start + TILES_AT_ONCE] for start in range(0, len(chosen), TILES_AT_ONCE))
        with closing(read_ahead(model.cutter.cut_several, steps, self._readers, self._steps_ahead)) as tiles:
            for done, tile in enumerate(chain.from_iterable(tiles)):
                reporter.advance(stage, done, len(chosen))
                if tile.state is TileState.TISSUE:
                    yield tile.index, tile.pixels
        if chosen:
            reporter.advance(stage, len(chosen), len(chosen))


class _Follower:
    """A model that scores on a thread of its own, as its tiles are handed to it."""

    def __init__(self, model: _Model) -> None:
        self._model = model
        room = max(TILES_AT_ONCE, model.run.models.fast.scorer.batch_size)
        self._waiting: queue.Queue[Tissue | None] = queue.Queue(room)
        self._failure: BaseException | None = None
        self._has_ended = False
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._score, name="dbx-scorer", daemon=True)
        self._thread.start()

    def put(self, tile: Tissue) -> None:
        self._waiting.put(tile)

    def finish(self) -> None:
        """Wait for its last answer, and raise what has stopped it."""
        self._end()
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._is_cancelled = True
        self._end()

    def _end(self) -> None:
        if not self._has_ended:
            self._waiting.put(None)
            self._has_ended = True
        self._thread.join()

    def _next_tile(self) -> Tissue | None:
        """The reading may be paused for a scan, which then needs this model too."""
        with suppress(queue.Empty):
            return self._waiting.get_nowait()
        with self._model.run.models.fast.scorer.lent():
            return self._waiting.get()

    def _score(self) -> None:
        tiles = iter(self._next_tile, None)
        try:
            self._model.score(tile for tile in tiles if not self._is_cancelled)
        except BaseException as error:  # noqa: BLE001 - it is raised again, in the caller's thread
            self._failure = error
        # The reading must not wait for a model that has failed.
        deque(tiles, maxlen=0)


class _Dealer:
    """Gives the first model's tiles. On the way it hands the other models theirs."""

    def __init__(self, tissue: Iterator[tuple[int, Tissue]], followers: Sequence[_Follower]) -> None:
        self._tissue = tissue
        self._followers = followers
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[Tissue]:
        try:
            for position, tile in self._tissue:
                if position:
                    self._followers[position - 1].put(tile)
                else:
                    yield tile
        except Exception as error:
            self._failure = error
            raise

    def deal_the_rest(self) -> None:
        """For when the first model has failed. If it was the reading that failed, no model has all its tiles."""
        if self._failure is not None:
            raise self._failure
        if self._followers:
            deque(self, maxlen=0)
