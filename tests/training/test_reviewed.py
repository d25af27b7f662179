"""`dbx-train fit --from`."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.weights import load_heads
from dbx_edge.runtime.scoring import tumour_percents
from dbx_edge.training.cli import main
from dbx_edge.training.reviewed.learners import CellLearner
from tests.runtime.test_roi import labelled
from tests.samples import invoke, save_tiff

LEFT, RIGHT = (0, 0, 256, 256), (256, 0, 256, 256)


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


def test_the_cell_model_learns_a_laboratorys_scale_and_keeps_its_nuclei(tmp_path):
    done = fit(reviewed(tmp_path / "slides", 10, 10, 10), "cells", tmp_path / "new")
    before, after = map(float, re.search(r"Areas of tumour +\| ([\d.]+) +\| ([\d.]+)", done.stdout).groups())
    assert after < before - 20 and "may be better" in done.stdout and "too few to be sure" in done.stdout
    old, new = (Checkpoint.named(source) for source in (Path("cells"), tmp_path / "new"))
    tiles = torch.from_numpy(Phantom(9, even_cellularity=90).render((0, 0), (192, 192), 0.67)[None].copy())
    was, now = load_heads(old)(tiles), load_heads(new)(tiles)
    assert torch.equal(was[:, : 4 * 48 * 48], now[:, : 4 * 48 * 48])
    learner = CellLearner(load_heads(new), 192)
    assert 100 * learner.shares(learner.features(tiles)).mean().item() == pytest.approx(
        tumour_percents(now.numpy())[0], abs=1e-3
    )
    assert "BRCA-M2C" in (new.folder / "MODEL_CARD.md").read_text("utf-8")


def test_a_model_that_is_no_better_on_the_held_out_patient_says_so_in_each_result(checkpoint, tmp_path):
    done = fit(reviewed(tmp_path / "slides", 5, 5, 100), checkpoint.folder, tmp_path / "new", "--hold-out", "s2")
    assert "The new model is no better than the old" in done.stdout
    assert "no better" in Checkpoint.open(tmp_path / "new").description.limits[-1]


def test_too_little_to_learn_from_or_to_test_on_is_refused(tmp_path):
    assert "healthy areas and areas of tumour" in fit(reviewed(tmp_path / "a", 0, 0), "cells", tmp_path / "new").stderr
    slides = reviewed(tmp_path / "b", 50)
    assert "at least two patients" in fit(slides, "cells", tmp_path / "new").stderr
    labelled(slides / "s0.geojson", ("Tumour bed", "", LEFT))
    assert "no reviewed area" in fit(slides, "cells", tmp_path / "new").stderr
    assert fit(slides, "cells", tmp_path / "new", "--folds", 3).exit_code == 2
