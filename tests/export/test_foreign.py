import json

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.export.cli import main
from dbx_edge.runtime import Analyzer
from tests.samples import invoke, run_without, save_tiff

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)

MEAN, STD = [0.7, 0.5, 0.6], [0.2, 0.25, 0.15]
FEEDING = ("--mpp", 0.5, "--tile-px", 100, "--resize", "bilinear", "--mean", *MEAN, "--std", *STD)
TILES = np.stack([Phantom(n, even_cellularity=30 * n).render((0, 0), (100, 100), 0.5) for n in range(3)])


def network(outputs, *ending):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 5, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.AdaptiveMaxPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, outputs), *ending).eval()


def as_its_author_ran_it(model, side=64, resize=transforms.InterpolationMode.BILINEAR):
    steps = transforms.Compose(
        [transforms.Resize(side, resize), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    )
    with torch.no_grad():
        return model(torch.stack([steps(Image.fromarray(tile)) for tile in TILES]))


def exported(source, folder, *options):
    done = invoke(main, source, "-o", folder, *options)
    assert done.exit_code == 0, done.output
    with Analyzer(folder, "cpu", precision="fp32") as analyzer:
        return analyzer.manifest, analyzer.predict(TILES)


def save_onnx(model, file, shape=(1, 3, 64, 64)):
    torch.onnx.export(model, (torch.zeros(shape),), file, opset_version=12, dynamo=False)
    return file


def save_wsinfer(folder, model, classes, **changes):
    folder.mkdir()
    torch.jit.script(model).save(folder / "torchscript_model.pt")
    transform = [
        {"name": "Resize", "arguments": {"size": 64}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}},
    ]
    config = {"spec_version": "1.0", "architecture": "small", "num_classes": len(classes), "class_names": classes}
    config |= {"patch_size_pixels": 100, "spacing_um_px": 0.25, "transform": transform} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_wsinfer_folder_keeps_its_size_and_filter_and_gets_int8_and_engines(tmp_path):
    model = network(2)
    source = save_wsinfer(tmp_path / "zoo", model, ["Other", "Tumor"])
    manifest, actual = exported(source, tmp_path / "b", "--device", "3060")
    np.testing.assert_allclose(actual, as_its_author_ran_it(model).softmax(1), atol=1e-3)
    assert (manifest.tiling.size_um, manifest.tiling.input_px, manifest.tiling.resize) == (25, 64, "bilinear")
    assert manifest.engines
    half = onnxruntime.InferenceSession(tmp_path / "b/fp16/classifier.onnx")
    assert half.run(None, {"tiles": np.zeros((5, 64, 64, 3), np.uint8)})[0].shape == (5, 2)
    assert invoke(main, tmp_path / "b", "--precision", "int8").exit_code == 0
    assert b"QuantizeLinear" in (tmp_path / "b/int8/classifier.onnx").read_bytes()


class ChannelsLast(nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2)


@pytest.mark.parametrize("ending", ["logits", "softmax", "one logit", "sigmoid", "channels last"])
def test_an_onnx_classifier_gives_its_own_probabilities(ending, tmp_path):
    plain = network(1 if ending in ("one logit", "sigmoid") else 2)
    if ending == "channels last":
        file = save_onnx(nn.Sequential(ChannelsLast(), plain).eval(), tmp_path / "m.onnx", (1, 64, 64, 3))
    else:
        last = {"softmax": [nn.Softmax(1)], "sigmoid": [nn.Sigmoid()]}.get(ending, [])
        file = save_onnx(nn.Sequential(plain, *last).eval(), tmp_path / "m.onnx")
    manifest, actual = exported(file, tmp_path / "b", "--classes", "a,b", "--cellularity", "0,80", *FEEDING)
    logits = as_its_author_ran_it(plain)
    np.testing.assert_allclose(
        actual[:, -1], (logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid())[:, -1], atol=1e-3
    )
    assert [c.cellularity for c in manifest.classes] == [0, 80]


