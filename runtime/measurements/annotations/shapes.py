"""What every annotation format is read into."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError

Vertices = Sequence[tuple[float, float]]

_FARTHEST_PX = 1e8
_CLOSING_GAP = 0.1
MAX_SHAPES = 200_000
_MOST_CROSSINGS = 2000
_SMOOTHING_PX = (1, 2, 4, 8, 16, 32, 64)


class TooIntricateError(Exception):
    """Its message follows the file's name."""


@dataclass(frozen=True)
class Shape:
    name: str
    """How the user finds it in their viewer."""
    label: str | None
    geometry: BaseGeometry
    """Valid, and in level-0 pixels. Points and lines have no area."""
    by_model: bool = False
    """dbx-edge wrote it, and nothing shows that a person has changed its label."""
    is_tile: bool = False
    """It is one of the tiles that dbx-edge has scored."""
    model_area_mm2: float | None = None
    """For an outline that the model drew, its area at that time."""
    layer: str | None = None
    """The name of its layer in ImageScope, if it has a label of its own too."""

    @cached_property
    def area(self) -> float:
        """In square pixels. Shapely's costs a call each time, and a review asks for thousands at each edit."""
        return float(self.geometry.area)

    @cached_property
    def digest(self) -> str:
        """Of its label and its outline. Rounding in a file does not change it."""
        return hashlib.sha256(f"{self.label} {shapely.to_wkt(self.geometry, 3)}".encode()).hexdigest()[:16]

    def is_as_the_model_drew_it(self, mpp: tuple[float, float]) -> bool:
        # QuPath rounds coordinates to two decimals.
        slack_px = 0.01 * self.geometry.length
        return (
            self.model_area_mm2 is not None
            and abs(self.model_area_mm2 * 1e6 / math.prod(mpp) - self.geometry.area) <= slack_px
        )


@dataclass(frozen=True)
class Annotations:
    file: Path
    shapes: tuple[Shape, ...]
    slide_px: tuple[float, float] | None = None
    """The size of the slide that they were drawn on, if the file says."""
    from_bounds: bool = False
    """Whether coordinates count from the scanned area's corner, as QuPath's do."""

    def on(self, slide_name: str, size_px: tuple[int, int], bounds_origin_px: tuple[int, int]) -> list[Shape]:
        """The shapes in the slide's own level-0 pixels."""
        if self.slide_px and not np.allclose(self.slide_px, size_px, rtol=0.01):
            raise InputError(
                f"{self.file.name} was drawn on an image of {self.slide_px[0]:.0f} × {self.slide_px[1]:.0f} pixels, "
                f"but {slide_name} has {size_px[0]} × {size_px[1]}. Give it the slide that it belongs to."
            )
        left, top = bounds_origin_px if self.from_bounds else (0, 0)
        moved = shapely.transform([shape.geometry for shape in self.shapes], lambda points: np.add(points, (left, top)))
        return [replace(shape, geometry=geometry) for shape, geometry in zip(self.shapes, moved, strict=True)]


def repaired(geometry: BaseGeometry) -> BaseGeometry:
    """A self-crossing outline keeps all that it encloses, even twice, and its holes stay holes."""
    if not (np.abs(shapely.get_coordinates(geometry)) < _FARTHEST_PX).all():
        raise ValueError("a coordinate is not a position on any slide")
    if geometry.is_valid:
        return geometry
    if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon) and _is_tangled(geometry):
        # The repair's time grows faster than the crossings, and a shaking hand makes tens of thousands.
        smoothed = (_smoothed(geometry, reach_px) for reach_px in _SMOOTHING_PX)
        calm = next((shape for shape in smoothed if not _is_tangled(shape)), None)
        if calm is None:
            raise TooIntricateError(
                f"has an outline that crosses itself over {_MOST_CROSSINGS:,} times. Draw it again."
            )
        geometry = calm
    return shapely.make_valid(geometry, method="structure")


