"""INT8 for processors and for cards, on a small graph whose outputs come straight from quantised layers."""

import numpy as np
import onnx
import onnxruntime
import pytest

from dbx_edge.calibration.graphs.flops import count_flops
from dbx_edge.calibration.lowering.card_graph import write_card_int8
from dbx_edge.calibration.lowering.int8_graph import quantise_graph, write_int8
from dbx_edge.runtime.execution.parity import centred_error
from dbx_edge.runtime.progress import SILENT

GRAPH = """
<ir_version: 10, opset_import: ["": 20]>
branching (uint8[N,8,8,3] tiles)
    => (FLOAT[N,4,8,8] map, FLOAT[N] value, FLOAT[N,8,8,5] tokens, FLOAT[N,8,8,5] shifted_tokens,
        FLOAT[N,6,16,16] larger) {
    pixels = Cast<to = TYPE_NUMBER>(tiles)
    images = Transpose<perm = [0, 3, 1, 2]>(pixels)
    [stem] sums = Conv(images, stem_weight)
    features = Relu(sums)
    [convolution] map = Conv<pads = [1, 1, 1, 1]>(features, map_weight, map_bias)
    pooled = MaxPool<kernel_shape = [1, 1]>(features)
    [transposed] larger = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(pooled, larger_weight)
    axes = Constant<value_ints = [1, 2, 3]>()
    value = ReduceMax<keepdims = 0>(map, axes)
    rows = Transpose<perm = [0, 2, 3, 1]>(features)
    [product] tokens = MatMul(rows, token_weight)
    shifted_tokens = Add(tokens, token_bias)
}
"""
WEIGHT_SHAPES = {
    "stem_weight": (16, 3, 1, 1),
    "map_weight": (4, 16, 3, 3),
    "map_bias": (4,),
    "larger_weight": (16, 6, 4, 4),
    "token_weight": (16, 5),
    "token_bias": (5,),
}


def save_branching_graph(file, float_type):
    type_number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(float_type))
    type_name = onnx.TensorProto.DataType.Name(type_number).lower()
    model = onnx.parser.parse_model(GRAPH.replace("TYPE_NUMBER", str(type_number)).replace("FLOAT", type_name))
    rng = np.random.default_rng(0)
    for name, shape in WEIGHT_SHAPES.items():
        weight = rng.normal(scale=0.01 if name == "stem_weight" else 1, size=shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(float_type), name))
    onnx.save(onnx.shape_inference.infer_shapes(model), file)


def outputs_of(file, tiles):
    literal = onnxruntime.SessionOptions()
    literal.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, literal)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"tiles": tiles}), strict=True))


@pytest.mark.parametrize("hardware", ["processor", "card"])
def test_outputs_of_any_rank_keep_their_names_their_order_and_their_values(hardware, tmp_path):
    fp32, fp16, int8 = (tmp_path / f"{variant}.onnx" for variant in ("fp32", "fp16", "int8"))
    save_branching_graph(fp32, np.float32)
    save_branching_graph(fp16, np.float16)
    tiles = np.random.default_rng(1).integers(256, size=(32, 8, 8, 3), dtype=np.uint8)
    quantised = quantise_graph(fp32, tiles, SILENT)
    assert quantised.for_cards.keys() == {"convolution", "transposed", "product"}
    assert [name for name, layer in quantised.for_processors.items() if layer.is_unsigned] == [
        "convolution",
        "transposed",
    ]
    if hardware == "card":
        write_card_int8(fp32, fp16, quantised.for_cards, (), int8)
    else:
        write_int8(fp32, quantised.for_processors, (), int8)

    onnx.checker.check_model(int8, full_check=True)
    reference = outputs_of(fp32, tiles)
    lowered = outputs_of(int8, tiles)
    assert list(lowered) == list(reference)
    for name in reference:
        assert 1e-3 < centred_error(lowered[name], reference[name]) < 0.1, name


def test_the_work_of_each_kind_of_layer_is_counted(tmp_path):
    save_branching_graph(tmp_path / "fp32.onnx", np.float32)
    weights = sum(np.prod(shape) for name, shape in WEIGHT_SHAPES.items() if name.endswith("weight"))
    assert count_flops(tmp_path / "fp32.onnx") == 2 * 8 * 8 * weights
