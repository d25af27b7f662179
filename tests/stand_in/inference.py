"""TensorRT's runtime and ONNX Runtime's CUDA provider. Both compute the ONNX graph, when their stream gets to it."""

import functools
import hashlib
import math
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from dbx_edge.runtime.system import extras
from tests.stand_in.machine import Step

real = extras.load("tensorrt_rtx_bindings", "rtx")
ort = extras.load("onnxruntime", "onnxruntime")
RealSession = ort.InferenceSession

SCRATCH_PER_TILE = 1_000_000
LAUNCH_MS, TILE_MS = 1.0, 0.5
GRAPH_OF_ENGINE = {}
"""The ONNX file that each engine was built from, by the engine's SHA-256."""


@functools.lru_cache(16)
def session_for(file):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return RealSession(file, options, ["CPUExecutionProvider"])


_RESULTS = {}


def results_of(file, values):
    """Many tests give the same tiles to copies of one graph."""
    digest = hashlib.sha256(values)
    for part in (Path(file), *Path(file).parent.glob(f"{Path(file).name}.data")):
        digest.update(part.read_bytes())
    key = (digest.digest(), values.shape)
    if key not in _RESULTS:
        session = session_for(file)
        _RESULTS[key] = session.run(None, {session.get_inputs()[0].name: values})
    return _RESULTS[key]


def queue_graph(machine, stream, file, shape, source, targets, scratch=None):
    session = session_for(file)
    (port,) = session.get_inputs()
    kind = np.dtype(np.uint8 if port.type == "tensor(uint8)" else np.float32)

    def run():
        if scratch:
            machine.view(machine.memory, *scratch)
        values = machine.view(machine.memory, source, math.prod(shape) * kind.itemsize).view(kind).reshape(shape)
        for result, target in zip(results_of(file, values), targets, strict=True):
            machine.view(machine.memory, target, result.nbytes)[:] = result.view(np.uint8).ravel()

    label = f"{session.get_outputs()[0].name} {shape[0]}"
    machine.queue(stream, Step(run, cost_ms=LAUNCH_MS + TILE_MS * shape[0], label=label))


class Owned:
    """Counted until its last reference goes, which must happen before its parent's does."""

    def __init__(self, machine, parent=None):
        self._machine, kind = machine, type(self).__name__
        machine.objects[kind] += 1
        parent_alive = weakref.ref(parent) if parent else lambda: True

        def freed():
            machine.objects[kind] -= 1
            if not parent_alive():
                machine.misuses.append(f"{kind} outlived what it was made from")

        weakref.finalize(self, freed).atexit = False

    def __setattr__(self, name, value):
        assert name.startswith("_") or hasattr(type(self), name), f"{name} cannot be set"
        super().__setattr__(name, value)


class Runtime(Owned):
    engine_header_size = 64

    def __init__(self, machine, logger, validity):
        super().__init__(machine)
        machine.logger, self._validity = logger, validity

    def get_engine_validity(self, header):
        self._machine.require(len(header) >= self.engine_header_size, "the header is too short")
        return self._validity

    def deserialize_cuda_engine(self, data):
        if self._machine.enter("deserialize_cuda_engine"):
            self._machine.logger.log(real.ILogger.ERROR, "injected fault")
            return None
        return ICudaEngine(self._machine, self, GRAPH_OF_ENGINE[hashlib.sha256(data).hexdigest()])


class ICudaEngine(Owned):
    def __init__(self, machine, runtime, file):
        super().__init__(machine, runtime)
        self._file = file

    def create_runtime_config(self):
        return None if self._machine.enter("create_runtime_config") else IRuntimeConfig(self._machine, self)

    def create_execution_context(self, config):
        if self._machine.enter("create_execution_context"):
            return None
        self._machine.require(config._strategy == real.ExecutionContextAllocationStrategy.USER_MANAGED, "own scratch")
        self._machine.trace.append((config.cuda_graph_strategy, config.dynamic_shapes_kernel_specialization_strategy))
        return IExecutionContext(self._machine, config, self._file)


class IRuntimeConfig(Owned):
    cuda_graph_strategy = dynamic_shapes_kernel_specialization_strategy = None
    _strategy = None
    _cache = None

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return None if self._machine.enter("create_runtime_cache") else IRuntimeCache(self._machine)

    def set_runtime_cache(self, cache):
        self._cache = weakref.ref(cache)
        return not self._machine.enter("set_runtime_cache")


class IRuntimeCache(Owned):
    _compiled = frozenset()

    def serialize(self):
        return b"kernels" + bytes(sorted(self._compiled))

    def deserialize(self, blob):
        sound = blob.startswith(b"kernels")
        self._compiled = frozenset(blob[7:]) if sound else self._compiled
        return sound


