"""What `dbx-bench --tune` has found to be fastest for one bundle on this machine."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from pydantic import Field

from dbx_edge.runtime.bundle import ExecutionPath, Manifest, Record, json_hash
from dbx_edge.runtime.system import cache_folder, write_text


class BackendSettings(Record):
    """None leaves one to the backend."""

    batch: int | None = Field(default=None, ge=1)
    """Tiles in one inference."""
    streams: int | None = Field(default=None, ge=1)
    """OpenVINO's inferences at a time, which share the cores."""


class Tuning(Record):
    path: ExecutionPath
    settings: BackendSettings = BackendSettings()
    readers: int | None = Field(default=None, ge=1)


UNTUNED = BackendSettings()


def recall(manifest: Manifest, device: str) -> Tuning | None:
    """`device` is `cpu` or a kind of card."""
    try:
        return Tuning.model_validate_json(_file(manifest, device).read_bytes())
    except (OSError, ValueError):
        return None


def remember(manifest: Manifest, tuning: Tuning) -> None:
    write_text(_file(manifest, tuning.path.device), tuning.model_dump_json())


def forget(manifest: Manifest, device: str) -> None:
    _file(manifest, device).unlink(missing_ok=True)


def _file(manifest: Manifest, device: str) -> Path:
    facts = [manifest.files, device, platform.node(), os.cpu_count(), version("dbx-edge")]
    return cache_folder() / "tuning" / json_hash(facts)
