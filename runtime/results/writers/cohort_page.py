"""`index.html`: the rows of `slides.csv` with thumbnails, linked to the reports."""

from collections.abc import Mapping, Sequence
from typing import Any

from dbx_edge.runtime.results.notices import DEMONSTRATION, MODEL_LIMIT, RESEARCH_USE
from dbx_edge.runtime.results.writers.pages import render

_FIGURES = {
    "bed_diameter_1_mm": ("Bed diameter, mm", "{:.2f}", 1),
    "bed_diameter_2_mm": ("At right angles, mm", "{:.2f}", 1),
    "bed_cellularity": ("Bed cellularity", "{:.0f}%", 1),
    "separate_foci": ("Separate foci", "{:,}", 1),
    "mean_cellularity": ("Tissue cellularity", "{:.0f}%", 1),
    "scored_area_mm2": ("Tissue, mm²", "{:,.2f}", 1),
}
"""Each column's title, format and factor."""


def cohort_page(rows: Sequence[Mapping[str, Any]]) -> bytes:
    columns = dict(_FIGURES)
    for row in (row for row in rows if "class" in row or row.get("mean_cellularity") is None):
        prefix = "prob_" if "class" in row else "fraction_"
        shares = (key for key, value in row.items() if key.startswith(prefix) and value is not None)
        columns |= {
            key: (f"{'Probability' if prefix == 'prob_' else 'Share'} of {key.removeprefix(prefix)}", "{:.0f}%", 100)
            for key in shares
        }
    about_models = (DEMONSTRATION.code, MODEL_LIMIT)
    notices = dict.fromkeys(text for row in rows for code, text in row.get("notices", ()) if code in about_models)
    return render(
        "index",
        rows=rows,
        columns={key: form for key, form in columns.items() if any(row.get(key) is not None for row in rows)},
        notices=[*notices, RESEARCH_USE],
    )
