"""One model's part of a job: what its folder holds already, and what is left to do."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from dbx_edge.runtime.cohort.jobs import Job
from dbx_edge.runtime.cohort.settings import Settings
from dbx_edge.runtime.measurements import UnscoredError, check_scored, reaches_unscored, roi_for
from dbx_edge.runtime.results import (
    DICOM_REPORT,
    EMBEDDINGS,
    REPORT,
    SCORES,
    ModelStatus,
    OtherResults,
    Recipe,
    ResultFolder,
    SlideOptions,
    SlideResult,
    Source,
    Summary,
    Task,
    dicom_export,
    model_files,
    outline_hash,
    result_of,
)
from dbx_edge.runtime.scoring import LoadedModels


class ModelJob:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        models: LoadedModels,
        folder: ResultFolder,
        roi: Path | None,
        stamp: str,
        slide_hash: str,
    ) -> None:
        """`stamp` and `slide_hash` are the slide's, as it is now."""
        self.folder = folder
        self.roi = roi
        self._job = job
        self._settings = settings
        self._models = models
        self._scoring_hash = settings.scoring_hash(models)
        recipe = str(Recipe(self._scoring_hash, outline_hash(roi) if roi else "", job.is_node))
        self._source = Source(location=job.slide.location(), stamp=stamp, sha256=slide_hash, recipe=recipe)
        # Corrections under review may grow beyond the outline.
        self._scores_all = job.scores_all or (roi is not None and roi != job.roi)
        self._staying: dict[str, str] = {}
        earlier = folder.read()
        self.earlier = earlier if earlier and earlier.source and earlier.source.sha256 == slide_hash else None
        """The folder's result, if it is of this slide."""
        self.is_done = False
        if self.earlier and self._is_as_asked(self.earlier):
            self.is_done = folder.is_whole(self.earlier)
            if not self.is_done:
                self.earlier = None

    @property
    def is_remeasured(self) -> bool:
        return bool(self._staying)

    def task(self, is_essential: bool) -> Task:
        options = SlideOptions(embeddings=self._settings.embeddings, scores_all=self._scores_all)
        return Task(self._models, self.roi, options, is_essential)

    def remeasure(self) -> SlideResult | None:
        """From the stored scores, if they will do."""
        earlier = self.earlier
        if not (earlier and earlier.source and Recipe.parse(earlier.source.recipe).scoring == self._scoring_hash):
            return None
        scores = self.folder.scores(earlier)
        if scores is None:
            return None
        scores = dataclasses.replace(scores, slide=self._job.name)
        try:
            outline = roi_for(scores, self.roi)
            if self._job.scores_all:
                check_scored(scores, None)
        except UnscoredError:
            # An outline that has grown once may grow again.
            self._scores_all = True
            return None
        staying = self.folder.model_hashes(earlier)
        if self._settings.embeddings and EMBEDDINGS not in staying:
            return None
        if any(own.file not in staying for own in earlier.maps.values()):
            return None
        self._staying = staying
        return result_of(scores, outline)

    def write(
        self, result: SlideResult, keep_in: Path, others: Mapping[str, ModelStatus]
    ) -> tuple[Summary, Path | None]:
        """Returns the summary, and where the earlier result is kept. One that is done only learns of the `others`."""
        earlier = self.earlier
        external_id = self._settings.external_id or (earlier.reference if earlier else None)
        result = dataclasses.replace(
            result,
            slide=self._job.name,
            source=self._source,
            is_node=self._job.is_node,
            external_id=external_id,
            models=OtherResults(stored=others),
        )
        summary = result.typed_summary
        if earlier and self.is_done:
            staying = {name: digest for name, digest in earlier.files.items() if name != REPORT}
            return summary, self.folder.write(result, result.measurements, summary, None, {}, staying)
        writers = {} if self._staying else dict(model_files(result))
        if self._settings.dicom:
            writers |= dicom_export(self._job.slide)(result, self.folder)
        return summary, self.folder.write(result, result.measurements, summary, keep_in, writers, self._staying)

    def _is_as_asked(self, earlier: Summary) -> bool:
        """Whether an earlier result has everything that this run asks for."""
        if not (earlier.source and earlier.source.recipe == self._source.recipe):
            return False
        if self._job.scores_all and earlier.roi:
            scores = self.folder.scores(earlier)
            if scores and reaches_unscored(scores, None):
                return False
        asked = self._settings
        is_wanted = {SCORES: True, DICOM_REPORT: asked.dicom, EMBEDDINGS: asked.embeddings}
        has_files = all(name in earlier.files for name in is_wanted if is_wanted[name])
        return has_files and asked.external_id in (None, earlier.reference)
