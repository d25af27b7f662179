"""A scored slide as maps with a value for each tile: what is tissue, what is hidden, and where the tumour lies."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.kinds import BENIGN, TUMOUR, Cells
from dbx_edge.runtime.measurements.areas import (
    clipped,
    grid_shares,
    is_intricate,
    joined,
    only_areas,
    parts_on,
    points_inside,
    points_of,
    tile_areas_mm2,
)
from dbx_edge.runtime.measurements.corrections import Override
from dbx_edge.runtime.measurements.regions import (
    BY_CELLULARITY,
    BY_PROBABILITY,
    Map,
    Points,
    Region,
    RegionRule,
    grow_regions,
)
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import TileGrid, TileState, number_pieces

Mask = NDArray[np.bool_]

UNSCORED_TISSUE = (TileState.UNREADABLE, TileState.BLURRED, TileState.OTHER_STAIN, TileState.UNSCANNED)
_WIDEST_STROKE_MM = 2.0


@dataclass(frozen=True, eq=False)
class Mean:
    """A mean cellularity over tissue. Each array has a value for each tile of the grid."""

    tissue_mm2: NDArray[np.float64]
    tumour_mm2: NDArray[np.float64]
    weights: NDArray[np.float64]
    """How far the mean moves with a point of the tile's cellularity."""

    @property
    def percent(self) -> float | None:
        """None without tissue."""
        return self.of_tiles(slice(None))

    def of_tiles(self, tiles: NDArray[np.int64] | slice) -> float | None:
        tissue_mm2 = float(self.tissue_mm2[tiles].sum())
        return min(100, 100 * float(self.tumour_mm2[tiles].sum()) / tissue_mm2) if tissue_mm2 else None


