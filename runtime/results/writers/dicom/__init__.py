"""A result as DICOM objects in its slide's own study: the map, the measurements and the cells.
They are the only files that carry the patient's identity. Importing this needs the [dicom] extra."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dbx_edge.runtime.measurements import Measurements
from dbx_edge.runtime.results.file_names import DICOM_CELLS, DICOM_MAP, DICOM_REPORT
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.dicom.cells import write_cells
from dbx_edge.runtime.results.writers.dicom.parametric_map import write_map
from dbx_edge.runtime.results.writers.dicom.report import write_report
from dbx_edge.runtime.results.writers.dicom.source import SourceImage
from dbx_edge.runtime.scoring import ScoredSlide

__all__ = ["SourceImage", "dicom_writers"]


def dicom_writers(
    source: SourceImage, slide: ScoredSlide, measured: Measurements, summary: Summary, earlier_report: Path
) -> dict[str, Callable[[Path], None]]:
    writers = {DICOM_REPORT: partial(write_report, source, slide, measured, summary, earlier_report)}
    if slide.cellularity is not None:
        writers[DICOM_MAP] = partial(write_map, source, slide, summary)
    # An object of annotations cannot be empty.
    if slide.cells is not None and len(slide.cells):
        writers[DICOM_CELLS] = partial(write_cells, source, slide.cells, slide.kinds, summary)
    return dict(writers)
