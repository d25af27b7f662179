"""Imports optional dependencies, with their telemetry off."""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
from types import ModuleType

from dbx_edge.runtime.errors import MissingExtraError

# These libraries take their opt-out from the environment only, and read it when first imported.
_TELEMETRY_OFF = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}

_MODULES = {
    "cpu": ("openvino",),
    "serve": ("fastapi", "uvicorn", "itsdangerous", "prometheus_client"),
    "dicom": ("highdicom",),
    "calibrate": ("onnx", "onnx_ir", "openvino"),
    "import": ("onnx", "onnx_ir", "onnxscript", "openvino"),
    "export": ("torch", "timm", "transformers", "onnxscript", "openvino"),
    "train": (
        "torch",
        "timm",
        "transformers",
        "torchvision",
        "sklearn",
        "scipy",
        "matplotlib",
        "umap",
        "xgboost",
        "pytorch_grad_cam",
    ),
}


def silence_telemetry() -> None:
    os.environ.update(_TELEMETRY_OFF)


def is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    return sys.modules.get(package) is not None or importlib.util.find_spec(package) is not None


def has_package(name: str) -> bool:
    """Whether pip has installed a distribution, which a module's presence does not say where two share one."""
    return any(importlib.metadata.distributions(name=name))


def install_line(extra: str) -> str:
    return f'`pip install ".[{extra}]"` in the dbx-edge source folder (or add [{extra}] to its wheel\'s name)'


def load(module: str, extra: str, user: str = "This") -> ModuleType:
    """Import `module`, or say that `user` needs it, and which extra brings it."""
    _check_installed(module, extra, user)
    silence_telemetry()
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise MissingExtraError(
            f"{module} is installed but does not load ({error}). Reinstall it with {install_line(extra)}."
        ) from error


def require(extra: str) -> None:
    """Check that an extra is installed, before importing the modules of ours that need it."""
    for module in _MODULES[extra]:
        _check_installed(module, extra)


def _check_installed(module: str, extra: str, user: str = "This") -> None:
    if not is_installed(module):
        raise MissingExtraError(f"{user} needs {module}, which is not installed. Run {install_line(extra)}.")
