"""What lies on a slide besides clean tissue. It is drawn here in other ways than the tile check learnt it."""

import numpy as np
import pytest
from scipy import ndimage, spatial

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import StageClock, TileCutter, TileGrid, TileState, examine, seems_swapped
from tests.samples import PUBLIC_DATA, needs_public_data

TUMOUR = Phantom(3, even_cellularity=60).render((0, 0), (256, 256), 0.5)
STROMA = Phantom(4, even_cellularity=0).render((0, 0), (256, 256), 0.5)
GLASS = np.full((256, 256, 3), 243.0)
Y, X = np.mgrid[:256, :256]


def examined(*tiles):
    noise = np.random.default_rng(0).normal(0, 1.5, (256, 256, 1))
    scanned = [np.clip(tile + noise, 0, 255).astype(np.uint8) for tile in tiles]
    grid = TileGrid((256 * len(tiles), 256), (256, 256), (0.5, 0.5))
    return examine(grid, list(enumerate(scanned)), Tiling(), StageClock())


def laid(under, over, mask, sigma_px=1, opacity=1):
    cover = opacity * ndimage.gaussian_filter(mask.astype(float), sigma_px)[..., None]
    return under * (1 - cover) + np.asarray(over) * cover


def noise(sigma_px, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(256, 256)), sigma_px)
    return values / values.std()


def crumbs(count):
    """A quarter of the cells of a random mosaic."""
    middles = np.random.default_rng(0).uniform(0, 256, (count, 2))
    return spatial.KDTree(middles).query(np.dstack([X, Y]))[1] % 4 == 0


def blocks_of(tile):
    return np.array([tile.blocks >> bit & 1 for bit in range(64)], bool).reshape(8, 8)


@pytest.mark.parametrize("colour", [(14, 14, 18), (25, 55, 140), (25, 115, 75), (200, 40, 45), (95, 35, 130)])
def test_tissue_beside_a_margins_ink_is_scored_and_the_ink_is_not_tissue(colour):
    ink = (X + 8 * noise(4) > 128) & (X < 200)
    (tile,) = examined(laid(laid(GLASS, TUMOUR, X < 190), colour, ink, opacity=0.96))
    assert tile.state is TileState.TISSUE
    assert blocks_of(tile)[:, :3].mean() > 0.9
    assert blocks_of(tile)[:, 5:].mean() < 0.1


def test_a_black_surround_hides_no_tissue_and_the_field_is_scored_up_to_it():
    rim, beyond = examined(laid(TUMOUR, 5, np.hypot(X + 500, Y - 100) > 630, 5), GLASS * 0 + 5)
    assert (rim.state, beyond.state, beyond.tissue_share) == (TileState.TISSUE, TileState.INK, 0)
    assert rim.tissue_share == pytest.approx(0.5, abs=0.13)


