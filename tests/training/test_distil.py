import numpy as np
import pytest
import torch

from dbx_edge.calibration.cli import main as calibrate
from dbx_edge.calibration.phantom import Phantom
from dbx_edge.calibration.phantom_slide import write_slide
from dbx_edge.export.exporter import export
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.weights import load_model
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.training.cli import main
from tests.samples import invoke


@pytest.fixture(scope="module")
def student(exported, tiny_encoders, slide, tmp_path_factory):
    out = tmp_path_factory.mktemp("student") / "checkpoint"
    options = ("--student", tiny_encoders[1], "--views", 2, "--epochs", 25)
    done = invoke(main, "distill", exported, "--data", slide, "-o", out, *options)
    assert done.exit_code == 0, done.output
    return out


def test_a_student_learns_its_teachers_cellularity_on_new_tiles(student, torch_model, sample):
    tiles = torch.from_numpy(sample.gate[:100])
    grades = [model(tiles).numpy() @ np.arange(4) for model in (torch_model, load_model(Checkpoint.open(student)))]
    assert np.corrcoef(grades)[0, 1] > 0.7


def test_it_inherits_the_terms_and_the_mark_and_is_calibrated_only_on_other_slides(student, exported, slide, tmp_path):
    bundle = export(str(student), tmp_path / "bundle")
    (origin,) = bundle.manifest.encoders
    assert ("tiny-vit (mit)" in origin.licence, "it learnt from tiny-cnn" in origin.restriction) == (True, True)
    assert (bundle.manifest.status, bundle.manifest.is_student) == ("demonstration", True)
    done = invoke(calibrate, bundle.folder, "--teacher", exported, "--data", slide)
    assert (done.exit_code, "distilled from all of these" in done.stderr) == (1, True)
    write_slide(Phantom(9, (1100.0, 900.0)), tmp_path / "new.svs")
    done = invoke(calibrate, bundle.folder, "--teacher", exported, "--data", slide, "--data", tmp_path / "new.svs")
    assert (done.exit_code, "Left out 1 of the slides" in done.stderr) == (0, True)
    assert Bundle.open(bundle.folder).manifest.screens[0].figures.tiles < 64
    with Analyzer(exported, "cpu", screen=bundle.folder) as analyzer:
        assert analyzer.analyze(slide).scored
