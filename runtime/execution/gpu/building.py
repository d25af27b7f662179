"""Compiles a graph into a TensorRT engine, with either flavour."""

from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbx_edge.runtime.bundle import Flavour
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution.gpu import cuda
from dbx_edge.runtime.execution.gpu.devices import Gpu
from dbx_edge.runtime.execution.gpu.trt import TensorRt, load

MAX_BATCH = 32
_REMEDY = "Check the free memory; without engines, the graphs still run through ONNX Runtime and OpenVINO."


@dataclass(frozen=True)
class Target:
    """What one build is for. `tensorrt` builds on the card, and ties its engines to that kind of card."""

    flavour: Flavour
    compute_capability: str
    gpu: Gpu | None = None

    @property
    def architecture(self) -> str:
        return f"SM{self.compute_capability.replace('.', '')}"

    @property
    def is_supported(self) -> bool:
        return self.flavour == "tensorrt" or hasattr(load(self.flavour).api.ComputeCapability, self.architecture)


def compile_graph(trt: TensorRt, target: Target, graph: Path, to_inspect: bool = False) -> Any:
    """The network is strongly typed: its precision is the graph's, and no builder flag changes it."""
    api = trt.api
    builder = trt.check(api.Builder(trt.logger), "start its builder", _REMEDY)
    typed = 1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = trt.check(builder.create_network(typed), "create a network", _REMEDY)
    # The parser owns the weights, so it must outlive the build.
    parser = api.OnnxParser(network, trt.logger)
    _parse(trt, parser, graph)
    config = trt.check(builder.create_builder_config(), "create a configuration", _REMEDY)
    profile = trt.check(builder.create_optimization_profile(), "create a profile", _REMEDY)
    source = network.get_input(0)
    row_shape = tuple(source.shape)[1:]
    smallest = (1, *row_shape)
    largest = (MAX_BATCH, *row_shape)
    if to_inspect:
        # With a fixed batch, the plan gives every size as a number.
        smallest = largest
        source.shape = largest
        config.profiling_verbosity = api.ProfilingVerbosity.DETAILED
    profile.set_shape(source.name, smallest, largest, largest)
    trt.check(config.add_optimization_profile(profile) >= 0, "accept the batch sizes", _REMEDY)
    _set_target(trt, config, target)
    return trt.check(builder.build_serialized_network(network, config), f"build {graph.name}", _REMEDY)


def _parse(trt: TensorRt, parser: Any, graph: Path) -> None:
    # Unlike parse(bytes), this finds the weights beside the graph. On Windows it opens only paths in ASCII.
    if str(graph).isascii():
        is_parsed = parser.parse_from_file(str(graph))
    else:
        with chdir(graph.parent):
            is_parsed = parser.parse_from_file(graph.name)
    if not is_parsed:
        errors = "; ".join(str(parser.get_error(index)) for index in range(min(3, parser.num_errors)))
        raise BackendError(f"{trt.flavour} cannot read {graph.name} ({errors}). Choose another encoder.")


def _set_target(trt: TensorRt, config: Any, target: Target) -> None:
    api = trt.api
    if target.flavour == "tensorrt-rtx":
        # Lets the runtime capture the engine as a CUDA graph, by leaving every allocation to us.
        config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)
        config.num_compute_capabilities = 1
        capability = getattr(api.ComputeCapability, target.architecture)
        trt.check(config.set_compute_capability(capability, 0), "set its target", _REMEDY)
    else:
        # Otherwise a smaller batch needs as much working memory as the largest.
        config.set_preview_feature(api.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True)


@contextmanager
def on_card(gpu: Gpu | None) -> Iterator[None]:
    """`tensorrt` builds for whichever card is current."""
    if gpu is None:
        yield
        return
    with closing(cuda.binding().open_device(gpu.ordinal)) as device, device.current():
        yield
