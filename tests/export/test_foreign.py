import json

import numpy as np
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
from tests.samples import invoke

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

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


@pytest.mark.parametrize(
    ("ending", "options", "cause"),
    [
        ((), ("--classes", "a,b"), "Pass --mpp and --mean and --std"),
        ((), ("--classes", "a,b,c", *FEEDING), "2 outputs, but 3 classes"),
        ((nn.Sigmoid(),), ("--classes", "a,b", *FEEDING), "sigmoid for each class"),
        ((OneAtATime(),), ("--classes", "a,b", *FEEDING), "dynamic first axis"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(ending, options, cause, tmp_path):
    done = invoke(main, save_onnx(network(2, *ending), tmp_path / "m.onnx"), "-o", tmp_path / "b", *options)
    assert (done.exit_code, cause in done.stderr, (tmp_path / "b").exists()) == (1, True, False), done.stderr


def test_an_unknown_transform_is_refused_not_skipped(tmp_path):
    source = save_wsinfer(tmp_path / "zoo", network(2), ["a", "b"], transform=[{"name": "ToTensor"}, {"name": "Scale"}])
    assert "ToTensor, Scale" in invoke(main, source, "-o", tmp_path / "b").stderr
