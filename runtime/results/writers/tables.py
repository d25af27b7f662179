"""Writes `tiles.csv` and `cells.csv`."""

import csv
from pathlib import Path

import numpy as np

from dbx_edge.runtime.measurements import Measurements, grid_shares
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.columns import decimals, lines, words
from dbx_edge.runtime.scoring import BENIGN, CELL_CLASSES, TUMOUR, ScoredSlide

_CELLS_AT_ONCE = 50_000


def write_tiles(slide: ScoredSlide, measured: Measurements, summary: Summary, path: Path) -> None:
    columns = dict(zip(("minx", "miny", "width", "height"), slide.boxes_px.T.tolist(), strict=True))
    for tile_class, values in zip(slide.manifest.classes, slide.probabilities.T, strict=True):
        columns[f"prob_{tile_class.name}"] = [f"{value:.7f}" for value in values.tolist()]
    if slide.cellularity is not None:
        columns["cellularity"] = [f"{value:.3f}" for value in slide.cellularity.tolist()]
    if slide.doubtful is not None:
        columns["doubtful"] = [f"{value:.3f}" for value in slide.doubtful.tolist()]
    if measured.roi:
        columns["roi_share"] = [f"{value:.4f}" for value in measured.roi.shares[list(slide.scored)].tolist()]
    if (roi := measured.roi) and summary.corrections and (own := (slide.uncorrected or slide).cellularity) is not None:
        scored = list(slide.scored)
        columns["model_cellularity"] = [f"{value:.3f}" for value in own.tolist()]
        columns["corrected_share"] = [f"{value:.4f}" for value in (roi.overridden * roi.shares)[scored].tolist()]
        columns["in_situ_share"] = [
            f"{value:.4f}" for value in grid_shares(roi.in_situ_px, slide.grid)[scored].tolist()
        ]
    if slide.is_screened:
        columns["scored_by"] = np.where(slide.by_student, "student", "teacher").tolist()
    if summary.is_demonstration:
        columns["demonstration"] = [1] * len(slide.scored)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def write_cells(slide: ScoredSlide, _measured: Measurements, summary: Summary, path: Path) -> None:
    cells, own = slide.cells, (slide.uncorrected or slide).cells
    assert cells is not None and own is not None
    malignancy = np.zeros(len(slide.grid), np.float32)
    header = ["x", "y", "class", "score", *["model_class"] * bool(summary.corrections)]
    if slide.malignancy is not None:
        malignancy[list(slide.scored)] = slide.malignancy
        header.append("malignancy")
    with path.open("wb") as file:
        file.write(f"{','.join(header)}\n".encode())
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            part = cells[start : start + _CELLS_AT_ONCE]
            columns = [decimals(part["x"], 1), decimals(part["y"], 1), words(CELL_CLASSES, part["class"])]
            columns.append(decimals(part["score"], 3))
            if summary.corrections:
                columns.append(words(CELL_CLASSES, own["class"][start : start + _CELLS_AT_ONCE]))
            if slide.malignancy is not None:
                tiles = slide.grid.tiles_at(np.column_stack([part["x"], part["y"]]))
                columns.append(decimals(malignancy[tiles] * np.isin(part["class"], (TUMOUR, BENIGN)), 3))
            file.write(lines(columns))
