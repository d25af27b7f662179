"""The checkpoint format: `checkpoint.json` beside `heads.safetensors`. Reading it needs no torch."""

import hashlib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from dbx_edge.models.encoder_spec import EncoderSpec
from dbx_edge.runtime.bundle import Bundle, is_bundle
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.manifest import FITTED_TILES
from dbx_edge.runtime.schema import PAPER_CLASSES, Record, Status, TileClass, Tiling, read_record
from dbx_edge.runtime.storage import sha256

FORMAT = 1
DESCRIPTION, HEADS, MODEL_CARD = "checkpoint.json", "heads.safetensors", "MODEL_CARD.md"
TUNED = "tuned.safetensors"
ENCODER_CONFIG, ENCODER_WEIGHTS = ENCODER_FILES = ("config.json", "model.safetensors")

Architecture: TypeAlias = Literal["dual-branch", "single", "vote", "hybrid"]

_MEND = "Copy the checkpoint again, or train it anew."


def branch_names(architecture: Architecture, count: int) -> list[str]:
    if architecture == "dual-branch":
        return ["embedding", "vision"]
    return ["backbone"] if count == 1 else [f"backbone_{number}" for number in range(1, count + 1)]


class Description(Record):
    format: int = Field(default=FORMAT, ge=1)
    architecture: Architecture = "dual-branch"
    name: str
    status: Status
    classes: tuple[TileClass, ...] = Field(default=PAPER_CLASSES, min_length=2)
    cutoffs: tuple[float, ...] | None = None
    """The highest percentage of each class but the last, if the labels were percentages."""
    tiling: Tiling = Tiling()
    embedding: EncoderSpec | None = None
    vision: EncoderSpec | None = None
    backbones: tuple[EncoderSpec, ...] | None = None
    """The encoders of any architecture but the dual-branch one."""
    tuned: bool | None = None
    """Whether `tuned.safetensors` replaces some of the encoders' weights."""
    temperature: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _has_its_encoders(self) -> Self:
        if not (self.embedding and self.vision if self.architecture == "dual-branch" else self.backbones):
            raise ValueError(f"it lacks the encoders of a {self.architecture} model")
        return self

    @property
    def encoders(self) -> dict[str, EncoderSpec]:
        specs = self.backbones or [spec for spec in (self.embedding, self.vision) if spec]
        return dict(zip(branch_names(self.architecture, len(specs)), specs, strict=True))


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    description: Description

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        checkpoint = cls(folder, read_record(folder / DESCRIPTION, Description, FORMAT, ModelError, _MEND))
        for name in checkpoint.files:
            if not (folder / name).is_file():
                raise ModelError(f"{folder} lacks its file {name}. {_MEND}")
        return checkpoint

    @classmethod
    def starter(cls) -> "Checkpoint":
        return cls.open(Path(str(resources.files("dbx_edge.models").joinpath("starter"))))

    @classmethod
    def named(cls, source: Path) -> "Checkpoint":
        """A checkpoint's folder, a bundle that holds one, or `starter`."""
        if is_bundle(source):
            return cls.open(Bundle.open(source).checkpoint_folder())
        if not is_checkpoint(source) and str(source) != "starter":
            raise ModelError(f"{source} is not a checkpoint or a bundle. Give one, or `starter`.")
        return cls.open(source) if is_checkpoint(source) else cls.starter()

    @property
    def files(self) -> list[str]:
        """The files that define the model."""
        local = [spec.folder for spec in self.description.encoders.values() if spec.folder]
        tuned = [TUNED] if self.description.tuned else []
        return [DESCRIPTION, HEADS, *tuned, *(f"{folder}/{name}" for folder in local for name in ENCODER_FILES)]

    @property
    def records(self) -> list[str]:
        """The files about the model that travel with it in a bundle."""
        return [name for name in (MODEL_CARD, FITTED_TILES) if (self.folder / name).is_file()]

    def identity(self) -> str:
        return hashlib.sha256("".join(sha256(self.folder / name) for name in self.files).encode()).hexdigest()


def is_checkpoint(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()
