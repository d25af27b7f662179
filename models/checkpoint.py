"""The checkpoint format: `checkpoint.json` beside `heads.safetensors`. Reading it needs no torch."""

import hashlib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Literal

from pydantic import Field

from dbx_edge.models.encoder_spec import EncoderSpec
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.schema import Record, Status, TileClass, Tiling, read_record
from dbx_edge.runtime.storage import sha256

FORMAT = 1
DESCRIPTION, HEADS, MODEL_CARD = "checkpoint.json", "heads.safetensors", "MODEL_CARD.md"
ENCODER_FILES = ("config.json", "model.safetensors")

PAPER_CLASSES = tuple(
    TileClass(name=name, cellularity=percent)
    for name, percent in (("healthy", 0), ("low", 15), ("medium", 50), ("high", 85))
)
_MEND = "Copy the checkpoint again, or train it anew."


class Description(Record):
    format: int = Field(default=FORMAT, ge=1)
    architecture: Literal["dual-branch"] = "dual-branch"
    name: str
    status: Status
    classes: tuple[TileClass, ...] = Field(default=PAPER_CLASSES, min_length=2)
    cutoffs: tuple[float, ...] | None = None
    """The highest percentage of each class but the last, if the labels were percentages."""
    tiling: Tiling = Tiling()
    embedding: EncoderSpec
    vision: EncoderSpec
    temperature: float = Field(default=1.0, gt=0)

    @property
    def encoders(self) -> dict[str, EncoderSpec]:
        return {"embedding": self.embedding, "vision": self.vision}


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

    @property
    def files(self) -> list[str]:
        """The files that define the model."""
        local = [spec.folder for spec in self.description.encoders.values() if spec.folder]
        return [DESCRIPTION, HEADS, *(f"{folder}/{name}" for folder in local for name in ENCODER_FILES)]

    def identity(self) -> str:
        return hashlib.sha256("".join(sha256(self.folder / name) for name in self.files).encode()).hexdigest()


def is_checkpoint(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()
