import numpy as np
import pytest
from PIL import Image

from dbx_edge.runtime.scoring.overview import Overview
from dbx_edge.runtime.slides import GLASS, Tile, TileGrid, TileState, averaged


def tile_of(index, pixels, has_view=True):
    return Tile(index, TileState.TISSUE, pixels, view=averaged(pixels, 64) if has_view else None)


def cell_of(overview, grid, index):
    side = overview.pixels.shape[1] // grid.columns
    row, column = divmod(index, grid.columns)
    return overview.pixels[row * side : (row + 1) * side, column * side : (column + 1) * side]


@pytest.mark.parametrize("columns", [20, 70, 117])
def test_each_cell_shows_its_own_tile_in_whatever_order_they_come(columns):
    grid = TileGrid((256 * columns, 512), (256, 256))
    blotches = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), np.uint8)
    pictures = [Image.fromarray(own).resize((192, 192), Image.Resampling.BICUBIC) for own in blotches]
    tiles = [tile_of(index, np.asarray(picture)) for index, picture in enumerate(pictures)]
    forwards = Overview(grid)
    backwards = Overview(grid)
    for first, last in zip(tiles, reversed(tiles), strict=True):
        forwards.paint(first)
        backwards.paint(last)
    assert (forwards.pixels == backwards.pixels).all()
    for index, picture in enumerate(pictures):
        cell = cell_of(forwards, grid, index)
        expected = np.asarray(picture.resize(cell.shape[:2], Image.Resampling.BOX), int)
        assert np.abs(cell - expected).mean() < 3


def test_the_later_of_two_paintings_holds_and_glass_lies_beyond_the_edge():
    grid = TileGrid((256 * 99 + 128, 256), (256, 256))
    dark, light = (np.full((192, 192, 3), grey, np.uint8) for grey in (40, 140))
    overview = Overview(grid)
    for tile in (tile_of(0, dark), tile_of(0, light, has_view=False), tile_of(99, dark, False), tile_of(99, light)):
        overview.paint(tile)
    assert (cell_of(overview, grid, 0) == 140).all()
    assert (cell_of(overview, grid, 99)[:, :10] == 140).all()
    assert (cell_of(overview, grid, 99)[:, 10:] == GLASS).all()