def test_the_model_sees_glass_in_the_place_of_ink_and_the_tissue_as_it_is():
    inked, clean = examined(laid(TUMOUR, (12, 12, 15), X > 150), TUMOUR)
    side = len(inked.pixels)
    assert inked.pixels[:, side * 2 // 3 :].min() > 230
    assert inked.as_scanned[:, side * 2 // 3 :].max() < 30
    np.testing.assert_array_equal(inked.pixels[:, : side // 3], clean.pixels[:, : side // 3])
    assert clean.as_scanned is clean.pixels


@pytest.mark.parametrize(("colour", "opacity"), [((10, 130, 70), 0.6), ((10, 50, 190), 0.7), ((20, 20, 20), 0.8)])
def test_a_pen_over_a_whole_tile_tells_whether_tissue_is_under_it(colour, opacity):
    on_tissue, on_glass = examined(*(laid(under, colour, X >= 0, opacity=opacity) for under in (TUMOUR, GLASS)))
    assert (on_tissue.state, on_glass.state) == (TileState.INK, TileState.INK)
    assert on_tissue.tissue_share > 0.75
    assert on_glass.tissue_share < 0.1


def test_a_dark_pen_that_dried_in_beads_is_not_taken_for_nuclei():
    (tile,) = examined(STROMA * np.exp(-np.maximum(1.6 + 0.4 * noise(3), 0)[..., None] * (1, 0.6, 0.1)))
    assert tile.state is TileState.INK


def test_grains_of_calcium_are_left_out_but_not_lymphocytes_of_their_size_and_colour():
    middles = np.mgrid[8:256:20, 8:256:20].reshape(2, -1).T + np.random.default_rng(0).uniform(-5, 5, (169, 2))
    lymphocytes = spatial.KDTree(middles).query(np.dstack([X, Y]))[0] < 6
    tiles = examined(TUMOUR, *(laid(STROMA, (75, 35, 115), mask, 0.8) for mask in (crumbs(500), lymphocytes)))
    assert [tile.state for tile in tiles] == [TileState.TISSUE, TileState.INK, TileState.TISSUE]
    assert tiles[1].tissue_share > 0.9


@pytest.fixture(scope="module")
def real_tiles():
    with TileCutter(PUBLIC_DATA / "regions" / "bcss_1015.jpg", Tiling(input_px=256), 0.5) as cutter:
        return [cutter.read(index).astype(float) for index in range(0, 32, 2)]


def share_lost(tiles):
    return np.mean([tile.state is TileState.INK and tile.tissue_share > 0.9 for tile in examined(*tiles)])


@needs_public_data
def test_most_tiles_with_a_fold_are_left_out_as_tissue(real_tiles):
    band = abs(X - 0.4 * Y - 70) < 60
    assert share_lost(real_tiles) == 0
    assert share_lost(laid(own, own * np.rot90(own) * own[::-1] / 243**2, band, 2) for own in real_tiles) > 0.7


@needs_public_data
def test_most_tiles_with_calcium_are_left_out_as_tissue(real_tiles):
    lumps = (noise(12) > 0) & (abs(noise(14, 1)) > 0.12)
    calcium = (75, 30, 115) * np.exp(0.1 * noise(5, 2))[..., None]
    assert share_lost(laid(own, calcium, lumps) for own in real_tiles) > 0.7


@needs_public_data
def test_most_tiles_under_a_pen_that_is_faint_or_in_fine_beads_are_left_out(real_tiles):
    for colour in ((0, 140, 60), (0, 40, 200)):
        assert share_lost(own * (0.5 + 0.5 * np.divide(colour, 255)) for own in real_tiles) > 0.7
    beads = crumbs(335)
    assert share_lost(laid(own, own * (0.25, 0.35, 0.75), beads, 2.5) for own in real_tiles) > 0.7


@needs_public_data
@pytest.mark.parametrize("passed", [(0.45, 0.25, 0.75), (0.3, 0.3, 0.35)], ids=["violet", "black"])
def test_many_tiles_under_beads_of_another_colour_are_left_out_too(real_tiles, passed):
    assert share_lost(laid(own, own * passed, crumbs(335), 2.5) for own in real_tiles) > 0.4


@needs_public_data
def test_overstained_nuclei_and_a_dim_lamp_are_not_taken_for_calcium_or_a_pen(real_tiles):
    nuclear = [np.maximum(-np.log((own[..., :1] + 1) / 256) - 0.3, 0) for own in real_tiles]
    assert share_lost(real_tiles * np.exp(-np.multiply(nuclear, (1.2, 1.4, 0.6)))) == 0
    assert share_lost(own * 0.8 for own in real_tiles) == 0


def test_a_haemorrhage_is_scored_and_does_not_look_like_swapped_colours():
    blood = laid(GLASS * (1, 0.87, 0.9), (210, 60, 85), noise(2.5) > -0.3)
    tiles = examined(blood, blood[::-1], blood[:, ::-1], TUMOUR)
    assert {tile.state for tile in tiles} == {TileState.TISSUE}
    assert not seems_swapped(np.array([tile.hues for tile in tiles]))


@pytest.mark.parametrize("colour", [(228, 160, 200), (205, 195, 222)], ids=["a secretion", "mucin"])
def test_a_smooth_pool_beside_sharp_tissue_is_neither_blur_nor_another_stain(colour):
    (tile,) = examined(laid(TUMOUR, colour + 4 * noise(6)[..., None], X + 0.5 * Y > 110, 2))
    assert tile.state is TileState.TISSUE


@pytest.mark.parametrize("start", [0, 45, 192])
def test_a_blurred_lane_in_a_sharp_tile_is_blur_either_way_round_but_a_thin_seam_is_not(start):
    soft = ndimage.gaussian_filter(TUMOUR, (5, 5, 0))
    lane, seam = (laid(TUMOUR, soft, (Y - start) % 256 < width, 0) for width in (128, 24))
    states = [tile.state for tile in examined(lane, lane.swapaxes(0, 1), seam)]
    assert states == [TileState.BLURRED, TileState.BLURRED, TileState.TISSUE]


@needs_public_data
def test_most_real_tiles_with_a_blurred_lane_are_left_out(real_tiles):
    spoilt = (laid(own, ndimage.gaussian_filter(own, (5, 5, 0)), abs(X - 100) < 64, 0) for own in real_tiles)
    assert np.mean([tile.state is TileState.BLURRED for tile in examined(*spoilt)]) > 0.7


def test_a_sliver_of_black_padding_is_not_scored():
    (tile,) = examine(TileGrid((20, 256), (256, 256), (0.5, 0.5)), [(0, 0 * TUMOUR)], Tiling(), StageClock())
    assert tile.state is TileState.INK


@pytest.mark.parametrize(
    "density",
    [
        0.25 * np.exp(-((np.hypot(X - 100, Y - 140) - 50) ** 2) / 600),
        0.12 * (1 + np.sin((X + Y) / 25)),
        0.5 * (abs(X - 0.7 * Y - 30) < 2),
        0.35 * (noise(1.2) > 2),
    ],
    ids=["a ring", "streaks", "a scratch", "a sprinkle"],
)
def test_dust_is_glass(density):
    (tile,) = examined(GLASS * np.exp(-density[..., None]))
    assert tile.state is TileState.GLASS


@needs_public_data
def test_a_real_core_loses_no_tissue_and_the_scratches_beside_it_are_glass():
    with TileCutter(PUBLIC_DATA / "lobular" / "core.svs", Tiling()) as cutter:
        states = np.array([cutter.cut(index).state for index in range(len(cutter.grid))]).reshape(cutter.grid.rows, -1)
    assert (states[:12] == TileState.GLASS).all()
    assert (states[17:21, 3:22] == TileState.TISSUE).all()
    assert (states > TileState.TISSUE).sum() <= 2
