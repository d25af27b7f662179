"""What a rescan would mend in one model's result, by the tile check alone."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.measurements import tile_areas_px
from dbx_edge.runtime.results import ScoringRun
from dbx_edge.runtime.slides import TileState, is_another_stain, label
from dbx_edge.runtime.stream.checked_tiles import CheckedTiles
from dbx_edge.runtime.stream.verdict import Flaw


def find_flaws(run: ScoringRun, checked: CheckedTiles, cut_short: Sequence[int], overhang: float) -> Iterator[Flaw]:
    """`cut_short` and `overhang` are as in `Arrival`."""
    grid = checked.grid
    if is_another_stain(checked.hues):
        return
    try:
        run.collector.check(run.name)
    except SlideError:
        yield Flaw("illumination", grid, np.ones(len(grid), bool))
        return
    if overhang > 0.1:
        yield Flaw("pixels_outside", grid, np.ones(len(grid), bool))
        return
    unscanned = checked.unscanned()
    unscanned[list(cut_short)] = True
    unscanned &= tile_areas_px(grid, run.roi) > 0
    # Tissue seldom ends in line with the place where it was cut.
    yield Flaw("unscanned", grid, unscanned | (grid.grown(unscanned) & ~checked.has_come))
    yield Flaw("blurred", grid, _blur(run, checked))


def _blur(run: ScoringRun, checked: CheckedTiles) -> Mask:
    grid = checked.grid
    tissue = checked.tissue_shares * tile_areas_px(grid, run.roi) / math.prod(grid.tile_px)
    blurred = (checked.states == TileState.BLURRED) & (tissue > 0)
    if tissue[blurred].sum() > 0.03 * tissue[blurred | (checked.states == TileState.TISSUE)].sum():
        return np.asarray(blurred)
    patches = label(blurred.reshape(grid.rows, -1), diagonal=True).ravel()
    return np.asarray(blurred & grid.grown((np.bincount(patches, tissue * blurred) > 3)[patches], 2))
