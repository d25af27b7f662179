"""Reads the manifests of earlier formats as today's."""

import json
from pathlib import Path
from typing import Any

from dbx_edge.runtime.bundle.manifest import EngineSet, ExecutionPath, Manifest
from dbx_edge.runtime.system import sha256


def from_format_1(stored: dict[str, Any], folder: Path) -> Manifest:
    """Format 1 had no seal, and its records named a temperature in place of the hashes of what they judged."""
    records = [dict(record) for record in stored.get("gate", ())]
    temperatures = [record.pop("temperature") for record in records]
    manifest = Manifest.model_validate(stored | {"gate": records})
    _check_against_checkpoint(manifest, folder)
    gate = [
        record.model_copy(update={"judged": manifest.evidence(record.path.variant, engines)})
        for record, temperature in zip(manifest.gate, temperatures, strict=True)
        if temperature == manifest.fusion.temperature
        for engines in _engines_judged(manifest, record.path)
    ]
    screens = [r.model_copy(update={"judged": manifest.evidence(r.student_path.variant)}) for r in manifest.screens]
    return manifest.model_copy(update={"gate": tuple(gate), "screens": tuple(screens)})


def _engines_judged(manifest: Manifest, path: ExecutionPath) -> list[EngineSet | None]:
    """Format 1 erased a card's records whenever it built engines, so those that are left are of the present ones."""
    if path.backend != "tensorrt":
        return [None]
    return [held for held in manifest.engines if held.variant == path.variant and held.card in (None, path.device)]


def _check_against_checkpoint(manifest: Manifest, folder: Path) -> None:
    """The checkpoint's description has a hash, so it shows whether an unsealed manifest was edited."""
    file = folder / f"{manifest.checkpoint}/checkpoint.json"
    if not file.is_file() or sha256(file) != manifest.files.get(f"{manifest.checkpoint}/{file.name}"):
        return
    described = json.loads(file.read_bytes())
    original = {key: described[key] for key in ("status", "classes", "tiling")}
    if Manifest.model_validate(dict(manifest) | original) != manifest:
        raise ValueError("its tiles, classes or status are not those of its checkpoint")
