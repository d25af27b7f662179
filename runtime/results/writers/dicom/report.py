"""The bed and the slide's figures as a TID 1500 Measurement Report.

Slim needs a specimen, and a region and a finding in each group. It lists a group's codes and numbers, but no comments.
"""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import shapely
from numpy.typing import NDArray
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements import Extent, Measurements, TumourBed
from dbx_edge.runtime.results.summary import FINDING_WORDS, Summary
from dbx_edge.runtime.results.writers.dicom.parametric_map import CELLULARITY
from dbx_edge.runtime.results.writers.dicom.source import SourceImage, short, term
from dbx_edge.runtime.results.writers.verification import name_predecessors
from dbx_edge.runtime.scoring import ScoredSlide

_MOST_POINTS = 5000
"""An outline's attribute holds 64 kB."""
_AREA = codes.SCT.AreaOfDefinedRegion
"""Slim would replace a plain Area with a figure of its own, in the wrong unit."""
_MM2 = Code("mm2", "UCUM", "square millimeter")


def write_report(
    source: SourceImage, slide: ScoredSlide, measured: Measurements, summary: Summary, earlier: Path, path: Path
) -> None:
    """`earlier` is where the report that it replaces would lie."""
    model = summary.model
    with source.making(summary, "Report", 2) as series:
        groups = [_scored_tissue(source, slide, measured, summary)]
        if measured.bed:
            groups.append(_bed(source, measured.bed, summary))
        foci = measured.findings.separate_foci if measured.findings else ()
        for number, focus in enumerate(foci, 1):
            finding = term("FOCUS", "Separate focus of tumour")
            ring_px = _one_ring(focus.outline_px)
            groups.append(_group(source, summary, f"Separate focus {number}", finding, ring_px, _sizes(focus)))
        deposits = measured.findings.deposits if measured.findings else ()
        for number, deposit in enumerate(deposits, 1):
            finding = term("DEPOSIT", "Deposit in a lymph node")
            ring_px = _one_ring(deposit.outline_px)
            notes = _drawn(deposit.source)
            groups.append(_group(source, summary, f"Deposit {number}", finding, ring_px, _sizes(deposit), notes))
        device = hd.sr.DeviceObserverIdentifyingAttributes(
            hd.UID.from_uuid(str(uuid.uuid5(uuid.NAMESPACE_OID, model.id))), "dbx-edge", model_name=short(model.name)
        )
        context = hd.sr.ObservationContext(
            observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device), subject_context=source.subject()
        )
        content = hd.sr.MeasurementReport(
            context,
            procedure_reported=Code("112703", "DCM", "Whole Slide Imaging"),
            imaging_measurements=groups,
            title=codes.DCM.ImagingMeasurementReport,
        )
        report = hd.sr.Comprehensive3DSR([source.data], content, is_complete=not summary.cause, **series)
        name_predecessors(report, earlier)
        report.save_as(path)


def _group(
    source: SourceImage,
    summary: Summary,
    name: str,
    finding: Code,
    ring_px: NDArray[np.float64],
    figures: list[Any],
    evaluations: Sequence[Any] = (),
    purpose: Code | None = None,
) -> Any:
    model = summary.model
    return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(identifier=name),
        referenced_region=hd.sr.ImageRegion3D("POLYGON", source.on_slide_mm(ring_px), source.data.FrameOfReferenceUID),
        geometric_purpose=purpose,
        finding_type=finding,
        algorithm_id=hd.sr.AlgorithmIdentification(model.name, model.version or model.id, [summary.precision]),
        measurements=figures,
        qualitative_evaluations=[*_cautions(summary), *evaluations],
    )


def _cautions(summary: Summary) -> list[Any]:
    """What a reader must see beside any figure."""
    status = term(summary.status.upper(), f"{summary.status.capitalize()} result")
    notes = [term("RESEARCH", "For research only")]
    if summary.is_demonstration:
        notes.append(term("DEMO", "Demonstration model"))
    if summary.corrections:
        notes.append(term("CORRECTED", "Corrected by a person"))
    return [
        hd.sr.QualitativeEvaluation(term("STATUS", "Status of the result"), status),
        *(hd.sr.QualitativeEvaluation(term("NOTE", "Note"), note) for note in notes),
    ]


