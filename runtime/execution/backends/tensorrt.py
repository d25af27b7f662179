"""Runs a bundle's engines, with either flavour of TensorRT."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbx_edge.runtime.bundle import Bundle, Graph, VariantName
from dbx_edge.runtime.errors import GpuMemoryError
from dbx_edge.runtime.execution.backends.gpu import Shape
from dbx_edge.runtime.execution.gpu import trt
from dbx_edge.runtime.execution.gpu.devices import Gpu
from dbx_edge.runtime.execution.gpu.engine_files import Engine, read_engine
from dbx_edge.runtime.execution.gpu.engine_fit import fitting_engines, rebuild_advice
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.system import cache_folder, new_file

_FAULTS_OF_THE_ENGINE = {"VERSION_MISMATCH", "UNSUPPORTED_CC", "MALFORMED_ENGINE"}


@dataclass
class _Loaded:
    """TensorRT frees an object with its last reference, so only this holds them."""

    engine: Any = None
    kernels: Any = None
    config: Any = None
    context: Any = None
    kernel_file: Path | None = None
    bound: object = None

    def release(self) -> None:
        # Each must outlive those before it.
        self.context = None
        self.config = None
        self.kernels = None
        self.engine = None


class TensorRtExecutor:
    def __init__(
        self, bundle: Bundle, variant: VariantName, graphs: Sequence[Graph], gpu: Gpu, reporter: Reporter, stream: int
    ) -> None:
        engines = fitting_engines(bundle, variant, gpu)
        self._trt = trt.load(engines.flavour)
        self._stream = stream
        self._rebuild = rebuild_advice(bundle, variant, gpu, force=True)
        self.max_batch = engines.max_batch
        self.versions = {str(engines.flavour): engines.version}
        self._loaded = {graph.name: _Loaded() for graph in graphs}
        self._runtime = self._trt.check(self._trt.api.Runtime(self._trt.logger), "start its runtime")
        try:
            for graph, loaded in self._loaded.items():
                file = read_engine(bundle, engines, graph, gpu, reporter)
                key = f"{file.sha256} {gpu.card} {gpu.card.driver}"
                kernel_file = cache_folder() / "kernels" / hashlib.sha256(key.encode()).hexdigest()
                self._load(loaded, file, kernel_file)
        except BaseException:
            self._release()
            raise

    def scratch_bytes(self, graph: Graph, shape: Shape) -> int:
        loaded = self._loaded[graph.name]
        loaded.bound = None
        self._trt.check(loaded.context.set_input_shape(graph.source, shape), f"set {graph.name}'s input to {shape}")
        size = int(loaded.context.update_device_memory_size_for_shapes())
        self._trt.check_log(f"size {graph.name}'s working memory")
        return size

    def enqueue(
        self, graph: Graph, shape: Shape, source: int, targets: Sequence[int], scratch: tuple[int, int]
    ) -> None:
        loaded = self._loaded[graph.name]
        check = self._trt.check
        # Binding anew would make TensorRT-RTX capture its CUDA graph anew.
        if loaded.bound != (shape, source, targets, scratch):
            check(self.scratch_bytes(graph, shape) <= scratch[1], f"fit {graph.name} in its working memory")
            loaded.context.set_device_memory(*scratch)
            self._trt.check_log(f"give {graph.name} its working memory")
            check(loaded.context.set_tensor_address(graph.source, source), f"bind {graph.name}'s input")
            for name, target in zip(graph.output_names, targets, strict=True):
                check(loaded.context.set_tensor_address(name, target), f"bind the output {name}")
            loaded.bound = (shape, source, targets, scratch)
        check(loaded.context.execute_async_v3(self._stream), f"run {graph.name}")

    def keep_kernels(self) -> None:
        for loaded in self._loaded.values():
            # The cache only saves time: without it the kernels are compiled again.
            if loaded.kernel_file and (compiled := loaded.kernels.serialize()) is not None:
                with contextlib.suppress(OSError), new_file(loaded.kernel_file) as scratch:
                    scratch.write_bytes(compiled)

    def close(self) -> None:
        try:
            self.keep_kernels()
        finally:
            self._release()

    def _load(self, loaded: _Loaded, file: Engine, kernel_file: Path) -> None:
        api = self._trt.api
        check = self._trt.check
        compiles_on_load = self._trt.flavour == "tensorrt-rtx"
        if compiles_on_load:
            self._check_header(file)
        loaded.engine = check(self._runtime.deserialize_cuda_engine(file.content), f"load {file.name}", self._rebuild)
        loaded.config = check(loaded.engine.create_runtime_config(), "configure an engine")
        loaded.config.set_execution_context_allocation_strategy(api.ExecutionContextAllocationStrategy.USER_MANAGED)
        if compiles_on_load:
            # By default the first batches of each size would run slow stand-in kernels.
            eager = api.DynamicShapesKernelSpecializationStrategy.EAGER
            loaded.config.dynamic_shapes_kernel_specialization_strategy = eager
            loaded.config.cuda_graph_strategy = api.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            loaded.kernels = check(loaded.config.create_runtime_cache(), "create its kernel cache")
            with contextlib.suppress(OSError):
                # A cache that is stale or damaged is rejected, and stays empty.
                loaded.kernels.deserialize(kernel_file.read_bytes())
            check(loaded.config.set_runtime_cache(loaded.kernels), "use its kernel cache")
            loaded.kernel_file = kernel_file
        loaded.context = check(loaded.engine.create_execution_context(loaded.config), f"prepare {file.name}")

    def _check_header(self, file: Engine) -> None:
        api = self._trt.api
        validity, flags = self._runtime.get_engine_validity(file.content[: self._runtime.engine_header_size])
        if validity != api.EngineValidity.INVALID:
            return
        if flags == int(api.EngineInvalidityDiagnostics.INSUFFICIENT_GPU_MEMORY):
            raise GpuMemoryError(f"The weights of {file.name} do not fit.")
        causes = {name for name, flag in api.EngineInvalidityDiagnostics.__members__.items() if flags & int(flag)}
        named = "".join(f": {name.lower().replace('_', ' ')}" for name in sorted(causes))
        remedy = self._rebuild if causes & _FAULTS_OF_THE_ENGINE else "Update the NVIDIA driver, and restart."
        self._trt.check(False, f"accept {file.name}{named}", remedy)

    def _release(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].release()
        self._runtime = None
