from collections import Counter

import numpy as np

from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.execution.backends.openvino import ov
from dbx_edge.runtime.execution.backends.openvino_cache import read_static
from dbx_edge.runtime.execution.backends.openvino_int8 import products_to_convolutions
from dbx_edge.runtime.execution.parity import centred_error


def test_int8_products_become_convolutions_with_the_same_values(calibrated, sample):
    core, file = ov.Core(), Bundle.open(calibrated).graph_files("int8")["embedding"]
    plain, rewritten = read_static(core, file), read_static(core, file)
    products_to_convolutions(rewritten)
    before, after = (Counter(node.get_type_name() for node in model.get_ops()) for model in (plain, rewritten))
    assert before["MatMul"] - after["MatMul"] == after["Convolution"] - before["Convolution"] > 6

    def outputs(model):
        compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return np.concatenate([compiled(tile[None])[0] for tile in sample.gate[:16]])

    assert centred_error(outputs(rewritten), outputs(plain)) < 0.02
