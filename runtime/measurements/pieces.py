"""The figures of each separate piece of tissue, such as a core of a biopsy or of a tissue microarray."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.measurements.bed import TumourBed
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import Tissue, pieces_of, tile_areas_px
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import Place, places_of, tiles_by_number

_SMALLEST_TILES = 2
"""Less tissue than this is a crumb, and gets no row unless it holds a bed."""


@dataclass(frozen=True, eq=False)
class Piece:
    place: Place
    scored_tiles: int
    area_mm2: float
    class_fractions: list[float]
    mean_cellularity: float | None
    doubtful_mm2: float | None
    bed: TumourBed | None


def measure_pieces(
    slide: ScoredSlide,
    roi: Roi | None,
    tissue: Tissue | None,
    class_shares: NDArray[np.float64],
    beds: Sequence[TumourBed],
) -> list[Piece]:
    """Row by row, as one reads. `class_shares` has a row for each scored tile."""
    grid = slide.grid
    if grid.mpp is None:
        return []
    numbers = tissue.pieces if tissue else pieces_of(slide)
    areas_mm2 = tile_areas_px(grid, roi) * grid.mpp[0] * grid.mpp[1] / 1e6
    tissue_mm2 = areas_mm2 * (numbers > 0 if slide.section_shares is None else slide.section_shares)
    by_class = np.zeros((len(grid), class_shares.shape[1]))
    by_class[list(slide.scored)] = class_shares * areas_mm2[list(slide.scored), None]
    mean = tissue.mean_of_all(roi) if tissue else None
    bed_on = {int(np.bincount(numbers, bed.shares * (numbers > 0)).argmax()): bed for bed in beds}
    least_mm2 = _SMALLEST_TILES * grid.tile_px[0] * grid.tile_px[1] * grid.mpp[0] * grid.mpp[1] / 1e6
    groups = tiles_by_number(numbers)
    pieces = []
    for tiles, place in zip(groups, places_of(groups, grid), strict=True):
        bed = bed_on.get(int(numbers[tiles[0]]))
        scored_mm2 = by_class[tiles].sum()
        if not scored_mm2 or (tissue_mm2[tiles].sum() < least_mm2 and bed is None and len(groups) > 1):
            continue
        doubtful = None if tissue is None or tissue.doubtful is None else tissue.doubtful.ravel()[tiles]
        piece = Piece(
            place=place,
            scored_tiles=int(np.count_nonzero(by_class[tiles].any(axis=1))),
            area_mm2=float(tissue_mm2[tiles].sum()),
            class_fractions=(by_class[tiles].sum(axis=0) / scored_mm2).tolist(),
            mean_cellularity=mean.of_tiles(tiles) if mean else None,
            doubtful_mm2=None if doubtful is None else float(doubtful @ areas_mm2[tiles]) / 100,
            bed=bed,
        )
        pieces.append(piece)
    return _in_reading_order(pieces)


def _in_reading_order(pieces: list[Piece]) -> list[Piece]:
    """A piece is in a row if its middle lies above the bottom of that row's first."""
    rows: list[list[Piece]] = []
    bottom = -1
    for piece in sorted(pieces, key=lambda own: own.place.box_px[1]):
        _, top, _, height = piece.place.box_px
        if top + height / 2 > bottom:
            rows.append([])
            bottom = top + height
        rows[-1].append(piece)
    return [piece for row in rows for piece in sorted(row, key=lambda own: own.place.box_px[0])]
