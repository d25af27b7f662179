import shutil
import time

import numpy as np
import pytest
import tifffile
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer, ScanLimits
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import TileCutter, TileState
from tests.samples import change_manifest, save_tiff

TILING = Tiling(size_um=112, size_px=224, input_px=224, margin_px=24)
STEP_PX = 176
TISSUE = Phantom(3, even_cellularity=50).render((0, 0), (620, 540), 0.5)


class Watched:
    """An analyzer with a margin, and the latest pixels that its model was given for each tile."""

    def __init__(self, analyzer):
        self.analyzer = analyzer
        self.seen = {}
        scorer = analyzer._scorer
        score = scorer.score
        scorer.score = lambda tiles, *more: score(map(self._note, tiles), *more)

    def _note(self, tile):
        self.seen[tile[0]] = tile[1]
        return tile

    def take(self):
        seen = self.seen
        self.seen = {}
        return seen


@pytest.fixture(scope="module")
def model(exported, tmp_path_factory):
    bundle = shutil.copytree(exported, tmp_path_factory.mktemp("margin") / "bundle")
    change_manifest(bundle, tiling=TILING)
    with Analyzer(bundle, "cpu", precision="fp32") as analyzer:
        yield Watched(analyzer)


def windows_of(pixels, step_px=STEP_PX, margin_px=24):
    whole = np.pad(pixels, ((margin_px, 300), (margin_px, 300), (0, 0)), "symmetric")
    side = step_px + 2 * margin_px
    corners = [(x, y) for y in range(0, len(pixels), step_px) for x in range(0, pixels.shape[1], step_px)]
    return [whole[y : y + side, x : x + side] for x, y in corners]


def assert_same(seen, expected):
    assert seen.keys() == expected.keys()
    assert [index for index in seen if not np.array_equal(seen[index], expected[index])] == []


@pytest.mark.parametrize("margin_px", [24, 80])
def test_at_its_own_pixel_size_a_model_gets_the_slides_very_pixels_and_their_mirror_image(margin_px, tmp_path):
    step_px = 224 - 2 * margin_px
    pixels = TISSUE[: 3 * step_px - 9, : 3 * step_px - 20]
    with TileCutter(
        save_tiff(tmp_path / "a.tif", pixels), TILING.model_copy(update={"margin_px": margin_px})
    ) as cutter:
        assert cutter.grid.tile_px == (step_px, step_px)
        read = [cutter.read(index) for index in range(9)]
    np.testing.assert_array_equal(read, windows_of(pixels, step_px, margin_px))


@pytest.mark.parametrize(("mpp", "levels"), [(0.263, (1,)), (0.123, (1, 4))])
def test_at_another_pixel_size_the_window_is_that_of_the_whole_image_resized(mpp, levels, tmp_path):
    step_px = round(88 / mpp)
    coarse = Image.fromarray(TISSUE[: 3 * STEP_PX, : 3 * STEP_PX])
    fine = coarse.resize((3 * step_px, 3 * step_px), Image.Resampling.BICUBIC)
    expected = windows_of(np.asarray(fine.resize(coarse.size, Image.Resampling.BICUBIC)))[4].astype(int)
    with TileCutter(save_tiff(tmp_path / "a.tif", np.asarray(fine), (mpp, mpp), levels), TILING) as cutter:
        window = cutter.cut(4).pixels
    shifted = np.abs(window[:, 1:] - expected[:, :-1]).mean()
    assert np.abs(window - expected).mean() < shifted / (10 if len(levels) == 1 else 2)


def test_a_tiles_state_and_pictures_do_not_depend_on_its_margin(model, tmp_path):
    pixels = TISSUE[: 3 * STEP_PX, : 3 * STEP_PX].copy()
    pixels[STEP_PX:-STEP_PX, STEP_PX:-STEP_PX] = 243
    path = save_tiff(tmp_path / "a.tif", pixels)
    result = model.analyzer.analyze(path)
    assert_same(model.take(), {index: window for index, window in enumerate(windows_of(pixels)) if index != 4})
    with TileCutter(path, Tiling(size_um=88, size_px=STEP_PX, input_px=STEP_PX)) as cutter:
        plain = cutter.cut_several(range(9))
    assert result.states.tolist() == [tile.state for tile in plain]
    assert result.tissue_shares.tolist() == [tile.tissue_share for tile in plain]
    assert (result.pictures.overview[112:224, 112:224] == 243).all()
    shown = [tile for gallery in result.pictures.galleries.values() for tile in gallery]
    assert shown
    assert all(np.array_equal(tile.pixels, plain[tile.index].pixels) for tile in shown)


