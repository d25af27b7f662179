"""Makes OpenVINO round and overflow as a card does in FP16. Left alone, it computes an FP16 graph in FP32."""

from typing import Any

import numpy as np

from dbx_edge.runtime.system import extras

_LARGEST = 65_519
"""Anything larger rounds to infinity."""
_SPLITTER = 2**13 + 1
"""Veltkamp's, to keep 11 of FP32's 24 bits."""
_ONLY_MOVE = {"Constant", "Parameter", "Result", "Reshape", "Transpose", "Concat", "Slice", "Gather", "Split", "Relu"}


def half_values(model: Any) -> list[Any]:
    """What the ONNX nodes compute in FP16. The steps that OpenVINO makes of one node have no name."""
    outputs = (port for node in model.get_ordered_ops() for port in node.outputs())
    return [port for port in outputs if port.get_element_type().get_type_name() == "f16" and port.get_names()]


def round_to_half(model: Any) -> None:
    """By arithmetic, since a conversion to FP16 and back would be optimised away."""
    ops = extras.load("openvino", "cpu").opset13
    for port in half_values(model):
        if port.get_node().get_type_name() in _ONLY_MOVE:
            continue
        readers, exact = port.get_target_inputs(), ops.convert(port, "f32")
        split = ops.multiply(exact, np.float32(_SPLITTER))
        rounded = ops.subtract(split, ops.subtract(split, exact))
        overflows = ops.greater(ops.absolute(exact), np.float32(_LARGEST))
        result = ops.convert(ops.select(overflows, ops.multiply(exact, np.float32(np.inf)), rounded), "f16")
        for reader in readers:
            reader.replace_source_output(result.output(0))
