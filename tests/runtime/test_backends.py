"""The contract that every backend keeps."""

import threading
from contextlib import closing

import numpy as np
import pytest
import torch

from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.manifest import ExecutionPath
from dbx_edge.runtime.pipeline import run_graphs
from dbx_edge.runtime.selection import open_backend

GRAPHS = ("embedding", "knowledge_block", "vision")


@pytest.fixture(params=["openvino", "onnxruntime"])
def backend(request, exported):
    with closing(open_backend(Bundle.open(exported), ExecutionPath(backend=request.param, variant="fp32"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def expected(torch_model, sample):
    tiles = torch.from_numpy(sample.gate[:100])
    embedding = torch_model.embedding(tiles)
    values = (
        embedding,
        torch_model.heads.knowledge_block(embedding),
        torch_model.heads.vision(torch_model.vision(tiles)),
    )
    return {name: value.numpy() for name, value in zip(GRAPHS, values, strict=True)}


def assert_rows(outputs, expected, rows):
    for name, values in outputs.items():
        assert values.dtype == np.float32
        np.testing.assert_allclose(values, expected[name][rows], atol=5e-4)


def test_every_graph_matches_pytorch_over_many_batches_and_a_short_last_one(backend, sample, expected):
    outputs = run_graphs(backend, sample.gate[:99], GRAPHS)
    assert tuple(outputs) == GRAPHS
    assert_rows(outputs, expected, slice(99))


def test_two_batches_in_flight_keep_their_own_results_though_the_buffer_is_reused(backend, sample, expected):
    buffer = sample.gate[:5].copy()
    first = backend.submit(buffer, ["vision"])
    buffer[:3] = sample.gate[5:8]
    second = backend.submit(buffer[:3], ["knowledge_block"])
    buffer[:] = 0
    late, early = second.result(), first.result()
    run_graphs(backend, sample.gate[8:80], GRAPHS)
    assert (list(early), list(late)) == (["vision"], ["knowledge_block"])
    assert_rows(early, expected, slice(5))
    assert_rows(late, expected, slice(5, 8))


def test_closing_with_work_in_flight_ends_its_threads(backend, sample):
    backend.submit(sample.gate[: backend.batch_size], GRAPHS)
    backend.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dbx-")]
