"""What a patient needs next, for the worklist."""

from enum import StrEnum

from dbx_edge.runtime.patients.case import Case
from dbx_edge.runtime.patients.slide_records import SlideRecord


class Need(StrEnum):
    """In the order of the work."""

    SLIDES = "slides to come"
    PLACES = "places to check"
    VALUES = "values to enter"
    SIGNATURE = "ready to sign"
    NOTHING = "signed"


def need_of(case: Case) -> Need:
    if case.signature:
        return Need.NOTHING
    if not case.breast_slides or any(slide.status != "complete" for slide in case.slides):
        return Need.SLIDES
    if slides_to_check(case):
        return Need.PLACES
    return Need.VALUES if case.causes else Need.SIGNATURE


def slides_to_check(case: Case) -> list[SlideRecord]:
    """Whoever has signed a slide has answered for the places that they left open."""
    return [slide for slide in case.slides if slide.figures.open_places and not slide.signature]
