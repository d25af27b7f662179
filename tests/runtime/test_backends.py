"""One contract for every backend: on the CPU, on the stand-in card, and with `-m gpu` on a real one."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dbx_edge.runtime.bundle import Graph, Output
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.execution.backends.catalogue import gpu_backends
from dbx_edge.runtime.execution.backends.contract import fitting_batch
from dbx_edge.runtime.execution.selection import Request, allowed_paths, open_backend
from tests.runtime.contract import CLAUSES
from tests.samples import change_manifest


def opened(folder, *asked):
    bundle, request = Bundle.open(folder), Request(*asked)
    return open_backend(bundle, allowed_paths(bundle, request)[0], request.gpu)


def as_built_on_the_card(folder):
    engines = [held.model_copy(update={"flavour": "tensorrt"}) for held in Bundle.open(folder).manifest.engines]
    return change_manifest(folder, engines=tuple(engines)).folder


@pytest.fixture(
    params=[
        "cpu openvino",
        "cpu onnxruntime",
        "stand-in tensorrt-rtx",
        "stand-in tensorrt",
        "stand-in onnxruntime",
        pytest.param("card tensorrt", marks=pytest.mark.gpu),
        pytest.param("card onnxruntime", marks=pytest.mark.gpu),
    ]
)
def backend(request, exported, tmp_path):
    place, name = request.param.split()
    if place == "cpu":
        arguments = (exported, "cpu", name, "fp32")
    elif place == "stand-in":
        folder = request.getfixturevalue("with_engines")
        if name == "tensorrt":
            folder = as_built_on_the_card(shutil.copytree(folder, tmp_path / "bundle"))
        request.getfixturevalue("stand_in")(flavours=[name])
        arguments = (folder, "3060", name.removesuffix("-rtx"), "fp16")
    else:
        request.getfixturevalue("real_gpu")
        if name not in gpu_backends():
            pytest.skip(f"{name} is not installed for the GPU")
        arguments = (
            request.getfixturevalue("real_engines") if name == "tensorrt" else exported,
            "cuda:0",
            name,
            "fp16",
        )
    with closing(opened(*arguments)) as loaded:
        yield loaded
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dbx-")]


@pytest.mark.parametrize("clause", CLAUSES)
def test_the_contract(clause, backend, sample, expected):
    clause(backend, sample.gate, expected)


def test_another_thread_than_the_one_that_opened_it_may_use_and_close_it(backend, sample, expected):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(CLAUSES[-1], backend, sample.gate, expected).result()


def test_openvinos_first_inference_has_no_rival_thread(exported, monkeypatch):
    threads = []
    monkeypatch.setattr(
        "dbx_edge.runtime.execution.backends.openvino._Branch.infer",
        lambda *_: threads.append(threading.current_thread()),
    )
    opened(exported, "cpu", "openvino").close()
    assert threads == [threading.current_thread()] * 2, "once for each branch"


@pytest.mark.parametrize(("shape", "batch"), [((2, 256, 256), 32), ((8, 512, 512), 16), ((64, 1024, 1024), 1)])
def test_large_maps_come_in_smaller_batches(shape, batch):
    output = Output(name="tissue", kind="map", shape=shape)
    assert fitting_batch([Graph(name="net", source="tiles", outputs=(output,), parameters=1, flops=1)], 32) == batch
