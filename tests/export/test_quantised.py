"""Models that bring their own Q/DQ nodes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from torch import nn
from torch.ao import quantization as qat

from dbx_edge.calibration.calibrate import calibrate
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.export.cli import main
from dbx_edge.export.kernel_plan import plan_kernels
from dbx_edge.runtime import Analyzer, BundleError
from dbx_edge.runtime.bundle import Bundle, Tiling
from dbx_edge.runtime.execution import centred_error
from tests.export.test_kernel_plan import is_int8_product
from tests.samples import invoke

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)

FEEDING = ("--classes", "a,b", "--mpp", 0.5, "--mean", 0, 0, 0, "--std", 1, 1, 1)
TILES = phantom_tiles(40, Tiling(size_um=16, size_px=32, input_px=32), 5)[0]
IMAGES = np.ascontiguousarray(TILES.transpose(0, 3, 1, 2) / np.float32(255))


def network():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Conv2d(width, 16, 3), nn.BatchNorm2d(16, momentum=1), nn.ReLU()) for width in (3, 16)]
    model = nn.Sequential(*blocks, nn.Conv2d(16, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model(torch.from_numpy(IMAGES))
    return model.eval()


def save(model, file):
    torch.onnx.export(model, (torch.from_numpy(IMAGES[:1]),), file, input_names=["images"], dynamo=False)
    return file


def trained_with_rounding(file):
    model = network().train()
    for block in model[:2]:
        qat.fuse_modules_qat(block, ["0", "1", "2"], inplace=True)
    model = nn.Sequential(qat.QuantStub(), model, qat.DeQuantStub())
    model.qconfig = qat.get_default_qat_qconfig("x86", version=0)
    qat.prepare_qat(model, inplace=True).eval()(torch.from_numpy(IMAGES))
    return save(model.apply(qat.disable_observer), file)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, images):
        self._feeds = ({"images": image[None]} for image in images)

    def get_next(self):
        return next(self._feeds, None)


def quantised_statically(file, form=quantization.QuantFormat.QDQ, images=IMAGES):
    plain = save(nn.Sequential(network(), nn.Softmax(1)).eval(), file.with_name("float.onnx"))
    quantization.quantize_static(plain, file, Reader(images), form, reduce_range=True)
    return file


def literally(file, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, options)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: own[None]})[0] for own in inputs])


@pytest.mark.parametrize("quantise", [trained_with_rounding, quantised_statically])
def test_its_own_int8_is_run_gated_and_built_for_cards_and_never_calibrated(quantise, tmp_path):
    file = quantise(tmp_path / "m.onnx")
    done = invoke(main, file, "-o", tmp_path / "b", *FEEDING, "--precision", "int8", "--device", "a2000")
    assert done.exit_code == 0, done.output
    assert "no activation rounded" in done.stderr
    bundle = Bundle.open(tmp_path / "b")
    fp32, int8 = (bundle.graph_files(variant)["classifier"] for variant in ("fp32", "int8"))
    card = bundle.graph_files("int8", for_cards=True)["classifier"]
    assert not any("uantize" in node.op_type for node in onnx.load(fp32).graph.node)

    given = literally(file, IMAGES)
    as_written = torch.from_numpy(literally(int8, TILES))
    np.testing.assert_allclose(as_written if given.min() < 0 else as_written.softmax(1), given, atol=0.004)
    assert 1e-3 < centred_error(literally(fp32, TILES), as_written.numpy()) < 0.2
    assert centred_error(literally(card, TILES), as_written.numpy()) < 0.2
    assert sum(map(is_int8_product, plan_kernels(card, "8.6").kernels)) == 2

    (record, *_) = calibrate(bundle.folder, Sample(TILES[:8], TILES[8:], real=True), ["int8"], ["openvino"])
    assert (record.path.variant, record.data, record.verdict) == ("int8", "real", "inconclusive")
    assert Bundle.open(bundle.folder).manifest.files == bundle.manifest.files


def test_own_int8_that_is_too_coarse_fails_the_gate_and_leaves_fp32(tmp_path):
    file = quantised_statically(tmp_path / "m.onnx", images=300 * (IMAGES - 0.7))
    done = invoke(main, file, "-o", tmp_path / "b", *FEEDING)
    assert done.exit_code == 0, done.output
    assert "Give dbx-export the float model" in done.stderr
    with pytest.raises(BundleError, match="failed the gate"):
        Analyzer(tmp_path / "b", "cpu", precision="int8")


@pytest.mark.parametrize("operator", ["QLinearConv", "DynamicQuantizeLinear"])
def test_integer_operators_are_refused_with_the_form_that_is_taken(operator, tmp_path):
    file = quantised_statically(tmp_path / "m.onnx", quantization.QuantFormat.QOperator)
    if operator.startswith("Dynamic"):
        quantization.quantize_dynamic(tmp_path / "float.onnx", file)
    done = invoke(main, file, "-o", tmp_path / "b", *FEEDING)
    assert (done.exit_code, operator in done.stderr, "QuantFormat.QDQ" in done.stderr) == (1, True, True), done.stderr
