"""`dbx-train fit --from`."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.weights import load_heads, save_checkpoint
from dbx_edge.runtime.kinds import tumour_percents
from dbx_edge.runtime.progress import SILENT
from dbx_edge.training.cells.scoring import as_cell_model, score_field
from dbx_edge.training.cli import main
from dbx_edge.training.data.reading import Source
from dbx_edge.training.reviewed.areas import find_reviewed
from dbx_edge.training.reviewed.learners import CellLearner
from tests.runtime.test_roi import labelled
from tests.samples import PUBLIC_DATA, invoke, needs_public_data, save_tiff

LEFT = (0, 0, 256, 256)
RIGHT = (256, 0, 256, 256)


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr("dbx_edge.training.reviewed.loop._STEPS", 30)


def reviewed(folder, *percents):
    """A slide for each: dense tumour that is given that percentage, healthy tissue, and an unreviewed tile."""
    folder.mkdir()
    for seed, percent in enumerate(percents):
        tiles = [Phantom(seed, even_cellularity=share).render((0, 0), (256, 256), 0.5) for share in (90, 0, 50)]
        save_tiff(folder / f"s{seed}.tif", np.hstack(tiles))
        labelled(folder / f"s{seed}.geojson", (f"{percent}%", "", LEFT), ("healthy", "", RIGHT))
    return folder


def fit(slides, start, out, *more):
    return invoke(main, "fit", slides, "--from", start, "-o", out, "--split", "slide", *more)


def test_a_wide_cell_model_learns_a_laboratorys_scale_and_keeps_its_nuclei(wide_cells, tmp_path, monkeypatch):
    monkeypatch.setattr("dbx_edge.training.reviewed.loop._STEPS", 80)
    network = load_heads(Checkpoint.open(wide_cells))
    # So that it starts by taking all for tumour.
    for layer in (network.trunk.fine, network.trunk.coarse):
        layer.weight[-1] = 0
        layer.bias[-1] = 0.6
    start = save_checkpoint(tmp_path / "old", Checkpoint.open(wide_cells).description, network).folder
    done = fit(reviewed(tmp_path / "slides", 10, 10, 10), start, tmp_path / "new")
    before, after = map(float, re.search(r"Areas of tumour +\| ([\d.]+) +\| ([\d.]+)", done.stdout).groups())
    assert after < before - 20 and "may be better" in done.stdout and "too few to be sure" in done.stdout
    old, new = (Checkpoint.named(source) for source in (start, tmp_path / "new"))
    tiles = torch.from_numpy(Phantom(9, even_cellularity=90).render((0, 0), (192, 192), 0.67)[None].copy())
    was = load_heads(old)(tiles)
    now = load_heads(new)(tiles)
    assert torch.equal(was.nuclei, now.nuclei)
    learner = CellLearner(load_heads(new), 192)
    assert 100 * learner.shares(learner.features(tiles)).mean().item() == pytest.approx(
        tumour_percents(now.area.numpy())[0], abs=1e-3
    )
    assert "has no judge" in fit(diagnosed_images(tmp_path / "images"), wide_cells, tmp_path / "other").stderr


def diagnosed_images(folder):
    """A laboratory whose benign glands look like the phantom's tumour, and whose carcinoma has larger nuclei."""
    for seed in range(4):
        glands = Phantom(seed, even_cellularity=70).render((0, 0), (512, 256), 0.5)
        larger = Phantom(seed + 4, even_cellularity=90).render((0, 0), (512, 256), 0.35)
        for name, pixels in (("Normal", glands), ("Invasive", larger)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            save_tiff(folder / name / f"{name}{seed}.tif", pixels)
    return folder


def test_the_built_in_judge_learns_from_diagnosed_images_and_nothing_else_changes(tmp_path):
    done = fit(diagnosed_images(tmp_path / "images"), "cells", tmp_path / "new")
    before, after = map(float, re.search(r"Healthy areas +\| ([\d.]+) +\| ([\d.]+)", done.stdout).groups())
    assert before > 50 > 20 > after
    old, new = (load_heads(Checkpoint.named(source)).state_dict() for source in (Path("cells"), tmp_path / "new"))
    assert {key for key in old if not torch.equal(old[key], new[key])} == {"judge.head.weight", "judge.head.bias"}
    assert "BRCA-M2C" in (tmp_path / "new/MODEL_CARD.md").read_text("utf-8")
    assert f"dbx-export {tmp_path / 'new'} -o {tmp_path / 'new-bundle'} --data {tmp_path / 'images'}" in done.stdout


@needs_public_data
def test_an_adapted_judge_still_knows_the_carcinoma_that_it_knew(tmp_path):
    fit(diagnosed_images(tmp_path / "images"), "cells", tmp_path / "new")
    pixels = np.asarray(Image.open(PUBLIC_DATA / "regions/bcss_1019.jpg"))[:1024, :1024]
    old, new = (
        score_field(as_cell_model(load_heads(own), own.description.doubt), pixels).mean_percent
        for own in map(Checkpoint.named, (Path("cells"), tmp_path / "new"))
    )
    assert new == pytest.approx(old, abs=1.5) and old > 20


def test_images_whose_labels_are_swapped_are_refused(tmp_path):
    for name, cellularity in (("benign", 80), ("malignant", 0)):
        (tmp_path / "images" / name).mkdir(parents=True)
        for seed in range(8):
            pixels = Phantom(seed, even_cellularity=cellularity).render((0, 0), (256, 256), 0.5)
            save_tiff(tmp_path / "images" / name / f"{name}{seed}.tif", pixels)
    assert "not swapped" in fit(tmp_path / "images", "cells", tmp_path / "new").stderr
    assert not (tmp_path / "new").exists()


def test_areas_that_are_called_benign_or_malignant_count_beside_corrections(tmp_path):
    slides = reviewed(tmp_path / "slides", 50, 50, 50)
    labelled(slides / "s0.geojson", ("Malignant", "", (0, 0, 512, 256)), ("Benign", "", RIGHT))
    labelled(slides / "s1.geojson", ("DCIS", "", LEFT), ("Tumour bed", "", (0, 0, 768, 256)))
    found = find_reviewed(Source(slides), None, (), Checkpoint.named(Path("cells")).description, False, SILENT)
    assert [[(area.percent, area.outline_px.bounds[::2]) for area in slide.areas] for slide in found] == [
        [(0, (256, 512)), (None, (0, 256))],
        [(None, (0, 256))],
        [(50, (0, 256)), (0, (256, 512))],
    ]


def test_a_model_that_is_no_better_on_the_held_out_patient_says_so_in_each_result(checkpoint, tmp_path):
    done = fit(reviewed(tmp_path / "slides", 5, 5, 100), checkpoint.folder, tmp_path / "new", "--hold-out", "s2")
    assert "The new model is no better than the old, since its mean error" in done.stdout
    assert "no better" in Checkpoint.open(tmp_path / "new").description.limits[-1]


def test_too_little_to_learn_from_or_to_test_on_is_refused(tmp_path):
    assert "healthy areas and areas of tumour" in fit(reviewed(tmp_path / "a", 0, 0), "cells", tmp_path / "new").stderr
    slides = reviewed(tmp_path / "b", 50)
    assert "at least two patients" in fit(slides, "cells", tmp_path / "new").stderr
    labelled(slides / "s0.geojson", ("Tumour bed", "", LEFT))
    assert "no reviewed area" in fit(slides, "cells", tmp_path / "new").stderr
    assert fit(slides, "cells", tmp_path / "new", "--folds", 3).exit_code == 2
