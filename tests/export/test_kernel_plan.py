"""What a card's INT8 engines will do, from TensorRT-RTX's own plan. No card is needed."""

import itertools
import shutil

import numpy as np
import onnx
import pytest
import torch

from dbx_edge.benchmarks.counting.paper_architecture import NOMIC, VIRCHOW2
from dbx_edge.calibration.lowering.card_graph import write_card_int8
from dbx_edge.calibration.lowering.int8_graph import quantise_graph
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.export.kernel_plan import KernelPlan, plan_kernels
from dbx_edge.export.tracing import trace
from dbx_edge.models.encoder_spec import catalogue
from dbx_edge.models.encoders import build_encoder
from dbx_edge.runtime import BackendError
from dbx_edge.runtime.bundle import Bundle, Tiling
from dbx_edge.runtime.execution import MAX_BATCH
from dbx_edge.runtime.progress import SILENT

TEXTBOOK_INT8 = """
<ir_version: 10, opset_import: ["": 20]>
chain (float[N,64,16,16] images) => (float[N,64,16,16] maps) <float step = {0.05}, int8 zero = {0}> {
    weight = DequantizeLinear(weight_levels, step, zero)
    levels = QuantizeLinear(images, step, zero)
    rounded = DequantizeLinear(levels, step, zero)
    sums = Conv<pads = [1, 1, 1, 1]>(rounded, weight)
    active = Relu(sums)
    next_levels = QuantizeLinear(active, step, zero)
    next_rounded = DequantizeLinear(next_levels, step, zero)
    maps = Conv<pads = [1, 1, 1, 1]>(next_rounded, weight)
}
"""


def is_int8_product(kernel):
    return bool(kernel.constants and kernel.inputs) and kernel.inputs[0].kind == kernel.constants[0].kind == "Int8"


def written_kinds(kernels):
    return {tensor.kind for kernel in kernels for tensor in kernel.outputs}


@pytest.fixture
def graph_folder(tmp_path):
    """Two blocks at their real width take hundreds of megabytes."""
    yield tmp_path / "graphs"
    shutil.rmtree(tmp_path / "graphs", ignore_errors=True)


@pytest.mark.parametrize(("number", "sizes"), [(0, VIRCHOW2), (1, NOMIC)], ids=["virchow2", "nomic"])
def test_a_transformers_attention_is_fused_its_products_are_int8_and_it_moves_less_than_fp16(
    number, sizes, graph_folder, monkeypatch
):
    # The rows only correct the biases, on which no plan depends.
    monkeypatch.setattr("dbx_edge.calibration.lowering.layers._KEPT_ROWS", 4)
    spec = catalogue().find(catalogue().presets["paper"][number])
    encoder = build_encoder(spec.model_copy(update={"seed": 0, "options": spec.options | {"depth": 2}}), 224)
    tiles, _ = phantom_tiles(2, Tiling(), 0)
    fp32, fp16, int8 = (graph_folder / f"{variant}.onnx" for variant in ("fp32", "fp16", "int8"))
    trace(encoder, torch.from_numpy(tiles), ("tiles", "embedding"), fp32)
    encoder.trunk.half()
    trace(encoder, torch.from_numpy(tiles), ("tiles", "embedding"), fp16)
    layers = quantise_graph(fp32, tiles[:1], SILENT).for_cards
    write_card_int8(fp32, fp16, layers, (), int8)

    fp16_plan = plan_kernels(fp16, "8.6")
    int8_plan = plan_kernels(int8, "8.6")
    assert sum("gemm_mha" in kernel.name for kernel in int8_plan.kernels) == 2
    assert sum(map(is_int8_product, int8_plan.kernels)) == len(layers) >= 8
    assert int8_plan.traffic_bytes <= fp16_plan.traffic_bytes
    planned = [sizes.planned_mb[precision][1] * 1e6 for precision in ("fp16", "int8")]
    assert [fp16_plan.traffic_bytes, int8_plan.traffic_bytes] == pytest.approx(planned, rel=0.05)


@pytest.fixture(scope="module")
def cell_plans(tmp_path_factory):
    bundle = Bundle.built_in()
    fp32 = bundle.graph_files("fp32")["cells"]
    fp16 = bundle.graph_files("fp16")["cells"]
    int8 = tmp_path_factory.mktemp("cells") / "int8.onnx"
    tiles, _ = phantom_tiles(2, bundle.manifest.tiling, 0)
    write_card_int8(fp32, fp16, quantise_graph(fp32, tiles, SILENT).for_cards, (), int8)
    return {"fp16": plan_kernels(fp16, "8.6"), "int8": plan_kernels(int8, "8.6")}


def test_the_cell_models_convolutions_are_int8_but_for_the_first_and_write_no_fp32(cell_plans):
    convolutions = [kernel for kernel in cell_plans["int8"].kernels if "/Conv" in kernel.name]
    assert list(map(is_int8_product, convolutions)) == [False] + [True] * 14
    assert written_kinds(convolutions) == {"Half"}


def test_all_the_work_between_two_of_the_cell_models_convolutions_is_one_kernel_that_writes_int8(cell_plans):
    runs = itertools.groupby(cell_plans["int8"].kernels, key=lambda kernel: "/Conv" in kernel.name)
    _, *between, _ = [list(kernels) for are_convolutions, kernels in runs if not are_convolutions]
    assert {len(kernels) for kernels in between} == {1}
    assert written_kinds(kernel for (kernel,) in between) == {"Int8"}


def test_the_cell_models_int8_moves_no_more_than_its_fp16_and_the_rounded_values(cell_plans):
    written = [tensor for kernel in cell_plans["int8"].kernels for tensor in kernel.outputs]
    rounded_bytes = sum(tensor.size_bytes for tensor in written if tensor.kind == "Int8") / MAX_BATCH
    written_and_read = 2 * rounded_bytes
    assert cell_plans["int8"].traffic_bytes <= cell_plans["fp16"].traffic_bytes + written_and_read


def test_tensorrt_rtx_rounds_in_a_kernel_of_its_own_even_in_the_form_that_nvidia_documents(tmp_path):
    """When a release fails this, `card_graph` should put each scale and bias back into its convolution."""
    model = onnx.parser.parse_model(TEXTBOOK_INT8)
    levels = np.random.default_rng(0).integers(-127, 128, (64, 64, 3, 3), np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(levels, "weight_levels"))
    onnx.save(model, tmp_path / "chain.onnx")
    convolutions = list(filter(is_int8_product, plan_kernels(tmp_path / "chain.onnx", "8.6").kernels))
    assert len(convolutions) == 2
    assert written_kinds(convolutions) == {"Float"}


def test_a_plan_in_an_unknown_form_is_an_error():
    with pytest.raises(BackendError, match="in a form that is unknown"):
        KernelPlan.from_log("Max Scratch Memory: 0")
