"""Grows regions of tumour from confident tiles, and outlines them."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.areas import tile_areas_mm2
from dbx_edge.runtime.slides import TileGrid, label, tiles_by_number

Map = NDArray[np.float64]
"""A value for each tile, [rows,columns]."""

Points = NDArray[np.float64]
"""[N,2], as x and y."""

# A smaller region is a speck: three of the default tiles or fewer.
MIN_AREA_MM2 = 0.06
MIN_TILES = 2

_MANY_TILES = 500
"""So many are outlined more quickly by their outer sides."""
_FULL = 0.02
_NUCLEUS_RADIUS_UM = 4.0


@dataclass(frozen=True)
class RegionRule:
    seed: float
    """The evidence of tumour at which a tile starts a region."""
    growth: float
    """The evidence at which a tile joins one."""
    min_tumour_mm2: float
    """A region whose tumour cells cover less is a speck."""


BY_PROBABILITY = RegionRule(seed=0.75, growth=0.5, min_tumour_mm2=0)
"""For a classifier. The evidence is its probability of any tumour."""

BY_CELLULARITY = RegionRule(seed=10, growth=5, min_tumour_mm2=0.016)
"""For a model that finds cells. The evidence is the percentage, to which each false cell adds about 2."""


@dataclass(frozen=True, eq=False)
class Region:
    tiles: NDArray[np.int64]
    outline_px: BaseGeometry
    area_mm2: float
    is_speck: bool


def number_regions(evidence: Map, rule: RegionRule, pieces: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """For each tile of the grid, the number of its region, or 0. No region spans two of the `pieces` of tissue."""
    numbers = label(evidence >= rule.growth, diagonal=True).ravel()
    if pieces is not None:
        numbers = numbers * (pieces.max() + 1) + pieces * (numbers > 0)
    return np.asarray(numbers * np.isin(numbers, numbers[evidence.ravel() >= rule.seed]))


def grow_regions(
    grid: TileGrid,
    mpp: tuple[float, float],
    evidence: Map,
    cellularity: Map,
    rule: RegionRule,
    pieces: NDArray[np.int64] | None = None,
) -> list[Region]:
    numbers = number_regions(evidence, rule, pieces)
    areas_mm2 = tile_areas_mm2(grid, mpp)
    tumour_mm2 = areas_mm2 * cellularity.ravel() / 100

    def region(tiles: NDArray[np.int64]) -> Region:
        area_mm2 = float(areas_mm2[tiles].sum())
        is_speck = area_mm2 < MIN_AREA_MM2 or len(tiles) < MIN_TILES or tumour_mm2[tiles].sum() < rule.min_tumour_mm2
        return Region(tiles, outline_tiles(grid, tiles), area_mm2, bool(is_speck))

    return [region(tiles) for tiles in tiles_by_number(numbers)]


def outline_tiles(grid: TileGrid, tiles: NDArray[np.int64]) -> BaseGeometry:
    """Their indices must rise."""
    if len(tiles) > _MANY_TILES:
        return _outline_by_sides(grid, tiles)
    x, y, width, height = grid.boxes(tiles).T
    squares = shapely.box(x, y, x + width, y + height)
    if len(squares) == 1:
        square: BaseGeometry = squares[0]
        return square
    # Tiles that touch only at a corner can leave a ring that touches itself.
    return shapely.make_valid(shapely.coverage_union_all(squares), method="structure").simplify(0)


def _outline_by_sides(grid: TileGrid, tiles: NDArray[np.int64]) -> BaseGeometry:
    is_held = np.zeros((grid.rows, grid.columns), bool)
    is_held.flat[tiles] = True
    tops = np.argwhere(np.diff(is_held, axis=0, prepend=False, append=False))
    lefts = np.argwhere(np.diff(is_held, axis=1, prepend=False, append=False))
    sides = np.vstack([tops[:, None] + [(0, 0), (0, 1)], lefts[:, None] + [(0, 0), (1, 0)]])
    sides_px = np.minimum(sides[..., ::-1] * grid.tile_px, grid.slide_px)
    faces = shapely.get_parts(shapely.polygonize(np.asarray(shapely.linestrings(sides_px))))
    # The holes are faces too.
    held = faces[is_held.flat[grid.tiles_at(shapely.get_coordinates(shapely.point_on_surface(faces)))]]
    return shapely.MultiPolygon(list(held)).simplify(0) if len(held) > 1 else held[0].simplify(0)


def outline_focus(
    grid: TileGrid, tiles: NDArray[np.int64], cellularity: Map, cells_px: Points, mpp: tuple[float, float]
) -> BaseGeometry:
    """The convex hull of the cells and the tiles. A tile is drawn in towards its fuller neighbours as it is emptier.

    A tile on the edge is only partly tumour. Taken whole, such tiles would add up to a tile's width all round.
    """
    row, column = np.divmod(tiles, grid.columns)
    own = np.zeros((grid.rows + 2, grid.columns + 2))
    own[row + 1, column + 1] = np.maximum(cellularity[row, column], 1e-6)
    steps = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    around = own[row[:, None] + 1 + steps[:, 1], column[:, None] + 1 + steps[:, 0]]
    inward = around @ steps
    inward /= np.maximum(np.linalg.norm(inward, axis=1, keepdims=True), 1e-9)
    emptiness = 1 - own[row + 1, column + 1] / around.max(axis=1)
    boxes = grid.boxes(tiles)
    size = boxes[:, 2:]
    centres = boxes[:, :2] + size / 2 + inward * emptiness[:, None] * size
    # Where the edge runs aslant, a square's corner would stick out of it, and its sides' middles do not.
    corners = steps[np.abs(steps).sum(axis=1) == 2]
    sides = steps[np.abs(steps).sum(axis=1) == 1]
    reach = np.where(emptiness[:, None, None] < _FULL, corners, sides)
    # Each nucleus is held whole, so that no centre lies on the outline.
    outermost = shapely.get_coordinates(shapely.LineString(np.vstack([cells_px, cells_px[:1]])).convex_hull)
    points = (centres[:, None] + reach * size[:, None] / 2, outermost[:, None] + sides * _NUCLEUS_RADIUS_UM / mpp)
    return shapely.LineString(np.clip(np.vstack([p.reshape(-1, 2) for p in points]), 0, grid.slide_px)).convex_hull
