"""All the figures of one scored slide."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.bed import Findings, TumourBed, find_tumour
from dbx_edge.runtime.measurements.gaps import Gap, find_gaps
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.scoring import CELL_CLASSES, Cells, ScoredSlide
from dbx_edge.runtime.slides import TileState


@dataclass(frozen=True)
class CellCounts:
    """Each count is by the name of the class."""

    counts: dict[str, int]
    bed_counts: dict[str, int] | None
    bed_lymphocytes_per_mm2: float | None
    """Over the same area as the bed's mean cellularity."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """In each mean and area, a tile counts by the part of it that is on the slide and inside any outline."""

    roi: Roi | None
    scored_area_mm2: float | None
    mean_cellularity: float | None
    class_fractions: dict[str, float | None]
    findings: Findings | None
    """None if the classes have no cellularity, or the image no pixel size."""
    cell_counts: CellCounts | None
    gaps: tuple[Gap, ...]
    mean_interval: tuple[float, float] | None
    """From the audit: where the reference's mean cellularity lies, with 95% confidence."""
    bed_interval: tuple[float, float] | None
    """The same for the mean inside this bed's outline."""

    @property
    def bed(self) -> TumourBed | None:
        return self.findings.bed if self.findings else None


def measure_slide(slide: ScoredSlide, roi: Roi | None) -> Measurements:
    scored = list(slide.scored)
    areas_px = slide.boxes_px[:, 2:].prod(axis=1) * (roi.shares[scored] if roi else 1.0)
    mpp, called, area_px = slide.grid.mpp, slide.probabilities.argmax(axis=1), float(areas_px.sum())
    tissue = None if slide.cellularity is None or mpp is None else Tissue.of(slide, mpp)
    findings = None if tissue is None else find_tumour(tissue, roi)
    mean = float(slide.cellularity @ areas_px) / area_px if slide.cellularity is not None and scored else None
    evidence, bed = slide.audit.evidence if slide.audit else None, findings.bed if findings else None
    return Measurements(
        roi=roi,
        scored_area_mm2=area_px * mpp[0] * mpp[1] / 1e6 if mpp else None,
        mean_cellularity=mean,
        class_fractions={
            tile_class.name: float(areas_px[called == at].sum()) / area_px if scored else None
            for at, tile_class in enumerate(slide.manifest.classes)
        },
        findings=findings,
        cell_counts=None if slide.cells is None else _count_cells(slide.cells, bed),
        gaps=tuple(find_gaps(slide, roi, tissue, findings)),
        mean_interval=evidence.interval(mean, _weights(slide, roi)) if evidence and mean is not None else None,
        bed_interval=evidence.interval(bed.mean_cellularity, bed.weights)
        if evidence and bed and bed.mean_cellularity is not None
        else None,
    )


def audit_weights(slide: ScoredSlide, roi: Roi | None) -> tuple[NDArray[np.float64], NDArray[np.float64] | None, bool]:
    """Each tile's weight in the slide's mean and in the bed's, and whether there is more tumour than specks."""
    if slide.cellularity is None or slide.grid.mpp is None:
        return _weights(slide, roi), None, True
    found = find_tumour(Tissue.of(slide, slide.grid.mpp), roi)
    return _weights(slide, roi), found.bed.weights if found.bed else None, bool(found.regions)


def _weights(slide: ScoredSlide, roi: Roi | None) -> NDArray[np.float64]:
    areas = slide.grid.areas_px() * (roi.shares if roi else 1.0) * (slide.states == TileState.TISSUE)
    return np.asarray(areas / areas.sum())


def are_inside(cells: Cells, area_px: BaseGeometry) -> NDArray[np.bool_]:
    shapely.prepare(area_px)
    return np.asarray(shapely.intersects_xy(area_px, cells["x"], cells["y"]))


def _count_cells(cells: Cells, bed: TumourBed | None) -> CellCounts:
    def by_class(some: Cells) -> dict[str, int]:
        return dict(zip(CELL_CLASSES, np.bincount(some["class"], minlength=len(CELL_CLASSES)).tolist(), strict=True))

    if bed is None:
        return CellCounts(by_class(cells), None, None)
    inside, area_mm2 = by_class(cells[are_inside(cells, bed.outline_px)]), bed.area_mm2 - bed.uncounted_mm2
    return CellCounts(
        by_class(cells), inside, None if bed.mean_cellularity is None else inside["lymphocyte"] / area_mm2
    )
