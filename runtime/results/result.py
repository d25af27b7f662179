"""A scored slide as the Python API gives it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dbx_edge.runtime.measurements import Measurements, Roi, TumourBed, measure_slide
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.results.file_names import REPLACED
from dbx_edge.runtime.results.result_folder import ResultFolder
from dbx_edge.runtime.results.summary import Source, Summary
from dbx_edge.runtime.scoring import ScoredSlide


@dataclass(frozen=True, eq=False)
class SlideResult(ScoredSlide):
    roi: Roi | None = None
    source: Source | None = None

    @cached_property
    def measurements(self) -> Measurements:
        return measure_slide(self, self.roi)

    @cached_property
    def typed_summary(self) -> Summary:
        return Summary.of(self, self.measurements, self.source)

    @property
    def status(self) -> str:
        """`complete` if the figures can be used, and else `partial`. The summary's `cause` says why."""
        return self.typed_summary.status

    @property
    def mean_cellularity(self) -> float | None:
        """In percent, over the scored tiles by area. None, not 0, where there is no tissue."""
        return self.measurements.mean_cellularity

    @property
    def class_fractions(self) -> dict[str, float | None]:
        """Each class's share of the scored area, from 0 to 1."""
        return self.measurements.class_fractions

    @property
    def tumour_bed(self) -> TumourBed | None:
        return self.measurements.bed

    @property
    def notices(self) -> list[Notice]:
        """What a reader of this result must be told."""
        summary = self.typed_summary
        return [Notice(code, text) for code, text in zip(summary.notice_codes, summary.notices, strict=True)]

    def summary(self) -> dict[str, Any]:
        """The fields of `summary.json`."""
        return self.typed_summary.model_dump()

    def save(self, folder: Path | str) -> Path | None:
        """Write the result's files into `folder`, which is made if need be. Raises `OutputError` if that fails.

        An earlier result there moves to a new folder in `folder/replaced`, which is returned.
        """
        return ResultFolder(Path(folder)).write(self, self.measurements, self.typed_summary, Path(folder, REPLACED))
