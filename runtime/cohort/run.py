"""The loop that hands slides to a pool, and records what becomes of each."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from dbx_edge.runtime.cohort.jobs import Job, Outcome, shown_paths
from dbx_edge.runtime.cohort.outlines import with_outlines
from dbx_edge.runtime.cohort.settings import Settings
from dbx_edge.runtime.cohort.watch import Watcher, passed_over_notice
from dbx_edge.runtime.cohort.worker import SlideWorker
from dbx_edge.runtime.errors import InputError, OutputError, OutputFullError
from dbx_edge.runtime.patients import Case, CaseTable, SlideRecord
from dbx_edge.runtime.progress import Notice, Reporter, some
from dbx_edge.runtime.results import CASES, INDEX, TABLE, OutputFolder, ResultFolder, SavedCorrections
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
        self._worker = SlideWorker(settings, reporter)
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
        self._inputs = set(inputs)
        self._reporter = reporter
        self._watcher = watcher
        self._roi = roi
        self._score_all = score_all
        self._queue: deque[Job] = deque()
        self._seen_before: deque[Job] = deque()
        """Watched slides that already have a result. After an upgrade they must not hold up the new ones."""
        self._open: dict[Path, Job] = {}
        self._statuses: dict[Path, str] = {}
        self._other_statuses: dict[Path, list[str]] = {}
        """All three by the slide's folder."""
        self._polled = self._written = -math.inf
        self._table_is_stale = True
        self._table_is_held = False
        if watcher is not None:
            _check_watchable(inputs, out, roi)
        slides = [] if watcher else _slides_in(inputs, out, reporter)
        self._out = OutputFolder(out, reporter)
        self._out.patients = patients or self._out.patients
        try:
            self._add(dict.fromkeys(slides))
            for folder in filter(Path.is_dir, inputs):
                self._out.forget_failures(folder)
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
        while self._open or self._watcher:
            self._look_for_slides()
            while (self._queue or self._seen_before) and pool.has_room:
                job = (self._queue or self._seen_before).popleft()
                self._reporter.started(job)
                pool.start(replace(job, cohort_page=self._out.page))
            outcomes = pool.collect()
            for outcome in outcomes:
                self._record(outcome)
            self._refresh_table()
            for outcome in outcomes:
                self._reporter.finished(outcome)

    def _add(self, stamps: Mapping[SlideFiles, str | None]) -> None:
        settled = {scene: stamp for slide, stamp in stamps.items() for scene in slide.scenes()}
        slides = list(settled)
        folders = self._out.assign(slides)
        paths = shown_paths(slides, self._inputs, lambda number, path: self._out.shows(path, folders[number]))
        jobs = [
            Job(slide, folder, path, settled[slide], scores_all=self._score_all)
            for slide, folder, path in zip(slides, folders, paths, strict=True)
        ]
        for job in self._with_tissues(self._with_outlines(jobs)):
            queue = self._seen_before if self._watcher and _has_result(job) else self._queue
            queue.append(job)
            self._record(Outcome(job, "pending"))
            self._open[job.folder] = job

    def _with_outlines(self, jobs: list[Job]) -> list[Job]:
        if self._roi is None:
            return jobs
        jobs = with_outlines(jobs, self._roi, self._watcher is not None)
        bare = [job.shown_path for job in jobs if not (job.roi or job.failure or SavedCorrections(job.folder).exists())]
        if bare:
            text = f"{self._roi} has no outline for {some(bare, 50)}. The model's bed is used there."
            self._reporter.note(Notice("outline-absent", text))
        return jobs

    def _with_tissues(self, jobs: list[Job]) -> list[Job]:
        """Breast or node, from the table of patients."""
        table = self._out.patients
        if table is None:
            return jobs
        unlisted = [job.shown_path for job in jobs if not table.rows_for(job.shown_path, job.folder.name)]
        if unlisted:
            text = f"The table of patients has no row for {some(unlisted, 50)}. No patient's figures have them."
            self._reporter.note(Notice("slide-unlisted", text))
        return [replace(job, is_node=table.is_node(job.shown_path, job.folder.name), scores_all=True) for job in jobs]

    def _record(self, outcome: Outcome) -> None:
        job = outcome.job
        given = next((folder for folder in job.slide.path.parents if folder in self._inputs), job.slide.path.parent)
        record = SlideRecord(
            slide=job.slide.name,
            status=outcome.status,
            cause=outcome.cause,
            folder=job.folder.name,
            path=job.shown_path,
        )
        self._out.record(job.slide, given, record, outcome.summary)
        self._open.pop(job.folder, None)
        self._statuses[job.folder] = outcome.status
        self._other_statuses[job.folder] = [own.status for _, own in outcome.others]
        self._table_is_stale = True

    def _look_for_slides(self) -> None:
        if self._watcher and time.monotonic() - self._polled >= POLL_SECONDS:
            self._add(dict(self._watcher.poll(busy={job.slide.path for job in self._open.values()})))
            self._table_is_stale |= self._out.drop_deleted()
            self._polled = time.monotonic()

    def _refresh_table(self) -> None:
        """Whenever there is nothing to do, and now and then otherwise."""
        is_idle = not (self._open or self._table_is_held)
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


def _has_result(job: Job) -> bool:
    earlier = ResultFolder(job.folder).read()
    return bool(earlier and earlier.source and earlier.source.stamp == job.settled_stamp)


def _check_watchable(inputs: Sequence[Path], out: Path, roi: Path | None) -> None:
    for path in inputs:
        if not path.is_dir():
            raise InputError(f"--watch takes folders, and {path} is not one. Create it, or check the path.")
    if roi and not roi.is_dir():
        raise InputError("With --watch, --roi takes a folder with an outline for each slide.")
    if out.resolve() in (path.resolve() for path in inputs):
        raise OutputError(f"{out} is watched, so results cannot go there. Give -o a folder of its own.")


def _slides_in(inputs: Sequence[Path], out: Path, reporter: Reporter) -> list[SlideFiles]:
    listing = list_slides(inputs, skip=out, masks=False).whole()
    if listing.passed_over:
        reporter.note(passed_over_notice(listing.passed_over))
    if not listing.slides:
        raise InputError(f"No slides or images were found in {', '.join(map(str, inputs))}. Check the path.")
    return listing.slides
