"""Writes `report.html`. The viewer is an SVG in µm, or in pixels for an image that has no pixel size."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.cell_maps import CELL_CLASSES
from dbx_edge.runtime.outputs.colours import CELL_COLOURS, RAMP, UNREADABLE, class_colours, tile_colours
from dbx_edge.runtime.outputs.pages import data_url, encoded, render
from dbx_edge.runtime.overview import on_slide_only

if TYPE_CHECKING:
    from dbx_edge.runtime.results import SlideResult

_LAYER_PX = 1500
_KINDS = {
    "Glass": (150, 200, 235, 110),
    "Pen or debris": (70, 70, 70, 190),
    "Unreadable": (*UNREADABLE, 255),
    "Outside the outline": (255, 255, 255, 130),
}
_SCORED = len(_KINDS)


def write_report(result: "SlideResult", path: Path) -> None:
    grid, scale, kinds = result.grid, np.array(result.mpp or (1, 1)), _kinds(result)
    heat = np.zeros((len(grid), 4), np.uint8)
    heat[list(result.scored)] = np.pad(tile_colours(result), ((0, 0), (0, 1)), constant_values=255)
    palette = np.array([*_KINDS.values(), (0, 0, 0, 0)], np.uint8)
    counts = np.bincount(kinds, minlength=_SCORED)
    found, bed = result.findings, result.tumour_bed
    apart = [f.outline_px for f in found.separate_foci] + [speck.outline_px for speck in found.specks] if found else []
    data = {
        "size": (scale * grid.slide_px).tolist(),
        "tile": (scale * grid.tile_px).tolist(),
        "tilePx": grid.tile_px,
        "columns": grid.columns,
        "hasScale": result.mpp is not None,
        "classes": [tile_class.model_dump() for tile_class in result.manifest.classes],
        "kindNames": list(_KINDS),
        "kinds": _packed(kinds),
        "scored": _packed(np.array(result.scored, "<u4")),
        "probabilities": _packed(np.rint(result.probabilities * 65535).astype("<u2")),
        "cellularity": None if result.cellularity is None else _packed(np.rint(result.cellularity * 100).astype("<u2")),
        "byStudent": _packed(result.by_student.astype(np.uint8)) if result.screening else None,
    }
    page = render(
        "report",
        summary=result.summary(),
        runs_as=str(result.provenance.path),
        data=data,
        span=(scale * grid.tile_px * (grid.columns, grid.rows)).tolist(),
        overview=data_url(encoded(Image.fromarray(result.overview))),
        heat=_layer(result, heat),
        glass=_layer(result, palette[np.where(kinds == 0, 0, _SCORED)]),
        left_out=_layer(result, palette[np.where(kinds == 0, _SCORED, kinds)]),
        kinds=[
            (name, colour[:3], count) for (name, colour), count in zip(_KINDS.items(), counts.tolist(), strict=False)
        ],
        ramp=RAMP.tolist() if result.cellularity is not None else None,
        cell_colours=dict(zip(CELL_CLASSES, CELL_COLOURS, strict=True)),
        class_colours=class_colours(result).tolist(),
        outline=_path(result.roi.outline_px if result.roi else bed.outline_px if bed else None, scale),
        diameters=(bed.diameters_px * scale).tolist() if bed else [],
        foci=[_path(outline_px, scale) for outline_px in apart],
        galleries={} if result.manifest.tiling.whole else _galleries(result),
    )
    path.write_bytes(page)


def _kinds(result: "SlideResult") -> NDArray[np.uint8]:
    """For each tile of the grid, why it was left out: a position in `_KINDS`."""
    kinds = np.zeros(len(result.grid), np.uint8)
    outside = np.flatnonzero(result.roi.shares == 0).tolist() if result.roi else ()
    for kind, tiles in enumerate((result.pen, result.unreadable, outside, result.scored), 1):
        kinds[list(tiles)] = kind
    return kinds


def _packed(values: NDArray[Any]) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _layer(result: "SlideResult", colours: NDArray[np.uint8]) -> str:
    """Enlarged, since some PDF viewers blur a picture of one pixel a tile."""
    rows, columns = result.grid.rows, result.grid.columns
    times = int(np.clip(_LAYER_PX // max(rows, columns), 1, 16))
    picture = Image.fromarray(colours.reshape(rows, columns, 4))
    return data_url(encoded(picture.resize((columns * times, rows * times), Image.Resampling.NEAREST)))


def _path(area_px: BaseGeometry | None, scale: NDArray[np.float64]) -> str:
    rings = shapely.get_rings(shapely.get_parts(area_px)) if area_px else ()
    lines = (" ".join(f"{x:.1f},{y:.1f}" for x, y in shapely.get_coordinates(ring) * scale) for ring in rings)
    return "".join(f"M{line}Z" for line in lines)


def _galleries(result: "SlideResult") -> dict[str, list[dict[str, object]]]:
    def entry(index: int, pixels: NDArray[np.uint8]) -> dict[str, object]:
        row = int(np.searchsorted(result.scored, index))
        ranked = np.argsort(-result.probabilities[row])[:2]
        return {
            "index": index,
            "picture": data_url(encoded(Image.fromarray(on_slide_only(result.grid, index, pixels)))),
            "cells": _dots(result, index),
            "cellularity": None if result.cellularity is None else float(result.cellularity[row]),
            "calls": [(result.manifest.classes[k].name, float(result.probabilities[row, k])) for k in ranked],
        }

    return {title: [entry(shown.index, shown.pixels) for shown in held] for title, held in result.galleries.items()}


def _dots(result: "SlideResult", index: int) -> dict[str, str]:
    """For each class of cell, an SVG path with a point on each of those in a tile, whose side is 100."""
    if result.cells is None:
        return {}
    (left, top, width, height), cells = result.grid.box(index), result.cells
    cells = cells[(cells["y"] >= top) & (cells["y"] < top + height)]
    cells = cells[(cells["x"] >= left) & (cells["x"] < left + width)]
    points = 100 * (np.column_stack([cells["x"], cells["y"]]) - (left, top)) / result.grid.tile_px
    return {
        name: "".join(f"M{x:.1f},{y:.1f}h0" for x, y in points[cells["class"] == number].tolist())
        for number, name in enumerate(CELL_CLASSES)
    }
