import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dbx_edge.runtime import InputError
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.schema import Tiling
from dbx_edge.training import fit as fitting
from dbx_edge.training.cli import main
from dbx_edge.training.dataset import LabelledTile, assign_folds, read_masked_images
from dbx_edge.training.model_card import held_out_table
from tests.samples import invoke, save_masked_images


@pytest.fixture
def data(tmp_path):
    return save_masked_images(tmp_path / "data")


def read(folder):
    return read_masked_images(folder, Tiling(), 0.5, SILENT)


@pytest.mark.parametrize("white", [1, 255])
def test_a_tiles_label_is_its_share_of_the_mask(white, data):
    mask = np.zeros((512, 1024), np.uint8)
    mask[:64, 256:512] = mask[256:, 768:] = white
    Image.fromarray(mask).save(data / "case0_mask.png")
    assert [tile.cellularity for tile in read(data) if tile.patient == "case0.png"] == [0, 25, 0, 0, 0, 0, 0, 100]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: (data / "case1_mask.png").unlink(), "case1.png has no mask"),
        (lambda data: Image.new("L", (10, 10)).save(data / "case1_mask.png"), "Make them match"),
        (lambda data: Image.new("L", (1024, 512), 3).save(data / "case1_mask.png"), "not black and white"),
        (lambda data: shutil.copyfile(data / "case0.png", data / "case1.png"), "case1.png repeats case0.png"),
    ],
)
def test_bad_data_is_refused_with_its_cause(spoil, cause, data):
    spoil(data)
    with pytest.raises(InputError, match=cause):
        read(data)


@given(patients=st.lists(st.integers(0, 30), min_size=20).filter(lambda p: len(set(p)) >= 4), seed=st.integers(0, 9))
def test_a_patient_lies_in_one_fold_and_the_folds_are_even(patients, seed):
    tiles = [LabelledTile(None, 0, str(patient), real=True) for patient in patients]
    pairs = set(zip(patients, assign_folds(tiles, 4, seed), strict=True))
    sizes = Counter(fold for _, fold in pairs)
    assert len(pairs) == len(set(patients))
    assert len(sizes) == 4
    assert max(sizes.values()) - min(sizes.values()) <= 1


def test_the_card_gives_real_and_phantom_figures_apart_and_no_file_name(checkpoint):
    card = (checkpoint.folder / "MODEL_CARD.md").read_text(encoding="utf-8")
    rows = {line.split(" | ")[0]: line.split(" | ") for line in card.splitlines() if line.startswith("| ")}
    assert (rows["| Real, all"][1], rows["| Phantom"][1]) == ("24", "240")
    assert int(rows["| Phantom"][2].rstrip("%")) > 60
    assert "Demonstration model" in card
    assert "case0" not in card


def test_held_out_tiles_are_never_fitted_on_and_a_seed_repeats_the_run(data, tiny_encoders, tmp_path, monkeypatch):
    seen, real = [], fitting.fit_heads
    monkeypatch.setattr(fitting, "fit_heads", lambda *arguments: seen.append(len(arguments[1])) or real(*arguments))
    encoders = ("--embedding-encoder", tiny_encoders[0], "--vision-encoder", tiny_encoders[1])
    for out in ("a", "b"):
        done = invoke(main, "fit", data, "-o", tmp_path / out, *encoders, "--mpp", 0.5, "--epochs", 2, "--views", 2)
        assert done.exit_code == 0, done.output
    assert seen == [16, 16, 16, 24] * 2
    assert (tmp_path / "a/heads.safetensors").read_bytes() == (tmp_path / "b/heads.safetensors").read_bytes()


@pytest.mark.parametrize(("called", "warned"), [([0, 0, 0, 0], True), ([0, 0, 0, 3], False)])
def test_the_card_says_when_a_model_is_no_better_than_a_guess(called, warned):
    tiles = [LabelledTile(None, percent, "a", real=True) for percent in (0, 0, 0, 90)]
    assert ("Do not use it" in held_out_table(tiles, [0, 0, 0, 3], called, np.zeros(4))) == warned


def test_an_existing_checkpoint_is_not_overwritten(data, checkpoint):
    done = invoke(main, "fit", data, "-o", checkpoint.folder, "--mpp", 0.5)
    assert (done.exit_code, "already exists" in done.stderr) == (1, True)
