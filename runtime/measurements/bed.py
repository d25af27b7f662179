"""Measures the tumour bed: the extent of the invasive carcinoma, with the stroma between its foci."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.areas import clipped, grid_shares, joined, only_areas
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, Points, Region, outline_focus
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.slides import Place, TileGrid, places, tiles_by_number

_MOST_CORNERS = 2000
_UNMARKED_SHARE = 0.01
"""Of a drawn bed. So much may be left over where a pathologist has traced it again to mark it."""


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
    """Open glass, and tiles that could not be scored. The area has them, and the mean leaves them out."""
    shares: NDArray[np.float64]
    """For each tile of the grid, its share inside."""
    weights: NDArray[np.float64]
    """For each tile of the grid, how far the mean moves with a point of its cellularity."""
    in_situ_percent: float | None = None
    """How much of its tumour lies in areas that are marked so. None if there are none on the slide."""
    is_marked_free: bool = False
    """Whether a pathologist has drawn it, and marked all of it as healthy or in situ."""


@dataclass(frozen=True, eq=False)
class Deposit(Extent):
    source: Literal["model", "roi"]
    piece: int
    """A number for the piece of tissue that it lies in."""


@dataclass(frozen=True, eq=False)
class Findings:
    bed: TumourBed | None
    regions: tuple[Region, ...] = ()
    """All that are more than specks, in situ or not."""
    separate_foci: tuple[Extent, ...] = ()
    """The beds on other pieces of tissue."""
    specks: tuple[Region, ...] = ()
    """Those outside the bed."""
    pieces: tuple[Place, ...] = ()
    """The separate pieces of tissue that hold tumour, if there are several. The bed's is first."""
    tumour_tiles: int = 0
    """Those of all regions and specks."""
    invasive_regions: tuple[Region, ...] = ()
    """With the specks, and without what is marked as in situ or as a separate tumour."""
    specks_in_drawn_bed: tuple[Region, ...] = ()
    separate_tumours: tuple[Extent, ...] = ()
    """As a pathologist has outlined them."""
    deposits: tuple[Deposit, ...] = ()
    """In a node, the largest first."""


def find_tumour(tissue: Tissue, roi: Roi | None = None) -> Findings:
    if roi and not roi.is_bed:
        tissue = replace(tissue, evidence=tissue.evidence * (roi.shares > 0.5).reshape(tissue.solid.shape))
    regions = tissue.regions()
    invasive = _invasive(tissue, roi)
    invasive_regions = regions if invasive is tissue else invasive.regions()
    specks = tuple(region for region in invasive_regions if region.is_speck)
    solid = [region for region in regions if not region.is_speck]
    separate = shapely.get_parts(roi.separate_px) if roi else ()
    found = Findings(
        bed=None,
        regions=tuple(_clipped(region, roi.outline_px) if roi else region for region in solid),
        tumour_tiles=sum(len(region.tiles) for region in regions),
        invasive_regions=tuple(invasive_regions),
        separate_tumours=tuple(measure_extent(part, tissue.mpp) for part in separate if part.area),
    )
    if roi and roi.is_bed:
        return replace(found, bed=measure_bed(tissue, roi.outline_px, roi), specks_in_drawn_bed=specks)
    by_piece = _by_piece(tiles_of([region for region in invasive_regions if not region.is_speck]), tissue)
    if not by_piece:
        return replace(found, specks=specks)
    outline, *others = _beds_px(invasive, by_piece, roi)
    bed = measure_bed(tissue, outline, roi)
    in_a_bed = bed.shares + grid_shares(shapely.union_all(others), tissue.grid) if others else bed.shares
    return replace(
        found,
        bed=bed,
        separate_foci=tuple(measure_extent(other, tissue.mpp) for other in others if not outline.covers(other)),
        specks=tuple(speck for speck in specks if in_a_bed[speck.tiles].max() < 0.5),
        pieces=_pieces_with_tumour(tissue.pieces, by_piece, tissue.grid),
    )


def beds_around(tissue: Tissue, tiles: NDArray[np.int64], roi: Roi | None) -> tuple[TumourBed, ...]:
    """The bed of these tiles on each piece of tissue. The piece with the most is first."""
    outlines = _beds_px(_invasive(tissue, roi), _by_piece(tiles, tissue), roi)
    return tuple(measure_bed(tissue, outline, roi) for outline in outlines)


def tiles_of(regions: Sequence[Region]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *(region.tiles for region in regions)])


def outlines_of(tissue: Tissue, foci: list[NDArray[np.int64]]) -> list[BaseGeometry]:
    """The convex hull of each group of tiles."""
    return [
        outline_focus(tissue.grid, tiles, tissue.cellularity, cells_px, tissue.mpp)
        for tiles, cells_px in zip(foci, _outer_cells_of(tissue, foci), strict=True)
    ]


def _invasive(tissue: Tissue, roi: Roi | None) -> Tissue:
    return tissue.without(joined([roi.in_situ_px, roi.separate_px])) if roi else tissue


def _by_piece(tiles: NDArray[np.int64], tissue: Tissue) -> list[NDArray[np.int64]]:
    """Those of the tiles that lie on each piece of tissue. The piece with the most is first."""
    areas_px = tissue.grid.areas_px()
    groups = [tiles[rows] for rows in tiles_by_number(tissue.pieces[tiles] + 1)]
    return sorted(groups, key=lambda own: -areas_px[own].sum())


