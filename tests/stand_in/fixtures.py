import gc
import shutil

import pytest

from dbx_edge.export.exporter import export
from dbx_edge.runtime.execution.gpu import trt
from dbx_edge.runtime.execution.gpu.devices import find_gpu
from tests.stand_in import inference
from tests.stand_in.install import install, register_engines
from tests.stand_in.machine import Machine


@pytest.fixture(scope="session")
def with_engines(once, calibrated):
    """The calibrated bundle with real FP16 and INT8 engines. Do not change it: `engine_bundle` is a copy for that."""

    def build(folder):
        shutil.copytree(calibrated, folder)
        for precision in ("fp16", "int8"):
            export(str(folder), devices=["a2000", "3060"], precision=precision)

    return register_engines(once("engines", build))


@pytest.fixture
def engine_bundle(tmp_path, with_engines):
    return shutil.copytree(with_engines, tmp_path / "engine-bundle")


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """Installs a stand-in machine. When the test ends, nothing may be left on it and nothing misused."""
    machines = []
    monkeypatch.setenv("DBX_EDGE_CACHE", str(tmp_path / "cache"))
    # A test may build the same engines from files that go when it ends.
    monkeypatch.setattr(inference, "GRAPH_OF_ENGINE", dict(inference.GRAPH_OF_ENGINE))

    def start(flavours=("tensorrt-rtx",), onnxruntime_gpu=True, **settings):
        machines.append(install(monkeypatch, Machine(**settings), flavours, onnxruntime_gpu))
        return machines[-1]

    yield start
    trt.load.cache_clear()
    if any(machine.leftovers() for machine in machines):
        gc.collect()
    assert [(machine.leftovers(), machine.misuses) for machine in machines] == [({}, [])] * len(machines)


@pytest.fixture(scope="session")
def real_gpu():
    """Fails, and does not skip, where there is no card: `-m gpu` asks for one."""
    return find_gpu("cuda:0")


@pytest.fixture(scope="session")
def real_engines(tmp_path_factory, calibrated, real_gpu):
    from dbx_edge.export.engines import plan_targets
    from dbx_edge.runtime import DbxError

    try:
        plan_targets([real_gpu.name])
    except DbxError as error:
        pytest.skip(str(error))
    folder = shutil.copytree(calibrated, tmp_path_factory.mktemp("real-engines") / "bundle")
    for precision in ("fp16", "int8"):
        export(str(folder), devices=[real_gpu.name], precision=precision)
    return folder
