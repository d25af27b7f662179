"""The tissue that could not be scored: where it lies, and whether its loss makes the figures unusable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Mask
from dbx_edge.runtime.measurements.bed import Findings, TumourBed, find_tumour
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, Map
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import UNSCORED_TISSUE, Tissue, inked_tissue, overridden_whole, tile_areas_px
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import Place, TileGrid, TileState, label, places

MOST_LOST = 0.1
"""Of the tissue, and of the bed."""
MOST_POINTS = 3.0
"""How far the lost tissue may be able to move a mean, or a class's share."""
MOST_STRETCH = 0.05
"""The same for a diameter of the bed, as a share of it."""

MOST_OVERHANG = 0.1
"""Of a scan's tissue, beyond its stated size."""

_LONE_TILES = 3
"""Of tissue in one patch. Mucin can look like so much blur, but a camera loses its focus over more."""
_LARGE_PATCH_MM2 = 0.25
"""The neighbours of so much lost tissue say too little of it."""
_HIDING = 0.25
"""In tiles. So much tissue in one place could hide as many cells as make a place to check."""
_NEVER_SEEN = (TileState.UNREADABLE, TileState.UNSCANNED)
"""Their amount of tissue is unknown, and a new copy or scan mends them, so they always matter."""


@dataclass(frozen=True, eq=False)
class Gap:
    """All the tissue that was left out for one reason."""

    state: TileState
    tiles: int
    places: list[Place]
    """The largest first."""
    matters: bool
    """Whether the figures cannot be used."""
    could_hide_tumour: bool
    """Whether the slide cannot be called free of tumour."""


def find_gaps(slide: ScoredSlide, roi: Roi | None, tissue: Tissue | None, found: Findings | None) -> Iterator[Gap]:
    """`tissue` and `found` are None for a model without cellularity, whose figures are the classes' shares."""
    unanswered = ~overridden_whole(roi) if roi else np.ones(len(slide.grid), bool)
    masks = {state: slide.states == state for state in UNSCORED_TISSUE}
    masks[TileState.UNSCANNED][list(slide.arrival.cut_short)] = True
    masks[TileState.INK] = inked_tissue(slide).ravel()
    masks = {state: mask & unanswered for state, mask in masks.items() if (mask & unanswered).any()}
    # A stroke hides how much tissue lies under it.
    is_under_a_stroke = (slide.states == TileState.INK) & (slide.tissue_shares < 1 / 8)
    shares = np.where(is_under_a_stroke, 1, slide.tissue_shares)
    lost = shares * np.any([mask for state, mask in masks.items() if state not in _NEVER_SEEN], axis=0)
    loss_matters = bool(lost.any()) and _matters(slide, roi, lost, tissue, found)
    for state, mask in masks.items():
        yield _gap(slide, state, mask, shares, loss_matters or state in _NEVER_SEEN)


def blur_that_may_matter(grid: TileGrid, states: NDArray[np.uint8], shares: Floats, roi: Roi | None) -> Mask:
    """Before the model has answered, so that the tumour may lie anywhere. `shares` has each tile's share of tissue.

    That is all the blur if it could move a mean too far, and else the patches of it, with the tiles near them.
    Lone tiles are let pass, since a sound slide has some. They can still matter to a bed of few tiles.
    """
    tissue_tiles = shares * tile_areas_px(grid, roi) / math.prod(grid.tile_px)
    is_blurred = (states == TileState.BLURRED) & (tissue_tiles > 0)
    lost = tissue_tiles * is_blurred
    if 100 * _share_lost(lost, tissue_tiles * (states == TileState.TISSUE), np.ones(len(grid))) > MOST_POINTS:
        return np.asarray(is_blurred)
    patches = label(is_blurred.reshape(grid.rows, -1), diagonal=True).ravel()
    return np.asarray(is_blurred & grid.grown((np.bincount(patches, lost) > _LONE_TILES)[patches], 2))


