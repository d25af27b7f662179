from collections import Counter

import numpy as np
import pytest

from dbx_edge.runtime.bundle import Graph, Output
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.execution.backends.openvino import _int8_rows, ov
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


@pytest.mark.parametrize(
    ("weights", "flops", "branches", "rows"),
    [(21e6, 7.3e9, 1, 4), (14e6, 11e9, 1, 2), (631e6, 340e9, 1, 1), (3e6, 2e9, 1, 1), (11e6, 3e9, 2, 1)],
    ids=["resnet-34", "u-net", "virchow2", "small", "two branches"],
)
def test_tiles_share_a_run_only_where_fetching_the_weights_would_hold_it_up(weights, flops, branches, rows):
    outputs = [(Output(name=f"out{number}", kind="classes", shape=(2,)),) for number in range(branches)]
    graphs = [
        Graph(name="net", source="tiles", outputs=own, parameters=int(weights), flops=int(flops)) for own in outputs
    ]
    assert _int8_rows(graphs) == rows
