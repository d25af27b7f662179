"""The bodies of requests and answers, from which `/openapi.json` is made."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from dbx_edge.runtime.results import ModelSummary, Summary

State = Literal["open", "finishing", "finished", "cancelled", "expired", "failed"]
_Side = Annotated[int, Field(gt=0, le=10_000_000)]


class NewScan(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=200, description="What the result calls the slide. It is no path.")
    size: tuple[_Side, _Side] = Field(description="Width and height in pixels.")
    mpp: float | tuple[float, float] = Field(description="µm per pixel, or a pair for x and y.")
    reference: str | None = Field(None, max_length=200, description="The host's own. Events and results repeat it.")

    @field_validator("name")
    @classmethod
    def _is_no_path(cls, name: str) -> str:
        if "/" in name or "\\" in name or not name.strip(". ") or not name.isprintable():
            raise ValueError("it must be a name and no path, without slashes or control characters")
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
