"""How an area lies on a slide's tiles and cells."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.kinds import Cells
from dbx_edge.runtime.measurements.annotations.shapes import share_inside
from dbx_edge.runtime.slides import TileGrid, tiles_by_number

Sides = NDArray[np.float64]

_MANY_CORNERS = 500
_MANY_TILES = 2000
_MANY_POINTS = 20_000
_LATTICE = 400


def only_areas(geometry: BaseGeometry) -> BaseGeometry:
    """Without the lines and points that are left where two outlines touch."""
    if geometry.geom_type in ("Polygon", "MultiPolygon"):
        return geometry
    return shapely.union_all([part for part in shapely.get_parts(geometry) if part.area])


def tile_areas_mm2(grid: TileGrid, mpp: tuple[float, float]) -> NDArray[np.float64]:
    """Each tile's area on the slide."""
    return np.asarray(grid.areas_px() * (mpp[0] * mpp[1] / 1e6))


def grid_shares(area_px: BaseGeometry, grid: TileGrid) -> NDArray[np.float64]:
    """Each tile's share inside an area."""
    if is_intricate(area_px):
        return _shares_by_sides(area_px, grid)
    shares = np.zeros(len(grid))
    if area_px.is_empty:
        return shares
    # As for a file with corrections and no bed, whose outline is the whole slide.
    if area_px.area == grid.slide_px[0] * grid.slide_px[1] and area_px.bounds == (0, 0, *grid.slide_px):
        return shares + 1
    (left, top), (right, bottom) = np.reshape(area_px.bounds, (2, 2)) // grid.tile_px
    rows = np.arange(max(0, top), min(bottom + 1, grid.rows))
    columns = np.arange(max(0, left), min(right + 1, grid.columns))
    near = (rows[:, None] * grid.columns + columns).astype(np.int64).ravel()
    if len(near) > _MANY_TILES:
        return _shares_by_sides(area_px, grid)
    shares[near] = share_inside(area_px, grid.boxes(near))
    return shares


def is_intricate(area_px: BaseGeometry) -> bool:
    """Whether overlays would be slow. The quick ways differ in a figure's tenth decimal, so only these take them."""
    return bool(shapely.count_coordinates(area_px) > _MANY_CORNERS)


