"""Writes `tiles.csv` and `cells.csv`."""

import csv
from pathlib import Path

import numpy as np

from dbx_edge.runtime.measurements import Measurements
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.scoring import CELL_CLASSES, ScoredSlide

_CELLS_AT_ONCE = 50_000


def write_tiles(slide: ScoredSlide, measured: Measurements, summary: Summary, path: Path) -> None:
    columns = dict(zip(("minx", "miny", "width", "height"), slide.boxes_px.T.tolist(), strict=True))
    for tile_class, values in zip(slide.manifest.classes, slide.probabilities.T, strict=True):
        columns[f"prob_{tile_class.name}"] = [f"{value:.7f}" for value in values.tolist()]
    if slide.cellularity is not None:
        columns["cellularity"] = [f"{value:.3f}" for value in slide.cellularity.tolist()]
    if measured.roi:
        columns["roi_share"] = [f"{value:.4f}" for value in measured.roi.shares[list(slide.scored)].tolist()]
    if slide.is_screened:
        columns["scored_by"] = np.where(slide.by_student, "student", "teacher").tolist()
    if summary.is_demonstration:
        columns["demonstration"] = [1] * len(slide.scored)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def write_cells(slide: ScoredSlide, _measured: Measurements, _summary: Summary, path: Path) -> None:
    cells = slide.cells
    assert cells is not None
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("x,y,class,score\n")
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            rows = cells[start : start + _CELLS_AT_ONCE].tolist()
            file.write("".join([f"{x:.1f},{y:.1f},{CELL_CLASSES[kind]},{score:.3f}\n" for x, y, kind, score in rows]))
