"""The base of every stored record, and the types that bundles and checkpoints share."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from dbx_edge.runtime.errors import DbxError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _inside_folder(name: str) -> str:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\\" in name or ":" in name:
        raise ValueError(f"{name!r} is not a file inside the folder")
    return name


InnerPath: TypeAlias = Annotated[str, AfterValidator(_inside_folder)]
Status: TypeAlias = Literal["trained", "demonstration", "untrained"]


class TileClass(Record):
    name: str = Field(min_length=1)
    cellularity: float | None = Field(default=None, ge=0, le=100)


PAPER_CLASSES = tuple(
    TileClass(name=name, cellularity=percent)
    for name, percent in (("healthy", 0), ("low", 15), ("medium", 50), ("high", 85))
)


class Tiling(Record):
    """How tiles are cut and resized, in training and in inference."""

    size_um: float = Field(default=128.0, ge=8, le=4096)
    size_px: int = Field(default=256, ge=8, le=4096)
    input_px: int = Field(default=224, ge=8, le=2048)
    resize: Literal["bicubic", "bilinear"] = "bicubic"
    icc_profile: Literal["ignored"] = "ignored"
    whole: bool = False
    """Each image is one sample, resized whatever its size and shape. The sizes above then serve only for phantoms."""
    any_stain: bool = Field(default=False, repr=False)
    """The model knows stains other than H&E, so no tile is left out for its stain."""
    margin_px: int = Field(default=0, ge=0, repr=False, exclude_if=lambda margin: not margin)
    """The rim of `input_px` that the model sees and the result does not use. The sizes above include it.
    It is stored only where there is one, so that the checkpoints' format stays as it is."""

    @model_validator(mode="after")
    def _margin_leaves_a_tile(self) -> Self:
        if self.margin_px and (self.whole or self.kept_px < 8):
            raise ValueError("a margin needs a tile size, and must leave at least 8 pixels of the tile")
        return self

    @property
    def mpp(self) -> float:
        return self.size_um / self.size_px

    @property
    def kept_px(self) -> int:
        """The side of the input without its margins."""
        return self.input_px - 2 * self.margin_px

    @property
    def step_um(self) -> float:
        """The side of a tile of the grid, which is what the model sees without its margins."""
        return self.size_um * self.kept_px / self.input_px if self.margin_px else self.size_um


class Doubt(Record):
    """How a judge's logits become a malignancy, and between which malignancies epithelium cannot be called."""

    midpoint: float
    """The logit at which the malignancy is 0.5."""
    benign_below: float = Field(gt=0, le=0.5)
    sure_from: float = Field(ge=0.5, lt=1)


Stored = TypeVar("Stored", bound=Record)


def read_record(path: Path, kind: type[Stored], newest: int, error: type[DbxError], remedy: str) -> Stored:
    with versioned_json(path, newest, error, remedy) as stored:
        return kind.model_validate(stored)


@contextmanager
def versioned_json(path: Path, newest: int, error: type[DbxError], remedy: str) -> Iterator[Any]:
    """Yield a file's content. Whatever is wrong with it, here or in the block, becomes `error`."""
    try:
        stored = json.loads(path.read_bytes())
        version = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > newest:
            raise error(f"{path} has format {version}; this dbx-edge reads up to {newest}. Upgrade dbx-edge.")
        yield stored
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"])) or "content"
        raise error(f"{path} is damaged ({where}: {first['msg']}). {remedy}") from invalid
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as unreadable:
        raise error(f"{path} cannot be read ({unreadable}). {remedy}") from unreadable


def json_hash(content: object) -> str:
    """The same for the same values, however a file lays them out."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
