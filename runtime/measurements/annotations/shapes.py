"""What every annotation format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError

Points = Sequence[tuple[float, float]]

_FARTHEST_PX = 1e8
_CLOSING_GAP = 0.1


@dataclass(frozen=True)
class Shape:
    name: str
    """How the user finds it in their viewer."""
    label: str | None
    geometry: BaseGeometry
    """Valid, and in level-0 pixels. Points and lines have no area."""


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
        return [replace(shape, geometry=affinity.translate(shape.geometry, left, top)) for shape in self.shapes]


def repaired(geometry: BaseGeometry) -> BaseGeometry:
    """A self-crossing outline keeps all that it encloses, even twice, and its holes stay holes."""
    if not (np.abs(shapely.get_coordinates(geometry)) < _FARTHEST_PX).all():
        raise ValueError("a coordinate is not a position on any slide")
    return geometry if geometry.is_valid else shapely.make_valid(geometry, method="structure")


def dots(points: Points) -> BaseGeometry:
    return repaired(shapely.MultiPoint(points))


def line(points: Points) -> BaseGeometry:
    return repaired(shapely.LineString(points)) if len(points) > 1 else dots(points)


def outline(points: Points) -> BaseGeometry:
    return repaired(shapely.Polygon(points)) if len(set(points)) > 2 else line(points)


def freehand(points: Points) -> BaseGeometry:
    """A stroke that ends near its start was meant as an outline."""
    stroke = line(points)
    closes = len(points) > 3 and np.hypot(*np.subtract(points[0], points[-1])) <= _CLOSING_GAP * stroke.length
    return outline(points) if closes else stroke


def rectangle(points: Points) -> BaseGeometry:
    """From its four corners, which may be turned, or from two opposite ones."""
    return dots(points).envelope if len(points) == 2 else dots(points).convex_hull


def ellipse(points: Points) -> BaseGeometry:
    """Within the rectangle of these corners."""
    if (frame := rectangle(points)).area == 0:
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
    for at in np.flatnonzero(shapely.intersects(area, boxes) & (shares == 0)):
        shares[at] = shapely.clip_by_rect(area, *boxes[at].bounds).area / boxes[at].area
    return shares
