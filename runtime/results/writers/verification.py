"""Marks a DICOM report as verified, with its observer, or as no longer so, and names the reports that it replaces."""

import io
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid

from dbx_edge.runtime.patients import Signature

_NAME_BYTES = 64
_DAMAGE = (InvalidDicomError, AttributeError, EOFError)


def verified(stored: bytes, signature: Signature | None) -> bytes:
    """An archive may hold the earlier report, so this is a new instance that names it. A damaged one stays."""
    try:
        report = pydicom.dcmread(io.BytesIO(stored))
        report.PredecessorDocumentsSequence = _lineage(report)
    except _DAMAGE:
        return stored
    report.SOPInstanceUID = generate_uid(None)
    report.file_meta.MediaStorageSOPInstanceUID = report.SOPInstanceUID
    report.VerificationFlag = "VERIFIED" if signature else "UNVERIFIED"
    report.PreliminaryFlag = "FINAL" if signature else "PRELIMINARY"
    report.pop("VerifyingObserverSequence", None)
    if signature:
        report.VerifyingObserverSequence = [_observer(signature, report.get("InstitutionName") or "Unknown")]
    written = io.BytesIO()
    report.save_as(written)
    return written.getvalue()


def name_predecessors(report: Dataset, file: Path) -> None:
    """The report in `file` and those before it, if there is one of the same image."""
    with suppress(OSError, *_DAMAGE):
        earlier = pydicom.dcmread(file)
        if earlier.CurrentRequestedProcedureEvidenceSequence == report.CurrentRequestedProcedureEvidenceSequence:
            report.PredecessorDocumentsSequence = _lineage(earlier)


def _lineage(report: Dataset) -> list[Dataset]:
    """It and all before it, since an archive may have been sent any one of them."""
    return [_reference_to(report), *report.get("PredecessorDocumentsSequence", ())]


def _observer(signature: Signature, organization: str) -> Dataset:
    # These three part a name's values, groups and components.
    name = signature.by.translate(str.maketrans("\\=^", "   "))
    observer = Dataset()
    # The caret says that this is all one family name, since we cannot tell its parts.
    observer.VerifyingObserverName = name.encode()[: _NAME_BYTES - 1].decode(errors="ignore") + "^"
    observer.VerifyingOrganization = organization
    observer.VerificationDateTime = datetime.fromisoformat(signature.at).strftime("%Y%m%d%H%M%S%z")
    observer.VerifyingObserverIdentificationCodeSequence = []
    return observer


def _reference_to(report: Dataset) -> Dataset:
    instance = Dataset()
    instance.ReferencedSOPClassUID = report.SOPClassUID
    instance.ReferencedSOPInstanceUID = report.SOPInstanceUID
    series = Dataset()
    series.SeriesInstanceUID = report.SeriesInstanceUID
    series.ReferencedSOPSequence = [instance]
    study = Dataset()
    study.StudyInstanceUID = report.StudyInstanceUID
    study.ReferencedSeriesSequence = [series]
    return study
