"""A patient's page, which prints as the case report. The service's takes entries and signatures too."""

import os
from collections.abc import Mapping
from urllib.parse import quote

from dbx_edge.runtime.patients import INPUTS, Case, SlideRecord, need_of, slides_to_check, title_of, words_for
from dbx_edge.runtime.results.notices import RESEARCH_USE
from dbx_edge.runtime.results.writers.pages import render

_IMAGES = "data: 'self' file:"


def case_page(case: Case, cohort_page: str, desk: Mapping[str, object] | None = None) -> bytes:
    """`desk` has what only the service's page shows."""
    return render(
        "case",
        ["desk", "signing", "case"] if desk else [],
        _IMAGES,
        fetches=desk is not None,
        case=case,
        desk=desk,
        need=need_of(case),
        to_check=slides_to_check(case),
        inputs=INPUTS,
        link=link_to,
        title_of=title_of,
        words_for=words_for,
        cohort_page=cohort_page,
        research_use=RESEARCH_USE,
    )


def link_to(slide: SlideRecord, name: str | None = None) -> str:
    """From the output folder to a slide's page, or to another of its files."""
    return f"{quote(os.fsencode(slide.folder))}/{name or slide.page}"
