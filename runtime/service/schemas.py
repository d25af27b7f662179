"""The bodies of requests and answers, from which `/openapi.json` is made."""

import re
import unicodedata
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from dbx_edge.runtime.results import ModelSummary, Summary
from dbx_edge.runtime.stream import MOST_AREAS, Area

State = Literal["open", "finishing", "finished", "cancelled", "expired", "failed"]
_Side = Annotated[int, Field(gt=0, le=10_000_000)]
_NOT_IN_A_NAME = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Slashes, controls, line breaks, and the marks that would turn the text after the name around."""


class PlannedArea(BaseModel):
    """In pixels of the scan."""

    model_config = ConfigDict(extra="forbid")

    x: int
    y: int
    width: _Side
    height: _Side


class NewScan(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=200, description="What the result calls the slide. It is no path.")
    size: tuple[_Side, _Side] = Field(description="Width and height in pixels.")
    mpp: float | tuple[float, float] = Field(description="µm per pixel, or a pair for x and y.")
    reference: str | None = Field(None, max_length=200, description="The host's own. Events and results repeat it.")
    planned: list[PlannedArea] | None = Field(
        None, max_length=MOST_AREAS, description="The areas that will be sent. Any that never come are not glass."
    )

    @property
    def planned_areas(self) -> list[Area] | None:
        return None if self.planned is None else [(own.x, own.y, own.width, own.height) for own in self.planned]

    @field_validator("name")
    @classmethod
    def _is_no_path(cls, name: str) -> str:
        is_blank = all(letter == "." or unicodedata.category(letter) in ("Zs", "Cf") for letter in name)
        if is_blank or _NOT_IN_A_NAME.search(name):
            raise ValueError("it must have more than dots and spaces, and no slashes or control characters")
        return name


class Backlog(BaseModel):
    """Counts of tiles, at most a second old."""

    incomplete: int
    waiting: int
    scored: int


class ScanStatus(BaseModel):
    id: str
    state: State
    tile_px: tuple[int, int]
    backlog: Backlog


class Finished(Summary):
    folder: str = Field(description="The result's folder, inside the output folder.")


class Health(BaseModel):
    status: Literal["ok", "failing"]
    cause: str | None
    time: str
    version: str
    model: ModelSummary
    other_models: list[ModelSummary]
    student: ModelSummary | None
    classes: list[str]
    device: str
    hardware: str
    backend: str
    precision: str
    gate: str
    self_test: Literal["passed"]
    open_scans: int
    limits: dict[str, int | float]


class Problem(BaseModel):
    code: str
    message: str
