"""Which of a slide's places to check are still open.

A correction takes its place out of the summary. Where none fits, the history says that a person has seen the place.
"""

from collections.abc import Sequence
from typing import Any

from dbx_edge.runtime.results.history import History
from dbx_edge.runtime.results.summary import Recipe, Summary, ToCheck

SEEN = "seen"
"""A step's action. Its data has `made_on`, the `place`, and `is_seen`, which is false if it opens the place again."""


def open_places(summary: Summary, history: History, folder: str) -> list[ToCheck]:
    """The most suspect first. `folder` is the name of the result's."""
    scores = made_on(summary)
    steps = (step for step in history.of_slide(folder) if step.action == SEEN and not history.is_taken_back(step))
    seen = [step.data.get("place") for step in steps if step.data.get("is_seen") and step.data.get("made_on") == scores]
    places = summary.places_to_check or ()
    return [place for place in places if place_key(place.reason, place.tiles, place.box_px) not in seen]


def place_key(reason: str, tiles: int, box_px: Sequence[int]) -> dict[str, Any]:
    """How a step names a place. One that has changed since is another."""
    return {"reason": reason, "tiles": tiles, "box_px": list(box_px)}


def made_on(summary: Summary) -> dict[str, str]:
    """How a step names the scores: by the slide's content, and the model with its settings."""
    source = summary.source
    return {"slide": source.sha256, "scoring": Recipe.parse(source.recipe).scoring} if source else {}
