"""What the tile check has found in a scan, which is known long before the model's answers."""

import copy
from collections.abc import Iterable

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.slides import SIDES, Blanks, Hues, Planned, Tile, TileGrid, TileState, blurred_at_seams


class CheckedTiles:
    """Each array has a row for each tile of the grid. For one thread at a time."""

    def __init__(self, grid: TileGrid, is_wanted: Mask, planned: Planned | None) -> None:
        self.grid = grid
        self.states = np.where(is_wanted, TileState.GLASS, TileState.OUTSIDE).astype(np.uint8)
        self.tissue_shares = np.zeros(len(grid), np.float32)
        self.hues = np.zeros((len(grid), len(Hues._fields)), np.float32)
        self.has_come = np.zeros(len(grid), bool)
        self._sides = np.zeros(len(grid), np.uint8)
        self._soft_sides = np.zeros(len(grid), np.uint8)
        self._blanks = Blanks(grid)
        self._planned = planned
        self._known_blanks = np.zeros(len(grid), bool)

    def add(self, tile: Tile) -> None:
        """Of a tile that is added twice, the later pixels hold."""
        self.states[tile.index] = tile.state
        self.tissue_shares[tile.index] = tile.tissue_share
        self.hues[tile.index] = tile.hues
        self.has_come[tile.index] = True
        self._sides[tile.index] = tile.sides * (tile.state not in (TileState.GLASS, TileState.INK))
        self._soft_sides[tile.index] = tile.soft_sides
        self._blanks.add(tile.index, tile.crossings)

    def with_tiles(self, tiles: Iterable[Tile]) -> "CheckedTiles":
        """A copy, as if these were the last."""
        checked = copy.deepcopy(self)
        for tile in tiles:
            checked.add(tile)
        checked.states[blurred_at_seams(self.grid, checked._soft_sides)] = TileState.BLURRED
        return checked

    def blanked(self) -> Mask:
        """The tiles in which a dropped frame may hide tissue."""
        known = Planned(self._known_blanks, self._known_blanks) if self._known_blanks.any() else None
        return self._blanks.dropped(self.tissue_shares, self._planned or known)

    def remember_blanks(self, tiles: Mask) -> None:
        """They stand in for a plan, so that a blank stays a fault when the part that showed it has been mended."""
        self._known_blanks = self._known_blanks | tiles

    def unscanned(self) -> Mask:
        """Of the tiles that never came, those that tissue runs up to, and those in line beyond them."""
        shape = (self.grid.rows, self.grid.columns)
        open_ground = (~self.has_come & (self.states == TileState.GLASS)).reshape(shape)
        unscanned = np.zeros(shape, bool)
        for side, (across, down) in enumerate(SIDES):
            is_cut = (self._sides >> side & 1).reshape(shape) > 0
            # Turned so that this side faces down the rows.
            turn = np.s_[:: across or down]
            cut, blank, marked = ((held.T if across else held)[turn] for held in (is_cut, open_ground, unscanned))
            reached = np.zeros(cut.shape[1], bool)
            for row in range(1, len(cut)):
                reached = (reached | cut[row - 1]) & blank[row]
                marked[row] |= reached
        return unscanned.ravel()
