"""`index.html`: the rows of `slides.csv` with thumbnails, linked to the reports."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dbx_edge.runtime.outputs.pages import data_url, render
from dbx_edge.runtime.results import DEMONSTRATION, HEATMAP, REPORT, RESEARCH_USE, THUMBNAIL

INDEX = "index.html"
_FIGURES = {
    "bed_diameter_1_mm": ("Bed diameter, mm", "{:.2f}", 1),
    "bed_diameter_2_mm": ("At right angles, mm", "{:.2f}", 1),
    "bed_cellularity": ("Bed cellularity", "{:.0f}%", 1),
    "separate_foci": ("Separate foci", "{:,}", 1),
    "mean_cellularity": ("Tissue cellularity", "{:.0f}%", 1),
    "scored_area_mm2": ("Tissue, mm²", "{:,.2f}", 1),
}
"""Each column's title, format and factor."""


def pictures(folder: Path, has_result: bool) -> dict[str, str | None]:
    """A row's link and thumbnail. The result of an earlier version has only its heatmap."""
    target = next((name for name in (REPORT, HEATMAP) if has_result and (folder / name).is_file()), None)
    thumbnail = data_url((folder / THUMBNAIL).read_bytes()) if target and (folder / THUMBNAIL).is_file() else None
    return {"link": target and f"./{quote(os.fsencode(folder.name))}/{target}", "thumbnail": thumbnail}


def cohort_page(rows: Sequence[Mapping[str, Any]]) -> bytes:
    columns = dict(_FIGURES)
    for row in (row for row in rows if "class" in row or row.get("mean_cellularity") is None):
        prefix = "prob_" if "class" in row else "fraction_"
        shares = (key for key, value in row.items() if key.startswith(prefix) and value is not None)
        columns |= {
            key: (f"{'Probability' if prefix == 'prob_' else 'Share'} of {key.removeprefix(prefix)}", "{:.0f}%", 100)
            for key in shares
        }
    limits = dict.fromkeys(limit for row in rows for limit in row.get("limits", ()))
    return render(
        "index",
        rows=rows,
        columns={key: form for key, form in columns.items() if any(row.get(key) is not None for row in rows)},
        notices=[
            *[DEMONSTRATION] * any(row.get("model_status") == "demonstration" for row in rows),
            *limits,
            RESEARCH_USE,
        ],
    )
