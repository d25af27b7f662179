import numpy as np
import pytest

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.execution.backends.openvino_cache import read_static
from dbx_edge.runtime.execution.backends.openvino_grey import batch_to_channels, ov


def means_of(model):
    return [list(node.input(0).get_shape()) for node in model.get_ordered_ops() if node.get_type_name() == "ReduceMean"]


def test_the_judge_standardises_a_batch_as_channels_with_the_same_values():
    core = ov.Core()
    file = Bundle.built_in().graph_files("fp32")["judge"]
    plain, rewritten = (read_static(core, file, 3) for _ in range(2))
    batch_to_channels(rewritten)
    assert means_of(rewritten)[:2] == [[1, 3, 96, 96]] * 2
    tissue = Phantom(even_cellularity=50).render((0, 0), (192, 192), 0.5)
    tiles = np.stack([tissue, tissue // 4, tissue[::-1] // 2 + 100])
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    before, after = (core.compile_model(model, "CPU", settings)(tiles)[0] for model in (plain, rewritten))
    assert after == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize(("axes", "is_convolved"), [([0, 2, 3], True), ([2, 3], False)])
def test_a_mean_over_the_batch_or_one_that_leaves_the_graph_is_left_alone(axes, is_convolved):
    ops = ov.opset13

    def convolved(images):
        return ops.convolution(images, np.ones((1, 1, 1, 1), np.float32), [1, 1], [0, 0], [0, 0], [1, 1])

    images = ops.parameter([3, 1, 4, 4], np.float32)
    grey = convolved(images)
    centred = ops.subtract(grey, ops.reduce_mean(grey, axes, True))
    model = ov.Model([convolved(centred) if is_convolved else centred], [images])
    batch_to_channels(model)
    assert means_of(model) == [[3, 1, 4, 4]]
