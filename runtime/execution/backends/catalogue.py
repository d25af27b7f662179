"""Which execution paths this machine has, and how each is opened."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from dbx_edge.runtime.bundle import BackendName, Bundle, ExecutionPath, Graph, Manifest, VariantName
from dbx_edge.runtime.errors import BackendError, MissingExtraError
from dbx_edge.runtime.execution.backends.contract import Backend
from dbx_edge.runtime.execution.backends.gpu import Executor, GpuBackend
from dbx_edge.runtime.execution.backends.host_steps import with_host_steps
from dbx_edge.runtime.execution.backends.tensorrt import TensorRtExecutor
from dbx_edge.runtime.execution.gpu import trt
from dbx_edge.runtime.execution.gpu.devices import Gpu
from dbx_edge.runtime.execution.tuning import UNTUNED, BackendSettings
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.system import extras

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
        from dbx_edge.runtime.execution.backends.openvino import supports_bf16

        if supports_bf16():
            paths.insert(0, ExecutionPath(backend=backend, variant="int8", arithmetic="bf16"))
            paths.insert(2, ExecutionPath(backend=backend, variant="fp32", arithmetic="bf16"))
    return paths


def open_on_cpu(
    graphs: Sequence[Graph],
    files: Mapping[str, Path],
    path: ExecutionPath,
    threads: int | None = None,
    settings: BackendSettings = UNTUNED,
    identity: str | None = None,
) -> Backend:
    """Given the files' `identity`, the compiled model is cached."""

    def open_networks(networks: Sequence[Graph]) -> Backend:
        if path.backend == "openvino":
            from dbx_edge.runtime.execution.backends.openvino import OpenVinoBackend

            return OpenVinoBackend(networks, files, path, threads, settings, identity)
        from dbx_edge.runtime.execution.backends.onnxruntime import OnnxRuntimeBackend

        return OnnxRuntimeBackend(networks, files, threads, settings.batch)

    return with_host_steps(graphs, lambda graph: files[graph.name], open_networks)


def gpu_backends() -> list[BackendName]:
    """The installed GPU backends, the faster first."""
    installed: list[BackendName] = ["tensorrt"] if trt.installed_flavours() else []
    if extras.is_installed("onnxruntime"):
        from dbx_edge.runtime.execution.backends.onnxruntime_cuda import has_cuda

        if has_cuda():
            installed.append("onnxruntime")
    return installed


def gpu_paths(backend: BackendName, gpu: Gpu, manifest: Manifest | None = None) -> list[ExecutionPath]:
    """Every path of one backend on a card, the fastest first."""
    if backend == "openvino":
        raise BackendError(f"OpenVINO does not run on {gpu.card}. Use --device cpu, or leave out --backend.")
    if backend not in gpu_backends():
        extra = extras.install_line("rtx" if backend == "tensorrt" else "gpu")
        raise MissingExtraError(f"{backend} is not installed for {gpu.card}. Run {extra}, or use --device cpu.")
    # ONNX Runtime only imitates INT8 on a GPU, which is slower than not doing so.
    variants: tuple[VariantName, ...] = ("int8", "fp16", "fp32") if backend == "tensorrt" else ("fp16", "fp32", "int8")
    int8 = manifest.variants.get("int8") if manifest else None
    halved = ("fp16", "int8") if backend == "tensorrt" and (int8 is None or int8.card_graphs) else ("fp16",)
    return [
        ExecutionPath(backend=backend, device=gpu.card.kind, variant=v, arithmetic="fp16" if v in halved else "fp32")
        for v in variants
    ]


def open_on_gpu(
    bundle: Bundle, graphs: Sequence[Graph], path: ExecutionPath, gpu: Gpu, reporter: Reporter, batch: int | None = None
) -> Backend:
    def open_networks(networks: Sequence[Graph]) -> GpuBackend:
        load: Callable[[int], Executor]
        if path.backend == "tensorrt":
            load = partial(TensorRtExecutor, bundle, path.variant, networks, gpu, reporter)
        else:
            from dbx_edge.runtime.execution.backends.onnxruntime_cuda import OnnxRuntimeCudaExecutor

            load = partial(OnnxRuntimeCudaExecutor, networks, bundle.graph_files(path.variant), gpu.ordinal)
        return GpuBackend(gpu, networks, bundle.manifest.tiling.input_px, load, reporter, batch)

    return with_host_steps(graphs, lambda graph: bundle.graph_files(path.variant)[graph.name], open_networks)
