"""A review's steps in the history, and what it takes to take one back."""

from collections.abc import Mapping, Sequence

import shapely

from dbx_edge.runtime.measurements import Shape, repaired
from dbx_edge.runtime.results import EDIT, SEEN, History, Step
from dbx_edge.runtime.service.edits import BED, overlapping
from dbx_edge.runtime.service.refusal import RefusalError


def difference(before: Mapping[str, Shape], after: Mapping[str, Shape]) -> dict[str, object]:
    """For an edit's data: the ids of the areas that came, and all of each area that went."""
    gone = (area for key, area in before.items() if key not in after)
    return {
        "added": [key for key in after if key not in before],
        "removed": [{"id": area.digest, "label": area.label, "wkt": area.geometry.wkt} for area in gone],
    }


def to_take_back(history: History, number: int, folder: str, slide_sha256: str) -> Step:
    step = history.step(number)
    if step is None or step.slide != folder or step.action not in (EDIT, SEEN):
        raise _refused(f"Step {number} is not an edit of this slide.")
    if step.data.get("made_on", {}).get("slide") != slide_sha256:
        raise _refused("That step was made on another slide, whose name this one has taken.")
    if history.is_taken_back(step):
        raise _refused("That step has been taken back already.")
    if step.person is None:
        raise _refused("That change was made outside the review, so it cannot be taken back here. Remove its areas.")
    return step


def words_for_taking_back(step: Step, history: History) -> str:
    is_undoing = True
    while step.takes_back is not None:
        earlier = history.step(step.takes_back)
        if earlier is None or earlier.number >= step.number:
            break
        step = earlier
        is_undoing = not is_undoing
    return f"{'Took back' if is_undoing else 'Restored'} step {step.number}: {step.text}"


def areas_before(step: Step, held: Mapping[str, Shape], steps: Sequence[Step]) -> list[Shape]:
    """The slide's areas without an edit, but with all the later ones among its `steps`."""
    added = set(step.data["added"])
    staying = {key: area for key, area in held.items() if key not in added}
    returning = [
        Shape(own["label"], own["label"], repaired(shapely.from_wkt(own["wkt"]))) for own in step.data["removed"]
    ]
    later = [own for own in steps if own.action == EDIT and own.number > step.number]
    newer = {key: staying[key] for key in _came_in(later) & staying.keys()}
    is_unknown = bool(returning) and any(own.person is None for own in later)
    if is_unknown or not added <= held.keys() or any(_clashes(area, newer) for area in returning):
        raise _refused("A later edit has changed that area. Take that edit back first, or draw the area again.")
    return [*staying.values(), *returning]


def _came_in(steps: Sequence[Step]) -> set[str]:
    """The areas that were not there before these steps, and that one of them added."""
    came: dict[str, bool] = {}
    for step in reversed(steps):
        came |= dict.fromkeys(step.data.get("added", ()), True)
        came |= dict.fromkeys((own["id"] for own in step.data.get("removed", ())), False)
    return {key for key, is_new in came.items() if is_new}


def _clashes(area: Shape, newer: Mapping[str, Shape]) -> bool:
    """A slide has one drawn bed, wherever it lies."""
    if area.label == BED:
        return any(own.label == BED for own in newer.values())
    return any(own.label != BED for own in overlapping(newer, area.geometry).values())


def _refused(text: str) -> RefusalError:
    return RefusalError(409, "cannot-take-back", text)
