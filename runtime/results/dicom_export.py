"""Loads the DICOM writers, which need an extra."""

from collections.abc import Callable, Mapping

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results.file_names import DICOM_REPORT
from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.results.result_folder import ResultFolder, Writer
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.slides import SlideFiles
from dbx_edge.runtime.system import extras

_DROPPED = "dicom-dropped"


def dicom_export(slide: SlideFiles) -> Callable[[SlideResult, ResultFolder], Mapping[str, Writer]]:
    """Call it before the slide is scored: it raises `SlideError` if no result could be tied to the slide."""
    extras.require("dicom")
    from dbx_edge.runtime.results.writers.dicom import SourceImage, dicom_writers

    source = SourceImage(slide)

    def writers(result: SlideResult, folder: ResultFolder) -> Mapping[str, Writer]:
        return dicom_writers(source, result, result.measurements, result.typed_summary, folder.path / DICOM_REPORT)

    return writers


def kept_dicom(
    folder: ResultFolder, stored: Summary, result: SlideResult, slide: SlideFiles | None, reporter: Reporter
) -> Mapping[str, Writer]:
    """A result that is measured again keeps any DICOM objects, so that the report which is signed can be verified."""
    if DICOM_REPORT not in stored.files:
        return {}
    lost = f"The DICOM objects of {stored.slide} are out of date, and cannot be made anew."
    if slide is None:
        reporter.note(Notice(_DROPPED, f"{lost} That needs the slide: give it to dbx-run --dicom."))
        return {}
    try:
        return dicom_export(slide)(result, folder)
    except DbxError as error:
        reporter.note(Notice(_DROPPED, f"{lost} {error}"))
        return {}
