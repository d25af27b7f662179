"""The loop that hands slides to a pool, and records what becomes of each."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.outlines import with_outlines
from dbx_edge.runtime.cohort.watch import Watcher
from dbx_edge.runtime.cohort.worker import Settings, SlideWorker
from dbx_edge.runtime.errors import InputError, OutputError
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import OutputFolder
from dbx_edge.runtime.slides import find_slide_files

POLL_SECONDS = 1.0
_TABLE_SECONDS = 10.0


class CohortReporter(Reporter):
    def ready(self) -> None:
        """The model is loaded, and slides will now be taken."""

    def started(self, job: Job) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...


class Pool(Protocol):
    @property
    def has_room(self) -> bool: ...

    def start(self, job: Job) -> None: ...

    def collect(self) -> list[Outcome]:
        """The jobs that have ended. It waits a little if none has."""

    def close(self) -> None: ...


class LocalPool:
    """One job at a time, in this thread, where Ctrl-C reaches it."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._worker = SlideWorker(settings, reporter)
        self._job: Job | None = None

    @property
    def has_room(self) -> bool:
        return self._job is None

    def start(self, job: Job) -> None:
        self._job = job

    def collect(self) -> list[Outcome]:
        job, self._job = self._job, None
        if job is None:
            time.sleep(POLL_SECONDS)
            return []
        return [self._worker.process(job)]

    def close(self) -> None:
        self._worker.close()


class Cohort:
    def __init__(
        self,
        inputs: Sequence[Path],
        out: Path,
        reporter: CohortReporter,
        watcher: Watcher | None = None,
        roi: Path | None = None,
    ) -> None:
        """Without a watcher, the slides are those that `inputs` hold now."""
        self._reporter, self._watcher, self._roi = reporter, watcher, roi
        self._out = OutputFolder(out)
        self._queue: deque[Job] = deque()
        self._open: set[Path] = set()
        self._statuses: dict[Path, str] = {}
        self._polled = self._written = -math.inf
        self._table_is_stale = False
        if watcher is not None:
            if missing := [path for path in inputs if not path.is_dir()]:
                raise InputError(f"--watch takes folders, and {missing[0]} is not one. Create it, or check the path.")
            if roi and not roi.is_dir():
                raise InputError("With --watch, --roi takes a folder with an outline for each slide.")
            if out.resolve() in (path.resolve() for path in inputs):
                raise OutputError(f"{out} is watched, so results cannot go there. Give -o a folder of its own.")
            return
        slides = find_slide_files(inputs, skip=out)
        if not slides:
            raise InputError(f"No slides or images were found in {', '.join(map(str, inputs))}. Check the path.")
        self._add(list(map(Job, slides, self._out.assign(slides))))

    @property
    def counts(self) -> Counter[str]:
        """How many of this run's slides have each status."""
        return Counter(self._statuses.values())

    def run(self, open_pool: Callable[[], Pool]) -> None:
        """Until all are done or, when watching, until interrupted. `slides.csv` is written however it ends."""
        with closing(open_pool()) as pool:
            # At once, so that a kill cannot leave an earlier run's rows for slides that are about to be redone.
            self._refresh_table()
            self._reporter.ready()
            try:
                while self._open or self._watcher:
                    self._look_for_slides()
                    while self._queue and pool.has_room:
                        self._reporter.started(self._queue[0])
                        pool.start(self._queue.popleft())
                    outcomes = pool.collect()
                    for outcome in outcomes:
                        self._record(outcome)
                    self._refresh_table()
                    for outcome in outcomes:
                        self._reporter.finished(outcome)
            finally:
                self._out.write_tables()

    def _add(self, jobs: Sequence[Job]) -> None:
        jobs = with_outlines(jobs, self._roi)
        self._queue.extend(jobs)
        for job in jobs:
            self._record(Outcome(job, "pending"))
            self._open.add(job.slide.path)

    def _record(self, outcome: Outcome) -> None:
        self._open.discard(outcome.job.slide.path)
        self._statuses[outcome.job.slide.path] = outcome.status
        self._out.record(
            outcome.job.folder, outcome.job.slide.path.name, outcome.status, outcome.summary, outcome.cause
        )
        self._table_is_stale = True

    def _look_for_slides(self) -> None:
        if self._watcher and time.monotonic() - self._polled >= POLL_SECONDS:
            found = self._watcher.poll(busy=self._open)
            folders = self._out.assign([slide for slide, _ in found])
            self._add([Job(slide, folder, stamp) for (slide, stamp), folder in zip(found, folders, strict=True)])
            self._polled = time.monotonic()

    def _refresh_table(self) -> None:
        """Whenever there is nothing to do, and now and then otherwise: the table grows for months."""
        if self._table_is_stale and (not self._open or time.monotonic() - self._written >= _TABLE_SECONDS):
            self._written, self._table_is_stale = time.monotonic(), False
            try:
                self._out.write_tables()
            except OutputError as error:
                self._reporter.note(
                    Notice("table-not-written", f"{error} It will be tried again after the next slide.")
                )
