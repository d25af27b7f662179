import numpy as np
import pytest
import torch

from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.slides import Block, Stain, averaged, network, second_look
from dbx_edge.training.tile_check.network import fit_tile_check
from dbx_edge.training.tile_check.scenes import FIRST_LOOK, SECOND_LOOK, SHARP, SOFT, Scenes
from dbx_edge.training.tile_check.second_look import fit_second_look
from tests.samples import dotted_image


def draw(mix, count):
    scenes = Scenes([[np.asarray(dotted_image(0)[0])]], mix)
    rng = np.random.default_rng(0)
    return [scenes.draw(rng) for _ in range(count)]


def views_of(scenes):
    return np.stack([averaged(scene.pixels, network.SIDE_PX) for scene in scenes])


@pytest.fixture(scope="module")
def drawn():
    return draw(FIRST_LOOK, 160)


def test_the_scenes_teach_every_class_and_leave_no_block_without_a_right_answer(drawn):
    blocks = set(np.unique([scene.blocks for scene in drawn]))
    assert blocks >= {1 << block for block in Block}
    assert 0 not in blocks
    assert {scene.stain for scene in drawn} >= {1 << stain for stain in Stain}
    assert {scene.focus for scene in drawn} >= {SHARP, SOFT}


def test_the_runtimes_tile_check_computes_what_was_trained(drawn, monkeypatch):
    trained = fit_tile_check(drawn[:64], 50, SILENT)
    monkeypatch.setattr(network, "shipped_weights", lambda _: trained.weights())
    views = views_of(drawn[:24])
    labels = np.stack([scene.blocks for scene in drawn[:24]])
    ours = network.see(views)
    with torch.no_grad():
        blocks, stains, focus = trained(torch.from_numpy(network.features(views)))
    assert np.mean(ours.blocks == blocks.argmax(-1).numpy()) > 0.995
    np.testing.assert_allclose(ours.stains, stains.softmax(1), atol=1e-3)
    np.testing.assert_allclose(ours.softness, focus.softmax(1)[:, 1], atol=1e-3)
    assert np.mean((labels >> ours.blocks) % 2) > 0.75


def test_a_trained_second_look_picks_out_and_finds_what_its_scenes_cover(monkeypatch):
    monkeypatch.setattr("dbx_edge.training.tile_check.second_look._CAUTION", 0)
    monkeypatch.setattr("dbx_edge.training.tile_check.second_look._BATCH", 8)
    scenes = draw(SECOND_LOOK, 32)
    weights = fit_second_look(scenes, 20, SILENT)
    monkeypatch.setattr(second_look, "shipped_weights", lambda _: weights)
    first = network.see(views_of(scenes))
    second = second_look.after_second_look(first, [scene.pixels for scene in scenes])
    labels = np.stack([scene.blocks for scene in scenes])
    is_found = second.blocks != first.blocks
    assert is_found[(labels == 1 << Block.COVERED) & (first.blocks == Block.TISSUE)].mean() > 0.6
    assert is_found[labels == 1 << Block.TISSUE].mean() < 0.1
