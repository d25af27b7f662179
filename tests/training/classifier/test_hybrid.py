import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from dbx_edge.benchmarks.cli import main as bench
from dbx_edge.export.exporter import export
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.weights import load_model
from dbx_edge.runtime import Analyzer, DbxError
from dbx_edge.runtime.arrays import softmax
from dbx_edge.runtime.cli import main as run
from dbx_edge.runtime.progress import SILENT
from dbx_edge.training.augmentation.views import Views
from dbx_edge.training.classifier import estimators, loop
from dbx_edge.training.cli import main
from dbx_edge.training.data.reading import Source, read_dataset
from dbx_edge.training.data.splits import Split
from dbx_edge.training.embeddings import swin_tail
from dbx_edge.training.embeddings.backbone import Backbone
from dbx_edge.training.embeddings.features import CachedFeatures
from dbx_edge.training.fitting.journal import Journal
from tests.samples import invoke
from tests.stand_in.install import register_engines
from tests.training.commands import export_ungated, report, train


@pytest.fixture(scope="module")
def backbones(tiny_encoders, tmp_path_factory):
    """Options that name the tiny CNN and a narrow random Swin."""
    folder = tmp_path_factory.mktemp("tiny-swin")
    options = {"patch_size": 16, "embed_dim": 16, "depths": [1, 2], "num_heads": [1, 1]}
    torch.manual_seed(0)
    model = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, **options)
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": "swin_tiny_patch4_window7_224",
        "num_classes": 0,
        "model_args": options,
        "pretrained_cfg": {},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return ("--backbone", tiny_encoders[1], "--backbone", folder, "--views", 2, "--epochs", 4, "--learning-rate", 1e-3)


@pytest.fixture(scope="module")
def tiles(patches):
    return read_dataset(Source(patches))


def fitted(patches, out, *options):
    train("fit", patches, "-o", out, *options)
    return Checkpoint.open(out)


@pytest.fixture(scope="module")
def hybrid(patches, backbones, tmp_path_factory):
    return fitted(patches, tmp_path_factory.mktemp("hybrid") / "c", "--recipe", "hybrid", *backbones)


@pytest.fixture(scope="module")
def hybrid_bundle(hybrid):
    folder = hybrid.folder.with_name("b")
    yield export(str(hybrid.folder), folder, ["3060"])
    shutil.rmtree(folder)


@pytest.mark.parametrize("kind", estimators.TITLES)
@pytest.mark.parametrize("present", [[0, 1], [0, 1, 2], [0, 2]])
def test_a_classifier_as_tensors_gives_its_librarys_probabilities(kind, present):
    rng = np.random.default_rng(0)
    # Coarse, so that many values lie exactly on a threshold.
    features = rng.normal(size=(200, 6)).round(1).astype(np.float32)
    labels = np.array(present)[np.digitize(features[:100, 0] + features[:100, 1], [-0.5, 0.5][: len(present) - 1])]
    estimator = estimators.fit_estimator(kind, features[:100], labels, 0)
    with torch.no_grad():
        logits = estimators.as_module(estimator, np.array(present), max(present) + 1)(torch.from_numpy(features))
    np.testing.assert_allclose(
        softmax(logits.numpy())[:, present], estimator.predict_proba(features), atol=3e-3 if kind == "forest" else 1e-5
    )


def test_a_swins_cached_tail_is_the_whole_encoder(backbones, tiles):
    backbone = Backbone.resolve(str(backbones[3]), "swin")
    encoder = backbone.build(224)
    views = Views(tiles.pixels[:3], tiles.fingerprints, "stain", 2)
    cached = torch.tensor(swin_tail.tail_inputs(backbone, encoder, 1, views, SILENT)[:, 1])
    torch.testing.assert_close(swin_tail.tail(encoder, 1)(cached), encoder(views.batch([0, 1, 2], [1] * 3)))


def test_only_the_transformers_last_blocks_are_tuned(hybrid):
    names = safetensors.torch.load_file(hybrid.folder / "tuned.safetensors")
    assert {name.split(".blocks")[0].split(".norm")[0] for name in names} == {
        "backbone_2.trunk.layers.1",
        "backbone_2.trunk",
    }


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_the_exported_hybrid_gives_the_checkpoints_answers(backend, hybrid, hybrid_bundle, tiles):
    expected = load_model(hybrid)(torch.tensor(tiles.pixels)).numpy()
    assert np.mean(expected.argmax(axis=1) == tiles.labels) > 0.9
    with Analyzer(hybrid_bundle.folder, "cpu", backend=backend, precision="fp32") as analyzer:
        actual = analyzer.predict(tiles.pixels)
    assert (actual.argmax(axis=1) == expected.argmax(axis=1)).all()
    assert np.median(np.abs(actual - expected)) < 1e-5


def test_the_trees_get_no_engine_and_follow_the_card_on_the_cpu(hybrid_bundle, tiles, stand_in):
    assert list(hybrid_bundle.manifest.engines[0].graphs) == ["network"]
    folder = register_engines(hybrid_bundle.folder)
    stand_in()
    with Analyzer(folder, "cpu", precision="fp32") as exact, Analyzer(folder, "cuda:0") as card:
        assert card.provenance.path.backend == "tensorrt"
        assert (card.predict(tiles.pixels[:6]).argmax(axis=1) == exact.predict(tiles.pixels[:6]).argmax(axis=1)).all()


