"""What the review page asks to change, and the areas that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, Field, model_validator
from shapely.errors import ShapelyError
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import (
    LABELS,
    Marks,
    Meaning,
    Reason,
    Shape,
    TooIntricateError,
    box_around,
    only_areas,
    outline,
)
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.service.refusal import RefusalError

BED = LABELS[Meaning.BED]
_HEALTHY = "healthy"
_TOOLS = {
    "healthy": _HEALTHY,
    "in-situ": LABELS[Meaning.IN_SITU],
    "left-out": LABELS[Meaning.LEFT_OUT],
    "separate": LABELS[Meaning.SEPARATE],
    "deposit": LABELS[Meaning.DEPOSIT],
}
_OF_THE_BED = {"bed": "Drew the bed, of {}.", "bed-add": "Added {} to the bed.", "bed-cut": "Cut {} from the bed."}
_WORDS = {
    LABELS[Meaning.LEFT_OUT]: "left out",
    LABELS[Meaning.SEPARATE]: "a separate tumour",
    LABELS[Meaning.DEPOSIT]: "a deposit",
    BED: "the bed",
}
_LEAST_OVERLAP_PX = 1.0
_Position = Annotated[float, Field(gt=-1e7, lt=1e7)]
_Tiles = Annotated[list[int], Field(min_length=1)]
"""By their indices in the grid."""


class Stroke(BaseModel):
    tool: Literal["bed", "bed-add", "bed-cut", "healthy", "in-situ", "left-out", "percent", "separate", "deposit"]
    points: Annotated[list[tuple[_Position, _Position]], Field(min_length=3, max_length=20_000)] | None = None
    """In level-0 pixels."""
    tiles: _Tiles | None = None
    """In place of the points."""
    percent: float | None = Field(None, ge=0, le=100)


class Verdict(BaseModel):
    """On a place to check, as the page showed it. Edits that were still being saved may have changed the places."""

    reason: Reason
    tiles: _Tiles
    is_tumour: bool

    @property
    def is_only_seen(self) -> bool:
        """No correction can say this."""
        return self.reason == "left_out" or (self.reason == "outside" and self.is_tumour)


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    stroke: Stroke | None = None
    verdict: Verdict | None = None
    remove: str | None = None
    """An area's id."""
    take_back: int | None = None
    """The number of a step in the history."""
    seen: list[str] | None = None
    """The ids of the areas that the page showed. Without it, all count as seen."""
    made_on: dict[str, str] | None = None
    """The scores that the page showed."""

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if sum(part is not None for part in (self.stroke, self.verdict, self.remove, self.take_back)) != 1:
            raise ValueError("give one of stroke, verdict, remove and take_back")
        return self


class Change(NamedTuple):
    areas: list[Shape]
    """All that the slide then has."""
    text: str
    """What was done, for a reader."""


