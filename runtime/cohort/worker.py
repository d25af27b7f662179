"""Does one job after another on one loaded model, skipping what is already done."""

import dataclasses
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.errors import BackendError, DbxError, NotFiniteError, OutputFullError, SlideError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import (
    DICOM_REPORT,
    REPLACED,
    OutlineUse,
    ResultFolder,
    Source,
    check_writable,
    dicom_export,
    model_notices,
)
from dbx_edge.runtime.system import sha256


@dataclass(frozen=True)
class Settings:
    model: Path | None
    """None is the built-in one."""
    request: Request
    mpp: float | None = None
    override_mpp: bool = False
    screen: Path | None = None
    audit: bool = True
    reference: str | None = None
    dicom: bool = False

    def load(self, reporter: Reporter) -> Analyzer:
        return Analyzer(
            self.model,
            self.request.device,
            backend=self.request.backend,
            precision=self.request.precision,
            screen=self.screen,
            audit=self.audit,
            threads=self.request.threads,
            reporter=reporter,
        )


class SlideWorker:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings, self._reporter, self._analyzer = settings, reporter, settings.load(reporter)
        manifest, ran, screen = self._analyzer.manifest, self._analyzer.provenance, self._analyzer.screen
        reporter.note(Notice("running", f"Running {ran.path} ({ran.hardware}). Gate: {ran.gate}."))
        recipe = [version("dbx-edge"), manifest.model_id, manifest.status, settings.mpp, settings.override_mpp]
        recipe += [str(ran.path), *ran.evidence, manifest.tiling.any_stain]
        if screen:
            text = f"Each tile goes first to the student {screen.manifest.name!r}, on {screen.path}."
            reporter.note(Notice("running-student", text))
            recipe += [str(screen.path), *screen.manifest.evidence(screen.path.variant), screen.threshold]
        if (reference := self._analyzer.reference) is not ran:
            recipe += [str(reference.path), *reference.evidence]
        for notice in model_notices(manifest, ran, screen):
            reporter.note(notice)
        self._recipe = json_hash(recipe)[:16]

    def process(self, job: Job) -> Outcome:
        """A bad slide is an outcome. A broken device or a full disk is raised, since later slides would fail too."""
        try:
            return self._process(job)
        except DbxError as error:
            if isinstance(error, BackendError | OutputFullError) and not isinstance(error, NotFiniteError):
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
        slide, stamp = job.slide, job.slide.stamp()
        if job.settled_stamp not in (None, stamp):
            return Outcome(job, "pending")
        if job.failure:
            return Outcome(job, "failed", cause=job.failure)
        recipe = f"{self._recipe}+{sha256(job.roi)[:16]}" if job.roi else self._recipe
        folder = ResultFolder(job.folder)
        earlier = folder.read()
        was = earlier.source if earlier else None
        asked = self._settings
        is_done = was and earlier and was.recipe == recipe and folder.is_whole(earlier)
        is_done = (
            is_done
            and earlier
            and asked.reference in (None, earlier.reference)
            and (DICOM_REPORT in earlier.files or not asked.dicom)
        )
        content = was.sha256 if was and is_done and was.stamp == stamp else slide.content_hash()
        out = job.folder.parent
        if earlier and not (was and was.sha256 == content):
            # A scanner may use a file name again. The earlier slide's result must not be lost, or taken for this one's.
            self._tell_of(folder.set_aside(out / REPLACED), job)
        elif earlier and is_done:
            return Outcome(job, earlier.status, earlier, earlier.cause, resumed=True)
        check_writable(out)
        if use := OutlineUse(out, job.roi, content) if job.roi and job.roi_was_matched else None:
            use.check()
        dicom = dicom_export(slide) if asked.dicom else None
        result = self._analyzer.analyze(
            slide.path,
            mpp=asked.mpp,
            override_mpp=asked.override_mpp,
            roi=job.roi,
            scene=slide.scene,
            reference=asked.reference,
        )
        if slide.stamp() != stamp:
            raise SlideError(f"{slide.path.name} changed while it was being scored. Score it once it is whole.")
        source = Source(location=slide.location(), stamp=stamp, sha256=content, recipe=recipe)
        result = dataclasses.replace(result, source=source)
        summary = result.typed_summary
        self._tell_of(
            folder.write(result, result.measurements, summary, out / REPLACED, dicom(result) if dicom else None), job
        )
        if use:
            use.record()
        return Outcome(job, summary.status, summary, summary.cause)

    def _tell_of(self, kept: Path | None, job: Job) -> None:
        if kept:
            self._reporter.note(Notice("result-replaced", f"The earlier result of {job.shown_path} is kept in {kept}."))
