"""Turns a timm folder, a TorchScript file or an exported program into plain ONNX."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import torch
from torch import Tensor, nn

from dbx_edge.calibration.graphs.onnx_files import OPSET
from dbx_edge.export.foreign.batch import in_batches
from dbx_edge.export.foreign.sources import Foreign, Kind
from dbx_edge.export.tracing import quiet, trace
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import ModelError

_BATCH = 2
"""The least that keeps the first axis open. More would take gigabytes on large tiles."""


def load_module(kind: Kind, weights: Path) -> tuple[nn.Module, int | None]:
    """The module, and the only batch size that it takes, if it says so."""
    with _explained(weights, "be loaded"):
        if kind == "pt2":
            program = torch.export.load(weights)
            return program.module(), None if program.range_constraints else _example_batch(program)
        if kind == "timm":
            import timm

            return timm.create_model(f"local-dir:{weights.parent}", pretrained=True).eval(), None
        return torch.jit.load(weights, map_location="cpu").eval(), None


def to_onnx(model: Foreign, images: Floats, file: Path) -> dict[str, Floats]:
    """Returns PyTorch's outputs for the normalised images [N,3,H,W], by name."""
    with _explained(model.weights, f"be run on tiles of {images.shape[-1]} px, or exported"), torch.no_grad():
        if model.kind == "pt2":
            return _from_program(torch.export.load(model.weights), images, file)
        module, _ = load_module(model.kind, model.weights)
        outputs = _answers(module, images, _BATCH)
        if model.kind == "timm":
            trace(module, torch.from_numpy(images[:_BATCH]), ("images", *outputs), file)
        else:
            _export_script(module, images[:_BATCH], list(outputs), file)
        return outputs


@contextmanager
def _explained(weights: Path, action: str) -> Iterator[None]:
    try:
        # TorchScript, and the only exporter that reads it, are deprecated and say so.
        with quiet():
            yield
    except (RuntimeError, ValueError, AssertionError, AttributeError, TypeError, LookupError, BadZipFile) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise ModelError(
            f"{weights} cannot {action}. Check that it is a whole model and not only its weights, that it was copied "
            f"whole, and its input size. PyTorch said: {cause}"
        ) from error


def _export_script(module: nn.Module, images: Floats, output_names: list[str], file: Path) -> None:
    torch.onnx.export(
        module,
        (torch.from_numpy(images),),
        file,
        input_names=["images"],
        output_names=output_names,
        dynamic_axes={"images": {0: "N"}},
        opset_version=OPSET,
        dynamo=False,
    )


def _from_program(program: torch.export.ExportedProgram, images: Floats, file: Path) -> dict[str, Floats]:
    outputs = _answers(program.module(), images, _example_batch(program))
    converted = torch.onnx.export(program, output_names=list(outputs), opset_version=OPSET, verbose=False)
    assert converted is not None
    converted.save(file)
    return outputs


def _example_batch(program: torch.export.ExportedProgram) -> int:
    (example,), _ = program.example_inputs
    return len(example)


def _answers(module: nn.Module, images: Floats, batch: int) -> dict[str, Floats]:
    names: list[str] = []

    def run(part: Floats) -> list[Floats]:
        outputs = named_outputs(module(torch.from_numpy(part)))
        names[:] = outputs
        return [tensor.numpy() for tensor in outputs.values()]

    answers = in_batches(run, images, batch)
    return dict(zip(names, answers, strict=True))


def named_outputs(answer: Tensor | Sequence[Tensor] | dict[str, Tensor]) -> dict[str, Tensor]:
    if isinstance(answer, dict):
        return answer
    tensors = [answer] if isinstance(answer, Tensor) else answer
    return {f"output_{number}": tensor for number, tensor in enumerate(tensors, 1)}