def _is_tangled(area: BaseGeometry) -> bool:
    if shapely.count_coordinates(area) ** 2 < 2 * _MOST_CROSSINGS:
        return False
    points, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(area)), return_index=True)
    sides = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)[ring[:-1] == ring[1:]])
    tree = shapely.STRtree(sides)
    crossings = 0
    for start in range(0, len(sides), 64):
        own, other = tree.query(sides[start : start + 64], "intersects")
        crossings += int(np.count_nonzero(other > own + start + 1))
        if crossings > _MOST_CROSSINGS:
            return True
    return False


def _smoothed(area: BaseGeometry, reach_px: float) -> BaseGeometry:
    """Each run of vertices that stays within reach of its own middle becomes that middle."""

    def calmed(ring: BaseGeometry) -> Vertices:
        middles: list[tuple[float, float]] = []
        count = 0
        for x, y in shapely.get_coordinates(ring).tolist():
            if middles and math.dist(middles[-1], (x, y)) <= reach_px:
                count += 1
                mean_x, mean_y = middles[-1]
                middles[-1] = (mean_x + (x - mean_x) / count, mean_y + (y - mean_y) / count)
            else:
                middles.append((x, y))
                count = 1
        return middles + middles[-1:] * (4 - len(middles))

    rings = ([calmed(ring) for ring in shapely.get_rings(part)] for part in shapely.get_parts(area))
    return shapely.MultiPolygon([(shell, holes) for shell, *holes in rings])


def check_count(shapes: int) -> None:
    if shapes > MAX_SHAPES:
        raise TooIntricateError(f"has over {MAX_SHAPES:,} shapes. Export its outlines without cells and tiles.")


def dots(points: Vertices) -> BaseGeometry:
    return repaired(shapely.MultiPoint(points))


def line(points: Vertices) -> BaseGeometry:
    return repaired(shapely.LineString(points)) if len(points) > 1 else dots(points)


def outline(points: Vertices) -> BaseGeometry:
    return repaired(shapely.Polygon(points)) if len(set(points)) > 2 else line(points)


def freehand(points: Vertices) -> BaseGeometry:
    """A stroke that ends near its start was meant as an outline."""
    stroke = line(points)
    closes = len(points) > 3 and np.hypot(*np.subtract(points[0], points[-1])) <= _CLOSING_GAP * stroke.length
    return outline(points) if closes else stroke


def rectangle(points: Vertices) -> BaseGeometry:
    """From its four corners, which may be turned, or from two opposite ones."""
    return dots(points).envelope if len(points) == 2 else dots(points).convex_hull


def ellipse(points: Vertices) -> BaseGeometry:
    """Within the rectangle of these corners."""
    frame = rectangle(points)
    if frame.area == 0:
        return frame
    corner, first, _, second = shapely.get_coordinates(frame)[:4]
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)[:, None]
    ring = corner + (1 + np.cos(angles)) / 2 * (first - corner) + (1 + np.sin(angles)) / 2 * (second - corner)
    return shapely.Polygon(ring)


def share_inside(area: BaseGeometry, boxes_px: NDArray[np.int64]) -> NDArray[np.float64]:
    """How much of each box, given as x, y, width and height, lies in the area."""
    x, y, width, height = boxes_px.T
    boxes = shapely.box(x, y, x + width, y + height)
    shapely.prepare(area)
    shares: NDArray[np.float64] = shapely.covers(area, boxes).astype(np.float64)
    crossed = np.flatnonzero(shapely.intersects(area, boxes) & (shares == 0))
    # A row at a time, so that a long outline is not gone through for every box.
    for row in np.split(crossed, np.flatnonzero(np.diff(y[crossed])) + 1) if len(crossed) else ():
        band = shapely.intersection(area, shapely.box(*shapely.total_bounds(boxes[row])))
        shares[row] = shapely.area(shapely.intersection(band, boxes[row])) / shapely.area(boxes[row])
    return shares
