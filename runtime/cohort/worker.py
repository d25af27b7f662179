"""Does one job after another on the loaded models, skipping what is already done."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.model_job import ModelJob
from dbx_edge.runtime.cohort.settings import Settings
from dbx_edge.runtime.errors import BackendError, DbxError, NotFiniteError, OutputFullError, SlideError
from dbx_edge.runtime.progress import Notice, Reporter, some
from dbx_edge.runtime.results import (
    REPLACED,
    ModelStatus,
    OutlineUse,
    ResultFolder,
    SavedCorrections,
    SlideFile,
    SlideResult,
    cause_of,
    check_writable,
    dicom_export,
    folder_of,
    replaced_folder,
    stored_summaries,
)


class SlideWorker:
    def __init__(self, settings: Settings, analyzer: Analyzer, reporter: Reporter) -> None:
        """`analyzer` is the one that the settings load."""
        self._settings = settings
        self._reporter = reporter
        self._analyzer = analyzer
        self._first, *self._others = self._analyzer.models
        self._embedders = self._analyzer.embedders() if settings.embeddings else []
        lacking = [name for name in self._analyzer.models if settings.embeddings and name not in self._embedders]
        if lacking:
            text = f"Only {some(self._embedders)} will write embeddings, since {some(lacking)} cannot give any."
            reporter.note(Notice("embeddings-absent", text))

    def process(self, job: Job) -> Outcome:
        """A bad slide is an outcome. A broken device or a full disk is raised, since later slides would fail too."""
        try:
            return self._process(job)
        except DbxError as error:
            if _stops_the_run(error):
                raise
            return Outcome(job, "failed", cause=str(error))
        except OSError as error:
            return Outcome(job, "failed", cause=f"{job.slide.path} cannot be read ({error.strerror}). Check the path.")
        except Exception as error:  # noqa: BLE001 - what one odd file does to a library must not end a cohort
            cause = f"{job.slide.path.name} could not be scored ({error!r}). Check that a slide viewer opens it."
            return Outcome(job, "failed", cause=cause)

    def close(self) -> None:
        self._analyzer.close()

    def _process(self, job: Job) -> Outcome:
        stamp = job.slide.stamp()
        if job.settled_stamp not in (None, stamp):
            return Outcome(job, "pending")
        if job.failure:
            return Outcome(job, "failed", cause=job.failure)
        folder = ResultFolder(job.folder, job.cohort_page)
        earlier = folder.read()
        earlier_source = earlier.source if earlier else None
        earlier_hash = earlier_source.sha256 if earlier_source else None
        is_untouched = earlier_source is not None and earlier_source.stamp == stamp
        slide_hash = earlier_hash if earlier_hash and is_untouched else job.slide.content_hash()
        if job.keeps_result and earlier and earlier_hash == slide_hash and folder.is_whole(earlier):
            return Outcome(job, earlier.status, earlier, earlier.cause, resumed=True)
        if earlier and earlier_hash != slide_hash:
            # A scanner may use a file name again. The earlier slide's result must not be lost, or taken for this one's.
            self._tell_of(folder.set_aside(job.folder.parent / REPLACED), job)
        roi = SavedCorrections(job.folder).outline_to_use(job.roi, slide_hash, earlier_hash)
        parts = {self._first: self._part(self._first, job, folder, roi, stamp, slide_hash)}
        # The review's corrections are of the first model's scores, so the others get only the outline that was given.
        parts |= {
            name: self._part(name, job, folder_of(folder, name), job.roi, stamp, slide_hash) for name in self._others
        }
        earlier = parts[self._first].earlier
        if earlier and earlier.roi and not roi:
            text = f"{job.shown_path} had the outline {earlier.roi.file}, and now has none. To keep it, pass --roi."
            self._reporter.note(Notice("outline-absent", text))
        failures: dict[str, Exception] = {}
        outline_use = self._check_before_work(job, parts, slide_hash)
        results = self._results(job, parts, failures)
        if results and job.slide.stamp() != stamp:
            raise SlideError(f"{job.slide.path.name} changed while it was being scored. Score it once it is whole.")
        outcome = self._write(job, parts, results, failures, slide_hash)
        if outline_use:
            outline_use.record()
        for error in filter(_stops_the_run, failures.values()):
            raise error
        return outcome

    def _part(
        self, name: str, job: Job, folder: ResultFolder, roi: Path | None, stamp: str, slide_hash: str
    ) -> ModelJob:
        settings = dataclasses.replace(self._settings, embeddings=name in self._embedders)
        if job.scan_name and not settings.override_mpp:
            # A kept scan states its pixel size, so an --mpp for other files is no reason to score it again.
            settings = dataclasses.replace(settings, mpp=None)
        return ModelJob(job, settings, self._analyzer.models[name], folder, roi, stamp, slide_hash)

    def _check_before_work(self, job: Job, parts: Mapping[str, ModelJob], slide_hash: str) -> OutlineUse | None:
        """So that no time is spent on a result that cannot be kept. Returns the use of an outline to record."""
        outlines = [part.roi for part in parts.values() if not part.is_done]
        if not outlines:
            return None
        check_writable(job.folder.parent)
        is_used = job.roi_was_matched and job.roi in outlines
        outline_use = OutlineUse(job.folder.parent, job.roi, slide_hash) if job.roi and is_used else None
        if outline_use:
            outline_use.check()
        if self._settings.dicom:
            dicom_export(job.slide)
        return outline_use

    def _results(
        self, job: Job, parts: Mapping[str, ModelJob], failures: dict[str, Exception]
    ) -> dict[str, SlideResult]:
        """Of the models that are not done. The slide is read once, for those whose stored scores will not do."""
        results = {}
        tasks = {}
        for name in (name for name, part in parts.items() if not part.is_done):
            with self._failing_alone(name, failures):
                remeasured = parts[name].remeasure()
                if remeasured:
                    results[name] = remeasured
                else:
                    tasks[name] = parts[name].task(is_essential=name == self._first)
        for notice in dict.fromkeys(notice for own in results.values() if own.roi for notice in own.roi.notices):
            self._reporter.note(notice)
        if tasks:
            file = SlideFile(job.slide.path, job.slide.scene, self._settings.mpp, self._settings.override_mpp)
            scored = self._analyzer.do_tasks(file, tasks, self._reporter)
            results |= scored
            failures |= scored.failures
        return results

    def _write(
        self,
        job: Job,
        parts: Mapping[str, ModelJob],
        results: Mapping[str, SlideResult],
        failures: dict[str, Exception],
        slide_hash: str,
    ) -> Outcome:
        """The first model's result comes last, since it tells of all the others that the slide's folder has."""
        first = parts[self._first]
        keep_in = job.folder.parent / REPLACED
        for name in filter(results.__contains__, self._others):
            with self._failing_alone(name, failures):
                _, kept = parts[name].write(results[name], replaced_folder(first.folder, keep_in), {})
                self._tell_of(kept, job)
        stored = stored_summaries(first.folder).items()
        statuses = {
            name: ModelStatus.model_validate(own)
            for name, own in stored
            if name != self._first and own.source and own.source.sha256 == slide_hash
        }
        statuses |= {name: ModelStatus(status="failed", cause=cause_of(error)) for name, error in failures.items()}
        others = tuple((name, statuses[name]) for name in self._others if name in statuses)
        earlier = first.earlier
        if earlier and first.is_done and earlier.models == statuses:
            is_resumed = all(part.is_done for part in parts.values())
            return Outcome(job, earlier.status, earlier, earlier.cause, is_resumed, not is_resumed, others)
        result = results.get(self._first) or first.remeasure()
        if result is None:
            raise SlideError(f"The result in {job.folder} changed during the run. Run again.")
        summary, kept = first.write(result, keep_in, statuses)
        self._tell_of(kept, job)
        return Outcome(job, summary.status, summary, summary.cause, remeasured=first.is_remeasured, others=others)

    @contextmanager
    def _failing_alone(self, name: str, failures: dict[str, Exception]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name == self._first:
                raise
            failures[name] = error

    def _tell_of(self, kept: Path | None, job: Job) -> None:
        if kept:
            self._reporter.note(Notice("result-replaced", f"The earlier result of {job.shown_path} is kept in {kept}."))


def _stops_the_run(error: Exception) -> bool:
    return isinstance(error, BackendError | OutputFullError) and not isinstance(error, NotFiniteError)
