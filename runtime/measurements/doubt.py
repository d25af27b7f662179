"""What a slide holds, in one word, and the places that need a pathologist's look."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.kinds import LEAST_DOUBTFUL_MM2
from dbx_edge.runtime.measurements.areas import box_around, grid_shares, tile_areas_mm2
from dbx_edge.runtime.measurements.bed import Deposit, Findings
from dbx_edge.runtime.measurements.gaps import Gap
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, Map, number_regions
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.slides import Place, TileGrid, label, places, places_of, tiles_by_number

Finding: TypeAlias = Literal["tumour", "doubtful", "no_tumour"]
Reason: TypeAlias = Literal["deposit", "speck", "doubtful", "outside", "left_out"]

_REACH_TILES = 2
"""Patches that come within twice this of each other are one place, since one view shows both."""

LARGEST_PLACE_TILES = 12
"""A side. One key can mark a whole place as healthy, so a place must not be more than a person has seen."""


@dataclass(frozen=True)
class PlaceToCheck(Place):
    reason: Reason
    """A place with both specks and doubt is named for most of its tiles."""
    malignancy: float | None = None
    """The mean over its epithelium, if the model gives one."""
    expected_tumour_mm2: float | None = None
    """Its epithelium, weighted by malignancy. None for tissue that is in no figure."""
    tile: int | None = None
    """The grid's index of its most suspect tile."""


def places_to_check(
    tissue: Tissue,
    found: Findings,
    own: Findings,
    gaps: Sequence[Gap],
    tumour_outside: Sequence[int],
    blank_band_px: tuple[int, int, int, int] | None = None,
) -> list[PlaceToCheck]:
    """The most suspect first. Where no tumour was found, all else follows that keeps the slide from being cleared.

    `own` is what the model found before any score was corrected.
    """
    unoutlined = [deposit for deposit in found.deposits if deposit.source == "model"]
    suspect = [_deposit_to_check(deposit, found, tissue.grid) for deposit in unoutlined]
    suspect += sorted(_suspect_places(tissue, found, own), key=lambda place: -(place.expected_tumour_mm2 or 0))
    if _has_tumour(found):
        return suspect
    suspect += [PlaceToCheck(**vars(place), reason="outside") for place in patches_outside(tissue.grid, tumour_outside)]
    left_out = [place for gap in gaps for place in gap.places if gap.could_hide_tumour]
    if blank_band_px:
        left_out += _tiles_in(blank_band_px, tissue.grid)
    return [*suspect, *(PlaceToCheck(**vars(place), reason="left_out") for place in left_out)]


def _tiles_in(box_px: tuple[int, int, int, int], grid: TileGrid) -> list[Place]:
    offsets = grid.boxes(range(len(grid)))[:, :2] - box_px[:2]
    return places_of([np.flatnonzero(((offsets >= 0) & (offsets < box_px[2:])).all(axis=1))], grid)


def patches_outside(grid: TileGrid, tumour_outside: Sequence[int]) -> list[Place]:
    is_outside = np.zeros(len(grid), bool)
    is_outside[list(tumour_outside)] = True
    return places(label(is_outside.reshape(grid.rows, -1), diagonal=True), grid)


def finding_of(found: Findings, to_check: Sequence[PlaceToCheck]) -> Finding:
    if _has_tumour(found):
        return "tumour"
    return "doubtful" if to_check else "no_tumour"


def patches_of_doubt(grid: TileGrid, mpp: tuple[float, float], doubtful: Map) -> NDArray[np.bool_]:
    """The tiles of those that are large enough to check. They grow as regions of tumour do."""
    numbers = number_regions(doubtful, BY_CELLULARITY)
    areas_mm2 = tile_areas_mm2(grid, mpp) * doubtful.ravel() / 100
    return np.asarray((np.bincount(numbers, areas_mm2) >= LEAST_DOUBTFUL_MM2)[numbers] & (numbers > 0))


