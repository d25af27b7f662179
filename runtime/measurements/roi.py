"""A pathologist's outline, which limits scoring and is taken as the tumour bed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements.annotations.files import read_annotations
from dbx_edge.runtime.measurements.annotations.shapes import Shape, share_inside
from dbx_edge.runtime.progress import Notice, some
from dbx_edge.runtime.slides import TileGrid


@dataclass(frozen=True, eq=False)
class Roi:
    file: str
    outline_px: BaseGeometry
    shares: NDArray[np.float64]
    """For each tile of the grid, its share inside."""
    notices: tuple[Notice, ...]


def is_bed(shape: Shape) -> bool:
    return (shape.label or "").casefold() in ("tumour bed", "tumor bed")


def read_roi(file: Path, slide: str, grid: TileGrid, bounds_origin_px: tuple[int, int]) -> Roi:
    """The file's areas that are labelled as the tumour bed, or else all of them."""
    if grid.mpp is None:
        raise InputError("This model takes images whole, so it cannot score an outline. Leave out --roi.")
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give an outline from QuPath, Sedeen, ASAP or ImageScope.")
    shapes = read_annotations(file).on(slide, grid.slide_px, bounds_origin_px)
    frame = shapely.box(0, 0, *grid.slide_px)
    drawn = [shape for shape in shapes if shape.geometry.area]
    areas = [shape for shape in drawn if is_bed(shape)] or drawn
    outline = shapely.union_all([shape.geometry for shape in areas]).intersection(frame)
    if not outline.area:
        cause = (
            f"lies outside {slide}. Give it the slide that it was drawn on" if areas else "encloses no area. Draw one"
        )
        raise InputError(f"The outline in {file.name} {cause}.")
    omitted = {
        "Areas other than the tumour bed are not used": [
            shape.name for shape in drawn if is_bed(areas[0]) and not is_bed(shape)
        ],
        "Points and lines are not used": [shape.name for shape in shapes if not shape.geometry.area],
        "What lies outside the slide is not used": [
            shape.name for shape in areas if shape.geometry.difference(frame).area > 0.01 * shape.geometry.area
        ],
    }
    notices = tuple(
        Notice("outline-part-unused", f"{cause}, in {file.name}: {some(names)}.")
        for cause, names in omitted.items()
        if names
    )
    outline = shapely.union_all([part for part in shapely.get_parts(outline) if part.area])
    return Roi(file.name, outline, grid_shares(outline, grid), notices)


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
