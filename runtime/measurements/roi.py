"""A pathologist's outline, which limits scoring: the tumour bed, less the areas to be left out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements.annotations.files import read_annotations
from dbx_edge.runtime.measurements.annotations.meanings import Meaning, meaning_of
from dbx_edge.runtime.measurements.annotations.shapes import Shape, share_inside
from dbx_edge.runtime.progress import Notice, some
from dbx_edge.runtime.slides import TileGrid


@dataclass(frozen=True, eq=False)
class Roi:
    file: str
    outline_px: BaseGeometry
    """What is scored."""
    shares: NDArray[np.float64]
    """For each tile of the grid, its share inside."""
    notices: tuple[Notice, ...]
    is_bed: bool = True
    """False if the file marks no bed. The model then finds one in what is scored."""


def read_roi(file: Path, slide: str, grid: TileGrid, bounds_origin_px: tuple[int, int]) -> Roi:
    """The bed is the file's areas that are labelled so, or else those whose labels do not rule it out."""
    if grid.mpp is None:
        raise InputError("This model takes images whole, so it cannot score an outline. Leave out --roi.")
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give an outline from QuPath, Sedeen, ASAP or ImageScope.")
    shapes = read_annotations(file).on(slide, grid.slide_px, bounds_origin_px)
    frame = shapely.box(0, 0, *grid.slide_px)
    drawn: dict[Meaning, list[Shape]] = {meaning: [] for meaning in Meaning}
    for shape in (shape for shape in shapes if shape.geometry.area):
        if not (shape.is_tile and shape.by_model):
            drawn[meaning_of(shape)].append(shape)
    if not any(shape.geometry.area for shape in shapes):
        raise InputError(f"The outline in {file.name} encloses no area. Draw one.")
    bed, cuts = drawn[Meaning.BED] or drawn[Meaning.UNSAID], drawn[Meaning.LEFT_OUT]
    outline = shapely.union_all([shape.geometry for shape in bed]).intersection(frame) if bed else frame
    if not outline.area:
        raise InputError(f"The outline in {file.name} lies outside {slide}. Give it the slide that it was drawn on.")
    if cuts and not (outline := outline.difference(shapely.union_all([shape.geometry for shape in cuts]))).area:
        raise InputError(
            f"Nothing of {slide} is left to score, since {file.name} leaves out {_listed(cuts)}. "
            "Label the area to score `Tumour bed`, with no star."
        )
    unused = {
        "Areas other than the tumour bed are not used": [
            *drawn[Meaning.NOT_BED],
            *(drawn[Meaning.UNSAID] if drawn[Meaning.BED] else ()),
        ],
        "Points and lines are not used": [shape for shape in shapes if not shape.geometry.area],
        "What lies outside the slide is not used": [
            shape for shape in bed if shape.geometry.difference(frame).area > 0.01 * shape.geometry.area
        ],
    }
    notices = [
        Notice("outline-part-unused", f"{cause}, in {file.name}: {_listed(held)}.")
        for cause, held in unused.items()
        if held
    ]
    if cuts:
        notices.append(
            Notice("outline-left-out", f"{file.name} leaves these areas out of every figure: {_listed(cuts)}.")
        )
    if not bed:
        notices.append(Notice("outline-no-bed", f"{file.name} marks no tumour bed, so any bed here is the model's."))
    elif not drawn[Meaning.BED]:
        labels = some(list(dict.fromkeys(shape.label or "no label" for shape in bed)), 10)
        text = (
            f"No area in {file.name} is labelled Tumour bed, so the bed is all the areas with these labels: {labels}."
        )
        notices.append(Notice("outline-all-areas", text))
    outline = only_areas(outline)
    return Roi(file.name, outline, grid_shares(outline, grid), tuple(notices), bool(bed))


def _listed(shapes: list[Shape]) -> str:
    return some([f"{s.name} ({s.label})" if s.label not in (None, s.name) else s.name for s in shapes])


def only_areas(geometry: BaseGeometry) -> BaseGeometry:
    """Without the lines and points that are left where two outlines touch."""
    if geometry.geom_type in ("Polygon", "MultiPolygon"):
        return geometry
    return shapely.union_all([part for part in shapely.get_parts(geometry) if part.area])


def grid_shares(area_px: BaseGeometry, grid: TileGrid) -> NDArray[np.float64]:
    """Each tile's share inside an area."""
    (left, top), (right, bottom) = np.reshape(area_px.bounds, (2, 2)) // grid.tile_px
    rows, columns = (
        np.arange(max(0, top), min(bottom + 1, grid.rows)),
        np.arange(max(0, left), min(right + 1, grid.columns)),
    )
    near = (rows[:, None] * grid.columns + columns).astype(np.int64).ravel()
    shares = np.zeros(len(grid))
    shares[near] = share_inside(area_px, grid.boxes(near))
    return shares
