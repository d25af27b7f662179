"""Reads a bundle, checking each file against the manifest before it is used."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle.manifest import BUNDLE_FORMAT, TILES, Manifest, Variant, VariantName
from dbx_edge.runtime.bundle.migration import from_format_1, read_manifest, unflattened
from dbx_edge.runtime.bundle.schema import json_hash, versioned_json
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.system import command_line, sha256, write_text

MANIFEST = "manifest.json"
BUILT_IN = "cells"
_BUILT_IN_FOLDER = Path(__file__).parent / "built_in"
_SEAL = "seal"
_MEND = "Copy the bundle again, or make a new one with `dbx-export CHECKPOINT -o NEW`."


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    _verified: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def open(cls, folder: Path | str) -> "Bundle":
        """`cells` is the built-in model, unless a folder of that name exists."""
        folder = _resolved(Path(folder))
        if not is_bundle(folder):
            cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            if folder.is_file():
                raise BundleError(f"{folder} is not a bundle, but a file. Make one with `dbx-export {folder}`.")
            raise BundleError(
                f"{folder} is not a bundle: {cause}. "
                "Make one from a checkpoint with `dbx-export`, or name no model to use the built-in one."
            )
        with versioned_json(folder / MANIFEST, BUNDLE_FORMAT, BundleError, _MEND) as stored:
            if stored["format"] == 1:
                return cls(folder, from_format_1(stored, folder))
            seal = stored.pop(_SEAL, None)
            manifest = read_manifest(stored)
            if seal != json_hash(stored):
                raise BundleError(f"{folder / MANIFEST} has been changed since dbx-edge wrote it. {_MEND}")
            return cls(folder, manifest)

    @classmethod
    def store(cls, folder: Path, manifest: Manifest) -> "Bundle":
        """Write a manifest in today's format, under a hash of all that it says."""
        today = datetime.now(UTC).date().isoformat()
        manifest = Manifest.model_validate(manifest.model_dump() | {"format": BUNDLE_FORMAT, "date": today})
        content = manifest.model_dump(mode="json")
        write_text(folder / MANIFEST, json.dumps(content | {_SEAL: json_hash(content)}, indent=2) + "\n")
        return cls(folder, manifest)

    @classmethod
    def built_in(cls) -> "Bundle":
        return cls.open(_BUILT_IN_FOLDER)

    @property
    def is_built_in(self) -> bool:
        return self.folder.resolve() == _BUILT_IN_FOLDER.resolve()

    @property
    def argument(self) -> str:
        """The folder as it goes in a command that a message suggests."""
        if self.is_built_in:
            return BUILT_IN
        return command_line([self.folder])

    def verify(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._verified):
            if not (self.folder / name).is_file():
                raise BundleError(f"{self.folder} lacks its file {name}. {self._remedy(name)}")
            if sha256(self.folder / name) != self.manifest.files.get(name):
                raise BundleError(f"{name} in {self.folder} is damaged: its SHA-256 has changed. {self._remedy(name)}")
            self._verified.add(name)

    def is_whole(self, names: Iterable[str]) -> bool:
        try:
            self.verify(names)
        except BundleError:
            return False
        return True

    def variant(self, name: VariantName) -> Variant:
        if name not in self.manifest.variants:
            raise BundleError(f"{self.folder} has no {name} graphs. Use the full bundle that it came from.")
        return self.manifest.variants[name]

    def graph_files(self, variant: VariantName, for_cards: bool = False) -> dict[str, Path]:
        """Each graph's verified ONNX file."""
        held = self.variant(variant)
        uses_card_files = for_cards and bool(held.card_graphs)
        self.verify(held.card_files if uses_card_files else held.files)
        graphs = held.card_graphs if uses_card_files else held.graphs
        return {graph: self.folder / name for graph, name in graphs.items()}

    def checkpoint_folder(self) -> Path:
        name = self.manifest.checkpoint
        if name is None:
            raise BundleError(f"{self.folder} has no checkpoint. Use a full bundle, exported from one.")
        self.verify(file for file in self.manifest.files if file.startswith(f"{name}/"))
        return self.folder / name

    def probes(self) -> tuple[Tiles, Outputs]:
        """The probe tiles, and what PyTorch made of them in FP32."""
        self.verify([self.manifest.probes])
        with np.load(self.folder / self.manifest.probes, allow_pickle=False) as stored:
            outputs: Outputs = {}
            for graph in self.manifest.graphs:
                if graph.is_flattened:
                    outputs |= unflattened(graph, stored[graph.name])
                else:
                    outputs |= {name: stored[name] for name in graph.output_names}
            return stored[TILES], outputs

    def _remedy(self, name: str) -> str:
        if self.is_built_in:
            return "Install dbx-edge again."
        for engines in self.manifest.engines:
            if name in engines.graphs.values():
                options = (
                    "".join(f"--device {device} " for device in engines.devices) + f"--precision {engines.variant}"
                )
                return f"Copy the bundle again, or rebuild its engines with `dbx-export {self.argument} {options}`."
        return _MEND


def is_bundle(folder: Path) -> bool:
    return (_resolved(folder) / MANIFEST).is_file()


def anchored(folder: Path) -> Path | None:
    """A bundle's name for a process in another folder or installation. None is the built-in model."""
    return None if _resolved(folder) == _BUILT_IN_FOLDER else folder.absolute()


def _resolved(folder: Path) -> Path:
    return _BUILT_IN_FOLDER if folder == Path(BUILT_IN) and not folder.is_dir() else folder
