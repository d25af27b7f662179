"""The loop that hands slides to a pool, and records what becomes of each."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from dbx_edge.runtime.cohort.job_queue import JobQueue, Orders
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.settings import Settings
from dbx_edge.runtime.cohort.watch import Watcher, check_watchable, passed_over_notice
from dbx_edge.runtime.cohort.worker import SlideWorker
from dbx_edge.runtime.errors import InputError, OutputError, OutputFullError
from dbx_edge.runtime.patients import Case, CaseTable
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import CASES, INDEX, TABLE, OutputFolder
from dbx_edge.runtime.slides import SlideFiles, list_slides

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
        self._worker = SlideWorker(settings, settings.load(reporter), reporter)
        self._job: Job | None = None

    @property
    def has_room(self) -> bool:
        return self._job is None

    def start(self, job: Job) -> None:
        self._job = job

    def collect(self) -> list[Outcome]:
        job = self._job
        self._job = None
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
        patients: CaseTable | None = None,
        score_all: bool = False,
    ) -> None:
        """Without a watcher, the slides are those that `inputs` hold now."""
        self._reporter = reporter
        self._watcher = watcher
        self._statuses: dict[Path, str] = {}
        self._other_statuses: dict[Path, list[str]] = {}
        """Both by the slide's folder."""
        self._polled = -math.inf
        self._written = -math.inf
        self._table_is_stale = True
        self._table_is_held = False
        if watcher is not None:
            check_watchable(inputs, out, roi)
        slides = [] if watcher else _slides_in(inputs, out, reporter)
        self._out = OutputFolder(out, reporter)
        if patients:
            self._out.patients = patients
        self._queue = JobQueue(Orders(inputs, roi, score_all, is_watching=watcher is not None), self._out, reporter)
        try:
            self._add(dict.fromkeys(slides))
            self._queue.forget_failures()
        except BaseException:
            self._out.close()
            raise

    @property
    def counts(self) -> Counter[str]:
        """How many of this run's slides have each status."""
        return Counter(self._statuses.values())

    @property
    def other_counts(self) -> Counter[str]:
        """The same for the results of the models beside the first."""
        return Counter(status for statuses in self._other_statuses.values() for status in statuses)

    @property
    def tables(self) -> tuple[Path, Path]:
        """The cohort's page and its table."""
        return self._out.tables[INDEX], self._out.tables[TABLE]

    @property
    def cases(self) -> tuple[list[Case], Path]:
        """The patients, and their table."""
        return self._out.cases, self._out.tables[CASES]

    def run(self, open_pool: Callable[[], Pool]) -> None:
        """Until all are done or, when watching, until interrupted. `slides.csv` is written however it ends."""
        with closing(self._out), closing(open_pool()) as pool:
            # At once, so that a kill cannot leave an earlier run's rows for slides that are about to be redone.
            self._refresh_table()
            self._reporter.ready()
            try:
                self._work(pool)
            except BaseException:
                # What stopped the run is the error to show.
                with suppress(OutputError):
                    self._out.write_tables()
                raise
            if self._table_is_stale:
                self._out.write_tables()

    def _work(self, pool: Pool) -> None:
        while self._queue or self._watcher:
            self._look_for_slides()
            while pool.has_room and (job := self._queue.take(self._reporter.started)):
                pool.start(job)
            outcomes = pool.collect()
            for outcome in outcomes:
                self._queue.record(outcome)
                self._count(outcome)
            self._refresh_table()
            for outcome in outcomes:
                self._reporter.finished(outcome)

    def _add(self, stamps: Mapping[SlideFiles, str | None]) -> None:
        jobs, _ = self._queue.add(stamps)
        for job in jobs:
            self._count(Outcome(job, "pending"))

    def _count(self, outcome: Outcome) -> None:
        folder = outcome.job.folder
        self._statuses[folder] = outcome.status
        self._other_statuses[folder] = [own.status for _, own in outcome.others]
        self._table_is_stale = True

    def _look_for_slides(self) -> None:
        if self._watcher and time.monotonic() - self._polled >= POLL_SECONDS:
            self._add(dict(self._watcher.poll(busy=self._queue.open_files)))
            self._table_is_stale |= self._out.drop_deleted()
            self._polled = time.monotonic()

    def _refresh_table(self) -> None:
        """Whenever there is nothing to do, and now and then otherwise."""
        is_idle = not (self._queue or self._table_is_held)
        if self._table_is_stale and (is_idle or time.monotonic() - self._written >= _TABLE_SECONDS):
            self._written = time.monotonic()
            try:
                self._out.write_tables()
                self._table_is_stale = self._table_is_held = False
            except OutputFullError:
                raise
            except OutputError as error:
                if not self._table_is_held:
                    self._reporter.note(Notice("table-not-written", f"{error} It will be tried again."))
                self._table_is_held = True


def _slides_in(inputs: Sequence[Path], out: Path, reporter: Reporter) -> list[SlideFiles]:
    listing = list_slides(inputs, skip=out, masks=False).whole()
    if listing.passed_over:
        reporter.note(passed_over_notice(listing.passed_over))
    if not listing.slides:
        raise InputError(f"No slides or images were found in {', '.join(map(str, inputs))}. Check the path.")
    return listing.slides