@dataclass(frozen=True, eq=False)
class Tissue:
    """Where nothing was scored, `evidence` and `cellularity` are 0."""

    grid: TileGrid
    mpp: tuple[float, float]
    solid: Mask
    """Tissue, scored or not. It can enclose fat."""
    hidden: Mask
    """It could not be scored, and counts neither as tumour nor as free of it."""
    evidence: Map
    """Of tumour, in the terms of `rule`."""
    cellularity: Map
    rule: RegionRule
    tumour_cells_px: Points = field(default_factory=lambda: np.empty((0, 2)))
    tiles_of_cells: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The tile of each of those."""
    uncorrected: "Tissue | None" = None
    """The model's own, if a pathologist has overridden some of it."""
    confirmed: Mask | None = None
    """The tiles in which a pathologist has seen tumour."""
    malignancy: Map | None = None
    doubtful: Map | None = None
    """The percentage of each tile that the model cannot call, and that no one has marked."""
    whole_doubt: Map | None = None
    """The same, with what is marked or lies beyond the outline."""
    cells: tuple[Cells, ...] = ()
    """All that the model found, in parts."""
    section_shares: Map | None = None
    """How much of each tile is not open glass. Without it, whole tiles count."""
    links: NDArray[np.uint8] | None = None

    @classmethod
    def of(cls, slide: ScoredSlide, mpp: tuple[float, float], roi: Roi | None = None) -> "Tissue":
        tissue = replace(cls._as_scored(slide, mpp), links=slide.links)
        if slide.section_shares is not None:
            tissue = replace(tissue, section_shares=slide.section_shares.reshape(tissue.solid.shape).astype(np.float64))
        if roi is None or not (roi.overrides or roi.in_situ_px.area):
            return tissue
        shape = tissue.solid.shape
        grid = slide.grid
        own = cls._as_scored(slide.uncorrected, mpp) if slide.uncorrected else None
        given = [(o.score.percent, (o.shares / np.maximum(roi.shares, 1e-12)).reshape(shape)) for o in roi.overrides]
        answered = tissue.hidden & overridden_whole(roi).reshape(shape)
        given_percents = sum(percent * share for percent, share in given)
        cellularity = tissue.cellularity + answered * given_percents
        in_situ = _marked(roi.in_situ_px, grid)
        if tissue.rule is BY_CELLULARITY:
            evidence = np.where(_is_sure(slide) | in_situ, cellularity, given_percents)
        else:
            evidence = tissue.evidence * (1 - roi.overridden.reshape(shape)) + sum(share for p, share in given if p)
        is_tissue = tissue.solid & ~(tissue.hidden & ~answered)
        marked = _marked(joined([o.area_px for o in roi.overrides if o.score.percent]), grid) & is_tissue
        return replace(
            tissue,
            hidden=tissue.hidden & ~answered,
            cellularity=cellularity,
            evidence=np.maximum(evidence * is_tissue, tissue.rule.seed * marked),
            uncorrected=own,
            confirmed=marked | in_situ,
        )

    @classmethod
    def _as_scored(cls, slide: ScoredSlide, mpp: tuple[float, float]) -> "Tissue":
        states = slide.states.reshape(slide.grid.rows, slide.grid.columns)
        cellularity, evidence = np.zeros((2, *states.shape))
        cellularity[states == TileState.TISSUE] = slide.cellularity
        solid = _is_solid(states) | inked_tissue(slide)
        hidden = np.isin(states, (*UNSCORED_TISSUE, TileState.INK))
        if slide.kinds.gives_shares:
            return cls(slide.grid, mpp, solid, hidden, cellularity, cellularity, BY_CELLULARITY)
        if slide.cells is None or not slide.kinds.knows_tumour_cells:
            percents = np.array([tile_class.cellularity for tile_class in slide.manifest.classes])
            evidence[states == TileState.TISSUE] = slide.probabilities[:, percents > percents.min()].sum(axis=1)
            return cls(slide.grid, mpp, solid, hidden, evidence, cellularity, BY_PROBABILITY)
        parts = (slide.cells,) if slide.outline.cells_outside is None else (slide.cells, slide.outline.cells_outside)
        cells_px = _points_of(parts, TUMOUR)
        evidence = cellularity * _is_sure(slide)
        tiles = slide.grid.tiles_at(cells_px)
        tissue = cls(slide.grid, mpp, solid, hidden, evidence, cellularity, BY_CELLULARITY, cells_px, tiles)
        if slide.malignancy is None or slide.doubtful is None:
            return tissue
        whole_doubt = slide.outline.whole_doubt
        return replace(
            tissue,
            malignancy=_as_map(slide, slide.malignancy),
            doubtful=_as_map(slide, slide.doubtful),
            whole_doubt=_as_map(slide, slide.doubtful if whole_doubt is None else whole_doubt),
            cells=parts,
        )

    @property
    def doubtful_mm2(self) -> float | None:
        return None if self.doubtful is None else float(self.areas_mm2 @ self.doubtful.ravel() / 100)

    @property
    def areas_mm2(self) -> NDArray[np.float64]:
        return tile_areas_mm2(self.grid, self.mpp)

    @property
    def section(self) -> Mask:
        """Tissue, with the blank tiles that it encloses. Those are fat, or a lumen."""
        return self.pieces.reshape(self.solid.shape) > 0

    @cached_property
    def counted_shares(self) -> Map:
        """How much of each tile a mean is over: its part in the section, unless it could not be scored."""
        in_section = self.section if self.section_shares is None else self.section_shares
        return np.asarray(in_section * ~self.hidden, np.float64)

    @property
    def section_mm2(self) -> float:
        in_section = self.section if self.section_shares is None else self.section_shares
        return float(self.areas_mm2 @ in_section.ravel())

    @cached_property
    def pieces(self) -> NDArray[np.int64]:
        """For each tile of the grid, a number for its piece of tissue. Open glass lies between two pieces."""
        return _pieces(self.solid, self.links)

    def regions(self) -> list[Region]:
        """What a pathologist has marked as tumour is never a speck."""
        regions = grow_regions(self.grid, self.mpp, self.evidence, self.cellularity, self.rule, self.pieces)
        if self.confirmed is None:
            return regions
        return [replace(r, is_speck=r.is_speck and not self.confirmed.flat[r.tiles].any()) for r in regions]

    def without(self, area_px: BaseGeometry) -> "Tissue":
        """As if an area held no tumour. A tile that its edge crosses keeps the share of its tumour cells outside."""
        if area_px.is_empty:
            return self
        is_outside = ~points_inside(self.tumour_cells_px, area_px)
        counts = np.bincount(self.tiles_of_cells, minlength=len(self.grid))
        kept = 1 - grid_shares(area_px, self.grid)
        np.divide(np.bincount(self.tiles_of_cells, is_outside, len(self.grid)), counts, out=kept, where=counts > 0)
        kept = kept.reshape(self.solid.shape)
        return replace(
            self,
            evidence=self.evidence * kept,
            cellularity=self.cellularity * kept,
            tumour_cells_px=self.tumour_cells_px[is_outside],
            tiles_of_cells=self.tiles_of_cells[is_outside],
            confirmed=None if self.confirmed is None else self.confirmed & ~_marked(area_px, self.grid),
        )

    def with_doubt_as_tumour(self, is_chosen: Mask) -> "Tissue":
        """As if the doubtful epithelium of these tiles of the grid were carcinoma. Corrections still hold."""
        if self.whole_doubt is None or not is_chosen.any():
            return self
        benign_px = _points_of(self.cells, BENIGN)
        tiles = self.grid.tiles_at(benign_px)
        return replace(
            self,
            cellularity=np.maximum(self.cellularity, self.whole_doubt * is_chosen.reshape(self.solid.shape)),
            tumour_cells_px=np.vstack([self.tumour_cells_px, benign_px[is_chosen[tiles]]]),
            tiles_of_cells=np.append(self.tiles_of_cells, tiles[is_chosen[tiles]]),
            uncorrected=self.uncorrected and self.uncorrected.with_doubt_as_tumour(is_chosen),
        )

    def with_doubt_as_benign(self, is_chosen: Mask) -> "Tissue":
        return replace(
            self,
            cellularity=self.cellularity * ~is_chosen.reshape(self.solid.shape),
            uncorrected=self.uncorrected and self.uncorrected.with_doubt_as_benign(is_chosen),
        )

    def mean_of_all(self, roi: Roi | None) -> Mean:
        if roi:
            return self.mean_inside(roi.outline_px, roi.shares, roi)
        return self.mean_inside(shapely.box(0, 0, *self.grid.slide_px), np.ones(len(self.grid)), None)

    def mean_inside(self, area_px: BaseGeometry, shares: NDArray[np.float64], roi: Roi | None) -> Mean:
        """`shares` are the area's. Where its edge and the section's cross one tile, they are taken to run together."""
        counted = np.minimum(shares, self.counted_shares.ravel())
        on_tissue = np.divide(counted, shares, out=np.zeros(len(shares)), where=shares > 0)
        inside, sway = self.corrected_inside(area_px, shares, roi, on_tissue)
        tissue_mm2 = self.areas_mm2 * counted
        return Mean(tissue_mm2, self.areas_mm2 * inside / 100, self.areas_mm2 * sway / (tissue_mm2.sum() or 1))

    def corrected_inside(
        self,
        area_px: BaseGeometry,
        shares: NDArray[np.float64],
        roi: Roi | None,
        on_tissue: NDArray[np.float64] | float = 1,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """As `tumour_inside`, with the corrections. Also how far each value moves with a point of the model's score.

        `on_tissue` is how much of the area is tissue in each tile. A pathologist's percentage and a classifier's are of
        that part. A map has counted the glass as 0 already.
        """
        own = self.uncorrected or self
        overrides = roi.overrides if roi else ()
        percents = own.cellularity.ravel()
        given_shares = [self._shares_given(o, area_px, shares, roi) for o in overrides] if roi else []
        rest_px = area_px
        less_px = None
        if roi and is_intricate(roi.overridden_px):
            less_px = roi.overridden_px
            shares = (shares - sum(given_shares)).round(8).clip(0, 1)
        elif roi and overrides:
            rest_px = only_areas(area_px.difference(roi.overridden_px))
            shares = grid_shares(rest_px, self.grid)
        of_model = np.sign(on_tissue) if self.rule is BY_CELLULARITY else on_tissue
        inside = own.tumour_inside(rest_px, shares, less_px) * of_model
        given = (o.score.percent * on_tissue * share for o, share in zip(overrides, given_shares, strict=True))
        return sum(given, inside), np.divide(inside, percents, out=shares * of_model, where=percents > 0)

    def _shares_given(
        self, override: Override, area_px: BaseGeometry, shares: NDArray[np.float64], roi: Roi
    ) -> NDArray[np.float64]:
        """Each tile's share that has this score and lies in an area, which is inside the outline."""
        if area_px is roi.outline_px:
            return override.shares
        if not is_intricate(override.area_px):
            return grid_shares(clipped(override.area_px, area_px), self.grid)
        is_cut = (shares > 0) & ~np.isclose(shares, roi.shares, rtol=0, atol=1e-8)
        near_px = joined(parts_on([override.area_px], is_cut, self.grid))
        return np.where(is_cut, grid_shares(clipped(near_px, area_px), self.grid), override.shares * (shares > 0))

    def tumour_inside(
        self, outline_px: BaseGeometry, shares: NDArray[np.float64], less_px: BaseGeometry | None = None
    ) -> NDArray[np.float64]:
        """For each tile, its tumour inside an outline, in percent of the whole tile.

        `shares` are its area's, without `less_px`.

        An outline follows the tumour's edge, so a tile that it crosses has most of its tumour inside. Its cells
        show how much. Without cells, its inner part is taken to be as full as the tiles beside it, if it holds enough.
        """
        if len(self.tumour_cells_px):
            return self._inside_by_cells(outline_px, shares, less_px)
        return self._inside_by_neighbours(shares)

    def _inside_by_neighbours(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        percents = self.cellularity.ravel()
        is_whole = (shares == 1).reshape(self.solid.shape) & self.solid & ~self.hidden
        count = _around(is_whole.astype(np.float64))
        total = _around(is_whole * self.cellularity)
        beside = np.where(count >= 2, total / np.maximum(count, 1), 0).ravel()
        return np.asarray(np.clip(shares * beside, shares * percents, percents))

    def _cells_inside(self, area_px: BaseGeometry) -> Mask:
        """For each tumour cell. The corrected means ask about the same areas again and again."""
        for area, is_inside in self._known_areas:
            if area is area_px:
                return is_inside
        is_inside = points_inside(self.tumour_cells_px, area_px)
        self._known_areas.append((area_px, is_inside))
        return is_inside

    @cached_property
    def _known_areas(self) -> deque[tuple[BaseGeometry, Mask]]:
        return deque(maxlen=4)

    def _inside_by_cells(
        self, outline_px: BaseGeometry, shares: NDArray[np.float64], less_px: BaseGeometry | None
    ) -> NDArray[np.float64]:
        percents = self.cellularity.ravel()
        tiles = self.tiles_of_cells
        count = len(self.grid)
        crossed = np.flatnonzero(((shares > 0) & (shares < 1)).take(tiles))
        if less_px is None:
            is_inside = points_inside(self.tumour_cells_px[crossed], outline_px)
        else:
            is_inside = (self._cells_inside(outline_px) & ~self._cells_inside(less_px))[crossed]
        inside = np.bincount(tiles[crossed], is_inside, count)
        held = np.bincount(tiles[crossed], minlength=count)
        by_cells = np.minimum(percents * inside / np.maximum(held, 1), shares * percents.max())
        return np.where(held > 0, by_cells, percents * shares)


def pieces_of(slide: ScoredSlide) -> NDArray[np.int64]:
    """As `Tissue.pieces`, for any model."""
    states = slide.states.reshape(slide.grid.rows, slide.grid.columns)
    return _pieces(_is_solid(states) | inked_tissue(slide), slide.links)


def _pieces(solid: Mask, links: NDArray[np.uint8] | None) -> NDArray[np.int64]:
    """Each reading of a slide has the same, and so has each edit of it."""
    return _known_pieces(solid.shape, solid.tobytes(), None if links is None else links.tobytes())


@lru_cache(maxsize=8)
def _known_pieces(shape: tuple[int, ...], solid: bytes, links: bytes | None) -> NDArray[np.int64]:
    numbers = number_pieces(
        np.frombuffer(solid, bool).reshape(shape), None if links is None else np.frombuffer(links, np.uint8)
    )
    numbers.flags.writeable = False
    return numbers


def tile_areas_px(grid: TileGrid, roi: Roi | None) -> NDArray[np.float64]:
    """Each tile's area on the slide and inside any outline."""
    return np.asarray(grid.areas_px() * (roi.shares if roi else 1.0))


def overridden_whole(roi: Roi) -> Mask:
    """The tiles that need no score from the model."""
    return np.asarray(roi.overridden > 0.99)


def _points_of(parts: tuple[Cells, ...], cell_class: int) -> Points:
    of_class = [points_of(part.compress(part["class"] == cell_class)) for part in parts]
    return np.concatenate(of_class, dtype=np.float64)


def _as_map(slide: ScoredSlide, values: Floats) -> Map:
    """From a value for each scored tile."""
    spread = np.zeros(len(slide.grid))
    spread[slide.states == TileState.TISSUE] = values
    return spread.reshape(slide.grid.rows, slide.grid.columns)


def _is_sure(slide: ScoredSlide) -> Mask:
    """Where the model's tumour may start or stretch a bed."""
    doubt = None if slide.malignancy is None else slide.manifest.doubt
    if slide.malignancy is None or doubt is None:
        return np.ones((slide.grid.rows, slide.grid.columns), bool)
    return _as_map(slide, (slide.malignancy >= doubt.sure_from).astype(np.float32)) > 0


def _marked(area_px: BaseGeometry, grid: TileGrid) -> Mask:
    """The tiles that lie mostly in an area, and one for each of its parts however small."""
    marked = (grid_shares(area_px, grid) >= 0.5).reshape(grid.rows, grid.columns)
    points = shapely.get_coordinates(shapely.point_on_surface(shapely.get_parts(area_px)))
    marked.flat[grid.tiles_at(points)] = True
    return marked


def inked_tissue(slide: ScoredSlide) -> Mask:
    """The tiles of ink that show tissue too, or that have tissue on both sides."""
    grid = slide.grid
    states = slide.states.reshape(grid.rows, grid.columns)
    ink = states == TileState.INK
    solid = _is_solid(states)
    if not ink.any() or grid.mpp is None:
        return np.zeros(states.shape, bool)
    widest = _WIDEST_STROKE_MM * 1e3 / (grid.tile_px[0] * grid.mpp[0])
    shows_tissue = slide.tissue_shares.reshape(ink.shape) >= 1 / 8
    return np.asarray(ink & (shows_tissue | _bridges(ink, solid, widest) | _bridges(ink.T, solid.T, widest).T))


def _around(values: Map) -> Map:
    """The sum over each tile and its eight neighbours."""
    padded = np.pad(values, 1)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:])


def _is_solid(states: NDArray[np.uint8]) -> Mask:
    return np.asarray(np.isin(states, (TileState.TISSUE, TileState.OUTSIDE_TISSUE, *UNSCORED_TISSUE)))


def _bridges(ink: Mask, solid: Mask, widest: float) -> Mask:
    """Along the rows, the runs of ink that have tissue at both ends."""
    ink, solid = (np.pad(mask, ((0, 0), (1, 1))) for mask in (ink, solid))
    columns = np.arange(ink.shape[1], dtype=np.int32)
    before = np.maximum.accumulate(np.where(ink, 0, columns), axis=1)
    after = np.minimum.accumulate(np.where(ink, columns[-1], columns)[:, ::-1], axis=1)[:, ::-1]
    ends = np.take_along_axis(solid, before, 1) & np.take_along_axis(solid, after, 1)
    return np.asarray((ends & (after - before <= widest + 1))[:, 1:-1])
