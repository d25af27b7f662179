"""Counts a slide's cells, in all and in the tumour bed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.cell_maps import CELL_CLASSES, LYMPHOCYTE, Cells
from dbx_edge.runtime.tumour.bed import TumourBed


@dataclass(frozen=True)
class CellCounts:
    """Each count is by the name of the class."""

    counts: dict[str, int]
    bed_counts: dict[str, int] | None
    bed_lymphocytes_per_mm2: float | None
    """Over the same area as the bed's mean cellularity."""

    def summary(self) -> dict[str, Any]:
        return dict(vars(self))


def cells_inside(cells: Cells, area_px: BaseGeometry) -> Cells:
    shapely.prepare(area_px)
    return np.asarray(cells[shapely.intersects_xy(area_px, cells["x"], cells["y"])])


def count_cells(cells: Cells, bed: TumourBed | None) -> CellCounts:
    if bed is None:
        return CellCounts(_by_class(cells), None, None)
    inside, area_mm2 = _by_class(cells_inside(cells, bed.outline_px)), bed.area_mm2 - bed.uncounted_mm2
    density = None if bed.mean_cellularity is None else inside[CELL_CLASSES[LYMPHOCYTE]] / area_mm2
    return CellCounts(_by_class(cells), inside, density)


def _by_class(cells: Cells) -> dict[str, int]:
    return dict(zip(CELL_CLASSES, np.bincount(cells["class"], minlength=len(CELL_CLASSES)).tolist(), strict=True))
