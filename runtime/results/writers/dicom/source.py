"""The slide's own DICOM image, and what every object that is made from it has in common."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from numpy.typing import ArrayLike, NDArray
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM

from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.slides import SlideFiles

_SCHEME = "99DBX"
_NEEDED = ("StudyInstanceUID", "FrameOfReferenceUID", "ImageOrientationSlide", "TotalPixelMatrixOriginSequence")
_MAY_BE_EMPTY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PositionReferenceIndicator"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
"""The standard wants these, and de-identifying tools often remove them."""


class SourceImage:
    """The level of a DICOM slide that has its full resolution."""

    def __init__(self, slide: SlideFiles) -> None:
        self._name = slide.name
        levels = [data for data in map(_level, slide.members) if data]
        if not levels:
            raise SlideError(
                f"{slide.name} is not a DICOM slide, so DICOM results would have no study or image to refer to. "
                "Convert it to DICOM first, or leave out --dicom."
            )
        self.data = max(levels, key=lambda data: data.TotalPixelMatrixColumns)
        lacking = [keyword for keyword in _NEEDED if not self.data.get(keyword)]
        if lacking:
            raise SlideError(
                f"{slide.name} lacks {' and '.join(lacking)}, so DICOM results cannot be placed on it. "
                "Export it again with all its attributes, or leave out --dicom."
            )
        with self._explained(), warnings.catch_warnings(action="ignore"):
            if not np.isclose(
                np.linalg.norm(np.cross(*np.reshape(self.data.ImageOrientationSlide, (2, 3)))), 1, atol=0.01
            ):
                raise SlideError(
                    f"{slide.name} has no valid ImageOrientationSlide. Export it again, or leave out --dicom."
                )
            # Before the character set changes.
            self.data.decode()
            for keyword in _MAY_BE_EMPTY:
                if not _is_valid(self.data.setdefault(keyword, "")):
                    self.data[keyword].value = ""
            self._to_slide = hd.spatial.ImageToReferenceTransformer.for_image(self.data, for_total_pixel_matrix=True)

    @property
    def thickness_mm(self) -> float:
        """The standard wants one even for a flat map. A usual section's stands in if the slide gives none."""
        measures = self.data.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        return float(measures.get("SliceThickness") or 0.004)

    def subject(self) -> hd.sr.SubjectContext | None:
        """The specimen that a report is about. None if the slide names none, or several."""
        specimens = self.data.get("SpecimenDescriptionSequence") or []
        if len(specimens) != 1 or not specimens[0].get("SpecimenUID"):
            return None
        # Slim needs both identifiers, and de-identifying tools often empty them.
        specimen = hd.sr.SubjectContextSpecimen(
            uid=specimens[0].SpecimenUID,
            identifier=specimens[0].get("SpecimenIdentifier") or "Unknown",
            container_identifier=self.data.get("ContainerIdentifier") or "Unknown",
        )
        return hd.sr.SubjectContext(codes.DCM.Specimen, specimen)

    def on_slide_mm(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """Level-0 positions [N,2], with (0, 0) at the first pixel's corner, in the frame of reference [N,3]."""
        return np.asarray(self._to_slide(np.asarray(xy_px, np.float64)))

    @contextmanager
    def making(self, summary: Summary, what: str, number: int) -> Iterator[dict[str, Any]]:
        """Yields the arguments that start a new series."""
        marks = (
            ["PARTIAL"] * bool(summary.cause)
            + ["CORRECTED"] * bool(summary.corrections)
            + ["DEMO"] * summary.is_demonstration
        )
        marks = marks or ["OUTLINED"] * bool(summary.roi)
        with self._explained(), warnings.catch_warnings(action="ignore"):
            yield {
                "series_instance_uid": hd.UID(),
                "series_number": 9000 + number,
                "sop_instance_uid": hd.UID(),
                "instance_number": 1,
                "manufacturer": "dbx-edge",
                "manufacturer_model_name": short(summary.model.name),
                "software_versions": summary.versions["dbx-edge"],
                "device_serial_number": summary.model.id[:16],
                "series_description": " ".join([*marks, f"{what}, by algorithm, research only"]),
                "specific_character_set": "ISO_IR 192",
                "coding_schemes": [hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, "dbx-edge terms")],
            }

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # Not the error's own words, which may quote the patient's details.
            raise SlideError(
                f"DICOM results cannot be made from the attributes of {self._name} ({type(error).__name__}). "
                "Check it with a DICOM validator, or leave out --dicom."
            ) from error


def term(value: str, meaning: str) -> Code:
    """A concept for which the standard has no code."""
    return Code(value, _SCHEME, meaning)


def short(text: str) -> str:
    """As a long string, which has no backslash and at most 64 characters."""
    return "".join(letter if letter.isprintable() and letter != "\\" else " " for letter in text)[:64]


def _is_valid(element: pydicom.DataElement) -> bool:
    """De-identifying tools put words and zeros in place of dates."""
    try:
        {"DA": DA, "TM": TM}.get(element.VR, str)(element.value)
        if element.keyword == "PatientSex":
            return element.value in ("M", "F", "O", "")
    except ValueError:
        return False
    return True


def _level(file: Path) -> pydicom.Dataset | None:
    if file.is_dir():
        return None
    try:
        data = pydicom.dcmread(file, stop_before_pixels=True)
    except pydicom.errors.InvalidDicomError:
        return None
    return data if "VOLUME" in data.get("ImageType", ()) and "TotalPixelMatrixColumns" in data else None
