"""`--watch`: scores the files that arrive under `--slides`, whenever no scan or review must come first."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from dbx_edge.runtime.cohort import POLL_SECONDS, Job, JobQueue, Orders, Outcome, Settings, SlideWorker, Watcher
from dbx_edge.runtime.errors import BackendError, OutputError, OutputFullError
from dbx_edge.runtime.progress import AUDIT_STAGE, Notice, Reporter, some
from dbx_edge.runtime.results import Recipe, Source
from dbx_edge.runtime.service.board import FileInHand, Files, cause_of
from dbx_edge.runtime.service.intake import Intake
from dbx_edge.runtime.service.reviews import Reviews
from dbx_edge.runtime.service.scans import Scans
from dbx_edge.runtime.slides import SlideFiles

_GLANCE_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 60
_STOP_SECONDS = 3
_QUEUEING = "queueing"
_SCORING = "scoring"


class _Stopped(BaseException):
    """Ends a file in mid-slide, as Ctrl-C does in `dbx-run`."""


class Arrivals(Reporter):
    """One thread looks for files, and another scores them. It is the reporter of that scoring."""

    def __init__(self, intake: Intake, settings: Settings, scans: Scans, reviews: Reviews, reporter: Reporter) -> None:
        self._scans = scans
        self._out = scans.out
        self._board = scans.board
        self._reviews = reviews
        self._reporter = reporter
        self._watcher = Watcher(intake.slides, self._out.path, intake.settle_s, reporter)
        orders = Orders(intake.slides, scores_all=True, is_watching=True, keeps_results=True)
        self._queue = JobQueue(orders, self._out, reporter)
        self._worker = SlideWorker(settings, scans.analyzer, self)
        self._scoring_hash = settings.scoring_hash(next(iter(scans.analyzer.models.values())))
        self._unqueued: dict[SlideFiles, str] = {}
        self._has_looked = False
        self._in_hand: FileInHand | None = None
        self._stopping = threading.Event()
        self._queue.forget_failures()
        self._board.files = self._files
        scans.metrics.waiting_files.set_function(lambda: len(self._queue))
        self._threads = [
            threading.Thread(target=self._watch, name="dbx-watch", daemon=True),
            threading.Thread(target=self._score, name="dbx-files", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """It returns at once. The file in hand is scored at the next start."""
        self._stopping.set()

    def close(self) -> None:
        """Hashing a large file cannot be interrupted, and is not waited for."""
        self.stop()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)

    def note(self, message: str) -> None:
        self._reporter.note(message)

    def advance(self, stage: str, done: int, total: int) -> None:
        in_hand = self._in_hand
        assert in_hand is not None
        if total and not stage.endswith(AUDIT_STAGE):
            in_hand = replace(in_hand, share_done=done / total)
        if self._scans.are_busy:
            self._in_hand = replace(in_hand, is_paused=True)
            self._give_way(self._scans)
        elif self._reviews.are_busy:
            self._give_way(self._reviews)
        self._in_hand = in_hand
        if self._stopping.is_set():
            raise _Stopped

    def _give_way(self, to: Scans | Reviews) -> None:
        with ExitStack() as lent:
            for models in self._scans.analyzer.models.values():
                lent.enter_context(models.fast.scorer.lent())
            while to.are_busy and not self._stopping.wait(_GLANCE_SECONDS):
                pass

    def _files(self) -> Files:
        """In the order that a file passes through, so that one which moves on meanwhile is not missed."""
        is_starting = not self._has_looked
        arriving = [slide.name for slide in self._watcher.arriving]
        to_compare = self._queue.to_compare
        waiting = [job.shown_path for job in self._queue.waiting]
        return Files(is_starting, self._in_hand, waiting, arriving, to_compare, list(self._watcher.unlisted.values()))

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                self._look_for_files()
            except Exception as error:  # noqa: BLE001 - the watch must outlast whatever a folder holds
                text = f"New files cannot be taken in. {cause_of(error)} They wait, and are tried again."
                self._board.warn(_QUEUEING, Notice("files-not-queued", text))
            else:
                self._board.clear(_QUEUEING)
            self._stopping.wait(POLL_SECONDS)

    def _look_for_files(self) -> None:
        busy = self._queue.open_files | {slide.path for slide in self._unqueued}
        self._unqueued |= dict(self._watcher.poll(busy))
        if self._queue.forget_failures_that_have_gone(self._watcher.has):
            self._scans.show_changes()
        try:
            self._enqueue(list(self._unqueued))
        except OutputError:
            self._enqueue_each()
        finally:
            self._has_looked = not self._watcher.is_starting

    def _enqueue_each(self) -> None:
        """One slide that can have no folder must not hold up the others."""
        errors = []
        for slide in list(self._unqueued):
            try:
                self._enqueue([slide])
            except OutputFullError:
                raise
            except OutputError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _enqueue(self, slides: Sequence[SlideFiles]) -> None:
        jobs, kept = self._queue.add(
            {slide: self._unqueued[slide] for slide in slides}, compare_first=not self._has_looked
        )
        for slide in slides:
            del self._unqueued[slide]
        self._tell_of_other_recipes(kept)
        if jobs:
            self._scans.show_changes()

    def _tell_of_other_recipes(self, kept: dict[SlideFiles, Source]) -> None:
        names = [own.name for own, source in kept.items() if Recipe.parse(source.recipe).scoring != self._scoring_hash]
        if names:
            text = (
                f"Another model, release or setting scored {some(names)}. The results stay as they are. "
                "To score them again, stop the service and use dbx-run."
            )
            self._reporter.note(Notice("results-kept", text))

    def _score(self) -> None:
        pause_s = 0.0
        retry_s = POLL_SECONDS
        with suppress(_Stopped):
            while not self._stopping.wait(pause_s):
                try:
                    has_worked = not self._scans.are_busy and self._do_next()
                except Exception as error:  # noqa: BLE001 - it is no fault of the file's, and the service goes on
                    self._tell_of_fault(error)
                    pause_s = retry_s
                    retry_s = min(2 * retry_s, _LONGEST_RETRY_SECONDS)
                    continue
                pause_s = 0 if has_worked else _GLANCE_SECONDS
                if has_worked:
                    retry_s = POLL_SECONDS
                    self._board.clear(_SCORING)
                    self._scans.file_fault = None

    def _do_next(self) -> bool:
        """False if there is nothing to do."""
        job = self._queue.take(self._show)
        if job:
            self._do(job)
        elif not self._queue.to_compare:
            return False
        elif self._queue.compare_next():
            self._scans.show_changes()
        return True

    def _show(self, job: Job) -> None:
        self._in_hand = FileInHand(job.shown_path)

    def _do(self, job: Job) -> None:
        try:
            self._out.check()
            self._reviews.expect(job.slide, job.folder.name)
            outcome = self._worker.process(job)
            self._queue.record(outcome)
        except Exception:
            self._queue.put_back(job)
            raise
        else:
            self._tell_of(outcome)
        finally:
            self._in_hand = None

    def _tell_of_fault(self, error: Exception) -> None:
        text = f"No file can be scored. {cause_of(error)} The files wait, and are tried again."
        self._board.warn(_SCORING, Notice("files-not-scored", text))
        if isinstance(error, BackendError):
            self._scans.file_fault = str(error)

    def _tell_of(self, outcome: Outcome) -> None:
        self._scans.show_changes()
        if outcome.status == "pending" or outcome.resumed:
            return
        self._scans.metrics.files.labels(outcome.status).inc()
        self._reporter.note(f"{outcome.job.shown_path}: {outcome.status}. {outcome.cause or ''}".rstrip())
