"""Does one job after another on one loaded model, skipping what is already done."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.errors import BackendError, DbxError, NotFiniteError, OutputFullError, SlideError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.measurements import UnscoredError, check_scored, reaches_unscored, roi_for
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
    external_id: str | None = None
    """`--reference`: the host's own name for the slide."""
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
        self._settings = settings
        self._reporter = reporter
        self._analyzer = settings.load(reporter)
        if settings.embeddings:
            check_can_embed(self._analyzer.manifest, self._analyzer.screen is not None)
        for notice in _loading_notices(self._analyzer):
            reporter.note(notice)
        self._scoring_hash = _scoring_hash(self._analyzer, settings)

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
        if earlier and earlier_hash != slide_hash:
            # A scanner may use a file name again. The earlier slide's result must not be lost, or taken for this one's.
            self._tell_of(folder.set_aside(job.folder.parent / REPLACED), job)
            earlier = None
        roi = SavedCorrections(job.folder).outline_to_use(job.roi, slide_hash, earlier_hash)
        recipe = str(Recipe(self._scoring_hash, outline_hash(roi) if roi else "", job.is_node))
        if earlier and earlier_source and earlier_source.recipe == recipe and self._has_all(job, folder, earlier):
            if folder.is_whole(earlier):
                return Outcome(job, earlier.status, earlier, earlier.cause, resumed=True)
            earlier = None
        if earlier and earlier.roi and not roi:
            text = f"{job.shown_path} had the outline {earlier.roi.file}, and now has none. To keep it, pass --roi."
            self._reporter.note(Notice("outline-absent", text))
        source = Source(location=job.slide.location(), stamp=stamp, sha256=slide_hash, recipe=recipe)
        return self._write_result(job, source, roi, folder, earlier)

    def _has_all(self, job: Job, folder: ResultFolder, earlier: Summary) -> bool:
        """Whether an earlier result has everything that this run asks for."""
        if job.scores_all and earlier.roi:
            scores = folder.scores(earlier)
            if scores and reaches_unscored(scores, None):
                return False
        asked = self._settings
        is_wanted = {SCORES: True, DICOM_REPORT: asked.dicom, EMBEDDINGS: asked.embeddings}
        has_files = all(name in earlier.files for name in is_wanted if is_wanted[name])
        return has_files and asked.external_id in (None, earlier.reference)

    def _write_result(
        self, job: Job, source: Source, roi: Path | None, folder: ResultFolder, earlier: Summary | None
    ) -> Outcome:
        out = job.folder.parent
        check_writable(out)
        outline_use = OutlineUse(out, roi, source.sha256) if roi and roi == job.roi and job.roi_was_matched else None
        if outline_use:
            outline_use.check()
        dicom = dicom_export(job.slide) if self._settings.dicom else None
        result, staying = self._result(job, roi, folder, earlier)
        if job.slide.stamp() != source.stamp:
            raise SlideError(f"{job.slide.path.name} changed while it was being scored. Score it once it is whole.")
        external_id = self._settings.external_id or (earlier.reference if earlier else None)
        result = dataclasses.replace(result, source=source, is_node=job.is_node, external_id=external_id)
        writers = {} if staying else dict(model_files(result))
        if dicom:
            writers |= dicom(result)
        summary = result.typed_summary
        self._tell_of(folder.write(result, result.measurements, summary, out / REPLACED, writers, staying), job)
        if outline_use:
            outline_use.record()
        return Outcome(job, summary.status, summary, summary.cause, remeasured=bool(staying))

    def _result(
        self, job: Job, roi: Path | None, folder: ResultFolder, earlier: Summary | None
    ) -> tuple[SlideResult, dict[str, str]]:
        """From the stored scores if they will do, and then with the hashes of the files that hold them."""
        is_under_review = roi is not None and roi != job.roi
        scores_all = job.scores_all or is_under_review
        try:
            remeasured = self._remeasured(job, roi, folder, earlier) if earlier else None
            if remeasured:
                return remeasured
        except UnscoredError:
            # An outline that has grown once may grow again.
            scores_all = True
        result = self._analyzer.analyze(
            job.slide.path,
            mpp=self._settings.mpp,
            override_mpp=self._settings.override_mpp,
            roi=roi,
            scene=job.slide.scene,
            embeddings=self._settings.embeddings,
            score_all=scores_all,
        )
        return result, {}

    def _remeasured(
        self, job: Job, roi: Path | None, folder: ResultFolder, earlier: Summary
    ) -> tuple[SlideResult, dict[str, str]] | None:
        is_same_scoring = earlier.source and Recipe.parse(earlier.source.recipe).scoring == self._scoring_hash
        scores = folder.scores(earlier) if is_same_scoring else None
        if scores is None:
            return None
        scores = dataclasses.replace(scores, slide=job.slide.name)
        outline = roi_for(scores, roi)
        if job.scores_all:
            check_scored(scores, None)
        staying = folder.model_hashes(earlier)
        if self._settings.embeddings and EMBEDDINGS not in staying:
            return None
        if any(own.file not in staying for own in earlier.maps.values()):
            return None
        for notice in outline.notices if outline else ():
            self._reporter.note(notice)
        return result_of(scores, outline), staying

    def _tell_of(self, kept: Path | None, job: Job) -> None:
        if kept:
            self._reporter.note(Notice("result-replaced", f"The earlier result of {job.shown_path} is kept in {kept}."))


def _loading_notices(analyzer: Analyzer) -> Iterator[Notice]:
    ran = analyzer.provenance
    screen = analyzer.screen
    yield Notice("running", f"Running {ran.path} ({ran.hardware}). Gate: {ran.gate}.")
    if screen:
        text = f"Each tile goes first to the student {screen.manifest.name!r}, on {screen.path}."
        yield Notice("running-student", text)
    yield from model_notices(analyzer.manifest, ran, screen)


def _scoring_hash(analyzer: Analyzer, settings: Settings) -> str:
    """Of all that decides a tile's answer."""
    manifest = analyzer.manifest
    ran = analyzer.provenance
    screen = analyzer.screen
    facts = [version("dbx-edge"), manifest.model_id, manifest.status, settings.mpp, settings.override_mpp]
    facts += [str(ran.path), *ran.hashes, manifest.tiling.any_stain]
    if screen:
        facts += [str(screen.path), *screen.manifest.hashes(screen.path.variant)]
    if analyzer.reference is not ran:
        facts += [str(analyzer.reference.path), *analyzer.reference.hashes]
    return json_hash(facts)[:16]
