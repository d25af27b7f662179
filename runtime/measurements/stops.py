"""What most deserves a look on a slide, in the order in which to see it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from dbx_edge.runtime.measurements.bed import Findings, find_tumour, tiles_of
from dbx_edge.runtime.measurements.doubt import LARGEST_PLACE_TILES, Reason, patches_outside, places_to_check
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.slide import Measurements
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import Place, TileGrid, places_of

_HOT_SPOTS = 5
_OUTLYING_FOCI = 10
_ON_THE_EDGE = 12
_PATCHES = 10
"""Of each kind of tissue that was left out, and of tumour outside the outline."""
_MOST_SUSPECT = 2000
_MOST_PICTURES = 200
_APART_TILES = 3
_TITLES = {
    "deposit": "a possible deposit",
    "speck": "a speck",
    "doubtful": "doubtful epithelium",
    "outside": "tumour outside the outline",
    "left_out": "tissue that was left out",
}


class Stop(NamedTuple):
    kind: Reason | Literal["focus", "tile"]
    title: str
    place: Place
    tile: int
    """The one that shows best what it is."""
    is_to_check: bool = False


def find_stops(slide: ScoredSlide, measured: Measurements) -> list[Stop]:
    """The places to check come first."""
    percents = np.zeros(len(slide.grid))
    if slide.cellularity is not None:
        percents[list(slide.scored)] = slide.cellularity

    def stop(kind: Reason | Literal["focus"], place: Place, title: str = "", tile: int | None = None) -> Stop:
        return Stop(kind, title or _TITLES[kind], place, _fullest(place.indices, percents) if tile is None else tile)

    to_check = measured.to_check[:_MOST_SUSPECT]
    stops = [stop(place.reason, place, tile=place.tile)._replace(is_to_check=True) for place in to_check]
    listed = {(place.reason, place.box_px) for place in to_check}
    found = measured.findings
    if found:
        stops += _hot_spots(slide.grid, percents, found) if measured.finding == "tumour" else ()
        stops += (stop("focus", _place(tiles, slide.grid), title) for title, tiles in _foci(slide.grid, found))
        outside = patches_outside(slide.grid, slide.outline.tumour_outside)[:_PATCHES]
        stops += (stop("outside", place) for place in outside if ("outside", place.box_px) not in listed)
        stops += _along_the_edge(slide.grid, found.bed.outline_px) if found.bed else ()
    left_out = (place for gap in measured.gaps for place in gap.places[:_PATCHES])
    return [*stops, *(stop("left_out", place) for place in left_out if ("left_out", place.box_px) not in listed)]


def tiles_to_show(slide: ScoredSlide, roi: Roi | None) -> list[int]:
    """A tile of each hot spot, place to check and focus. In a node, or after a correction, any focus can be a stop."""
    if slide.cellularity is None or slide.grid.mpp is None:
        return []
    tissue = Tissue.of(slide, slide.grid.mpp, roi)
    percents = tissue.cellularity.ravel()
    found = find_tumour(tissue, roi)
    tiles = [stop.tile for stop in _hot_spots(slide.grid, percents, found)]
    tiles += (place.tile for place in places_to_check(tissue, found, found, (), ()) if place.tile is not None)
    tiles += (_fullest(own.tiles, percents) for own in sorted(found.invasive_regions, key=lambda own: -own.area_mm2))
    return list(dict.fromkeys(tiles))[:_MOST_PICTURES]


def _fullest(tiles: NDArray[np.int64], percents: NDArray[np.float64]) -> int:
    """Where none has tumour, one from the middle."""
    return int(tiles[percents[tiles].argmax() if percents[tiles].any() else len(tiles) // 2])


def _place(tiles: NDArray[np.int64], grid: TileGrid) -> Place:
    return places_of([tiles], grid)[0]


def _fits_a_view(tiles: NDArray[np.int64], grid: TileGrid) -> bool:
    return bool(np.ptp(np.divmod(tiles, grid.columns), axis=1).max() < LARGEST_PLACE_TILES)


def _foci(grid: TileGrid, found: Findings) -> Iterator[tuple[str, NDArray[np.int64]]]:
    """Those that make the model's beds. The farthest from the largest stretch a bed the most."""
    foci = [region for region in found.invasive_regions if not region.is_speck]
    if not (found.bed and found.bed.source == "model" and foci):
        return
    is_in_the_bed = found.bed.shares > 0
    of_the_bed = [focus for focus in foci if is_in_the_bed[focus.tiles].any()] or foci
    largest, *others = sorted(of_the_bed, key=lambda focus: -focus.area_mm2)
    others.sort(key=lambda focus: -largest.outline_px.distance(focus.outline_px))
    yield from (("an outlying focus", focus.tiles) for focus in others[:_OUTLYING_FOCI])
    elsewhere = [focus for focus in foci if not is_in_the_bed[focus.tiles].any()]
    for separate in found.separate_foci:
        own = [focus for focus in elsewhere if focus.outline_px.intersects(separate.outline_px)]
        if own:
            yield "a separate focus", tiles_of(own)
    # A small one is shown whole as a hot spot.
    if not _fits_a_view(largest.tiles, grid):
        yield "the largest focus", largest.tiles


def _hot_spots(grid: TileGrid, percents: NDArray[np.float64], found: Findings) -> Iterator[Stop]:
    """With all of its focus, if one view shows that."""
    left = percents.copy()
    for _ in range(_HOT_SPOTS):
        tile = int(left.argmax())
        if left[tile] < 5:
            return
        focus = next((region.tiles for region in found.regions if tile in region.tiles), None)
        shown = focus if focus is not None and _fits_a_view(focus, grid) else np.array([tile])
        yield Stop("focus" if shown is focus else "tile", "a hot spot", _place(shown, grid), tile)
        left[shown] = 0
        left[grid.grown(np.arange(len(grid)) == tile, _APART_TILES - 1)] = 0


def _along_the_edge(grid: TileGrid, outline_px: shapely.Geometry) -> Iterator[Stop]:
    edge = shapely.multilinestrings(shapely.get_rings(shapely.get_parts(outline_px)))
    count = int(np.clip(shapely.length(edge) / grid.tile_px[0] / _APART_TILES, 1, _ON_THE_EDGE))
    points = shapely.get_coordinates(shapely.line_interpolate_point(edge, np.arange(count) / count, normalized=True))
    for tile in dict.fromkeys(grid.tiles_at(points).tolist()):
        yield Stop("tile", "the bed's edge", _place(np.array([tile]), grid), tile)
