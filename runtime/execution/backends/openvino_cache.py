"""Reads graphs, and keeps compiled models in the per-user cache.

OpenVINO's own cache would still read and rewrite the graphs.
"""

import contextlib
import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dbx_edge.runtime.system import cache_folder, new_file

LIMIT_BYTES = 4_000_000_000
"""Beyond it, those that were used longest ago are deleted."""

LARGEST_BYTES = 1_000_000_000
"""Storing a model takes its size in memory again, which a larger one's machine may not have."""


def read_static(core: Any, file: Path, batch: int = 1) -> Any:
    """Read an ONNX graph with its batch fixed: static shapes let OpenVINO fuse and drop reorders."""
    model = core.read_model(file)
    shape = model.input().partial_shape
    shape[0] = batch
    model.reshape(shape)
    return model


def compiled_model(core: Any, settings: dict[str, Any], identity: str, compile_anew: Callable[[], Any]) -> Any:
    """`identity` is all that the compiled model depends on. Without a usable cache it is simply compiled."""
    folder, key = cache_folder() / "openvino", hashlib.sha256(identity.encode()).hexdigest()[:32]
    for file in folder.glob(f"{key}-*"):
        with contextlib.suppress(OSError, RuntimeError):
            # The name ends in the content's hash: a damaged model might otherwise load, and compute wrongly.
            if file.name == _name(key, blob := file.read_bytes()):
                compiled = core.import_model(io.BytesIO(blob), "CPU", settings)
                file.touch()
                return compiled
            file.unlink()
    compiled = compile_anew()
    with contextlib.suppress(OSError, RuntimeError):
        blob = compiled.export_model().getvalue()
        with new_file(folder / _name(key, blob)) as scratch:
            scratch.write_bytes(blob)
        _trim(folder)
    return compiled


def _name(key: str, blob: bytes) -> str:
    return f"{key}-{hashlib.sha256(blob).hexdigest()[:32]}"


def _trim(folder: Path) -> None:
    held = 0
    for file in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime, reverse=True):
        held += file.stat().st_size
        if held > LIMIT_BYTES:
            file.unlink()
