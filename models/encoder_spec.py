"""An encoder described as data, and the ones that dbx-edge knows by name."""

from importlib import resources
from typing import Literal

from pydantic import Field, JsonValue

from dbx_edge.runtime.bundle import InnerPath, Record

_PERMISSIVE = frozenset({"apache-2.0", "mit", "bsd", "bsd-2-clause", "bsd-3-clause", "cc0-1.0", "cc-by-4.0"})


def licence_limit(licence: str) -> str | None:
    if licence.lower() in _PERMISSIVE:
        return None
    return f"its licence ({licence}) is not known to allow that, so check its terms first"


class EncoderSpec(Record):
    """All that is needed to rebuild a frozen encoder and feed it."""

    name: str
    revision: str | None = None
    """A hub commit, or the SHA-256 of a local folder's weights."""
    library: Literal["timm", "transformers", "nomic"]
    architecture: str | None = None
    options: dict[str, JsonValue] = {}  # noqa: RUF012 - pydantic copies defaults
    pooling: Literal["class+mean", "pooled"]
    """The class token joined with the mean patch token, or the encoder's own summary vector."""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    licence: str
    restriction: str | None = None
    taught_by: str | None = None
    """A student's teacher's encoders and their licences."""
    shrink: int | None = Field(default=None, ge=1)
    """Averages squares of this many pixels a side first, which divides the work by its square."""
    folder: InnerPath | None = None
    """Where the checkpoint holds the weights of an encoder that is not on the hub."""
    seed: int | None = None
    """Draws random weights in place of the trained ones."""

    @property
    def terms(self) -> str:
        return f"{self.licence}, and the terms of {self.taught_by}" if self.taught_by else self.licence

    @property
    def sharing_limit(self) -> str | None:
        """Why a bundle with these weights may not be passed on freely; None if it may."""
        return self.restriction or licence_limit(self.licence)


class Catalogue(Record):
    presets: dict[str, tuple[str, str]]
    """The embedding branch's encoder, then the vision branch's."""
    encoders: tuple[EncoderSpec, ...]

    def find(self, name: str) -> EncoderSpec | None:
        return next((spec for spec in self.encoders if spec.name.lower() == name.lower()), None)


def catalogue() -> Catalogue:
    return Catalogue.model_validate_json(resources.files("dbx_edge.models").joinpath("encoders.json").read_bytes())
