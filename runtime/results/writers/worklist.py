"""The patients on the cohort's page, by what they need."""

from collections.abc import Iterable, Mapping

from markupsafe import Markup

from dbx_edge.runtime.patients import Case, Need, need_of, slides_to_check
from dbx_edge.runtime.results.writers.case_page import link_to
from dbx_edge.runtime.results.writers.pages import fragment

Worklist = Mapping[Need, list[Markup]]


def worklist_row(case: Case, page: str) -> tuple[Need, Markup]:
    """`page` is below the output folder."""
    need = need_of(case)
    values = {"case": case, "page": page, "need": need, "to_check": slides_to_check(case), "link": link_to}
    return need, fragment("worklist_row", **values)


def worklist(rows: Iterable[tuple[Need, Markup]]) -> Worklist:
    by_need: dict[Need, list[Markup]] = {need: [] for need in Need}
    for need, row in rows:
        by_need[need].append(row)
    return by_need
