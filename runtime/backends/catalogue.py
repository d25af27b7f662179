"""Which execution paths this machine has, and how each is opened."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dbx_edge.runtime import extras
from dbx_edge.runtime.backends.contract import Backend
from dbx_edge.runtime.errors import BackendError, MissingExtraError
from dbx_edge.runtime.manifest import BackendName, ExecutionPath, Graph

_CPU_BACKENDS: tuple[BackendName, ...] = ("openvino", "onnxruntime")


def cpu_backends() -> list[BackendName]:
    """The installed CPU backends, the faster first."""
    installed = [name for name in _CPU_BACKENDS if extras.is_installed(name)]
    if not installed:
        raise MissingExtraError(f"No CPU backend is installed. Run {extras.install_line('cpu')}.")
    return installed


def cpu_paths(backend: BackendName) -> list[ExecutionPath]:
    """Every path of one backend on this processor, the fastest first."""
    if backend == "tensorrt":
        raise BackendError("TensorRT does not run on the CPU. Use --backend openvino, or name a GPU.")
    # FP16 comes last: a CPU widens it to FP32, so it is no faster than the reference.
    paths = [ExecutionPath(backend=backend, variant=variant) for variant in ("int8", "fp32", "fp16")]
    if backend == "openvino":
        from dbx_edge.runtime.backends.openvino import supports_bf16

        if supports_bf16():
            paths.insert(0, ExecutionPath(backend=backend, variant="int8", arithmetic="bf16"))
            paths.insert(2, ExecutionPath(backend=backend, variant="fp32", arithmetic="bf16"))
    return paths


def open_on_cpu(graphs: Sequence[Graph], files: Mapping[str, Path], path: ExecutionPath) -> Backend:
    if path.backend == "openvino":
        from dbx_edge.runtime.backends.openvino import OpenVinoBackend

        return OpenVinoBackend(graphs, files, path)
    from dbx_edge.runtime.backends.onnxruntime import OnnxRuntimeBackend

    return OnnxRuntimeBackend(graphs, files)
