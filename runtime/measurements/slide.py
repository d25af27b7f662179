"""All the figures of one scored slide."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.bed import Findings, Tissue, TumourBed, find_tumour
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, BY_PROBABILITY
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.scoring import CELL_CLASSES, TUMOUR, Cells, ScoredSlide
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

    @property
    def bed(self) -> TumourBed | None:
        return self.findings.bed if self.findings else None


def measure_slide(slide: ScoredSlide, roi: Roi | None) -> Measurements:
    areas_px = slide.boxes_px[:, 2:].prod(axis=1) * (roi.shares[list(slide.scored)] if roi else 1.0)
    mpp, called = slide.grid.mpp, slide.probabilities.argmax(axis=1)

    def mean(values: NDArray[Any] | None) -> float | None:
        return float(np.average(values, weights=areas_px)) if values is not None and slide.scored else None

    findings = None if slide.cellularity is None or mpp is None else find_tumour(_tissue(slide, mpp), roi)
    return Measurements(
        roi=roi,
        scored_area_mm2=float(areas_px.sum()) * mpp[0] * mpp[1] / 1e6 if mpp else None,
        mean_cellularity=mean(slide.cellularity),
        class_fractions={c.name: mean(called == at) for at, c in enumerate(slide.manifest.classes)},
        findings=findings,
        cell_counts=None if slide.cells is None else _count_cells(slide.cells, findings.bed if findings else None),
    )


def cells_inside(cells: Cells, area_px: BaseGeometry) -> Cells:
    shapely.prepare(area_px)
    return np.asarray(cells[shapely.intersects_xy(area_px, cells["x"], cells["y"])])


def _tissue(slide: ScoredSlide, mpp: tuple[float, float]) -> Tissue:
    states = slide.states.reshape(slide.grid.rows, slide.grid.columns)
    percents = np.array([tile_class.cellularity for tile_class in slide.manifest.classes])
    tumour, cellularity = np.zeros((2, *states.shape))
    tumour[states == TileState.TISSUE] = slide.probabilities[:, percents > percents.min()].sum(axis=1)
    cellularity[states == TileState.TISSUE] = slide.cellularity
    solid = np.isin(states, (TileState.TISSUE, TileState.UNREADABLE, TileState.OUTSIDE_TISSUE))
    hidden = np.isin(states, (TileState.UNREADABLE, TileState.INK))
    if slide.cells is None:
        return Tissue(slide.grid, mpp, solid, hidden, tumour, cellularity, BY_PROBABILITY)
    cells = slide.cells[slide.cells["class"] == TUMOUR]
    cells_px = np.column_stack([cells["x"], cells["y"]]).astype(np.float64)
    return Tissue(slide.grid, mpp, solid, hidden, cellularity, cellularity, BY_CELLULARITY, cells_px)


def _count_cells(cells: Cells, bed: TumourBed | None) -> CellCounts:
    def by_class(some: Cells) -> dict[str, int]:
        return dict(zip(CELL_CLASSES, np.bincount(some["class"], minlength=len(CELL_CLASSES)).tolist(), strict=True))

    if bed is None:
        return CellCounts(by_class(cells), None, None)
    inside, area_mm2 = by_class(cells_inside(cells, bed.outline_px)), bed.area_mm2 - bed.uncounted_mm2
    return CellCounts(
        by_class(cells), inside, None if bed.mean_cellularity is None else inside["lymphocyte"] / area_mm2
    )
