"""The kernels that TensorRT-RTX plans for a graph. It prints them as it builds, so no card is needed to see them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from dbx_edge.export.engines import MAX_BATCH, Target, compiled
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution import load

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
        def tensors(text: str) -> tuple[Tensor, ...]:
            return tuple(
                Tensor(tuple(map(int, re.findall(r"-?\d+", dims))), kind) for dims, kind in _TENSOR.findall(text)
            )

        kernels = tuple(
            Kernel(
                found["name"],
                tensors(found["inputs"]),
                tensors(found["constants"]),
                tensors(found["outputs"]),
                tuple(re.findall(r"\[ONNX Layer: (.*?)\]", found["layers"])),
            )
            for found in _KERNEL.finditer(log)
        )
        if not kernels or (scratch := re.search(r"Max Scratch Memory: (\d+)", log)) is None:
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
    with (trt := load("tensorrt-rtx")).listening() as lines:
        compiled(trt, Target("tensorrt-rtx", compute_capability), graph, to_inspect=True)
    return KernelPlan.from_log("\n".join(lines))
