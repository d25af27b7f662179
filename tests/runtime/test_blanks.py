"""Dropped frames, and the flat areas of sound slides that must not pass for them."""

import io

import numpy as np
import pytest
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import Blanks, StageClock, TileGrid, examine
from dbx_edge.runtime.stream.plan import Plan

SIDE = 64
"""Of a tile, at 2 µm a pixel."""
TISSUE = np.tile(Image.fromarray(Phantom(2, even_cellularity=60).render((0, 0), (512, 512), 0.5)).reduce(4), (6, 2, 1))
Y, X = np.indices(TISSUE.shape[:2])
fills = pytest.mark.parametrize("fill", [0, 255], ids=["black", "white"])


def painted(*coats):
    pixels = TISSUE.copy()
    for where, colour in coats:
        pixels[where] = colour
    return pixels


def hidden(pixels, planned=None):
    """The rows and the columns of the tiles in which tissue is hidden."""
    grid = TileGrid(pixels.shape[1::-1], (SIDE, SIDE), (2, 2))
    padded = np.pad(pixels, ((0, SIDE), (0, SIDE), (0, 0)))
    cut = [(n, padded[y : y + SIDE, x : x + SIDE]) for n, (x, y, _, _) in enumerate(grid.boxes(range(len(grid))))]
    tiles = examine(grid, cut, Tiling(input_px=SIDE), StageClock())
    blanks = Blanks(grid)
    for tile in tiles:
        blanks.add(tile.index, tile.crossings)
    plan = planned and Plan(planned, grid.slide_px).tiles(grid)
    mask = blanks.dropped(np.array([tile.tissue_share for tile in tiles]), plan)
    return tuple(map(set, np.nonzero(mask.reshape(grid.rows, -1))))


@fills
@pytest.mark.parametrize(
    ("top", "bottom", "rows"),
    [(128, 256, {2, 3}), (100, 270, {1, 2, 3, 4}), (150, 160, {2}), (122, 134, {1, 2})],
    ids=["whole tiles", "off the grid", "within a tile", "on a seam"],
)
def test_a_band_across_tissue_is_found_either_way_round_and_after_jpeg(top, bottom, rows, fill):
    pixels = painted((np.s_[top:bottom], fill))[:320]
    file = io.BytesIO()
    Image.fromarray(pixels.swapaxes(0, 1).repeat(4, 0).repeat(4, 1)).save(file, "JPEG", quality=80)
    assert hidden(pixels) == (rows, {0, 1, 2, 3})
    assert hidden(np.asarray(Image.open(file).reduce(4))) == ({0, 1, 2, 3}, rows)


@fills
def test_so_is_one_frame_one_that_hides_the_tissues_end_and_a_camera_that_never_came_back(fill):
    assert hidden(painted((np.s_[64:128, 64:128], fill))[:192]) == ({1}, {1})
    assert hidden(painted((np.s_[128:], 240), (np.s_[128:192], fill))[:256])[0] == {2}
    assert hidden(painted((np.s_[:30], 240), (np.s_[128:], fill)))[0] == set(range(2, 12))


@fills
def test_padding_a_surround_and_fill_in_the_place_of_glass_hide_nothing(fill):
    sound = {
        "padding that a tile mirrors": painted((np.s_[:30], 240), (Y > 200, fill), (X > 200, fill))[:220, :220],
        "deep padding on a crop": painted((Y > 130, fill)),
        "a square surround": np.pad(TISSUE[:150, :150], ((70, 70), (70, 70), (0, 0)), constant_values=fill),
        "a round one": painted((np.hypot(X - 128, Y - 128) > 110, fill))[:256],
        "skipped glass": painted((np.s_[90:230], 240), (np.s_[110:210], fill))[:320],
        "a crack": painted((abs(Y - 128 - 9 * np.sin(X / 15)) < 30, fill))[:256],
    }
    assert [name for name, pixels in sound.items() if hidden(pixels)[0]] == []


@fills
@pytest.mark.parametrize(
    ("frame", "rows", "columns"),
    [
        (np.s_[66:190, 66:190], {1, 2}, {1, 2}),
        (np.s_[65:127, 66:196], {1}, {1, 2, 3}),
        (np.s_[90:150, 90:150], {1, 2}, {1, 2}),
    ],
    ids=["just short of the seams", "oblong", "on four tiles' corners"],
)
def test_a_frame_that_spans_no_tile_is_found_whole(frame, rows, columns, fill):
    assert hidden(painted((frame, fill))[:256]) == (rows, columns)


@fills
def test_a_blank_that_cuts_tissue_is_lost_however_far_it_goes_but_white_glass_beyond_a_band_is_not(fill):
    wide = np.pad(painted((np.s_[128:], 240))[:256], ((0, 0), (0, 512), (0, 0)), constant_values=240)
    wide[64:128] = fill
    assert hidden(wide) == ({1}, set(range(12)))
    wide = np.pad(TISSUE[:192], ((0, 256), (0, 512), (0, 0)), constant_values=255)
    wide[64:128] = fill
    rows, columns = hidden(wide)
    assert (max(rows) < 4, columns) == (True, set(range(12)))


@fills
def test_a_planned_blank_is_lost_though_it_cuts_nothing(fill):
    pixels = painted((np.s_[60:], 240), (np.s_[150:], fill))[:320]
    assert hidden(pixels)[0] == hidden(pixels, [(0, 0, 256, 150)])[0] == set()
    assert hidden(pixels, [(0, 0, 256, 320)]) == ({2, 3, 4}, {0, 1, 2, 3})


def test_white_glass_a_lumen_a_black_pen_and_a_thin_rim_may_be_planned():
    disc = np.hypot(X - 128, Y - 200) < 100
    sound = {
        "white glass": painted((np.s_[100:], 255)),
        "glass that is white in some fields": painted((np.s_[60:], 250), (np.s_[128:], 255)),
        "a lumen": painted((np.s_[:64], 240), (disc, 255)),
        "a pen": painted((np.s_[60:], 240), (disc, 0)),
        "a rim": painted((np.s_[60:], 240), (np.s_[314:], 0)),
    }
    assert [name for name, pixels in sound.items() if hidden(pixels[:320], [(0, 0, 256, 320)])[0]] == []