def test_a_timm_classifier_is_fed_as_its_own_files_say(tmp_path):
    options = {"channels": [16, 16, 16, 16], "zero_init_last": False}
    model = timm.create_model("resnet10t", num_classes=3, **options).eval()
    own = {"mean": MEAN, "std": STD, "input_size": [3, 64, 64], "interpolation": "bicubic", "num_classes": 3}
    config = {"architecture": "resnet10t", "num_classes": 3, "model_args": options, "pretrained_cfg": own}
    (tmp_path / "config.json").write_text(json.dumps(config | {"label_names": ["x", "y", "z"]}))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    manifest, actual = exported(tmp_path, tmp_path / "b", "--mpp", 1, "--tile-px", 100)
    expected = as_its_author_ran_it(model, resize=transforms.InterpolationMode.BICUBIC).softmax(1)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert [c.name for c in manifest.classes] == ["x", "y", "z"]


class OneAtATime(nn.Module):
    def forward(self, features):
        return features.reshape(1, -1)


class AcrossTiles(nn.Module):
    def forward(self, features):
        return features.sum(0, keepdim=True)


class Centred(nn.Module):
    def forward(self, logits):
        return logits - logits.mean(0, keepdim=True)


class Scaled(nn.Module):
    def __init__(self, divisor):
        super().__init__()
        self.divisor = divisor

    def forward(self, values):
        return values / self.divisor


class ThreeOutputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = network(16)

    def forward(self, images):
        features = self.body(images)
        return features[:, 5], features[:, :2].softmax(1), features


