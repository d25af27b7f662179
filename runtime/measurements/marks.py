"""The areas that one key or click marks. They follow the model's own tiles and cells, whatever has been corrected."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.kinds import BENIGN
from dbx_edge.runtime.measurements.areas import joined
from dbx_edge.runtime.measurements.bed import outlines_of
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, outline_tiles
from dbx_edge.runtime.measurements.tissue import UNSCORED_TISSUE, Tissue
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import TileState, label, tiles_by_number

_FEWEST_CELLS = 3
"""In a tile of a benign gland. So many cover the share of a tile at which a focus grows."""


class Marks:
    """Tiles are given by their indices in the grid."""

    def __init__(self, scores: ScoredSlide) -> None:
        self._scores = scores
        self._grid = scores.grid

    def outline(self, tiles: Sequence[int]) -> BaseGeometry:
        return outline_tiles(self._grid, np.flatnonzero(self._mask(tiles)))

    def patch_at(self, tile: int) -> tuple[str, list[int]] | None:
        """The name and the tiles of the focus, gland or left-out tissue that a tile is a part of."""
        is_chosen = self._mask([tile])
        for name, is_of_kind in self._kinds:
            if is_of_kind[tile]:
                numbers = self._numbered(is_of_kind)
                return name, np.flatnonzero(numbers == numbers[is_chosen]).tolist()
        return None

    def percent_as_tumour(self, tiles: Sequence[int]) -> int:
        """Their cellularity if the epithelium that is in doubt is carcinoma. It is never 0, which would say healthy."""
        is_chosen = self._mask(tiles)
        tissue = self._as_tumour(is_chosen)
        counted_mm2 = (tissue.areas_mm2 * tissue.counted_shares.ravel())[is_chosen]
        # A classifier's percentage is of a tile's tissue, and a map's is of the whole tile.
        weights = tissue.areas_mm2[is_chosen] if tissue.rule is BY_CELLULARITY else counted_mm2
        percent = float(tissue.cellularity.ravel()[is_chosen] @ weights) / float(counted_mm2.sum() or 1)
        return min(100, max(1, round(percent)))

    def deposit(self, tiles: Sequence[int]) -> BaseGeometry:
        """Each patch is outlined as the model outlines a deposit, since whole tiles would overstate its size."""
        is_chosen = self._mask(tiles)
        tissue = self._as_tumour(is_chosen)
        hulls = outlines_of(tissue, tiles_by_number(self._numbered(is_chosen)))
        # Nothing says where in these the tumour lies.
        without_cells = np.setdiff1d(np.flatnonzero(is_chosen), tissue.tiles_of_cells)
        return joined([*hulls, outline_tiles(self._grid, without_cells) if len(without_cells) else shapely.Polygon()])

    def _mask(self, tiles: Sequence[int]) -> NDArray[np.bool_]:
        if not all(0 <= tile < len(self._grid) for tile in tiles):
            raise InputError("There is no such tile.")
        mask = np.zeros(len(self._grid), bool)
        mask[list(tiles)] = True
        return mask

    def _numbered(self, mask: NDArray[np.bool_]) -> NDArray[np.int64]:
        return label(mask.reshape(self._grid.rows, -1), diagonal=True).ravel()

    def _as_tumour(self, is_chosen: NDArray[np.bool_]) -> Tissue:
        if self._tissue is None:
            raise InputError("This model knows no tumour.")
        return self._tissue.with_doubt_as_tumour(is_chosen)

    @cached_property
    def _tissue(self) -> Tissue | None:
        scores = self._scores
        return None if scores.cellularity is None or scores.grid.mpp is None else Tissue.of(scores, scores.grid.mpp)

    @cached_property
    def _kinds(self) -> list[tuple[str, NDArray[np.bool_]]]:
        """No tile is of two, so a focus does not take in the gland beside it."""
        scores = self._scores
        kinds = [("tissue that was left out", scores.states == state) for state in (*UNSCORED_TISSUE, TileState.INK)]
        tissue = self._tissue
        if tissue is None:
            return kinds
        is_taken = tissue.evidence.ravel() >= tissue.rule.growth
        kinds.append(("a focus", is_taken))
        if tissue.doubtful is not None:
            is_doubtful = (tissue.doubtful.ravel() >= BY_CELLULARITY.growth) & ~is_taken
            kinds.append(("doubtful epithelium", is_doubtful))
            is_taken = is_taken | is_doubtful
        if scores.cells is not None and scores.kinds.knows_tumour_cells:
            tiles = scores.tiles_of_cells[scores.cells["class"] == BENIGN]
            kinds.append(("a gland", (np.bincount(tiles, minlength=len(self._grid)) >= _FEWEST_CELLS) & ~is_taken))
        return kinds
