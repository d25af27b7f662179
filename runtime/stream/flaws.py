"""What a rescan would mend in one model's result."""

from collections.abc import Iterator, Sequence

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.measurements import MOST_OVERHANG, blur_that_may_matter, tile_areas_px
from dbx_edge.runtime.slides import TileState, is_another_stain
from dbx_edge.runtime.stream.checked_tiles import CheckedTiles
from dbx_edge.runtime.stream.feed import Feed
from dbx_edge.runtime.stream.verdict import Flaw

_UNSEEN_REACH = 3
"""In tiles."""
_CATCH_UP_SECONDS = 0.2
_MOST_TILES_BEHIND = 500
"""Enough for a model that keeps pace to finish the last strip."""
_MOST_TILES_TO_MEASURE = 50_000
"""A larger grid's bed would take too much of the verdict's second."""


def find_flaws(feed: Feed, checked: CheckedTiles, cut_short: Sequence[int], overhang: float) -> Iterator[Flaw]:
    """`checked` has the incomplete tiles too. `cut_short` and `overhang` are as in `Arrival`."""
    run = feed.run
    grid = checked.grid
    if is_another_stain(checked.hues):
        return
    try:
        run.collector.check(run.name)
    except SlideError:
        yield Flaw("illumination", grid, np.ones(len(grid), bool))
        return
    if overhang > MOST_OVERHANG:
        yield Flaw("pixels_outside", grid, np.ones(len(grid), bool))
        return
    blanked = checked.blanked()
    feed.checked.remember_blanks(blanked)
    unscanned = checked.unscanned() | blanked
    unscanned[list(cut_short)] = True
    unscanned &= tile_areas_px(grid, run.roi) > 0
    # Tissue seldom ends in line with the place where it was cut.
    yield Flaw("unscanned", grid, unscanned | (grid.grown(unscanned, _UNSEEN_REACH) & ~checked.has_come))
    blurred = _blur(feed, checked, is_whole=not unscanned.any())
    # Blur seldom ends at a tile's edge, and a tile that is sharp in one part has passed.
    yield Flaw("blurred", grid, blurred | (grid.grown(blurred) & (checked.tissue_shares > 0)))


def planned_flaw(feed: Feed, unmet: Mask) -> Flaw:
    """`unmet` marks the tiles that lack planned pixels."""
    grid = feed.checked.grid
    return Flaw("unscanned", grid, unmet & (tile_areas_px(grid, feed.run.roi) > 0))


def _blur(feed: Feed, checked: CheckedTiles, is_whole: bool) -> Mask:
    """A little blur matters only if it touches the tumour. If the model has kept pace, that is known."""
    grid = checked.grid
    is_blurred = np.asarray((checked.states == TileState.BLURRED) & (tile_areas_px(grid, feed.run.roi) > 0))
    suspect = blur_that_may_matter(grid, checked.states, checked.tissue_shares, feed.run.roi)
    has_all_tissue = is_whole and not checked.tissue_shares[~feed.checked.has_come].any()
    can_be_known = is_blurred.any() and has_all_tissue and len(grid) <= _MOST_TILES_TO_MEASURE
    may_catch_up = feed.run.is_essential and feed.waiting <= _MOST_TILES_BEHIND
    matters = feed.blur_matters(_CATCH_UP_SECONDS if may_catch_up else 0) if can_be_known else None
    if matters is None or (matters and suspect.any()):
        return suspect
    return np.asarray(is_blurred & matters)