def save_as(model, file, batch=2):
    example = (torch.zeros(batch, 3, 64, 64),)
    if file.suffix == ".pt":
        torch.jit.trace(model, example).save(file)
    elif file.suffix == ".pt2":
        torch.export.save(torch.export.export(model, example), file)
    else:
        torch.onnx.export(model, example, file, dynamo=False, output_names=["grade", "Softmax:0", "features"])
    return file


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".onnx", ("--classes", "a,b")),
        (".pt", ("--output", "grade=value", "--output", "kind=classes:a,b", "--output", "features=embedding")),
        (".pt2", ("--output", "grade=value", "--output", "kind=classes:a,b", "--output", "features=embedding")),
    ],
)
def test_each_of_several_outputs_reaches_the_result(suffix, options, tmp_path):
    model = ThreeOutputs().eval()
    exported(save_as(model, tmp_path / f"m{suffix}"), tmp_path / "b", *options, "--input-px", 64, *FEEDING)
    with Analyzer(tmp_path / "b", "cpu", precision="fp32") as analyzer:
        result = analyzer.analyze(save_tiff(tmp_path / "a.tif", np.hstack(TILES[:2])), embeddings=True)
    result.save(tmp_path / "out")
    grades, probabilities, features = (output[:2] for output in as_its_author_ran_it(model))
    np.testing.assert_allclose(result.answers.measures["grade"], grades, atol=1e-2)
    np.testing.assert_allclose(result.probabilities, probabilities, atol=1e-3)
    with h5py.File(tmp_path / "out/embeddings.h5") as file:
        np.testing.assert_allclose(file["features"], features, atol=1e-2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--classes", "a,b,c"), "grade [N], Softmax:0 [N,2], features [N,16] do not tell"),
        (("--output", "kind=classes:a,b"), "outputs are grade, Softmax:0, features"),
        (("--classes", "a,b", "--output", "grade=value"), "no output gives them"),
        (("--classes", "a,b", "--output", "grade=heat"), "grade=heat cannot be imported"),
        (("--output", "Softmax:0=classes:a,b", "--output", "features=value"), "one number a tile"),
    ],
)
def test_outputs_that_are_in_doubt_are_named(options, cause, tmp_path):
    done = invoke(main, save_as(ThreeOutputs().eval(), tmp_path / "m.onnx"), "-o", tmp_path / "b", *options, *FEEDING)
    assert (done.exit_code, cause in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("batch", [1, 3])
def test_a_transformer_that_was_traced_at_one_batch_size_runs_at_any(batch, tmp_path):
    torch.manual_seed(0)
    model = timm.models.VisionTransformer(64, 16, num_classes=2, embed_dim=16, depth=1, num_heads=2).eval()
    torch.onnx.export(model, (torch.zeros(batch, 3, 64, 64),), tmp_path / "m.onnx", dynamo=False)
    _, actual = exported(tmp_path / "m.onnx", tmp_path / "b", "--classes", "a,b", *FEEDING)
    np.testing.assert_allclose(actual, as_its_author_ran_it(model).softmax(1), atol=1e-3)
    half = onnxruntime.InferenceSession(tmp_path / "b/fp16/classifier.onnx")
    assert half.run(None, {"tiles": np.zeros((5, 64, 64, 3), np.uint8)})[0].shape == (5, 2)


def test_onnx_with_its_weights_in_another_file_is_imported_without_torch(tmp_path):
    file = save_onnx(network(2, OneAtATime()), tmp_path / "m.onnx")
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights.bin", size_threshold=0)
    words = map(str, (file, "-o", tmp_path / "b", "--classes", "a,b", *FEEDING))
    done = run_without("torch timm transformers safetensors huggingface_hub", "export", *words)
    assert done.returncode == 0, done.stderr
    (tmp_path / "weights.bin").unlink()
    with Analyzer(tmp_path / "b", "cpu", precision="fp32") as analyzer:
        np.testing.assert_allclose(analyzer.predict(TILES), as_its_author_ran_it(network(2)).softmax(1), atol=1e-3)


def test_a_model_that_scales_its_own_input_is_given_bytes_or_refused(tmp_path):
    file = save_onnx(nn.Sequential(Scaled(255), network(2)).eval(), tmp_path / "m.onnx")
    refusal = invoke(main, file, "-o", tmp_path / "b", "--classes", "a,b", *FEEDING).stderr
    advice = refusal.partition("Pass ")[2].strip().removesuffix(".").split()
    _, actual = exported(file, tmp_path / "b", "--classes", "a,b", *FEEDING, *advice)
    pixels = torch.stack([transforms.ToTensor()(Image.fromarray(own).resize((64, 64), 2)) for own in TILES])
    np.testing.assert_allclose(actual, network(2)(pixels).softmax(1).detach(), atol=1e-3)


def test_a_file_of_weights_alone_is_refused(tmp_path):
    torch.save(network(2).state_dict(), tmp_path / "m.pth")
    done = invoke(main, tmp_path / "m.pth", "-o", tmp_path / "b", "--classes", "a,b", *FEEDING)
    assert "not only its weights" in done.stderr


@pytest.mark.parametrize(
    ("ending", "options", "cause"),
    [
        ((), ("--classes", "a,b"), "Pass --mpp and --mean and --std"),
        ((), ("--classes", "a,b,c", *FEEDING), "2 outputs, but 3 classes"),
        ((nn.Sigmoid(),), ("--classes", "a,b", *FEEDING), "sigmoid for each class"),
        ((AcrossTiles(),), ("--classes", "a,b", *FEEDING), "dynamic first axis"),
        ((Centred(),), ("--classes", "a,b", *FEEDING), "In a batch, the output classifier is not"),
        ((nn.Softmax(1), nn.Softmax(1)), ("--classes", "a,b", *FEEDING), "softmax twice"),
        ((Scaled(0.005),), ("--classes", "a,b", *FEEDING, "--std", *[1 / 255] * 3), "seems to take them from 0 to 1"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(ending, options, cause, tmp_path):
    done = invoke(main, save_onnx(network(2, *ending), tmp_path / "m.onnx"), "-o", tmp_path / "b", *options)
    assert (done.exit_code, cause in done.stderr, (tmp_path / "b").exists()) == (1, True, False), done.stderr


def test_an_unknown_transform_is_refused_not_skipped(tmp_path):
    source = save_wsinfer(tmp_path / "zoo", network(2), ["a", "b"], transform=[{"name": "ToTensor"}, {"name": "Scale"}])
    assert "ToTensor, Scale" in invoke(main, source, "-o", tmp_path / "b").stderr