def _shares_by_sides(area_px: BaseGeometry, grid: TileGrid) -> NDArray[np.float64]:
    if not area_px.area:
        return np.zeros(len(grid))
    rings, part = shapely.get_rings(_polygons(area_px), return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    is_shell = np.diff(part, prepend=-1) > 0
    is_side = ring[:-1] == ring[1:]
    signs = np.where(shapely.is_ccw(rings) == is_shell, -1.0, 1.0)[ring[:-1][is_side]]
    sides = np.stack([points[:-1][is_side], points[1:][is_side]], axis=1)
    lines = [np.append(np.arange(0, end, step), end) for end, step in zip(grid.slide_px, grid.tile_px, strict=True)]
    for axis in (0, 1):
        sides, signs = _cut_at(sides, signs, lines[axis], axis)
    # By Green's theorem, each side adds or takes away all that lies to its right.
    sides = sides.clip(0, grid.slide_px)
    middles = sides.mean(axis=1)
    tiles = grid.tiles_at(middles)
    heights = signs * (sides[:, 1, 1] - sides[:, 0, 1])
    to_the_left = np.bincount(tiles, heights * (middles[:, 0] - lines[0][tiles % grid.columns]), len(grid))
    covered = np.bincount(tiles, heights, len(grid)).reshape(grid.rows, -1).cumsum(axis=1) * np.diff(lines[0])
    return np.asarray(((covered.ravel() - to_the_left) / grid.areas_px()).round(10).clip(0, 1) + 0.0)


def joined(areas: Sequence[BaseGeometry]) -> BaseGeometry:
    """Their union. Of thousands of small areas most touch no other, and need no work."""
    given = np.array(areas, object)
    given = given[shapely.area(given) > 0]
    if len(given) == 1:
        return only_areas(given[0])
    parts = _polygons(given)
    one, other = shapely.STRtree(parts).query(parts, "intersects")
    groups = np.arange(len(parts))
    while (groups[one] != groups[other]).any():
        np.minimum.at(groups, one, groups[other])
        groups = groups[groups]
    is_alone = np.bincount(groups, minlength=1)[groups] == 1
    merged = [shapely.union_all(parts[rows]) for rows in tiles_by_number((groups + 1) * ~is_alone)]
    return _as_one([*parts[is_alone], *merged])


def clipped(area_px: BaseGeometry, to_px: BaseGeometry) -> BaseGeometry:
    """What two areas share. Only the parts of the first that the second's edge crosses are cut."""
    parts = _polygons(area_px)
    shapely.prepare(to_px)
    is_inside = shapely.covers(to_px, parts)
    crossed = parts[~is_inside][shapely.intersects(to_px, parts[~is_inside])]
    return _as_one([*parts[is_inside], *([_as_one(crossed).intersection(to_px)] if len(crossed) else [])])


def parts_on(areas_px: Sequence[BaseGeometry], tiles: NDArray[np.bool_], grid: TileGrid) -> list[BaseGeometry]:
    """Those parts of the areas whose boxes reach any of the marked tiles."""
    parts = _polygons(np.array(areas_px, object))
    bounds = shapely.bounds(parts).reshape(-1, 2, 2) // grid.tile_px
    (left, top), (right, bottom) = bounds.clip(0, (grid.columns - 1, grid.rows - 1)).astype(int).transpose(1, 2, 0)
    sums = np.pad(tiles.reshape(grid.rows, -1).cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    reached = sums[bottom + 1, right + 1] - sums[top, right + 1] - sums[bottom + 1, left] + sums[top, left]
    return list(parts[reached > 0])


def _polygons(areas: Any) -> NDArray[Any]:
    parts = np.atleast_1d(np.asarray(areas, object))
    # Taking a polygon's parts would copy it.
    if (shapely.get_type_id(parts) != shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    if (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    return np.asarray(parts[shapely.area(parts) > 0])


def _as_one(disjoint: Any) -> BaseGeometry:
    parts = _polygons(np.array(disjoint, object))
    if len(parts) == 1:
        return cast("BaseGeometry", parts[0])
    return cast("BaseGeometry", shapely.multipolygons(parts)) if len(parts) else shapely.Polygon()


def _cut_at(sides: Sides, signs: Sides, lines: NDArray[np.int64], axis: int) -> tuple[Sides, Sides]:
    """Sides [N,2,2] in pieces that cross none of the lines along an axis. Each keeps its side's sign."""
    start, end = sides[:, 0, axis], sides[:, 1, axis]
    first = np.searchsorted(lines, np.minimum(start, end), "right")
    counts = np.maximum(np.searchsorted(lines, np.maximum(start, end), "left") - first, 0)
    side = np.repeat(np.arange(len(sides)), counts + 1)
    number = np.arange(len(side)) - np.repeat(np.cumsum(counts + 1) - counts - 1, counts + 1)
    pieces = sides[side]
    cut = np.flatnonzero(number < counts[side])
    own = side[cut]
    at = lines[first[own] + np.where(start[own] < end[own], number[cut], counts[own] - 1 - number[cut])]
    points = sides[own, 0] + ((at - start[own]) / (end[own] - start[own]))[:, None] * (sides[own, 1] - sides[own, 0])
    points[:, axis] = at
    pieces[cut, 1] = points
    pieces[cut + 1, 0] = points
    return pieces, signs[side]


def points_of(cells: Cells) -> NDArray[np.float32]:
    """[N,2], with each axis in one piece of memory, on which NumPy works several times as quickly."""
    return np.array([cells["x"], cells["y"]]).T


def are_inside(cells: Cells, area_px: BaseGeometry) -> NDArray[np.bool_]:
    return points_inside(points_of(cells), area_px)


def points_inside(points_px: NDArray[Any], area_px: BaseGeometry) -> NDArray[np.bool_]:
    """For points [N,2] of a slide. Where they are many, a lattice settles all but those near the area's edge."""
    shapely.prepare(area_px)
    if len(points_px) < _MANY_POINTS:
        return np.asarray(shapely.intersects_xy(area_px, points_px))
    width, height = (int(points_px[:, axis].max()) + 1 for axis in (0, 1))
    if area_px.covers(shapely.box(0, 0, width, height)):
        return np.ones(len(points_px), bool)
    side = 1 + max(width, height) // _LATTICE
    lattice = TileGrid((width, height), (side, side))
    columns, rows = (points_px[:, axis].astype(np.int32) // side for axis in (0, 1))
    shares = _shares_by_sides(area_px, lattice)
    squares = (rows * lattice.columns + columns).astype(np.intp)
    is_inside = (shares > 0).take(squares)
    near_edge = np.flatnonzero(((shares > 0) & (shares < 1)).take(squares))
    is_inside[near_edge] = shapely.intersects_xy(area_px, points_px[near_edge])
    return np.asarray(is_inside)


def box_around(area_px: BaseGeometry) -> tuple[int, int, int, int]:
    """Its x, y, width and height."""
    left, top, right, bottom = np.rint(shapely.bounds(area_px)).astype(int).tolist()
    return left, top, max(1, right - left), max(1, bottom - top)