def test_a_folder_of_images_becomes_one_table_without_xgboost_or_torch(hybrid_bundle, patches, tmp_path):
    code = "import sys; sys.modules.update(xgboost=None, sklearn=None, torch=None);"
    code += "from dbx_edge.runtime.cli import main; main()"
    images = [patches / f"image{number}.png" for number in range(4)] + [tmp_path / "white.png"]
    Image.new("RGB", (96, 64), "white").save(images[-1])
    out = tmp_path / "out"
    subprocess.run([sys.executable, "-c", code, *images, "--model", hybrid_bundle.folder, "-o", out], check=True)
    *rows, blank = list(csv.DictReader((out / "slides.csv").read_text().splitlines()))
    assert (blank["tiles"], blank["class"]) == ("0", "")
    assert [(row["class"], float(row["prob_malignant"]) > 0.5) for row in rows] == [
        ("benign", False),
        ("malignant", True),
    ] * 2


def test_a_model_of_whole_images_scores_each_as_one_tile_and_no_scan(hybrid, hybrid_bundle, patches, tiles, tmp_path):
    bundle = hybrid_bundle.folder
    assert hybrid_bundle.manifest.tiling.whole
    done = invoke(run, patches / "image1.png", "--model", bundle, "-o", tmp_path / "o", "--precision", "fp32")
    assert done.exit_code == 0, done.output
    (row,) = csv.DictReader((tmp_path / "o/image1.png/tiles.csv").read_text().splitlines())
    assert (row["width"], row["height"]) == ("96", "64")
    expected = load_model(hybrid)(torch.tensor(tiles.pixels[1:2]))
    assert float(row["prob_benign"]) == pytest.approx(expected[0, 0].item(), abs=1e-4)
    with Analyzer(bundle, "cpu") as analyzer, pytest.raises(DbxError, match="takes images whole"):
        analyzer.scan((100, 100), 0.5)


def test_the_held_out_predictions_stay_out_of_the_bundle(hybrid, hybrid_bundle):
    assert (hybrid.folder / "held_out.npz").is_file()
    assert not list(hybrid_bundle.folder.rglob("held_out.npz"))


def test_the_costs_are_those_of_the_files(hybrid_bundle, tmp_path):
    done = invoke(bench, "--device", "cpu", "--model", hybrid_bundle.folder, "--costs", "--json", tmp_path / "c")
    assert done.exit_code == 0, done.output
    on_disk = sum(file.stat().st_size for file in (hybrid_bundle.folder / "fp32").iterdir())
    assert json.loads((tmp_path / "c").read_text())["size_mb"]["fp32"] == pytest.approx(on_disk / 1e6)


@pytest.mark.slow
def test_a_vote_is_the_mean_of_its_members_probabilities(patches, tiny_encoders, tiles, tmp_path):
    members = [word for folder in tiny_encoders for word in ("--backbone", folder)]
    vote = fitted(patches, tmp_path / "c", "--recipe", "vote", *members, "--views", 2, "--epochs", 5)
    model = load_model(vote)
    pixels = torch.tensor(tiles.pixels[:8])
    mean = torch.stack(
        [head(part).softmax(1) for head, part in zip(model.heads.members, model.embed(pixels), strict=True)]
    ).mean(0)
    with Analyzer(export_ungated(vote.folder, tmp_path / "b").folder, "cpu", precision="fp32") as analyzer:
        np.testing.assert_allclose(
            analyzer.predict(pixels.numpy()), (mean.log() / model.temperature).softmax(1), atol=1e-4
        )


def test_a_plateau_cuts_the_rate_and_then_stops_the_run():
    targets = np.eye(2, dtype=np.float32)[np.arange(8)[:, None] % 2]
    split = Split(*np.split(np.arange(8), [4, 8]))
    task = loop.Task(
        "", CachedFeatures([np.ones((8, 1, 3), np.float32)]), lambda _: torch.nn.Linear(3, 2), targets, split, (0,)
    )
    learner = loop.Learner(task, loop.Schedule(epochs=70, patience=10))
    rates = []
    learner._train = lambda _, rate: rates.append(rate)
    learner._validation_loss = lambda: max(1, 4 - len(rates))
    assert learner.fit(Journal("plateau"), SILENT).best_epochs == (3,)
    assert rates == [1] * 8 + [0.1] * 5


def test_the_ablation_has_each_classifier_on_each_network_and_lists_what_timm_lacks(patches, backbones, tmp_path):
    options = ("--recipe", "hybrid", "--unfreeze", 0, "--folds", 2, "--baseline", "t2t_vit_14")
    data, _ = report("ablate", patches, "-o", tmp_path / "r", *backbones, *options)
    rows = [result for result in data["results"] if result["table"] in ("", "Components")]
    assert len({row["figures"]["metrics"]["calibration_error"]["value"] for row in rows}) == 12
    assert "nor a pretrained model of timm's" in data["not_run"]["t2t_vit_14"]


def test_the_hybrids_explanation_says_which_head_and_ranks_the_trees_features(hybrid, patches, tmp_path):
    done = invoke(main, "explain", hybrid.folder, patches / "image1.png", "-o", tmp_path / "e")
    assert "trees have no gradient" in done.stdout, done.output
    data = json.loads((tmp_path / "e/report.json").read_text(encoding="utf-8"))
    assert (len(data["feature_importance"]), sum(data["feature_importance"])) == (128, pytest.approx(1, abs=1e-4))
    assert (tmp_path / "e" / data["images"][0]["overlay"]).is_file()
