"""Says which baseline a bundle has. A bundle holds no pickle, so an original in PyTorch must be named."""

from pathlib import Path

from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BundleError, InputError
from dbx_edge.runtime.system import extras


def is_imported(bundle: Bundle) -> bool:
    return bundle.manifest.checkpoint is None


def check_baseline(bundle: Bundle, original: Path | None) -> None:
    """What can be refused before any timing."""
    manifest = bundle.manifest
    if original is None and not is_imported(bundle):
        extras.require("export")
        bundle.checkpoint_folder()
    elif original is None:
        if len(manifest.graphs) > 1 or manifest.graphs[0].is_flattened or "fp32" not in manifest.variants:
            raise BundleError(f"{bundle.folder} has no checkpoint, or no FP32 graph. Use the bundle that it came from.")
        extras.load("onnxruntime", "onnxruntime", "--baseline")
    elif manifest.origin is None:
        raise InputError(
            f"{bundle.folder} does not say how an original is fed: it was trained here, or imported by an earlier "
            "dbx-edge. Leave out --original, or import the model again."
        )
    else:
        from dbx_edge.export.foreign.sources import find_weights

        kind, _ = find_weights(original)
        if kind == "onnx":
            extras.load("onnxruntime", "onnxruntime", "--baseline")
        else:
            extras.require("export")


def open_baseline(folder: Path, original: Path | None, ordinal: int | None) -> object:
    """Runs in the worker, so that the benchmark's own process never loads torch. `ordinal` is a card's."""
    bundle = Bundle.open(folder)
    if original.suffix.lower() == ".onnx" if original else is_imported(bundle):
        from dbx_edge.benchmarks.baselines.onnxruntime import BundleInOnnxRuntime, OriginalInOnnxRuntime

        return OriginalInOnnxRuntime(bundle, ordinal, original) if original else BundleInOnnxRuntime(bundle, ordinal)
    from dbx_edge.benchmarks.baselines.pytorch import CheckpointInTorch, OriginalInTorch

    return OriginalInTorch(bundle, ordinal, original) if original else CheckpointInTorch(bundle, ordinal)
