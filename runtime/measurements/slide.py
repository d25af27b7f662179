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

    @property
    def bed(self) -> TumourBed | None:
        return self.findings.bed if self.findings else None


def measure_slide(slide: ScoredSlide, roi: Roi | None) -> Measurements:
    scored = list(slide.scored)
    areas_px = slide.boxes_px[:, 2:].prod(axis=1) * (roi.shares[scored] if roi else 1.0)
    mpp, called, area_px = slide.grid.mpp, slide.probabilities.argmax(axis=1), float(areas_px.sum())
    tissue = None if slide.cellularity is None or mpp is None else Tissue.of(slide, mpp)
    findings = None if tissue is None else find_tumour(tissue, roi)
    return Measurements(
        roi=roi,
        scored_area_mm2=area_px * mpp[0] * mpp[1] / 1e6 if mpp else None,
        mean_cellularity=float(slide.cellularity @ areas_px) / area_px
        if slide.cellularity is not None and scored
        else None,
        class_fractions={
            tile_class.name: float(areas_px[called == at].sum()) / area_px if scored else None
            for at, tile_class in enumerate(slide.manifest.classes)
        },
        findings=findings,
        cell_counts=None if slide.cells is None else _count_cells(slide.cells, findings.bed if findings else None),
        gaps=tuple(find_gaps(slide, roi, tissue, findings)),
    )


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
