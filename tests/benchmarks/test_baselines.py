"""An imported model against its original."""

import pytest
import torch
from torch import nn

from dbx_edge.benchmarks.cli import main
from dbx_edge.export.exporter import export
from dbx_edge.export.foreign.sources import InputSettings
from tests.benchmarks.workers import InProcess
from tests.samples import invoke, run_without

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


class EveryKind(nn.Module):
    """It answers by how dark the image is. Its outputs end as authors' do, and the first is left out of the bundle."""

    def __init__(self, threshold):
        super().__init__()
        # Equal weights would make exact ties between neighbouring peaks, which each library rounds its own way.
        weights = 1 + torch.rand(1, 3, 5, 5, generator=torch.Generator().manual_seed(0))
        self.register_buffer("kernel", weights / weights.sum())
        self.threshold = threshold

    def forward(self, images):
        dark = 8 * (self.threshold - nn.functional.conv2d(images, self.kernel, padding=2))
        tissue = torch.cat([-dark, dark], 1).softmax(1).permute(0, 2, 3, 1)
        mean = dark.mean((2, 3))
        return dark, tissue, dark - 2, mean.sigmoid(), 3 * mean


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    example = (torch.zeros(2, 3, 64, 64),)
    names = ["unused", "tissue", "nuclei", "kind", "grade"]
    torch.onnx.export(EveryKind(0.1), example, folder / "m.onnx", dynamo=False, output_names=names)
    torch.jit.trace(EveryKind(0.1), example).save(folder / "m.pt")
    torch.export.save(torch.export.export(EveryKind(0.1), example), folder / "m.pt2")
    torch.jit.trace(EveryKind(0.2), example).save(folder / "other.pt")
    outputs = ("tissue=map:other,tumour", "nuclei=points:cell", "kind=classes:pale,dark", "grade=value")
    feeding = {"mpp": 2, "margin_px": 8, "mean": (0.6, 0.5, 0.7), "std": (0.5, 0.4, 0.6), "outputs": outputs}
    export(str(folder / "m.onnx"), folder / "bundle", settings=InputSettings(**feeding))
    return folder


@pytest.mark.parametrize(
    ("original", "on_slide", "baseline"),
    [
        (None, True, "onnxruntime"),
        ("m.onnx", False, "onnxruntime"),
        ("m.pt", False, "torch-fp32"),
        ("m.pt2", True, "torch-fp32"),
    ],
)
def test_each_kind_of_original_is_timed_and_gives_our_answers(original, on_slide, baseline, folder, small_slide, bench):
    options = ["--original", folder / original] if original else ["--baseline"]
    options += ["--slide", small_slide] if on_slide else []
    done, report = bench("--device", "cpu", "--model", folder / "bundle", "--precision", "fp32", *options)
    assert report["baselines"][baseline] > 0
    assert (f"the original {original}" if original else "the bundle's own FP32 graph") in done.stdout
    figures = report["baseline_agreement"]["figures"]
    assert min(figures["area_tissue_other"], figures["area_tissue_tumour"]) > 0.1
    assert figures["points"] > 20
    assert min(figures["dice_tissue_tumour"], figures["f_points"]) > (0.9 if on_slide else 0.999)
    assert max(figures["probability_difference"], figures["value_error_grade"]) < (0.05 if on_slide else 1e-4)
    assert "Dice of tumour in tissue" in done.stdout
    assert report["mm2_per_second"] == pytest.approx(0.096**2 * report["patches_per_second"])


def test_another_model_is_not_taken_for_the_original(folder, monkeypatch):
    monkeypatch.setattr("dbx_edge.benchmarks.bench.Isolated", InProcess)
    monkeypatch.setattr("dbx_edge.benchmarks.timing.rounds.ROUND_SECONDS", 0)
    done = invoke(main, "--device", "cpu", "--model", folder / "bundle", "--original", folder / "other.pt")
    assert (done.exit_code, "other.pt is not the model" in done.stderr) == (1, True), done.output


def test_a_model_that_was_trained_here_has_no_original(exported, folder):
    done = invoke(main, "--device", "cpu", "--model", exported, "--original", folder / "m.pt")
    assert "Leave out --original" in done.stderr


@pytest.mark.slow
def test_an_onnx_original_is_timed_without_torch(folder):
    words = ("--device", "cpu", "--model", folder / "bundle", "--original", folder / "m.onnx", "--rounds", 1)
    done = run_without("torch timm transformers", "benchmarks", *words)
    assert done.returncode == 0, done.stderr