def test_a_tiles_mirror_image_stands_in_for_a_neighbour_that_cannot_be_read(tmp_path):
    path = save_tiff(tmp_path / "a.tif", TISSUE)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(99))
    with TileCutter(path, Tiling(size_um=152, size_px=304, input_px=304, margin_px=24)) as cutter:
        beside, damaged = cutter.cut_several([0, 1])
    assert (beside.state, damaged.state) == (TileState.TISSUE, TileState.UNREADABLE)
    expected = windows_of(TISSUE, 256)[0].copy()
    expected[:280, 280:] = expected[:280, 279:255:-1]
    np.testing.assert_array_equal(beside.pixels, expected)


@pytest.mark.parametrize("mpp", [(0.5, 0.5), (0.41, 0.62)])
def test_shuffled_strips_give_the_model_the_files_very_pixels(mpp, model, tmp_path):
    model.analyzer.analyze(save_tiff(tmp_path / "a.tif", TISSUE, mpp))
    expected = model.take()
    corners = [(x, y) for x in range(0, 620, 170) for y in range(0, 540, 45)]
    with model.analyzer.scan((620, 540), mpp) as scan:
        for x, y in np.random.default_rng(0).permutation(corners):
            scan.push(TISSUE[y : y + 50, x : x + 200], x, y)
        assert not scan.backlog.incomplete
    assert len(expected) >= 12
    assert_same(model.take(), expected)


def test_a_neighbour_that_is_never_sent_is_glass_and_does_not_make_the_tile_padded(model):
    with model.analyzer.scan((620, 540), 0.5) as scan:
        scan.push(TISSUE[:STEP_PX, :STEP_PX], 0, 0)
    on_glass = np.full_like(TISSUE, 255)
    on_glass[:STEP_PX, :STEP_PX] = TISSUE[:STEP_PX, :STEP_PX]
    assert_same(model.take(), {0: windows_of(on_glass)[0]})
    assert not scan.result.padded


def test_a_rescan_renews_its_neighbours_margins_and_tells_of_no_tile_twice(model):
    pixels = TISSUE[: 2 * STEP_PX, : 2 * STEP_PX].copy()
    pixels[STEP_PX:, STEP_PX:] = 255
    again = pixels[::-1][STEP_PX:, :STEP_PX].copy()
    left_out = []
    with model.analyzer.scan((2 * STEP_PX, 2 * STEP_PX), 0.5, on_left_out=left_out.append) as scan:
        scan.push(pixels, 0, 0)
        while scan.backlog.waiting:
            time.sleep(0.01)
        scan.push(again, 0, 0, replace=True)
        assert not scan.backlog.incomplete
    pixels[:STEP_PX, :STEP_PX] = again
    assert_same(model.take(), dict(enumerate(windows_of(pixels)[:3])))
    assert [tile.state for tile in left_out] == ["glass"]


def test_tiles_that_are_rescanned_long_after_have_margins_from_one_another_and_else_mirrored(model):
    again = TISSUE[::-1][:STEP_PX, : 2 * STEP_PX]
    with model.analyzer.scan((620, 540), 0.5, limits=ScanLimits(rescan_mb=0.31)) as scan:
        scan.push(TISSUE, 0, 0)
        scan.push(again[:, :STEP_PX], 0, 0, replace=True)
        scan.push(again[:, STEP_PX:], STEP_PX, 0, replace=True)
    seen = model.take()
    np.testing.assert_array_equal([seen[0][:200], seen[1][:200]], [window[:200] for window in windows_of(again)])
    np.testing.assert_array_equal(seen[2], windows_of(TISSUE)[2])
    assert not scan.result.arrival.unreplaced
