"""Writes `tiles.csv` and `cells.csv`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dbx_edge.runtime.cell_maps import CELL_CLASSES, Cells

if TYPE_CHECKING:
    from dbx_edge.runtime.results import SlideResult

_CELLS_AT_ONCE = 50_000


def write_table(result: "SlideResult", path: Path) -> None:
    columns = dict(zip(("minx", "miny", "width", "height"), result.boxes_px.T.tolist(), strict=True))
    for tile_class, values in zip(result.manifest.classes, result.probabilities.T, strict=True):
        columns[f"prob_{tile_class.name}"] = [f"{value:.7f}" for value in values.tolist()]
    if result.cellularity is not None:
        columns["cellularity"] = [f"{value:.3f}" for value in result.cellularity.tolist()]
    if result.roi:
        columns["roi_share"] = [f"{value:.4f}" for value in result.roi.shares[list(result.scored)].tolist()]
    if result.screening:
        columns["scored_by"] = np.where(result.by_student, "student", "teacher").tolist()
    if result.is_demonstration:
        columns["demonstration"] = [1] * len(result.scored)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def write_cells(cells: Cells, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("x,y,class,score\n")
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            rows = cells[start : start + _CELLS_AT_ONCE].tolist()
            file.write("".join([f"{x:.1f},{y:.1f},{CELL_CLASSES[kind]},{score:.3f}\n" for x, y, kind, score in rows]))
