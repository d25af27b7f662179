"""Means are over tissue, and `partial` follows from what a loss could do to them."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.kinds import with_glass_filled
from dbx_edge.runtime.results import result_of
from dbx_edge.runtime.results.stored_scores import read_scores, write_scores
from dbx_edge.runtime.slides import TileGrid, section_shares
from figures.placements import GLASS, on_glass, oval, placements
from tests.runtime.judged import SURE, judged
from tests.samples import PUBLIC_DATA, needs_public_data, save_tiff


@pytest.fixture(scope="module")
def analyzer():
    with Analyzer(device="cpu", audit=False) as loaded:
        yield loaded


def assert_alike(results, tissue_mm2):
    means = np.array([result.mean_cellularity for result in results])
    assert {result.status for result in results} == {"complete"}
    assert np.abs(means - means.mean()).max() < 1.5
    assert [result.measurements.section_mm2 for result in results] == pytest.approx([tissue_mm2] * len(means), rel=0.04)


def test_moving_a_phantom_against_the_grid_keeps_its_status_and_its_mean(analyzer):
    pixels = oval(Phantom(1, even_cellularity=60).render((0, 0), (1400, 1000), 0.5))
    assert_alike(list(placements(analyzer, pixels, 5)), np.pi * 0.35 * 0.25)


@needs_public_data
@pytest.mark.parametrize("name", ["bcss_1008", "bcss_1015"])
def test_moving_real_tissue_against_the_grid_keeps_its_status_and_its_mean(name, analyzer):
    pixels = oval(np.asarray(Image.open(PUBLIC_DATA / "regions" / f"{name}.jpg"))[:1180, :1700])
    assert_alike(list(placements(analyzer, pixels, 6)), np.pi * 0.425 * 0.295)


@needs_public_data
def test_a_thin_strip_of_carcinoma_is_found_wherever_the_tiles_fall(analyzer):
    strip = np.asarray(Image.open(PUBLIC_DATA / "regions/bcss_1008.jpg"))[400:700, :1700]
    results = list(placements(analyzer, strip, 6))
    assert {result.finding for result in results} == {"tumour"}
    assert min(result.mean_cellularity for result in results) > 50


def test_the_judge_sees_tissue_in_place_of_open_glass_but_a_lumen_as_it_is():
    tiles = np.random.default_rng(0).integers(60, 160, (2, 192, 192, 3), np.uint8)
    tiles[0, :, 110:] = GLASS
    tiles[1, 48:144, 48:144] = GLASS
    before = tiles.copy()
    edge, lumen = with_glass_filled(tiles)
    assert edge.max() < GLASS
    assert (edge[:, :96] == before[0, :, :96]).all()
    assert (lumen == before[1]).all()
    assert (tiles == before).all()


def test_the_judge_sees_tissue_in_place_of_a_pool_of_blood_but_keeps_a_vessel():
    tiles = np.stack([Phantom(even_cellularity=50).render((0, 0), (192, 192), 0.5)] * 2)
    blood = (205, 60, 70)
    tiles[0, :, 96:] = blood
    tiles[1, 60:130, 60:130] = blood
    pool, vessel = with_glass_filled(tiles)
    assert not (pool == blood).all(axis=2).any()
    assert (pool[:, :96] == tiles[0, :, :96]).all()
    assert (vessel == tiles[1]).all()


@given(st.integers(0, 7), st.integers(0, 7), st.integers(1, 30))
def test_a_lake_of_fat_belongs_to_the_section_and_the_glass_around_it_does_not(x, y, lake):
    blocks = np.zeros((96, 96), bool)
    blocks[20 + y : 70 + y, 20 + x : 70 + x] = True
    blocks[30 : 30 + lake, 30 : 30 + lake] = False
    bits = np.packbits(blocks.reshape(12, 8, 12, 8).swapaxes(1, 2).reshape(144, 64), axis=1, bitorder="little")
    shares = section_shares(TileGrid((3072, 3072), (256, 256)), bits.view("<u8")[:, 0])
    # The edge runs through the middle of the outermost blocks.
    assert 64 * shares.sum() == pytest.approx(49 * 49, abs=2)


def test_each_core_has_its_own_row_in_reading_order_and_the_mean_that_it_has_alone(analyzer, tmp_path):
    cores = [oval(Phantom(n, even_cellularity=20 * n).render((0, 0), (700, 700), 0.5)) for n in range(1, 5)]
    placed = [on_glass(core, y=y) for core, y in zip(cores, (250, 0, 0, 200), strict=True)]
    result = analyzer.analyze(save_tiff(tmp_path / "a.tif", np.vstack([np.hstack(placed[:2]), np.hstack(placed[2:])])))
    result.save(tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out/pieces.csv").read_text().splitlines()))
    alone = [analyzer.analyze(save_tiff(tmp_path / "b.tif", core)).mean_cellularity for core in placed]
    assert [float(row["mean_cellularity"]) for row in rows] == pytest.approx(alone, abs=2)
    assert [(int(row["minx"]) > 1400, int(row["miny"]) > 1400) for row in rows] == [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(("between", "pieces"), [((GLASS,) * 3, 2), ((14, 14, 18), 1)], ids=["glass", "ink"])
def test_a_gap_within_two_tiles_parts_a_bed_also_in_stored_scores_and_ink_does_not(between, pieces, analyzer, tmp_path):
    pixels = Phantom(1, even_cellularity=60).render((0, 0), (1536, 512), 0.5)
    pixels[:, 592:944] = between
    write_scores(analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels)), tmp_path / "scores.npz")
    measured = result_of(read_scores(tmp_path / "scores.npz", "a.tif"), None).measurements
    assert len(measured.pieces) == 1 + len(measured.other_beds) == pieces


def test_ink_that_only_borders_tumour_free_tissue_hides_nothing(analyzer, tmp_path):
    pixels = on_glass(Phantom(4, even_cellularity=0).render((0, 0), (768, 768), 0.5))
    pixels[1024:1200] = (14, 14, 18)
    result = analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels))
    assert result.summary()["pen_tiles"] > 0
    assert (result.status, result.summary()["finding"]) == ("complete", "no_tumour")


def block(left, top, side):
    return [24 * row + column for row in range(top, top + side) for column in range(left, left + side)]


@pytest.mark.parametrize(
    ("blurred", "status"),
    [
        (block(4, 4, 1), "complete"),
        (block(18, 18, 3), "complete"),
        (block(4, 4, 3), "partial"),
        (block(18, 18, 4), "partial"),
        (range(300, 576, 4), "partial"),
    ],
    ids=["one tile of the bed", "a small far patch", "much of the bed", "a large far patch", "much of the slide"],
)
def test_a_loss_makes_a_result_partial_only_if_it_could_change_the_figures(blurred, status):
    assert judged((2, 2, 8, 8, SURE), blurred=blurred).status == status
