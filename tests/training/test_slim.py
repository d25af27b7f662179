"""`dbx-train fit --recipe slim`."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.export.cli import main as export
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.judge import Judge, grey_of
from dbx_edge.models.slim_cells import SlimCells
from dbx_edge.runtime.bundle import Bundle, gate_statuses
from dbx_edge.training.cli import main
from dbx_edge.training.slim import fit as recipe
from tests.samples import dotted_image, invoke, save_tiff


def laboratory(folder, seeds):
    """Its carcinoma is the phantom's, and its benign glands are discs."""
    for seed in seeds:
        carcinoma = Phantom(seed, even_cellularity=80).render((0, 0), (512, 512), 0.5)
        for name, pixels in (("benign", np.asarray(dotted_image(6 * seed + 5, 512)[0])), ("malignant", carcinoma)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            save_tiff(folder / name / f"{name}{seed}.tif", pixels)
    return folder


def fit(m2c, teacher, images, other, out):
    options = ("--recipe", "slim", "--split", "slide", "--teacher", teacher, "--images", images)
    return invoke(main, "fit", m2c, *options, "--calibrate-on", other, "-o", out)


@pytest.mark.slow
def test_a_slim_model_learns_cells_and_diagnoses_and_its_bundle_agrees(m2c, wide_cells, tmp_path, monkeypatch):
    small = {"TEACHER": "facebook/dinov2-small", "_CELL_STEPS": 80, "_WINDOWS": 24, "_JUDGE_STEPS": 30}
    for name, value in small.items():
        monkeypatch.setattr(recipe, name, value)
    images, other = laboratory(tmp_path / "a", [0, 1]), laboratory(tmp_path / "b", [2, 3])
    new = laboratory(tmp_path / "c", range(4, 15))
    done = fit(m2c, wide_cells, images, other, tmp_path / "slim")
    assert done.exit_code == 0, done.output
    assert "No weight was fitted on them" in (tmp_path / "slim/MODEL_CARD.md").read_text("utf-8")

    done = invoke(export, tmp_path / "slim", "-o", tmp_path / "bundle", "--data", new)
    assert done.exit_code == 0, done.output
    bundle = Bundle.open(tmp_path / "bundle")
    assert bundle.manifest.doubt == Checkpoint.open(tmp_path / "slim").description.doubt
    assert {record.data for record in bundle.manifest.gate if record.path in gate_statuses(bundle, "int8")} == {"real"}

    def figures(model, *more):
        invoke(main, "evaluate", model, m2c, "--images", new, "-o", tmp_path / f"on-{model.name}", *more)
        return json.loads((tmp_path / f"on-{model.name}/report.json").read_text())["figures"]

    ours, theirs = figures(tmp_path / "slim"), figures(bundle.folder, "--precision", "fp32")
    assert ours["metrics"]["f_any"]["value"] > 0.8
    (contrast,) = ours["diagnoses"].values()
    assert contrast["benign"] < contrast["malignant"] / 2
    np.testing.assert_allclose(ours["tile_pairs"], theirs["tile_pairs"], atol=0.05)


def test_what_cannot_teach_or_calibrate_is_refused_before_training(m2c, wide_cells, tmp_path):
    images, other = laboratory(tmp_path / "a", [0]), laboratory(tmp_path / "b", [1])
    assert "cannot teach a slim model" in fit(m2c, "cells", images, other, tmp_path / "out").stderr
    assert "would learn from" in fit(m2c, wide_cells, images, images, tmp_path / "out").stderr
    (other / "benign/benign1.tif").rename(other / "malignant/benign1.tif")
    (other / "labels.csv").write_text("file,label\nbenign1.tif,malignant\nmalignant1.tif,malignant\n")
    assert "Give both" in fit(m2c, wide_cells, images, other, tmp_path / "out").stderr
    assert invoke(main, "fit", m2c, "--recipe", "slim", "-o", tmp_path / "out").exit_code == 2


def test_the_fast_forms_of_the_first_layers_compute_the_plain_ones():
    # Batch norm over only two tiles would blow up their rounding errors.
    tiles = torch.randint(256, (8, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    images, stem, judge = tiles / 255, SlimCells().trunk.first[0][0], Judge().train()
    torch.testing.assert_close(stem(images), functional.conv2d(images.permute(0, 3, 1, 2), stem.weight, stride=4))
    plain = judge.maps(functional.avg_pool2d(grey_of(tiles), 2))[1].mean(dim=(2, 3))
    assert judge.features(tiles).detach() == pytest.approx(plain.detach(), abs=0.02)