def _beds_px(invasive: Tissue, by_piece: list[NDArray[np.int64]], roi: Roi | None) -> list[BaseGeometry]:
    hulls = outlines_of(invasive, by_piece)
    if roi is None:
        return hulls
    allowed_px = roi.outline_px.difference(roi.separate_px) if roi.separate_px.area else roi.outline_px
    # Marks can leave nothing of a hull that is only a few cells wide.
    return [only_areas(hull.intersection(allowed_px)) or hull for hull in hulls]


def _pieces_with_tumour(pieces: NDArray[np.int64], foci: list[NDArray[np.int64]], grid: TileGrid) -> tuple[Place, ...]:
    """The bed's is first. There are none if all the tumour lies in that one."""
    of_bed, *of_others = dict.fromkeys(pieces[tiles[0]] for tiles in foci)
    others = places(pieces * np.isin(pieces, of_others), grid)
    return (*places(pieces * (pieces == of_bed), grid), *others) if others else ()


def _outer_cells_of(tissue: Tissue, foci: list[NDArray[np.int64]]) -> list[Points]:
    """The tumour cells of each focus that may lie on its hull. None does that has others beyond each corner."""
    owners = np.full(len(tissue.grid), len(foci))
    for number, tiles in enumerate(foci):
        owners[tiles] = number
    owners[np.bincount(tissue.tiles_of_cells, minlength=len(owners)) == 0] = len(foci)
    around = np.pad(owners.reshape(tissue.solid.shape), 1, constant_values=len(foci))
    corners = np.array([around[:-2, :-2], around[:-2, 2:], around[2:, :-2], around[2:, 2:]])
    is_outer = (owners < len(foci)) & (corners.reshape(4, -1) != owners).any(axis=0)
    outer = np.flatnonzero(is_outer.take(tissue.tiles_of_cells))
    owner = owners[tissue.tiles_of_cells[outer]]
    ends = np.bincount(owner, minlength=len(foci)).cumsum()
    return np.split(tissue.tumour_cells_px[outer[np.argsort(owner)]], ends)[:-1]


def _clipped(region: Region, outline_px: BaseGeometry) -> Region:
    inside = only_areas(region.outline_px.intersection(outline_px))
    return replace(region, outline_px=inside, area_mm2=region.area_mm2 * inside.area / region.outline_px.area)


def measure_extent(outline_px: BaseGeometry, mpp: tuple[float, float]) -> Extent:
    mm = np.divide(mpp, 1e3)
    convex = outline_px.convex_hull
    tolerance_px = 0.01
    # Every corner is compared with every other, and a finely drawn ellipse is all corners.
    while shapely.count_coordinates(convex) > _MOST_CORNERS:
        convex = convex.simplify(tolerance_px, preserve_topology=False)
        tolerance_px = 2 * tolerance_px
    hull = shapely.get_coordinates(convex) * mm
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


def measure_bed(tissue: Tissue, outline_px: BaseGeometry, roi: Roi | None) -> TumourBed:
    """It depends on the outline alone, so the model's own bed gives the same figures when it is handed back."""
    shares = roi.shares if roi and roi.is_bed else grid_shares(outline_px, tissue.grid)
    mean = tissue.mean_inside(outline_px, shares, roi)
    in_situ = None
    if roi and roi.in_situ_px.area:
        marked_px = clipped(roi.in_situ_px, outline_px)
        marked = tissue.mean_inside(marked_px, grid_shares(marked_px, tissue.grid), roi)
        in_situ_mm2 = float(np.minimum(marked.tumour_mm2, mean.tumour_mm2).sum())
        in_situ = round(100 * in_situ_mm2 / float(mean.tumour_mm2.sum() or 1), 6)
    percent = mean.percent
    return TumourBed(
        **vars(measure_extent(outline_px, tissue.mpp)),
        source="roi" if roi and roi.is_bed else "model",
        mean_cellularity=None if percent is None else min(percent, _highest(tissue, roi)),
        uncounted_mm2=float(np.sum(tissue.areas_mm2 * shares - mean.tissue_mm2)),
        shares=shares,
        weights=mean.weights,
        in_situ_percent=in_situ,
        is_marked_free=roi is not None and roi.is_bed and _is_marked_free(roi),
    )


def _highest(tissue: Tissue, roi: Roi | None) -> float:
    """No mean lies above the densest tile, however an outline cuts the tiles."""
    densities = (tissue.uncorrected or tissue).cellularity
    if tissue.rule is BY_CELLULARITY:
        densities = densities / np.maximum(tissue.counted_shares, 1e-6)
    return max([float(densities.max()), *(own.score.percent for own in (roi.overrides if roi else ()))])


def _is_marked_free(roi: Roi) -> bool:
    has_tumour = any(own.score.percent and own.area_px.difference(roi.in_situ_px).area for own in roi.overrides)
    unmarked_px = roi.outline_px.difference(joined([roi.healthy_px, roi.in_situ_px]))
    return not has_tumour and bool(unmarked_px.area <= _UNMARKED_SHARE * roi.outline_px.area)
