"""Open glass as wide as a tile parts two pieces of tissue, wherever the tiles fall."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from dbx_edge.runtime.measurements.bed import find_tumour
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.slides import TileGrid, number_pieces, tissue_links

GRID = TileGrid((16 * 256, 16 * 256), (256, 256))
Y, X = np.mgrid[:128, :128]


def beds_of(blocks):
    """Of a slide whose blocks of tissue are all tumour."""
    by_tile = blocks.reshape(16, 8, 16, 8).swapaxes(1, 2).reshape(256, 64)
    links = tissue_links(GRID, np.packbits(by_tile, axis=1, bitorder="little").view("<u8")[:, 0])
    solid = by_tile.any(axis=1).reshape(16, 16)
    percents = 60.0 * solid
    found = find_tumour(Tissue(GRID, (0.5, 0.5), solid, percents < 0, percents, percents, BY_CELLULARITY, links=links))
    return [found.bed, *found.separate_foci]


@pytest.mark.parametrize("shift", range(8))
def test_four_close_cores_have_a_bed_each_and_do_not_enclose_the_glass_between_them(shift):
    cores = [np.hypot(X - x - shift, Y - y - 3 * shift % 8) < 20 for x in (30, 80) for y in (30, 80)]
    assert [bed.diameters_mm[0] < 1 for bed in beds_of(np.any(cores, axis=0))] == [True] * 4


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 135])
@pytest.mark.parametrize(("width", "beds"), [(7, 1), (11, 2)])
def test_a_crack_right_through_a_section_parts_it_only_if_it_is_wider_than_a_tile(degrees, width, beds):
    across = (X - 64) * np.cos(np.radians(degrees)) + (Y - 64) * np.sin(np.radians(degrees))
    for start in np.arange(0.25, 8, 2):
        is_crack = (start < across) & (across < start + width)
        assert len(beds_of((np.hypot(X - 64, Y - 64) < 50) & ~is_crack)) == beds


def test_a_wide_cleft_a_band_of_fat_and_an_island_in_a_lake_leave_one_bed():
    disc = np.hypot(X - 64, Y - 64) < 55
    is_membrane = (X % 6 == 0) & (Y % 6 == 0)
    assert len(beds_of(disc & ~((abs(X - 64) < 12) & (Y < 100)))) == 1
    assert len(beds_of(disc & ((abs(X - 64) > 20) | is_membrane))) == 1
    assert len(beds_of(disc & (abs(np.hypot(X - 64, Y - 64) - 28) > 14))) == 1


@given(arrays(bool, (7, 9)))
def test_whole_tiles_make_the_pieces_that_scipy_finds(solid):
    expected, _ = ndimage.label(ndimage.binary_fill_holes(solid), np.ones((3, 3)))
    ours = number_pieces(solid, None)
    assert len(set(zip(ours, expected.ravel(), strict=True))) == len(set(ours)) == len(set(expected.ravel()))
