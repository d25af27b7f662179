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
from dbx_edge.runtime.measurements import reaches_unscored, read_roi
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import (
    DICOM_REPORT,
    EMBEDDINGS,
    REPLACED,
    SCORES,
    OutlineUse,
    Recipe,
    ResultFolder,
    SavedCorrections,
    SlideResult,
    Source,
    Summary,
    check_writable,
    dicom_export,
    model_files,
    model_notices,
    outline_hash,
    result_of,
)
from dbx_edge.runtime.scoring import check_can_embed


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
    embeddings: bool = False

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
        if settings.embeddings:
            check_can_embed(manifest, screen is not None)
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
        folder, out = ResultFolder(job.folder, job.cohort_page), job.folder.parent
        earlier = folder.read()
        was = earlier.source if earlier else None
        content = was.sha256 if was and was.stamp == stamp else slide.content_hash()
        if earlier and not (was and was.sha256 == content):
            # A scanner may use a file name again. The earlier slide's result must not be lost, or taken for this one's.
            self._tell_of(folder.set_aside(out / REPLACED), job)
            earlier = None
        roi = SavedCorrections(job.folder).outline_to_use(job.roi, content, was.sha256 if was else None)
        recipe = Recipe(self._recipe, outline_hash(roi) if roi else "", job.is_node)
        if earlier and was and was.recipe == str(recipe) and self._has_all(job, folder, earlier):
            if folder.is_whole(earlier):
                return Outcome(job, earlier.status, earlier, earlier.cause, resumed=True)
            earlier = None
        if earlier and earlier.roi and not roi:
            text = f"{job.shown_path} had the outline {earlier.roi.file}, and now has none. To keep it, pass --roi."
            self._reporter.note(Notice("outline-absent", text))
        check_writable(out)
        if use := OutlineUse(out, roi, content) if roi and roi == job.roi and job.roi_was_matched else None:
            use.check()
        dicom = dicom_export(slide) if self._settings.dicom else None
        result, staying = self._result(job, roi, folder, earlier)
        if slide.stamp() != stamp:
            raise SlideError(f"{slide.path.name} changed while it was being scored. Score it once it is whole.")
        source = Source(location=slide.location(), stamp=stamp, sha256=content, recipe=str(recipe))
        reference = self._settings.reference or (earlier.reference if earlier else None)
        result = dataclasses.replace(result, source=source, is_node=job.is_node, reference=reference)
        more = {**({} if staying else model_files(result)), **(dicom(result) if dicom else {})}
        summary = result.typed_summary
        self._tell_of(folder.write(result, result.measurements, summary, out / REPLACED, more, staying), job)
        if use:
            use.record()
        return Outcome(job, summary.status, summary, summary.cause, remeasured=bool(staying))

    def _has_all(self, job: Job, folder: ResultFolder, earlier: Summary) -> bool:
        if job.scores_all and earlier.roi and (scores := folder.scores(earlier)) and reaches_unscored(scores, None):
            return False
        asked = self._settings
        wanted = {SCORES: True, DICOM_REPORT: asked.dicom, EMBEDDINGS: asked.embeddings}
        return asked.reference in (None, earlier.reference) and all(
            name in earlier.files for name in wanted if wanted[name]
        )

    def _result(
        self, job: Job, roi: Path | None, folder: ResultFolder, earlier: Summary | None
    ) -> tuple[SlideResult, dict[str, str]]:
        """From the stored scores if they will do, and then with the hashes of the files that hold them."""
        asked, scores_all = self._settings, job.scores_all or (roi is not None and roi != job.roi)
        is_same_model = earlier and earlier.source and Recipe.parse(earlier.source.recipe).scoring == self._recipe
        if earlier and is_same_model and (scores := folder.scores(earlier)):
            scores = dataclasses.replace(scores, slide=job.slide.name)
            outline = (
                read_roi(roi, scores.slide, scores.grid, scores.bounds_origin_px, scores.manifest) if roi else None
            )
            staying = folder.model_hashes(earlier)
            if reaches_unscored(scores, None if job.scores_all else outline):
                # An outline that has grown once may grow again.
                scores_all = True
            elif EMBEDDINGS in staying or not asked.embeddings:
                for notice in outline.notices if outline else ():
                    self._reporter.note(notice)
                return result_of(scores, outline), staying
        result = self._analyzer.analyze(
            job.slide.path,
            mpp=asked.mpp,
            override_mpp=asked.override_mpp,
            roi=roi,
            scene=job.slide.scene,
            embeddings=asked.embeddings,
            score_all=scores_all,
        )
        return result, {}

    def _tell_of(self, kept: Path | None, job: Job) -> None:
        if kept:
            self._reporter.note(Notice("result-replaced", f"The earlier result of {job.shown_path} is kept in {kept}."))
