"""Parts a slide's tissue into pieces. Open glass as wide as a tile parts two, wherever the tiles fall."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Indices, Mask
from dbx_edge.runtime.slides.components import label
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.network import BLOCKS

_STEPS = ((0, 1), (1, 0), (1, -1), (1, 1))
"""In rows and columns, from a tile to each neighbour that comes after it. The corners come last."""
_FARTHEST_BLOCKS = BLOCKS + 0.5
"""Between the middles of two blocks of one piece. A narrower gap is a crack, a cleft or a fat cell."""


def tissue_links(grid: TileGrid, blocks: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """For each tile, a bit for each later neighbour whose tissue is near its own. `blocks` are `TissueFound`'s."""
    padded = np.pad(blocks.reshape(grid.rows, grid.columns), 1)
    tiles = np.flatnonzero(blocks)
    row, column = np.divmod(tiles, grid.columns)
    rows_of_blocks = blocks[tiles].astype("<u8").view(np.uint8).reshape(-1, BLOCKS)
    links = np.zeros(len(grid), np.uint8)
    for bit, (down, across) in enumerate(_STEPS):
        reached = np.bitwise_or.reduce(_reach(down, across)[np.arange(BLOCKS), rows_of_blocks], axis=1)
        is_near = reached & padded[row + 1 + down, column + 1 + across] > 0
        links[tiles[is_near]] |= 1 << bit
    return links


def number_pieces(solid: Mask, links: NDArray[np.uint8] | None) -> Indices:
    """For each tile, the number of its piece, or 0 for open glass. What a piece encloses belongs to it.

    Without `links`, all tiles that touch are linked.
    """
    rows, columns = solid.shape
    padded = np.pad(solid, 1)
    # Between each two tiles lies a place for their link.
    mesh = np.zeros((2 * rows + 4, 2 * columns + 4), bool)

    def at(down: int, across: int) -> Mask:
        return mesh[2 + down :: 2, 2 + across :: 2][:rows, :columns]

    at(0, 0)[:] = solid
    for bit, (down, across) in enumerate(_STEPS):
        is_linked = solid & padded[1 + down :, 1 + across :][:rows, :columns]
        if links is not None:
            is_linked &= links.reshape(rows, columns) >> bit & 1 > 0
        if down and across:
            # A corner touches four tiles, so it is used only where there is no way round by their sides.
            is_linked &= ~(at(0, across) & at(1, 2 * across) | at(1, 0) & at(2, across))
        at(down, across)[is_linked] = True
    blank = label(~mesh, diagonal=False)
    return label(blank != blank[0, 0], diagonal=True)[2:-2:2, 2:-2:2].ravel()


@cache
def _reach(down: int, across: int) -> NDArray[np.uint64]:
    """For each row of a tile's blocks and each pattern of tissue in it, the neighbour's blocks that are near."""
    y, x = np.divmod(np.arange(BLOCKS**2), BLOCKS)
    is_near = np.hypot(y + down * BLOCKS - y[:, None], x + across * BLOCKS - x[:, None]) <= _FARTHEST_BLOCKS
    by_block = np.packbits(is_near, axis=1, bitorder="little").view("<u8").reshape(BLOCKS, 1, BLOCKS)
    patterns = np.unpackbits(np.arange(2**BLOCKS, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.asarray(np.bitwise_or.reduce(by_block * patterns, axis=2), np.uint64)