class IExecutionContext(Owned):
    def __init__(self, machine, config, file):
        super().__init__(machine, config)
        session = session_for(file)
        self._file, self._cache = file, config._cache
        self._input = session.get_inputs()[0]
        self._outputs = [port.name for port in session.get_outputs()]
        self._shape, self._scratch, self._addresses, self._sized = None, None, {}, False

    def set_input_shape(self, name, shape):
        sound = name == self._input.name and list(shape[1:]) == self._input.shape[1:] and 1 <= shape[0] <= 32
        if self._machine.enter("set_input_shape") or not sound:
            return False
        self._shape, self._sized = shape, False
        return True

    def update_device_memory_size_for_shapes(self):
        if self._logs_a_failure("update_device_memory_size_for_shapes"):
            return 0
        self._sized = True
        return SCRATCH_PER_TILE * self._shape[0]

    def set_device_memory(self, memory, size):
        if not self._logs_a_failure("set_device_memory"):
            self._scratch = (memory, size)

    def _logs_a_failure(self, name):
        if fails := self._machine.enter(name):
            self._machine.logger.log(real.ILogger.ERROR, "injected fault")
        return fails

    def set_tensor_address(self, name, memory):
        if self._machine.enter("set_tensor_address") or name not in (self._input.name, *self._outputs):
            return False
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        machine = self._machine
        if machine.enter("execute_async_v3"):
            return False
        machine.require(self._sized and self._scratch[1] >= SCRATCH_PER_TILE * self._shape[0], "too little scratch")
        if self._cache and self._shape[0] not in self._cache()._compiled:
            self._cache()._compiled |= {self._shape[0]}
            machine.trace.append("compile")
        source, *targets = (self._addresses[name] for name in (self._input.name, *self._outputs))
        queue_graph(machine, stream_handle, self._file, self._shape, source, targets, self._scratch)
        return True


TENSORRT_CLASSES = (Runtime, ICudaEngine, IRuntimeConfig, IRuntimeCache, IExecutionContext)
RTX_ONLY = {
    *("IRuntimeCache", "EngineValidity", "EngineInvalidityDiagnostics", "CudaGraphStrategy", "ComputeCapability"),
    *("DynamicShapesKernelSpecializationStrategy", "get_engine_validity", "engine_header_size", "cuda_graph_strategy"),
    *("dynamic_shapes_kernel_specialization_strategy", "create_runtime_cache", "set_runtime_cache"),
    *("num_compute_capabilities", "set_compute_capability", "BuilderFlag", "set_flag"),
}


def tensorrt_module(machine, flavour):
    """The real TensorRT-RTX, whose builder needs no card, with a stand-in runtime."""
    names = {name: getattr(real, name) for name in dir(real) if flavour == "tensorrt-rtx" or name not in RTX_ONLY}
    module = SimpleNamespace(**names, validity=(real.EngineValidity.VALID, 0))
    module.Runtime = lambda logger: Runtime(machine, logger, module.validity)
    parsed = []

    class OnnxParser(real.OnnxParser):
        def parse_from_file(self, file):
            parsed.append(Path(file).resolve())
            return super().parse_from_file(file)

    class Builder(real.Builder):
        def build_serialized_network(self, network, config):
            built = super().build_serialized_network(network, config)
            GRAPH_OF_ENGINE[hashlib.sha256(built).hexdigest()] = parsed[-1]
            return built

    module.OnnxParser = OnnxParser
    module.Builder = Builder
    return module


class IOBinding:
    def __init__(self):
        self._outputs = {}

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        self._input = (name, device_type, np.dtype(element_type), shape, buffer_ptr)

    def bind_output(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        self._outputs[name] = (device_type, np.dtype(element_type), shape, buffer_ptr)


class InferenceSession(Owned):
    def __init__(self, machine, file, provider):
        super().__init__(machine)
        self._file, self._stream = file, int(provider["user_compute_stream"])

    def get_providers(self):
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def get_provider_graph_assignment_info(self):
        return [SimpleNamespace(ep_name="CPUExecutionProvider", get_nodes=lambda: [SimpleNamespace(op_type="Concat")])]

    def io_binding(self):
        return IOBinding()

    def run_with_iobinding(self, iobinding, run_options):
        machine, session = self._machine, session_for(self._file)
        if machine.enter("run_with_iobinding"):
            raise RuntimeError("injected fault")
        name, place, kind, shape, source = iobinding._input
        (port,) = session.get_inputs()
        machine.require((name, place, kind == np.uint8) == (port.name, "cuda", "uint8" in port.type), "wrong input")
        targets = []
        for result in session.get_outputs():
            *bound, target = iobinding._outputs[result.name]
            machine.require(bound == ["cuda", np.float32, (shape[0], *result.shape[1:])], "wrong output")
            targets.append(target)
        machine.require(run_options.get_run_config_entry("disable_synchronize_execution_providers") == "1", "blocks")
        if machine.used_bytes + SCRATCH_PER_TILE * shape[0] > machine.spare_bytes:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 1")
        queue_graph(machine, self._stream, self._file, shape, source, targets)


def open_session(machine, file, options=None, providers=None, **settings):
    if not (providers and isinstance(providers[0], tuple)):
        return RealSession(file, options, providers, **settings)
    machine.require(settings == {"enable_fallback": 0}, "the session may fall back to the CPU")
    if machine.enter("InferenceSession"):
        raise RuntimeError("injected fault")
    return InferenceSession(machine, file, providers[0][1])
