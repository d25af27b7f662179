"""The CUDA module alone, with no TensorRT: on the stand-in, and with `-m gpu` on a real card with each binding."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dbx_edge.runtime.execution.gpu import cuda, nvml
from dbx_edge.runtime.system import extras
from tests.runtime import cuda_contract
from tests.samples import ROOT


@pytest.fixture(
    params=["stand-in", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda-bindings", "pycuda"))]
)
def binding(request, monkeypatch):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")()
    elif request.param == "pycuda" and not extras.is_installed("pycuda"):
        pytest.skip("pycuda is not installed")
    else:
        monkeypatch.setenv("DBX_EDGE_CUDA", request.param)
    return cuda.binding()


@pytest.fixture
def device(binding):
    with closing(binding.open_device(0)) as opened, opened.current():
        yield opened


@pytest.mark.parametrize("clause", cuda_contract.CLAUSES)
def test_the_contract(clause, device):
    clause(device)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler on Linux")
@pytest.mark.parametrize(("name", "package"), [("cuda-bindings", "cuda"), ("pycuda", "pycuda")])
def test_the_real_binding_keeps_the_contract_on_a_stand_in_driver_library(name, package, tmp_path):
    if not extras.is_installed(package):
        pytest.skip(f"{name} is not installed")
    source = (ROOT / "tests/stand_in/libcuda.c").read_text()
    if name == "pycuda":
        # It is linked against the whole driver, so each function must exist, if only to fail.
        (binary,) = Path(importlib.util.find_spec("pycuda").origin).parent.glob("_driver*.so")
        linked = set(re.findall(r"\0(cu[A-Z]\w+)(?=\0)", binary.read_text("latin-1")))
        source += "".join(f"int {f}() {{ return NOT_FOUND; }}\n" for f in linked if f" {f}(" not in source)
    (tmp_path / "libcuda.c").write_text(source)
    compiler = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "libcuda.c", "-ldl"]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    env = os.environ | {"LD_PRELOAD": str(tmp_path / "libcuda.so.1"), "DBX_EDGE_CUDA": name}
    done = subprocess.run([sys.executable, cuda_contract.__file__], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_nvml_knows_each_card_by_its_pci_address(binding):
    assert binding.driver_version() >= 12_000
    assert nvml.card_at(binding.bus_ids()[0]) in nvml.list_cards()


@pytest.mark.gpu
@pytest.mark.parametrize("binding", ["cuda-bindings", "pycuda"], indirect=True)
def test_a_hosts_own_cuda_code_keeps_working(binding):
    import torch

    with closing(binding.open_device(0)) as ours:
        held = torch.arange(1000, device="cuda")
        with ours.current():
            ours.free(ours.allocate(cuda_contract.SIZE))
    assert int(held.sum()) == 499_500
