"""Writes `report.html`. The viewer is an SVG in µm, or in pixels for an image that has no pixel size."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements import Measurements
from dbx_edge.runtime.results.notices import faults
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.colours import CELL_COLOURS, LEFT_OUT, RAMP, class_colours, tile_colours
from dbx_edge.runtime.results.writers.pages import data_url, encoded, render
from dbx_edge.runtime.scoring import CELL_CLASSES, ScoredSlide, on_slide_only
from dbx_edge.runtime.slides import TileState

_LAYER_PX = 1500
_LEFT_OUT = {
    TileState.GLASS: ("Glass", (150, 200, 235, 110)),
    **{state: (name, (*colour, 190)) for state, (name, colour) in LEFT_OUT.items()},
    TileState.OUTSIDE: ("Outside the outline", (255, 255, 255, 130)),
}


def write_report(slide: ScoredSlide, measured: Measurements, summary: Summary, is_in_cohort: bool, path: Path) -> None:
    grid, scale = slide.grid, np.array(slide.grid.mpp or (1, 1))
    states = np.where(slide.states == TileState.OUTSIDE_TISSUE, TileState.OUTSIDE, slide.states).astype(np.uint8)
    heat = np.zeros((len(grid), 4), np.uint8)
    heat[list(slide.scored)] = np.pad(tile_colours(slide), ((0, 0), (0, 1)), constant_values=255)
    painted = np.array([_LEFT_OUT.get(state, ("", (0, 0, 0, 0)))[1] for state in TileState], np.uint8)[states]
    is_glass = (states == TileState.GLASS)[:, None]
    found, bed = measured.findings, measured.bed
    apart = [f.outline_px for f in found.separate_foci] + [speck.outline_px for speck in found.specks] if found else []
    data = {
        "size": (scale * grid.slide_px).tolist(),
        "tile": (scale * grid.tile_px).tolist(),
        "tilePx": grid.tile_px,
        "columns": grid.columns,
        "hasScale": slide.grid.mpp is not None,
        "classes": [tile_class.model_dump() for tile_class in slide.manifest.classes],
        "stateNames": {int(state): name for state, (name, _) in _LEFT_OUT.items()},
        "states": _packed(states),
        "scored": _packed(np.array(slide.scored, "<u4")),
        "probabilities": _packed(np.rint(slide.probabilities * 65535).astype("<u2")),
        "cellularity": None if slide.cellularity is None else _packed(np.rint(slide.cellularity * 100).astype("<u2")),
        "byStudent": _packed(slide.by_student.astype(np.uint8)) if slide.is_screened else None,
    }
    page = render(
        "report",
        ["report"],
        summary=summary,
        is_in_cohort=is_in_cohort,
        runs_as=str(slide.provenance.path),
        audited=summary.audit if _has_fast_answers(slide) else None,
        proof=_proof,
        data=data,
        span=(scale * grid.tile_px * (grid.columns, grid.rows)).tolist(),
        overview=data_url(encoded(Image.fromarray(slide.overview))),
        heat=_layer(slide, heat),
        glass=_layer(slide, painted * is_glass),
        left_out=_layer(slide, painted * ~is_glass),
        kinds=[(name, colour[:3], int(np.sum(states == state))) for state, (name, colour) in _LEFT_OUT.items()],
        state_names={state.word: name for state, (name, _) in LEFT_OUT.items()},
        faults=len(faults(slide, measured)),
        ramp=RAMP.tolist() if slide.cellularity is not None else None,
        cell_colours=dict(zip(CELL_CLASSES, CELL_COLOURS, strict=True)),
        class_colours=class_colours(slide).tolist(),
        outline=_path(bed.outline_px if bed else measured.roi.outline_px if measured.roi else None, scale),
        diameters=(bed.diameters_px * scale).tolist() if bed else [],
        foci=[_path(outline_px, scale) for outline_px in apart],
        galleries=_galleries(slide) if grid.mpp else {},
    )
    path.write_bytes(page)


def _has_fast_answers(slide: ScoredSlide) -> bool:
    """Otherwise the reference has scored every tile in the end, and the audit has nothing to add."""
    audit = slide.audit
    return audit is not None and (slide.provenance.path != audit.reference or bool(audit.by_student.any()))


def _proof(figure: float, interval: list[float]) -> str:
    low, high = (f"{end:.0f}" for end in interval)
    return f"{figure:.0f}%; the full model would give {low if low == high else f'{low} to {high}'}%."


def _packed(values: NDArray[Any]) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _layer(slide: ScoredSlide, colours: NDArray[np.uint8]) -> str:
    """Enlarged, since some PDF viewers blur a picture of one pixel a tile."""
    rows, columns = slide.grid.rows, slide.grid.columns
    times = int(np.clip(_LAYER_PX // max(rows, columns), 1, 16))
    picture = Image.fromarray(colours.reshape(rows, columns, 4))
    return data_url(encoded(picture.resize((columns * times, rows * times), Image.Resampling.NEAREST)))


def _path(area_px: BaseGeometry | None, scale: NDArray[np.float64]) -> str:
    rings = shapely.get_rings(shapely.get_parts(area_px)) if area_px else ()
    lines = (" ".join(f"{x:.1f},{y:.1f}" for x, y in shapely.get_coordinates(ring) * scale) for ring in rings)
    return "".join(f"M{line}Z" for line in lines)


def _galleries(slide: ScoredSlide) -> dict[str, list[dict[str, object]]]:
    def entry(index: int, pixels: NDArray[np.uint8]) -> dict[str, object]:
        row = int(np.searchsorted(slide.scored, index))
        ranked = np.argsort(-slide.probabilities[row])[:2]
        return {
            "index": index,
            "picture": data_url(encoded(Image.fromarray(on_slide_only(slide.grid, index, pixels)))),
            "is_estimate": bool(slide.by_student[row]),
            "cells": _dots(slide, index),
            "cellularity": None if slide.cellularity is None else float(slide.cellularity[row]),
            "calls": [(slide.manifest.classes[k].name, float(slide.probabilities[row, k])) for k in ranked],
        }

    return {title: [entry(shown.index, shown.pixels) for shown in held] for title, held in slide.galleries.items()}


def _dots(slide: ScoredSlide, index: int) -> dict[str, str]:
    """For each class of cell, an SVG path with a point on each of those in a tile, whose side is 100."""
    if slide.cells is None:
        return {}
    (left, top, width, height), cells = slide.grid.box(index), slide.cells
    cells = cells[(cells["y"] >= top) & (cells["y"] < top + height)]
    cells = cells[(cells["x"] >= left) & (cells["x"] < left + width)]
    points = 100 * (np.column_stack([cells["x"], cells["y"]]) - (left, top)) / slide.grid.tile_px
    return {
        name: "".join(f"M{x:.1f},{y:.1f}h0" for x, y in points[cells["class"] == number].tolist())
        for number, name in enumerate(CELL_CLASSES)
    }