def _gap(slide: ScoredSlide, state: TileState, mask: Mask, shares: Floats, matters: bool) -> Gap:
    """`shares` has how much of each tile is tissue."""
    grid = slide.grid
    numbers = label(mask.reshape(grid.rows, -1), diagonal=True)
    tissue_tiles = np.bincount(numbers.ravel(), mask * shares * grid.areas_px() / math.prod(grid.tile_px))
    return Gap(state, int(mask.sum()), places(numbers, grid), matters, matters or bool(tissue_tiles.max() >= _HIDING))


def _matters(slide: ScoredSlide, roi: Roi | None, lost: Floats, tissue: Tissue | None, found: Findings | None) -> bool:
    """`lost` is the share of each tile that is tissue, and was left out."""
    areas = tile_areas_px(slide.grid, roi)
    lost_share = _share_lost(lost, slide.tissue_shares * (slide.states == TileState.TISSUE), areas)
    if tissue is None:
        return 100 * lost_share > MOST_POINTS
    mean = tissue.mean_of_all(roi).percent or 0
    filled = _filled(tissue, lost.reshape(tissue.solid.shape), slide.states == TileState.INK)
    if _moves_too_far(mean, filled.mean_of_all(roi).percent or 0, lost_share):
        return True
    return found is not None and _changes_the_bed(tissue, lost, found.bed, find_tumour(filled, roi).bed)


def _changes_the_bed(tissue: Tissue, lost: Floats, bed: TumourBed | None, fullest: TumourBed | None) -> bool:
    if bed is None or fullest is None:
        return fullest is not None
    tile_mm = tissue.grid.tile_px[0] * tissue.mpp[0] / 1e3
    if not np.allclose(fullest.diameters_mm, bed.diameters_mm, rtol=MOST_STRETCH, atol=2 * tile_mm):
        return True
    lost_share = _share_lost(lost, tissue.counted_shares.ravel(), tissue.areas_mm2 * bed.shares)
    return _moves_too_far(bed.mean_cellularity or 0, fullest.mean_cellularity or 0, lost_share)


def _moves_too_far(mean: float, fullest_mean: float, lost_share: float) -> bool:
    """At the other extreme, the lost tissue holds no tumour."""
    return lost_share > MOST_LOST or max(abs(fullest_mean - mean), mean * lost_share) > MOST_POINTS


def _share_lost(lost: Floats, kept: Floats | Map, areas: Map) -> float:
    return float(lost @ areas) / float((lost + kept) @ areas or 1)


def _filled(tissue: Tissue, lost: Floats, is_ink: Mask) -> Tissue:
    """With the lost tissue as cellular as it plausibly is: as the fullest tile beside it, or all tumour.

    A pen follows the tumour's edge, so a stroke is never taken for all tumour.
    """
    patches = label(lost > 0, diagonal=True).ravel()
    around, _ = tissue.grid.neighbourhoods(np.flatnonzero(patches))
    densities = np.minimum(100, tissue.cellularity / np.maximum(tissue.counted_shares, 0.5)).ravel()
    fullest = np.zeros(len(patches))
    fullest[patches > 0] = densities[around].max(axis=1)
    is_large = np.bincount(patches, lost.ravel() * tissue.areas_mm2 * ~is_ink) >= _LARGE_PATCH_MM2
    percents = lost * np.where(is_large[patches], 100, fullest).reshape(lost.shape)
    evidence = percents if tissue.rule is BY_CELLULARITY else percents >= BY_CELLULARITY.seed
    own = tissue.uncorrected and replace(tissue.uncorrected, cellularity=tissue.uncorrected.cellularity + percents)
    return replace(
        tissue,
        hidden=tissue.hidden & (lost == 0),
        evidence=tissue.evidence + evidence,
        cellularity=tissue.cellularity + percents,
        section_shares=None if tissue.section_shares is None else np.maximum(tissue.section_shares, lost),
        uncorrected=own,
    )