def _scored_tissue(source: SourceImage, slide: ScoredSlide, measured: Measurements, summary: Summary) -> Any:
    figures = _mean(summary.mean_cellularity)
    if summary.scored_area_mm2 is not None:
        figures.append(hd.sr.Measurement(term("SCORED-AREA", "Scored area"), round(summary.scored_area_mm2, 6), _MM2))
    evaluations = []
    if summary.finding:
        finding = term(summary.finding.upper(), FINDING_WORDS[summary.finding])
        evaluations.append(hd.sr.QualitativeEvaluation(term("FINDING", "Finding of the model"), finding))
    box = _ring_around(slide)
    group = _group(source, summary, "Scored tissue", codes.SCT.Tissue, box, figures, evaluations, codes.SCT.BoundedBy)
    roi = measured.roi
    outlined = []
    if roi and (roi.is_bed or (roi.shares < 1).any()):
        outlined.append(f"Only the tissue inside the outline in {roi.file} is measured.")
    if summary.tumour_bed and summary.tumour_bed.source == "roi":
        outlined.append("The bed's outline is that file's, and not the algorithm's.")
    for notice in (*outlined, *summary.notices):
        group[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Comment, notice, "CONTAINS"))
    return group


def _bed(source: SourceImage, bed: TumourBed, summary: Summary) -> Any:
    figures = _sizes(bed) + _mean(bed.mean_cellularity)
    if bed.in_situ_percent is not None:
        figures.append(hd.sr.Measurement(term("IN-SITU", "Tumour in situ"), bed.in_situ_percent, codes.UCUM.Percent))
    notes = _drawn(bed.source)
    return _group(source, summary, "Tumour bed", term("BED", "Tumour bed"), _one_ring(bed.outline_px), figures, notes)


def _drawn(source: str) -> list[Any]:
    note = hd.sr.QualitativeEvaluation(term("NOTE", "Note"), term("DRAWN", "Outlined by a person"))
    return [note] if source == "roi" else []


def _sizes(extent: Extent) -> list[Any]:
    length, width = extent.diameters_mm
    return [
        hd.sr.Measurement(_AREA, round(extent.area_mm2, 6), _MM2),
        hd.sr.Measurement(codes.SCT.LongAxis, round(length, 6), codes.UCUM.Millimeter),
        hd.sr.Measurement(codes.SCT.ShortAxis, round(width, 6), codes.UCUM.Millimeter),
    ]


def _mean(percent: float | None) -> list[Any]:
    if percent is None:
        return []
    return [hd.sr.Measurement(CELLULARITY, round(percent, 4), codes.UCUM.Percent, derivation=codes.SCT.Mean)]


def _ring_around(slide: ScoredSlide) -> NDArray[np.float64]:
    """The box around the scored tiles, or around the slide if there are none."""
    boxes = slide.boxes_px if slide.scored else np.array([(0, 0, *slide.grid.slide_px)])
    left, top = boxes[:, :2].min(axis=0)
    right, bottom = (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    # It runs against the other rings, since Slim drops a region with the same points as another, such as a drawn bed.
    return shapely.get_coordinates(shapely.box(left, top, right, bottom, ccw=False))


def _one_ring(area_px: BaseGeometry) -> NDArray[np.float64]:
    """Simplified until a region can hold it. The hull stands in for an area with too many parts for that."""
    ring = _joined_rings(area_px)
    tolerance_px = 0.25
    while len(ring) > _MOST_POINTS:
        if tolerance_px > 1e4:
            return _one_ring(area_px.convex_hull)
        area_px = area_px.simplify(tolerance_px)
        ring = _joined_rings(area_px)
        tolerance_px *= 2
    return ring


def _joined_rings(area_px: BaseGeometry) -> NDArray[np.float64]:
    """A region is one polygon. So each further part or hole is joined on by a line there and back, of no area."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(area_px)))
    first, *others = map(shapely.get_coordinates, rings)
    return np.vstack([first, *(part for ring in others for part in (ring, first[:1]))])
