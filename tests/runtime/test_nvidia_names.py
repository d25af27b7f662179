"""Every TensorRT, CUDA and NVML name that the product uses exists in the real module."""

import ast
import importlib.metadata
import inspect
from functools import reduce

import pynvml
import pytest
from cuda.bindings import driver

from dbx_edge.runtime.execution.gpu import cuda_bindings, nvml
from tests.runtime.test_backends import opened
from tests.samples import ROOT
from tests.stand_in import inference
from tests.stand_in.driver import Driver, Nvml

rtx = inference.real
TENSORRT_FILES = (
    "runtime/execution/gpu/trt.py",
    "runtime/execution/backends/tensorrt.py",
    "runtime/execution/gpu/building.py",
)
# What the product calls each kind of TensorRT object.
TENSORRT_OBJECTS = {
    "api": [rtx],
    "_runtime": [rtx.Runtime],
    "engine": [rtx.ICudaEngine],
    "config": [rtx.IRuntimeConfig, rtx.IBuilderConfig],
    "kernels": [rtx.IRuntimeCache],
    "context": [rtx.IExecutionContext],
    "builder": [rtx.Builder],
    "network": [rtx.INetworkDefinition],
    "parser": [rtx.OnnxParser],
    "profile": [rtx.IOptimizationProfile],
}


def names_after(holder, *files):
    """Each chain of attributes that follows `holder.` in the source."""
    chains = set()
    for file in files:
        for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8"))):
            parts = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else []
            if holder in parts[:-1] and all(part.isidentifier() for part in parts):
                chains.add(tuple(parts[parts.index(holder) + 1 :]))
    assert chains, f"nothing is called on {holder}"
    return chains


def has(owner, chain):
    return reduce(lambda found, name: getattr(found, name, None), chain, owner) is not None


def public(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


def test_cuda_and_nvml():
    for module, holder, file in ((driver, "driver", "cuda_bindings.py"), (pynvml, "nvml", "nvml.py")):
        assert not [chain for chain in names_after(holder, f"runtime/execution/gpu/{file}") if not has(module, chain)]


def test_tensorrt_rtx():
    for holder, kinds in TENSORRT_OBJECTS.items():
        chains = names_after(holder, *TENSORRT_FILES)
        assert not [chain for chain in chains if not any(has(kind, chain) for kind in kinds)], holder


def test_tensorrt_whose_bindings_can_only_be_read():
    files = importlib.metadata.files("tensorrt-cu13-bindings")
    binary = next(file for file in files if file.suffix in (".so", ".pyd")).read_binary()
    chains = [
        chain for holder in TENSORRT_OBJECTS.keys() - {"kernels"} for chain in names_after(holder, *TENSORRT_FILES)
    ]
    shared = {
        name for chain in chains if chain[0] not in inference.RTX_ONLY and chain[0] != "__version__" for name in chain
    }
    assert len(shared) > 25
    assert not [name for name in shared if f"{name}\0".encode() not in binary]


def test_the_stand_in_has_nothing_that_the_real_modules_lack():
    pairs = [
        (Driver, driver),
        (Nvml, pynvml),
        *((kind, getattr(rtx, kind.__name__)) for kind in inference.TENSORRT_CLASSES),
    ]
    for fake, real in pairs:
        assert not [name for name in public(fake) if not hasattr(real, name)]
    for fake, real in (
        (Nvml, pynvml),
        (inference.IOBinding, inference.ort.IOBinding),
        (inference.InferenceSession, inference.RealSession),
    ):
        for name in (name for name in public(fake) if inspect.isfunction(getattr(fake, name))):
            ours, theirs = (
                [p for p in inspect.signature(getattr(k, name)).parameters if p != "self"] for k in (fake, real)
            )
            assert len(ours) <= len(theirs) and (fake is Nvml or ours == theirs), name


def test_the_real_bindings_accept_the_arguments_that_we_pass(request, with_engines, sample):
    if nvml.list_cards():
        pytest.skip("with a driver, these calls would really run")
    request.getfixturevalue("stand_in")()
    backend = opened(with_engines, "3060")
    backend.time_batch(sample.gate[:1], ["vision"])
    backend.close()
    examples = cuda_bindings.driver.examples
    assert examples.keys() == {
        c[0] for c in names_after("driver", "runtime/execution/gpu/cuda_bindings.py") if c[0].startswith("cu")
    }
    for name, arguments in examples.items():
        # The binding converts its arguments first, raising TypeError at a wrong one, and then looks for the driver.
        with pytest.raises(RuntimeError, match="driver"):
            getattr(driver, name)(*arguments)
