"""Which machine this is, and what is installed on it."""

import platform
from importlib import metadata

import psutil

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.execution import nvml
from dbx_edge.runtime.system import extras

_PACKAGES = (
    "dbx-edge",
    "numpy",
    "openvino",
    "onnxruntime",
    "onnxruntime-gpu",
    "tensorrt",
    "tensorrt-rtx-cu13-libs",
    "cuda-bindings",
    "pycuda",
)


def machine_facts() -> dict[str, str]:
    return {
        "name": platform.node(),
        "system": platform.platform(),
        "cores": str(psutil.cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 1e9:.1f} GB",
        "cards": _cards(),
    }


def versions() -> dict[str, str]:
    installed = {name: metadata.version(name) for name in _PACKAGES if extras.has_package(name)}
    return installed | {"python": platform.python_version()}


def _cards() -> str:
    if not extras.is_installed("pynvml"):
        return "not asked, since GPU support is not installed"
    try:
        return ", ".join(f"{card} with driver {card.driver}" for card in nvml.list_cards()) or "none"
    except DbxError as error:
        return str(error)
