"""Loads the DICOM writers, which need an extra."""

from collections.abc import Callable, Mapping

from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.results.result_folder import Writer
from dbx_edge.runtime.slides import SlideFiles
from dbx_edge.runtime.system import extras


def dicom_export(slide: SlideFiles) -> Callable[[SlideResult], Mapping[str, Writer]]:
    """Call it before the slide is scored: it raises `SlideError` if no result could be tied to the slide."""
    extras.require("dicom")
    from dbx_edge.runtime.results.writers.dicom import SourceImage, dicom_writers

    source = SourceImage(slide)
    return lambda result: dicom_writers(source, result, result.measurements, result.typed_summary)
