"""Writes `tiles.csv` and `pieces.csv`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.measurements import Measurements, grid_shares
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.scoring import ScoredSlide


def write_tiles(slide: ScoredSlide, measured: Measurements, summary: Summary, path: Path) -> None:
    columns = dict(zip(("minx", "miny", "width", "height"), slide.boxes_px.T.tolist(), strict=True))
    columns |= {name: _decimals(values, 7) for name, values in slide.kinds.probability_columns(slide.answers).items()}
    if slide.cellularity is not None:
        columns["cellularity"] = _decimals(slide.cellularity, 3)
    columns |= slide.kinds.columns(slide.answers)
    columns |= _outline_columns(slide, measured, summary)
    if slide.is_screened:
        columns["scored_by"] = np.where(slide.by_student, "student", "teacher").tolist()
    if slide.section_shares is not None:
        columns["tissue_share"] = _decimals(slide.section_shares[list(slide.scored)], 4)
    if summary.is_demonstration:
        columns["demonstration"] = [1] * len(slide.scored)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def write_pieces(slide: ScoredSlide, measured: Measurements, path: Path) -> None:
    header = ["piece", "minx", "miny", "width", "height", "tiles", "area_mm2", "mean_cellularity", "doubtful_mm2"]
    header += ["bed_diameter_1_mm", "bed_diameter_2_mm", "bed_area_mm2", "bed_cellularity"]
    header += [f"fraction_{tile_class.name}" for tile_class in slide.manifest.classes]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for number, piece in enumerate(measured.pieces, 1):
            bed = piece.bed
            of_bed = (*bed.diameters_mm, bed.area_mm2, bed.mean_cellularity) if bed else (None,) * 4
            figures = (piece.area_mm2, piece.mean_cellularity, piece.doubtful_mm2, *of_bed, *piece.class_fractions)
            rounded = (None if figure is None else round(figure, 4) for figure in figures)
            writer.writerow([number, *piece.place.box_px, piece.scored_tiles, *rounded])


def _outline_columns(slide: ScoredSlide, measured: Measurements, summary: Summary) -> dict[str, list[str]]:
    roi = measured.roi
    if roi is None:
        return {}
    scored = list(slide.scored)
    columns = {"roi_share": _decimals(roi.shares[scored], 4)}
    model_cellularity = (slide.uncorrected or slide).cellularity
    if summary.corrections and model_cellularity is not None:
        columns["model_cellularity"] = _decimals(model_cellularity, 3)
        columns["corrected_share"] = _decimals((roi.overridden * roi.shares)[scored], 4)
        columns["in_situ_share"] = _decimals(grid_shares(roi.in_situ_px, slide.grid)[scored], 4)
    return columns


def _decimals(values: NDArray[Any], places: int) -> list[str]:
    return [f"{value:.{places}f}" for value in values.tolist()]
