"""A plain ONNX model, parsed once, and what can be told from it without running it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from dbx_edge.calibration.graphs.onnx_files import OPSET
from dbx_edge.runtime.errors import ModelError


@dataclass(frozen=True, eq=False)
class OnnxFile:
    path: Path
    model: ir.Model
    """It is never changed. `editable` gives a copy."""

    @classmethod
    def open(cls, path: Path) -> "OnnxFile":
        try:
            model = ir.load(path)
        except (DecodeError, ValueError) as error:
            raise ModelError(f"{path} is not an ONNX model ({error}). Check that it was copied whole.") from error
        common.RemoveInitializersFromInputsPass()(model)
        inputs = model.graph.inputs
        if len(inputs) != 1 or inputs[0].dtype != ir.DataType.FLOAT or len(inputs[0].shape or ()) != 4:
            raise ModelError(f"{path} must have one float32 input, [N,3,H,W] or [N,H,W,3]. Export it so.")
        return cls(path, model)

    @property
    def external_files(self) -> list[Path]:
        tensors = (value.const_value for value in self.model.graph.initializers.values())
        return sorted({Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)})

    @property
    def has_channels_last(self) -> bool:
        return self._fixed_size(3) == 3 and self._fixed_size(1) != 3

    @property
    def fixed_batch(self) -> int | None:
        return self._fixed_size(0)

    @property
    def fixed_side(self) -> int | None:
        return self._fixed_size(2)

    @property
    def last_operators(self) -> dict[str, str | None]:
        """By the name of each output, in order."""
        producers = {str(output.name): output.producer() for output in self.model.graph.outputs}
        return {name: None if node is None else node.op_type for name, node in producers.items()}

    @property
    def divides_by_255(self) -> bool:
        """Whether the graph itself brings pixels from 0 to 255 down to 0 to 1."""
        value = self.model.graph.inputs[0]
        while len(value.consumers()) == 1:
            (node,) = value.consumers()
            if node.op_type in ("Div", "Mul"):
                tensors = (ir.convenience.get_const_tensor(own) for own in node.inputs if own is not None)
                wanted = 255 if node.op_type == "Div" else 1 / 255
                return any(own is not None and np.allclose(own.numpy(), wanted, rtol=1e-3) for own in tensors)
            if node.op_type not in ("Cast", "Clip", "Identity", "Transpose"):
                break
            value = node.outputs[0]
        return False

    def editable(self) -> ir.Model:
        """A copy with its weights in memory and no functions, at our opset or a later one."""
        model = copy_of(self.model)
        ir.external_data.load_to_model(model)
        common.InlinePass()(model)
        if model.opset_imports.get("", OPSET) >= OPSET:
            return model
        try:
            return ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ModelError(f"{self.path.name} cannot be raised to opset {OPSET} ({error}). Export it so.") from error

    def _fixed_size(self, axis: int) -> int | None:
        size = list(self.model.graph.inputs[0].shape or ())[axis]
        return size if isinstance(size, int) and size > 0 else None


def copy_of(model: ir.Model) -> ir.Model:
    """It shares only the weights' arrays. `clone` alone shares the values' types too, which setting a dtype changes."""
    copy = model.clone()
    for value in values_of(copy.graph):
        if isinstance(value.type, ir.TensorType):
            value.type = ir.TensorType(value.type.dtype)
    return copy


def values_of(graph: ir.Graph) -> list[ir.Value]:
    return [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
