"""The bed and the slide's figures as a TID 1500 Measurement Report."""

import uuid
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import shapely
from numpy.typing import NDArray
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements import Extent, Measurements
from dbx_edge.runtime.results.summary import FINDING_WORDS, Summary
from dbx_edge.runtime.results.writers.dicom.parametric_map import CELLULARITY
from dbx_edge.runtime.results.writers.dicom.source import SourceImage, short, term

_MOST_POINTS = 5000
"""An outline's attribute holds 64 kB."""
_MM2 = Code("mm2", "UCUM", "square millimeter")


def write_report(source: SourceImage, measured: Measurements, summary: Summary, path: Path) -> None:
    model, found = summary.model, measured.findings
    algorithm = hd.sr.AlgorithmIdentification(model.name, model.version or model.id, [summary.precision])

    def outlined(extent: Extent, name: str, kind: Code, more: list[Any]) -> Any:
        length, width = extent.diameters_mm
        sizes = [
            hd.sr.Measurement(codes.SCT.Area, round(extent.area_mm2, 6), _MM2),
            hd.sr.Measurement(codes.SCT.LongAxis, round(length, 6), codes.UCUM.Millimeter),
            hd.sr.Measurement(codes.SCT.ShortAxis, round(width, 6), codes.UCUM.Millimeter),
        ]
        ring = source.on_slide_mm(_one_ring(extent.outline_px))
        return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            hd.sr.TrackingIdentifier(identifier=name),
            referenced_region=hd.sr.ImageRegion3D("POLYGON", ring, source.data.FrameOfReferenceUID),
            finding_type=kind,
            algorithm_id=algorithm,
            measurements=sizes + more,
        )

    with source.making(summary, "Report", 2) as series:
        groups = [_whole_slide(source, summary, algorithm)]
        if bed := measured.bed:
            figures = _mean(bed.mean_cellularity)
            if bed.in_situ_percent is not None:
                figures.append(
                    hd.sr.Measurement(term("IN-SITU", "Tumour in situ"), bed.in_situ_percent, codes.UCUM.Percent)
                )
            groups.append(outlined(bed, "Tumour bed", term("BED", "Tumour bed"), figures))
        for number, focus in enumerate(found.separate_foci if found else (), 1):
            groups.append(outlined(focus, f"Separate focus {number}", term("FOCUS", "Separate focus of tumour"), []))
        device = hd.sr.DeviceObserverIdentifyingAttributes(
            hd.UID.from_uuid(str(uuid.uuid5(uuid.NAMESPACE_OID, model.id))), "dbx-edge", model_name=short(model.name)
        )
        content = hd.sr.MeasurementReport(
            hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)),
            procedure_reported=Code("112703", "DCM", "Whole Slide Imaging"),
            imaging_measurements=groups,
            title=codes.DCM.ImagingMeasurementReport,
        )
        hd.sr.Comprehensive3DSR([source.data], content, is_complete=not summary.cause, **series).save_as(path)


def _whole_slide(source: SourceImage, summary: Summary, algorithm: Any) -> Any:
    figures = _mean(summary.mean_cellularity)
    if summary.scored_area_mm2 is not None:
        figures.append(hd.sr.Measurement(codes.SCT.Area, round(summary.scored_area_mm2, 6), _MM2))
    status = term(summary.status.upper(), f"{summary.status.capitalize()} result")
    evaluations = [hd.sr.QualitativeEvaluation(term("STATUS", "Status of the result"), status)]
    if summary.finding:
        finding = term(summary.finding.upper(), FINDING_WORDS[summary.finding])
        evaluations.append(hd.sr.QualitativeEvaluation(term("FINDING", "Finding of the model"), finding))
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(identifier="Scored tissue"),
        algorithm_id=algorithm,
        measurements=figures,
        qualitative_evaluations=evaluations,
        source_images=[hd.sr.SourceImageForMeasurementGroup.from_source_image(source.data)],
    )
    outlined = [f"Only the tissue inside the outline in {summary.roi.file} is measured."] if summary.roi else []
    if summary.tumour_bed and summary.tumour_bed.source == "roi":
        outlined.append("The bed's outline is that file's, and not the algorithm's.")
    for notice in (*outlined, *summary.notices):
        group[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Comment, notice, "CONTAINS"))
    return group


def _mean(percent: float | None) -> list[Any]:
    if percent is None:
        return []
    return [hd.sr.Measurement(CELLULARITY, round(percent, 4), codes.UCUM.Percent, derivation=codes.SCT.Mean)]


def _one_ring(area_px: BaseGeometry) -> NDArray[np.float64]:
    """A region is one polygon. So each further part or hole is joined on by a line there and back, of no area."""
    tolerance_px = 0.25
    while shapely.count_coordinates(area_px) > _MOST_POINTS and tolerance_px < 1e4:
        area_px, tolerance_px = area_px.simplify(tolerance_px), 2 * tolerance_px
    first, *others = map(
        shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shapely.orient_polygons(area_px)))
    )
    return np.vstack([first, *(part for ring in others for part in (ring, first[:1]))])
