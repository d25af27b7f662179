"""Measures the tumour bed, and the foci apart from it."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.components import label
from dbx_edge.runtime.measurements.regions import (
    Map,
    Points,
    Region,
    RegionRule,
    gather_foci,
    grow_regions,
    outline_focus,
)
from dbx_edge.runtime.measurements.roi import Roi, grid_shares
from dbx_edge.runtime.slides import TileGrid

_NUCLEUS_RADIUS_UM = 4.0


@dataclass(frozen=True, eq=False)
class Tissue:
    """The slide as maps. Where nothing was scored, `evidence` and `cellularity` are 0."""

    grid: TileGrid
    mpp: tuple[float, float]
    solid: NDArray[np.bool_]
    """Tissue, scored or not. It can enclose fat."""
    hidden: NDArray[np.bool_]
    """Unreadable, or under pen."""
    evidence: Map
    """Of tumour, in the terms of `rule`."""
    cellularity: Map
    rule: RegionRule
    tumour_cells_px: Points = field(default_factory=lambda: np.empty((0, 2)))


@dataclass(frozen=True, eq=False)
class Extent:
    outline_px: BaseGeometry
    area_mm2: float
    diameters_mm: tuple[float, float]
    """The largest, and the largest at right angles to it."""
    diameters_px: NDArray[np.float64]
    """Their ends, [2,2,2]."""


@dataclass(frozen=True, eq=False)
class TumourBed(Extent):
    source: Literal["model", "roi"]
    mean_cellularity: float | None
    """None if an outline holds no tissue."""
    uncounted_mm2: float
    """Open glass, pen and unreadable tiles, which the mean leaves out."""


@dataclass(frozen=True, eq=False)
class Findings:
    bed: TumourBed | None
    regions: tuple[Region, ...]
    separate_foci: tuple[Extent, ...]
    specks: tuple[Region, ...]
    """Those outside the bed."""


def find_tumour(tissue: Tissue, roi: Roi | None = None) -> Findings:
    grid = tissue.grid
    regions = grow_regions(grid, tissue.mpp, tissue.evidence, tissue.cellularity, tissue.rule)
    solid = tuple(region for region in regions if not region.is_speck)
    if roi:
        inside = tuple(_clipped(region, roi.outline_px) for region in solid)
        return Findings(_measure_bed(tissue, roi.outline_px, roi.shares, None), inside, (), ())
    foci = [np.concatenate([region.tiles for region in focus]) for focus in gather_foci(regions, tissue.mpp)]
    if not foci:
        return Findings(None, (), (), tuple(regions))
    outline, *others = (
        outline_focus(grid, tiles, tissue.cellularity, _around(cells_px, tissue))
        for tiles, cells_px in zip(foci, _cells_of(tissue, foci), strict=True)
    )
    shares = grid_shares(outline, grid)
    return Findings(
        _measure_bed(tissue, outline, shares, foci[0]),
        solid,
        tuple(measure_extent(other, tissue.mpp) for other in others if not outline.covers(other)),
        tuple(region for region in regions if region.is_speck and shares[region.tiles].max() < 0.5),
    )


def _cells_of(tissue: Tissue, foci: list[NDArray[np.int64]]) -> list[Points]:
    """The tumour cells in the tiles of each focus."""
    grid, owners = tissue.grid, np.full(len(tissue.grid), len(foci))
    for number, tiles in enumerate(foci):
        owners[tiles] = number
    column, row = np.minimum(tissue.tumour_cells_px // grid.tile_px, (grid.columns - 1, grid.rows - 1)).astype(int).T
    owner = owners[row * grid.columns + column]
    ends = np.bincount(owner, minlength=len(foci))[: len(foci)].cumsum()
    return np.split(tissue.tumour_cells_px[np.argsort(owner)], ends)[:-1]


def _around(cells_px: Points, tissue: Tissue) -> Points:
    """Points whose hull holds these nuclei whole, so that no centre lies on the outline."""
    outermost = shapely.get_coordinates(shapely.LineString(np.repeat(cells_px, 2, axis=0)).convex_hull)
    reach = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]) * _NUCLEUS_RADIUS_UM / tissue.mpp
    return np.asarray(np.clip((outermost[:, None] + reach).reshape(-1, 2), 0, tissue.grid.slide_px))


def _clipped(region: Region, outline_px: BaseGeometry) -> Region:
    parts = shapely.get_parts(region.outline_px.intersection(outline_px))
    inside = shapely.union_all([part for part in parts if part.area])
    return replace(region, outline_px=inside, area_mm2=region.area_mm2 * inside.area / region.outline_px.area)


def measure_extent(outline_px: BaseGeometry, mpp: tuple[float, float]) -> Extent:
    mm = np.divide(mpp, 1e3)
    hull = shapely.get_coordinates(outline_px.convex_hull) * mm
    farthest = [int(np.linalg.norm(hull - point, axis=1).argmax()) for point in hull]
    first = int(np.linalg.norm(hull - hull[farthest], axis=1).argmax())
    ends = hull[[first, farthest[first]]]
    length = float(np.linalg.norm(ends[1] - ends[0]))
    across = (ends[1] - ends[0])[::-1] * (1, -1)
    # In a convex shape, the longest chord of any direction passes through a corner.
    chords = shapely.intersection(
        shapely.linestrings(np.stack([hull - across, hull + across], 1)), shapely.Polygon(hull)
    )
    widest = max(shapely.get_parts(chords), key=lambda chord: chord.length)
    lines = np.stack([ends, shapely.get_coordinates(widest)[[0, -1]]]) / mm
    return Extent(outline_px, float(outline_px.area * mm.prod()), (length, float(widest.length)), lines)


def _measure_bed(
    tissue: Tissue, outline_px: BaseGeometry, shares: NDArray[np.float64], members: NDArray[np.int64] | None
) -> TumourBed:
    """`members` are the tiles that the outline was drawn around. None means that a pathologist drew it."""
    grid, extent = tissue.grid, measure_extent(outline_px, tissue.mpp)
    tiles = np.union1d(np.flatnonzero(shares), members if members is not None else np.empty(0, np.int64))
    areas = grid.boxes(tiles)[:, 2:].prod(axis=1) * tissue.mpp[0] * tissue.mpp[1] / 1e6
    # Blank tiles that tissue encloses are fat, or a lumen, and count as free of tumour.
    blank = label(np.pad(~tissue.solid, 1, constant_values=True), diagonal=False)
    counted = ((blank != blank[0, 0])[1:-1, 1:-1] & ~tissue.hidden).ravel()[tiles]
    inside = areas * shares[tiles]
    # All the tumour of a member lies inside the outline, even where the tile does not.
    holding = inside if members is None else np.where(np.isin(tiles, members), areas, inside)
    base, tumour = float(inside[counted].sum()), float(holding @ tissue.cellularity.ravel()[tiles])
    return TumourBed(
        **vars(extent),
        source="roi" if members is None else "model",
        mean_cellularity=min(float(tissue.cellularity.max()), tumour / base) if base else None,
        uncounted_mm2=float(inside[~counted].sum()),
    )
