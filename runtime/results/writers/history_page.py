"""The service's page of who did what, and when."""

from collections.abc import Mapping, Sequence

from dbx_edge.runtime.results.writers.pages import render


def history_page(
    title: str | None,
    steps: Sequence[object],
    earlier: Mapping[str, object] | None,
    cohort_page: str,
    desk: Mapping[str, object],
) -> bytes:
    """`earlier` is the query for the steps before these."""
    values = {"title": title, "steps": steps, "earlier": earlier, "cohort_page": cohort_page, "desk": desk}
    return render("history", ["desk"], "data:", True, **values)