@dataclass(frozen=True)
class Editor:
    """Works out a change to this result, and saves nothing."""

    result: SlideResult
    held: Mapping[str, Shape]
    """Its areas, by their ids."""
    marks: Marks

    def removed(self, key: str) -> Change:
        area = self.held.get(key)
        if area is None:
            raise changed_meanwhile()
        text = f"Removed the mark on {self.words_for(area.geometry)}, which said {_said(area.label)}."
        return Change([other for other in self.held.values() if other.digest != key], text)

    def drawn(self, stroke: Stroke, seen: Sequence[str] | None) -> Change:
        seen_ids = set(self.held if seen is None else seen)
        area_px = self._area_of(stroke)
        if stroke.tool in _OF_THE_BED:
            beds = {key for key, area in self.held.items() if area.label == BED}
            if not beds <= seen_ids <= self.held.keys():
                raise changed_meanwhile()
            others = [area for area in self.held.values() if area.label != BED]
            bed = Shape(BED, BED, self._bed_after(stroke.tool, area_px))
            return Change([*others, bed], _OF_THE_BED[stroke.tool].format(self.words_for(area_px)))
        if stroke.tool == "left-out" and area_px.area == np.prod(self.result.grid.slide_px):
            raise InputError("That would leave out the whole slide. Draw around a part of it.")
        if stroke.tool == "percent" and stroke.percent is None:
            raise InputError("Give the percentage.")
        label = _TOOLS.get(stroke.tool) or f"{stroke.percent:g}%"
        if is_score(label) and not self._scores_under(area_px).keys() <= seen_ids:
            raise changed_meanwhile()
        return self._marked(area_px, label)

    def settled(self, verdict: Verdict) -> Change:
        """It leaves alone what a person has scored there already."""
        marks = self.marks
        area_px = marks.outline(verdict.tiles)
        is_open = any(np.isin(place.indices, verdict.tiles).any() for place in self.result.measurements.to_check)
        if not is_open:
            corrections = {key: area for key, area in self.held.items() if area.label != BED}
            marked_px = shapely.union_all([area.geometry for area in overlapping(corrections, area_px).values()])
            if marked_px.intersection(area_px).area > area_px.area / 4:
                raise RefusalError(409, "changed", "Somebody has settled that place meanwhile. The page now shows how.")
        if verdict.is_tumour and self.result.is_node:
            return self._marked(marks.deposit(verdict.tiles), LABELS[Meaning.DEPOSIT])
        scored_px = shapely.union_all([area.geometry for area in self._scores_under(area_px).values()])
        rest_px = only_areas(area_px.difference(scored_px))
        label = f"{marks.percent_as_tumour(verdict.tiles)}%" if verdict.is_tumour else _HEALTHY
        return self._marked(rest_px if rest_px.area > _LEAST_OVERLAP_PX else area_px, label)

    def words_for(self, area_px: BaseGeometry) -> str:
        mpp_x, mpp_y = self.result.grid.mpp or (1, 1)
        area_mm2 = area_px.area * mpp_x * mpp_y / 1e6
        x, y, _, _ = box_around(area_px)
        return f"{area_mm2:.{2 if area_mm2 >= 0.1 else 3}f} mm² at x {x}, y {y}"

    def _marked(self, area_px: BaseGeometry, label: str) -> Change:
        """In a file the smaller of two scores holds. So that the later does here, a smaller one is cut back."""
        under = self._scores_under(area_px) if is_score(label) else {}
        going = {key: area for key, area in under.items() if area.area <= area_px.area}
        areas = [area for key, area in self.held.items() if key not in going]
        for area in going.values():
            # What is left is smaller, and must not come to hold over those that held over it.
            smaller = (own for own in self._scores_under(area.geometry).values() if own.area < area.area)
            rivals_px = [area_px, *(own.geometry for own in smaller if own.label != area.label)]
            rest_px = only_areas(area.geometry.difference(shapely.union_all(rivals_px)))
            if rest_px.area > _LEAST_OVERLAP_PX:
                areas.append(Shape(area.name, area.label, rest_px))
        text = f"Marked {self.words_for(area_px)} as {_said(label)}."
        replaced = dict.fromkeys(_said(area.label) for area in under.values() if area.label != label)
        if replaced:
            text += f" That holds where it said {' or '.join(replaced)}."
        return Change([*areas, Shape(label, label, area_px)], text)

    def _scores_under(self, area_px: BaseGeometry) -> dict[str, Shape]:
        return {key: area for key, area in overlapping(self.held, area_px).items() if is_score(area.label)}

    def _area_of(self, stroke: Stroke) -> BaseGeometry:
        if stroke.tiles:
            return self.marks.outline(stroke.tiles)
        try:
            drawn_px = outline([(round(x, 1), round(y, 1)) for x, y in stroke.points or ()])
            area_px = only_areas(drawn_px.intersection(shapely.box(0, 0, *self.result.grid.slide_px)))
        except (ShapelyError, ValueError, TooIntricateError) as error:
            raise InputError("That outline cannot be used. Draw it again, more simply.") from error
        if not area_px.area:
            raise InputError("That encloses none of the slide. Draw around an area.")
        return area_px

    def _bed_after(self, tool: str, area_px: BaseGeometry) -> BaseGeometry:
        drawn = [area.geometry for area in self.held.values() if area.label == BED]
        found = self.result.tumour_bed
        # The model's bed is convex, but for the areas that are left out. Those must not become holes of a drawn one.
        bed_px = found.outline_px.convex_hull if found and not drawn else shapely.union_all(drawn)
        if tool == "bed":
            return area_px
        if tool == "bed-add":
            return only_areas(bed_px.union(area_px))
        rest_px = only_areas(bed_px.difference(area_px))
        if not rest_px.area:
            raise InputError("That would leave no bed. If there is no tumour, mark the area as healthy.")
        return rest_px


def by_id(areas: Sequence[Shape]) -> dict[str, Shape]:
    return {area.digest: area for area in areas}


def overlapping(areas: Mapping[str, Shape], area_px: BaseGeometry) -> dict[str, Shape]:
    """Those that do more than touch it."""
    shapely.prepare(area_px)
    meets = shapely.intersects(area_px, np.array([area.geometry for area in areas.values()], object))
    near = (entry for entry, is_near in zip(areas.items(), meets, strict=True) if is_near)
    return {key: area for key, area in near if area.geometry.intersection(area_px).area > _LEAST_OVERLAP_PX}


def changed_meanwhile() -> RefusalError:
    return RefusalError(409, "changed", "Another tab or person has changed that. The page now shows it, so try again.")


def is_score(label: str | None) -> bool:
    return label not in LABELS.values()


def _said(label: str | None) -> str:
    return _WORDS.get(label or "", label or "")
