"""A scored slide as the Python API gives it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import (
    Measurements,
    Roi,
    TumourBed,
    Uncorrected,
    measure_slide,
    outlined,
    roi_for,
)
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.results.file_names import EMBEDDINGS, PICTURES, REPLACED, SCORES, label_image
from dbx_edge.runtime.results.other_models import (
    OtherResults,
    folder_of,
    replaced_folder,
    stored_summaries,
    with_statuses,
)
from dbx_edge.runtime.results.result_folder import ResultFolder, Writer
from dbx_edge.runtime.results.stored_scores import write_scores
from dbx_edge.runtime.results.summary import Source, Summary
from dbx_edge.runtime.results.tile_pictures import write_pictures
from dbx_edge.runtime.results.writers.embeddings import write_embeddings
from dbx_edge.runtime.results.writers.label_image import write_label_image
from dbx_edge.runtime.scoring import Embeddings, ScoredSlide


@dataclass(frozen=True, eq=False)
class SlideResult(ScoredSlide):
    roi: Roi | None = None
    source: Source | None = None
    external_id: str | None = None
    """The caller's own name for the slide, which the API and the files call its `reference`."""
    is_node: bool = False
    whole: ScoredSlide | None = None
    """With an outline: the scores before it was applied."""
    embedded: Embeddings | None = None
    models: "OtherResults[SlideResult]" = field(default_factory=OtherResults)
    """The results of the models beside the first, by name."""
    known_uncorrected: Uncorrected | None = None
    """From areas that differed only in their scores, so that a review need not measure it again."""

    @property
    def scores(self) -> ScoredSlide:
        """All that the model said, whatever the outline."""
        return self.whole or self

    @cached_property
    def measurements(self) -> Measurements:
        return measure_slide(self, self.roi, self.is_node, self.known_uncorrected)

    @cached_property
    def typed_summary(self) -> Summary:
        summary = Summary.of(self, self.measurements, self.source, self.external_id)
        return with_statuses(summary, self.models.statuses)

    @property
    def status(self) -> str:
        """`complete` if the figures can be used, and else `partial`. The summary's `cause` says why."""
        return self.typed_summary.status

    @property
    def finding(self) -> str | None:
        """`tumour`, `doubtful` or `no_tumour`. None without tissue, or if the model knows no tumour."""
        return self.typed_summary.finding

    @property
    def mean_cellularity(self) -> float | None:
        """In percent, over the tissue that was scored. None, not 0, where there is no tissue."""
        return self.measurements.mean_cellularity

    @property
    def class_fractions(self) -> dict[str, float | None]:
        """Each class's share of the scored area, from 0 to 1."""
        return self.measurements.class_fractions

    @property
    def tumour_bed(self) -> TumourBed | None:
        return self.measurements.bed

    @property
    def embeddings(self) -> Floats | None:
        """A row for each scored tile, if they were asked for. This reads them all into memory."""
        return self.embedded.of(self.scored) if self.embedded else None

    @property
    def notices(self) -> list[Notice]:
        """What a reader of this result must be told."""
        summary = self.typed_summary
        return [Notice(code, text) for code, text in zip(summary.notice_codes, summary.notices, strict=True)]

    def summary(self) -> dict[str, Any]:
        """The fields of `summary.json`."""
        return self.typed_summary.model_dump()

    def with_roi(self, roi: Path | str | None) -> "SlideResult":
        """The same scores under the outline and corrections in the file `roi`, or under none. No model runs."""
        outline = roi_for(self.scores, roi)
        results = {}
        failures = dict(self.models.failures)
        for name, other in self.models.items():
            try:
                results[name] = other.with_roi(roi)
            except InputError as error:
                failures[name] = error
        kept = {"external_id": self.external_id, "is_node": self.is_node, "embedded": self.embedded}
        return result_of(self.scores, outline, models=OtherResults(results, failures), **kept)

    def save(self, folder: Path | str) -> Path | None:
        """Write the result's files into `folder`, which is made if need be. Raises `OutputError` if that fails.

        An earlier result there moves to a new folder in `folder/replaced`, which is returned.
        Each other model's result goes to `folder/models/<its name>`.
        """
        return write_result(self, ResultFolder(Path(folder)), Path(folder, REPLACED))


def write_result(result: SlideResult, folder: ResultFolder, keep_in: Path) -> Path | None:
    """The other models' first, since the first model's summary says that all is there."""
    others_kept_in = replaced_folder(folder, keep_in)
    # They may be of another slide.
    for name in stored_summaries(folder).keys() - result.models.keys():
        folder_of(folder, name).set_aside(others_kept_in)
    for name, other in result.models.items():
        write_result(other, folder_of(folder, name), others_kept_in)
    return folder.write(result, result.measurements, result.typed_summary, keep_in, model_files(result))


def result_of(scores: ScoredSlide, roi: Roi | None, **more: Any) -> SlideResult:
    """`more` has further fields of the result."""
    slide = outlined(scores, roi)
    own = {part.name: getattr(slide, part.name) for part in fields(ScoredSlide)}
    return SlideResult(**own | more, roi=roi, whole=scores if roi else None)


def model_files(result: SlideResult) -> Mapping[str, Writer]:
    """The writers of the files that no outline changes."""
    writers: dict[str, Writer] = {SCORES: partial(write_scores, result.scores)}
    writers |= {label_image(own.output.name): partial(write_label_image, own) for own in result.maps}
    if result.pictures.tiles:
        writers[PICTURES] = partial(write_pictures, result.pictures.tiles)
    if result.embedded:
        writers[EMBEDDINGS] = partial(write_embeddings, result.embedded, result.scores, result.typed_summary)
    return writers
