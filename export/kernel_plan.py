"""The kernels that TensorRT-RTX plans for a graph. It prints them as it builds, so no card is needed to see them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution import MAX_BATCH, Target, compile_graph, load

_KERNEL = re.compile(
    r"^Name: (?P<name>.*?), LayerType: (?P<kind>\w+), Inputs: (?P<inputs>.*?), Constants: (?P<constants>.*?), "
    r"Outputs: (?P<outputs>.*?), TacticName: (?P<tactic>.*?), StreamId: \d+, Metadata: (?P<layers>.*)$",
    re.MULTILINE,
)
_TENSOR = re.compile(r"Dimensions: \[([-\d,]*)\].*?Datatype: (\w+)")
_BYTES = {"Int8": 1, "UInt8": 1, "Bool": 1, "Half": 2, "BFloat16": 2, "Float": 4, "Int32": 4, "Int64": 8}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    kind: str

    @property
    def size_bytes(self) -> int:
        return _BYTES[self.kind] * math.prod(self.shape)


@dataclass(frozen=True)
class Kernel:
    name: str
    inputs: tuple[Tensor, ...]
    constants: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[str, ...]
    """The names of the graph's nodes that it computes."""


@dataclass(frozen=True)
class KernelPlan:
    """For a batch of `MAX_BATCH` tiles."""

    kernels: tuple[Kernel, ...]
    scratch_bytes: int

    @classmethod
    def from_log(cls, log: str) -> "KernelPlan":
        kernels = tuple(map(_kernel, _KERNEL.finditer(log)))
        scratch = re.search(r"Max Scratch Memory: (\d+)", log)
        if not kernels or scratch is None:
            raise BackendError(
                "This TensorRT-RTX prints its kernel plan in a form that is unknown. Install version 1.7."
            )
        return cls(kernels, int(scratch[1]))

    @property
    def traffic_bytes(self) -> float:
        """What the kernels read and write for one tile of a batch, if the card's caches hold none of it."""
        moved = (tensor for kernel in self.kernels for tensor in (*kernel.inputs, *kernel.constants, *kernel.outputs))
        return sum(tensor.size_bytes for tensor in moved) / MAX_BATCH


def plan_kernels(graph: Path, compute_capability: str) -> KernelPlan:
    trt = load("tensorrt-rtx")
    with trt.listening() as lines:
        compile_graph(trt, Target("tensorrt-rtx", compute_capability), graph, to_inspect=True)
    return KernelPlan.from_log("\n".join(lines))


def _kernel(line: re.Match[str]) -> Kernel:
    return Kernel(
        name=line["name"],
        inputs=_tensors(line["inputs"]),
        constants=_tensors(line["constants"]),
        outputs=_tensors(line["outputs"]),
        layers=tuple(re.findall(r"\[ONNX Layer: (.*?)\]", line["layers"])),
    )


def _tensors(text: str) -> tuple[Tensor, ...]:
    return tuple(Tensor(tuple(map(int, re.findall(r"-?\d+", sizes))), kind) for sizes, kind in _TENSOR.findall(text))
