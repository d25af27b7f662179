"""Makes OpenVINO's INT8 linear layers fast on processors without VNNI.

There it runs them through a generic kernel that is no faster than FP32, while its INT8 convolutions are twice
as fast. A linear layer is a 1×1 convolution over the tokens, so the loaded model is rewritten as such.
"""

from typing import Any

import numpy as np

from dbx_edge.runtime.system import extras

ov = extras.load("openvino", "cpu")
ops = ov.opset13


def tune(core: Any, model: Any) -> None:
    if has_slow_products(core):
        products_to_convolutions(model)


def has_slow_products(core: Any) -> bool:
    """Compile one small INT8 product, and see which kernel OpenVINO picks for it."""
    rows = ops.parameter([1, 64, 64], np.float32)
    low, high = np.float32(-128), np.float32(127)
    weight = ops.multiply(ops.convert(np.ones((64, 64), np.int8), np.float32), np.float32(0.5))
    product = ops.matmul(ops.fake_quantize(rows, low, high, low, high, 256), weight, False, False)
    compiled = core.compile_model(ov.Model([product], [rows]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    kernels = [node.get_rt_info()["primitiveType"].astype(str) for node in compiled.get_runtime_model().get_ops()]
    return any(kernel.startswith("jit_gemm") for kernel in kernels)


def products_to_convolutions(model: Any) -> None:
    for product in model.get_ordered_ops():
        if product.get_type_name() != "MatMul" or (parts := _int8_weight(product.input_value(1))) is None:
            continue
        levels, scale = parts
        channels, outputs = levels.shape
        kernel = ops.multiply(
            ops.convert(np.ascontiguousarray(levels.T)[:, :, None, None], np.float32),
            scale.reshape(-1, 1, 1, 1),
        )
        # The transposes cost nothing: they cancel against the convolution's own channels-last layout.
        image = ops.transpose(ops.reshape(product.input_value(0), [1, -1, 1, channels], False), [0, 3, 1, 2])
        last, result = product, ops.convolution(image, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
        while (follower := _sole_reader(last)) is not None and (fused := _fused(follower, result, outputs)):
            last, result = follower, fused
        tokens = ops.reshape(ops.transpose(result, [0, 2, 3, 1]), list(product.shape), False)
        last.output(0).replace(tokens.output(0))
    model.validate_nodes_and_infer_types()


def _int8_weight(value: Any) -> tuple[Any, Any] | None:
    """The levels and the scales of a dequantised weight, which ONNX's reader gives as a small subgraph."""
    node = value.get_node()
    if node.get_type_name() != "Multiply":
        return None
    levels = node.input_value(0).get_node()
    while levels.get_type_name() in ("Convert", "Subtract"):
        levels = levels.input_value(0).get_node()
    if levels.get_type_name() != "Constant" or levels.get_element_type() != ov.Type.i8:
        return None
    scale = node.input_value(1).get_node()
    while scale.get_type_name() != "Constant":
        scale = scale.input_value(0).get_node()
    return levels.data, scale.data


def _sole_reader(node: Any) -> Any:
    readers = list(node.output(0).get_target_inputs())
    return readers[0].get_node() if len(readers) == 1 else None


def _fused(follower: Any, image: Any, channels: int) -> Any:
    """`follower` applied to the convolution's output, if it is a step that OpenVINO folds into the kernel."""
    kind = follower.get_type_name()
    if kind == "Gelu":
        return ops.gelu(image, follower.get_attributes()["approximation_mode"])
    if kind in ("Add", "Multiply"):
        operand = follower.input_value(1).get_node()
        if operand.get_type_name() == "Constant" and list(operand.shape) == [channels]:
            return (ops.add if kind == "Add" else ops.multiply)(image, operand.data.reshape(1, -1, 1, 1))
    return None
