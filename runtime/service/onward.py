"""Where a review goes on once a slide has no open place."""

from collections.abc import Sequence

from dbx_edge.runtime.patients import Case
from dbx_edge.runtime.results import REPORT, page_name


def next_page(folder: str, cases: Sequence[Case], worklist: str) -> tuple[str, str]:
    """Its title, and its path in the output folder. `cases` are those that have this slide.

    An earlier slide comes again only for its open places. Otherwise unsigned ones would lead round and round.
    """
    if not cases:
        return "the worklist", worklist
    case = cases[0]
    at = [slide.folder for slide in case.slides].index(folder)
    later = [slide for slide in case.slides[at + 1 :] if slide.figures.open_places or not slide.signature]
    earlier = [slide for slide in case.slides[:at] if slide.figures.open_places and not slide.signature]
    for slide in (*later, *earlier):
        if slide.page == REPORT:
            return slide.slide, f"{slide.folder}/{REPORT}"
    return f"patient {case.patient}", page_name(case)