def _deposit_to_check(deposit: Deposit, found: Findings, grid: TileGrid) -> PlaceToCheck:
    """With the tiles of its own region, since its outline is convex and may take in a neighbour."""
    shares = grid_shares(deposit.outline_px, grid)
    region = max(found.regions, key=lambda region: shares[region.tiles].sum())
    return PlaceToCheck(int(np.count_nonzero(shares)), box_around(deposit.outline_px), "deposit", indices=region.tiles)


def _has_tumour(found: Findings) -> bool:
    return bool(found.regions or found.deposits or found.separate_tumours)


def _suspect_places(tissue: Tissue, found: Findings, own: Findings) -> Iterator[PlaceToCheck]:
    """They are cut as they were before any mark, so that settling one does not split or join the others."""
    grid = tissue.grid
    is_speck = _speck_tiles(grid, found)
    is_suspect = is_speck | _doubtful_tiles(tissue, tissue.doubtful, found)
    was_suspect = _speck_tiles(grid, own) | _doubtful_tiles(tissue, tissue.whole_doubt, own)
    views = [tiles[is_suspect[tiles]] for tiles in _views(was_suspect, grid) if is_suspect[tiles].any()]
    views += _views(is_suspect & ~was_suspect, grid)
    percents = tissue.cellularity if tissue.doubtful is None else np.maximum(tissue.cellularity, tissue.doubtful)
    epithelium_mm2 = percents.ravel() / 100 * tissue.areas_mm2
    expected_mm2 = epithelium_mm2 if tissue.malignancy is None else epithelium_mm2 * tissue.malignancy.ravel()
    for tiles, place in zip(views, places_of(views, grid), strict=True):
        tumour_mm2 = float(expected_mm2[tiles].sum())
        yield PlaceToCheck(
            **vars(place),
            reason="speck" if is_speck[tiles].mean() >= 0.5 else "doubtful",
            malignancy=None if tissue.malignancy is None else tumour_mm2 / float(epithelium_mm2[tiles].sum() or 1),
            expected_tumour_mm2=tumour_mm2,
            tile=int(tiles[expected_mm2[tiles].argmax()]),
        )


def _speck_tiles(grid: TileGrid, found: Findings) -> NDArray[np.bool_]:
    is_speck = np.zeros(len(grid), bool)
    has_invasive_tumour = not all(region.is_speck for region in found.invasive_regions)
    for speck in found.specks + (() if has_invasive_tumour else found.specks_in_drawn_bed):
        is_speck[speck.tiles] = True
    return is_speck


def _views(is_suspect: NDArray[np.bool_], grid: TileGrid) -> list[NDArray[np.int64]]:
    numbers = label(grid.grown(is_suspect, _REACH_TILES).reshape(grid.rows, -1), diagonal=True).ravel() * is_suspect
    return [view for tiles in tiles_by_number(numbers) for view in _in_views(tiles, grid)]


def _in_views(tiles: NDArray[np.int64], grid: TileGrid) -> list[NDArray[np.int64]]:
    """Some tiles, cut along an even lattice into parts that are each small enough to look at."""
    positions = np.column_stack(np.divmod(tiles, grid.columns))
    positions -= positions.min(axis=0)
    spans = positions.max(axis=0) + 1
    counts = -(-spans // LARGEST_PLACE_TILES)
    parts = (positions * counts // spans) @ (counts[1], 1)
    return [tiles[parts == part] for part in np.unique(parts)]


def _doubtful_tiles(tissue: Tissue, doubtful: Map | None, found: Findings) -> NDArray[np.bool_]:
    """Inside the model's own bed, doubt counts by the best estimate and needs no look of its own."""
    if doubtful is None:
        return np.zeros(len(tissue.grid), bool)
    if found.bed and found.bed.source == "model":
        doubtful = doubtful * (found.bed.shares < 0.5).reshape(doubtful.shape)
    return patches_of_doubt(tissue.grid, tissue.mpp, doubtful)
