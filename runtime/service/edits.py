"""What the review page asks to change. An edit names only its own areas, so it cannot undo another tab's."""

from collections.abc import Sequence
from typing import Annotated, Literal

import shapely
from pydantic import BaseModel, Field
from shapely.errors import ShapelyError
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import LABELS, Meaning, Shape, TooIntricateError, only_areas, outline, repaired
from dbx_edge.runtime.service.refusal import RefusalError

_BED = LABELS[Meaning.BED]
_TOOLS = {
    "healthy": "healthy",
    "in-situ": LABELS[Meaning.IN_SITU],
    "left-out": LABELS[Meaning.LEFT_OUT],
    "separate": LABELS[Meaning.SEPARATE],
    "deposit": LABELS[Meaning.DEPOSIT],
}
_Position = Annotated[float, Field(gt=-1e7, lt=1e7)]


class Stroke(BaseModel):
    tool: Literal["bed", "bed-add", "bed-cut", "healthy", "in-situ", "left-out", "percent", "separate", "deposit"]
    points: list[tuple[_Position, _Position]] = Field(min_length=3, max_length=20_000)
    """In level-0 pixels."""
    percent: float | None = Field(None, ge=0, le=100)


class Area(BaseModel):
    label: str = Field(max_length=100)
    wkt: str


class Edit(BaseModel):
    stroke: Stroke | None = None
    seen: list[str] = []
    """The ids of the areas that the page showed when the stroke was drawn."""
    remove: list[str] = []
    restore: list[Area] = []


def edited(areas: Sequence[Shape], edit: Edit, bed_px: BaseGeometry | None, slide_px: tuple[int, int]) -> list[Shape]:
    """`bed_px` is the model's bed, which is used if none is drawn."""
    held = _by_id(areas)
    is_of_bed = edit.stroke is not None and edit.stroke.tool.startswith("bed")
    beds = {key for key, area in held.items() if area.label == _BED}
    seen = set(edit.seen)
    if not held.keys() >= set(edit.remove) or (is_of_bed and not beds <= seen <= held.keys()):
        raise RefusalError(409, "changed", "Another tab has changed that. This one now shows it, so try again.")
    going = {*edit.remove, *(beds if is_of_bed else ())}
    try:
        added = [(area.label, repaired(shapely.from_wkt(area.wkt))) for area in edit.restore]
        if edit.stroke:
            drawn = [area.geometry for area in areas if area.label == _BED]
            added.append(_drawn(edit.stroke, shapely.union_all(drawn) if drawn else bed_px, slide_px))
    except (ShapelyError, ValueError, TooIntricateError) as error:
        raise InputError("That outline cannot be used. Draw it again, more simply.") from error
    new = [Shape(label, label, geometry) for label, geometry in added]
    if edit.stroke and _is_score(new[-1].label):
        # A smaller score would otherwise hold under the one that was drawn over it.
        seen_scores = (key for key in seen & held.keys() if _is_score(held[key].label))
        going |= {key for key in seen_scores if new[-1].geometry.covers(held[key].geometry)}
    staying = {key: area for key, area in held.items() if key not in going}
    return list((staying | _by_id(new)).values())


def undoing(before: Sequence[Shape], after: Sequence[Shape]) -> Edit:
    old = _by_id(before)
    new = _by_id(after)
    gone = (area for key, area in old.items() if key not in new)
    return Edit(
        remove=[key for key in new if key not in old],
        restore=[Area(label=a.label or "", wkt=a.geometry.wkt) for a in gone],
    )


def _by_id(areas: Sequence[Shape]) -> dict[str, Shape]:
    return {area.digest: area for area in areas}


def _is_score(label: str | None) -> bool:
    return label not in LABELS.values()


def _drawn(stroke: Stroke, bed_px: BaseGeometry | None, slide_px: tuple[int, int]) -> tuple[str, BaseGeometry]:
    area = only_areas(
        outline([(round(x, 1), round(y, 1)) for x, y in stroke.points]).intersection(shapely.box(0, 0, *slide_px))
    )
    if not area.area:
        raise InputError("That encloses none of the slide. Draw around an area.")
    if stroke.tool == "left-out" and area.area == slide_px[0] * slide_px[1]:
        raise InputError("That would leave out the whole slide. Draw around a part of it.")
    if stroke.tool == "percent":
        if stroke.percent is None:
            raise InputError("Give the percentage.")
        return f"{stroke.percent:g}%", area
    if stroke.tool == "bed-add" and bed_px is not None:
        area = only_areas(bed_px.union(area))
    elif stroke.tool == "bed-cut":
        area = shapely.Polygon() if bed_px is None else only_areas(bed_px.difference(area))
        if not area.area:
            raise InputError("That would leave no bed. If there is no tumour, mark the area as healthy.")
    return _TOOLS.get(stroke.tool, _BED), area
