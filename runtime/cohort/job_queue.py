"""The slides that wait to be scored, and their rows in the output folder."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dbx_edge.runtime.cohort.jobs import Job, Outcome, shown_paths
from dbx_edge.runtime.cohort.outlines import with_outlines
from dbx_edge.runtime.patients import SlideRecord
from dbx_edge.runtime.progress import Notice, Reporter, some
from dbx_edge.runtime.results import OutputFolder, ResultFolder, SavedCorrections, Source
from dbx_edge.runtime.slides import SlideFiles


@dataclass(frozen=True)
class Orders:
    """What is asked of all the slides."""

    inputs: Sequence[Path]
    roi: Path | None = None
    scores_all: bool = False
    is_watching: bool = False
    keeps_results: bool = False
    """Whether a slide's result stays as it is, even if another model or another outline gave it."""


class JobQueue:
    """One thread may add slides while another takes and records them."""

    def __init__(self, orders: Orders, out: OutputFolder, reporter: Reporter) -> None:
        self._orders = orders
        self._inputs = set(orders.inputs)
        self._out = out
        self._reporter = reporter
        self._new: deque[Job] = deque()
        self._seen_before: deque[Job] = deque()
        """Watched slides that already have a result. After an upgrade they must not hold up the new ones."""
        self._to_compare: deque[Job] = deque()
        """Those whose results stay if the pixels are the same. They keep their rows meanwhile."""
        self._failed: dict[Path, Job] = {}
        self._open: dict[Path, Job] = {}
        """Those that wait or are being scored. Both are by their folders."""

    @property
    def waiting(self) -> list[Job]:
        return [*self._new, *self._seen_before]

    @property
    def to_compare(self) -> int:
        return len(self._to_compare)

    @property
    def open_files(self) -> set[Path]:
        """Of the slides that wait or are being scored."""
        return {job.slide.path for job in list(self._open.values())}

    def __len__(self) -> int:
        return len(self._open)

    def forget_failures(self) -> None:
        """At the start, since every bad file that is still there is tried again."""
        for folder in filter(Path.is_dir, self._inputs):
            with self._out.turn:
                self._out.forget_failures(folder)

    def forget_failures_that_have_gone(self, is_watched: Callable[[Path], bool]) -> bool:
        """True if there were any."""
        gone = [job for job in list(self._failed.values()) if not is_watched(job.slide.path)]
        for job in gone:
            with self._out.turn:
                if self._failed.pop(job.folder, None):
                    self._out.forget_failure(job.folder)
        return bool(gone)

    def add(
        self, stamps: Mapping[SlideFiles, str | None], compare_first: bool = False
    ) -> tuple[list[Job], dict[SlideFiles, Source]]:
        """Returns the new jobs, and the slides that keep their results. A watched slide comes with its stamp.

        `compare_first` is for a start, when all may have been copied. One with a result then awaits `compare_next`.
        """
        kept = {}
        settled = {}
        for file, stamp in stamps.items():
            # The file is opened only if it has no result, since that takes long for thousands.
            source = self._kept_source(file, stamp)
            for slide in [file] if source else file.scenes():
                settled[slide] = stamp
                own = source or (self._kept_source(slide, stamp) if slide.scene else None)
                if own:
                    kept[slide] = own
        jobs = [job for job in self._jobs(settled) if job.slide not in kept]
        jobs = self._with_outlines(jobs)
        self._tell_of_unlisted(jobs)
        for job in jobs:
            if self._open.get(job.folder) == job:
                continue
            if compare_first and self._out.holds(job.folder.name):
                self._open[job.folder] = job
                self._to_compare.append(job)
            else:
                self._enqueue(job)
        return jobs, kept

    def compare_next(self) -> bool:
        """Hash one file, and queue it if it is no longer its result's. True if so."""
        job = self._to_compare[0]
        try:
            content_hash = job.slide.content_hash()
        except OSError:
            content_hash = None
        outcome = _as_earlier(job, content_hash)
        if outcome:
            self.record(outcome)
        else:
            self._enqueue(job)
        self._to_compare.popleft()
        return outcome is None

    def take(self, on_taking: Callable[[Job], None]) -> Job | None:
        """The next job, as breast or node by what is known of its patient now. `on_taking` gets it while it waits."""
        queue = self._new or self._seen_before
        if not queue:
            return None
        job = replace(queue[0], cohort_page=self._out.page)
        table = self._out.patients
        if table:
            job = replace(job, is_node=table.is_node(job.shown_path, job.folder.name), scores_all=True)
        on_taking(job)
        queue.popleft()
        return job

    def put_back(self, job: Job) -> None:
        """Behind the others, in case it is this slide that cannot be done."""
        self._new.append(job)

    def record(self, outcome: Outcome) -> None:
        job = outcome.job
        source = outcome.summary.source if outcome.summary else None
        with self._out.turn:
            self._set_row(outcome)
            if source and job.settled_stamp and job.settled_stamp != source.stamp:
                self._out.note_stamp(job.folder, job.settled_stamp, source.sha256)
            if outcome.status == "failed":
                self._failed[job.folder] = job
            self._open.pop(job.folder, None)

    def _enqueue(self, job: Job) -> None:
        is_seen_before = self._orders.is_watching and self._source_if_untouched(job.folder, job.settled_stamp)
        with self._out.turn:
            self._set_row(Outcome(job, "pending"))
            self._failed.pop(job.folder, None)
            self._open[job.folder] = job
            (self._seen_before if is_seen_before else self._new).append(job)

    def _kept_source(self, slide: SlideFiles, stamp: str | None) -> Source | None:
        folder = self._out.names.earlier_folder(slide) if self._orders.keeps_results else None
        return self._source_if_untouched(folder, stamp) if folder else None

    def _source_if_untouched(self, folder: Path, stamp: str | None) -> Source | None:
        """Of the folder's result, if that is known to be of the file with this stamp."""
        earlier = ResultFolder(folder).read()
        source = earlier.source if earlier else None
        is_untouched = source and (source.stamp == stamp or self._out.has_noted(folder, stamp, source.sha256))
        return source if is_untouched else None

    def _jobs(self, stamps: Mapping[SlideFiles, str | None]) -> list[Job]:
        orders = self._orders
        slides = list(stamps)
        folders = self._out.names.assign(slides)

        def is_taken(number: int, path: str) -> bool:
            with self._out.turn:
                return self._out.shows(path, folders[number])

        paths = shown_paths(slides, self._inputs, is_taken)
        jobs = [
            Job(slide, folder, path, stamps[slide], scores_all=orders.scores_all, keeps_result=orders.keeps_results)
            for slide, folder, path in zip(slides, folders, paths, strict=True)
        ]
        return list(map(self._named_as_its_scan, jobs))

    def _named_as_its_scan(self, job: Job) -> Job:
        scan = self._out.names.scan_kept_as(job.slide)
        return replace(job, scan_name=scan.slide, shown_path=scan.slide) if scan else job

    def _with_outlines(self, jobs: list[Job]) -> list[Job]:
        roi = self._orders.roi
        if roi is None:
            return jobs
        jobs = with_outlines(jobs, roi, self._orders.is_watching)
        bare = [job.shown_path for job in jobs if not (job.roi or job.failure or SavedCorrections(job.folder).exists())]
        if bare:
            text = f"{roi} has no outline for {some(bare, 50)}. The model's bed is used there."
            self._reporter.note(Notice("outline-absent", text))
        return jobs

    def _tell_of_unlisted(self, jobs: Sequence[Job]) -> None:
        table = self._out.patients
        unlisted = [job.shown_path for job in jobs if table and not table.rows_for(job.shown_path, job.folder.name)]
        if unlisted:
            text = f"The table of patients has no row for {some(unlisted, 50)}. No patient's figures have them."
            self._reporter.note(Notice("slide-unlisted", text))

    def _set_row(self, outcome: Outcome) -> None:
        job = outcome.job
        given = next((folder for folder in job.slide.path.parents if folder in self._inputs), job.slide.path.parent)
        record = SlideRecord(
            slide=job.name,
            status=outcome.status,
            cause=outcome.cause,
            folder=job.folder.name,
            path=None if job.scan_name else job.shown_path,
        )
        self._out.record(job.slide, given, record, outcome.summary)


def _as_earlier(job: Job, content_hash: str | None) -> Outcome | None:
    earlier = ResultFolder(job.folder).read()
    if earlier and earlier.source and earlier.source.sha256 == content_hash:
        return Outcome(job, earlier.status, earlier, earlier.cause, resumed=True)
    return None
