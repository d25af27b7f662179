"""`index.html`: the worklist, and the rows of `slides.csv` with thumbnails, a screenful at a time."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from markupsafe import Markup

from dbx_edge.runtime.results.file_names import THUMBNAIL
from dbx_edge.runtime.results.notices import DEMONSTRATION, MODEL_LIMIT, RESEARCH_USE
from dbx_edge.runtime.results.summary import FINDING_WORDS
from dbx_edge.runtime.results.writers.cohort_table import Row
from dbx_edge.runtime.results.writers.pages import data_url, render
from dbx_edge.runtime.results.writers.worklist import Worklist

PAGE_MARK = b'content="default-src &#39;none&#39;; img-src data:'
"""Near the start of every page that any release has written."""

ROWS_AT_ONCE = 200
_FIGURES = {
    "bed_diameter_1_mm": ("Bed diameter, mm", "{:.2f}"),
    "bed_diameter_2_mm": ("At right angles, mm", "{:.2f}"),
    "bed_cellularity": ("Bed cellularity", "{:.0f}%"),
    "separate_foci": ("Separate foci", "{:,}"),
    "specks": ("Specks", "{:,}"),
    "mean_cellularity": ("Tissue cellularity", "{:.0f}%"),
    "scored_area_mm2": ("Tissue, mm²", "{:,.2f}"),
}
_STATUSES = ("complete", "partial", "failed", "pending")


def page_shape(row: Row) -> tuple[list[str], list[str]]:
    """The columns of figures that a row needs, and its notices that the page repeats."""
    about_models = (DEMONSTRATION.code, MODEL_LIMIT)
    return list(_figures(row)), [text for code, text in row.get("notices", ()) if code in about_models]


def page_cells(row: Row) -> str:
    """JSON that is safe in a page: the folder, its page, and for each column its text and then its value or notes."""
    cells: dict[str, list[Any]] = {"slide": [row["path"] or row["slide"]], "status": _status_cell(row)}
    if row["folder"] != row["slide"]:
        cells["slide"].append(row["folder"])
    if row.get("finding"):
        cells["finding"] = [FINDING_WORDS[row["finding"]]]
        if row["places_to_check"]:
            cells["finding"].append(f"{row['places_to_check']:,} to check")
    cells |= _figures(row)
    if row.get("bed_range"):
        length, width, percents = row["bed_range"]
        cells["bed_diameter_1_mm"][0] = length
        cells["bed_diameter_2_mm"][0] = width
        cells["bed_cellularity"][0] = f"{percents}%"
        cells["status"].append("the bed is uncertain")
    if "model" in row:
        cells["model"] = [row["model"], f"{row['model_status']}; {row['precision']}, gate: {row['gate']}"]
    if "student" in row:
        mark = " (a demonstration model)" if row["student_status"] == "demonstration" else ""
        cells["model"].append(f"{row['student_tiles']} tiles by {row['student']}{mark}; cascade: {row['cascade']}")
    link = [f"./{quote(os.fsencode(row['folder']))}/", row["page"]]
    return json.dumps([*link, cells], separators=(",", ":")).replace("<", "\\u003c")


def _status_cell(row: Row) -> list[str]:
    cell = [row[key] for key in ("status", "cause", "class") if row.get(key)]
    if row.get("is_node"):
        cell.append("lymph node")
    if row.get("roi"):
        cell.append(f"corrected with {row['roi']}" if row["corrected"] else f"with {row['roi']}")
    if row.get("tiles") == 0 and row["status"] == "complete" and row.get("mean_cellularity") is None:
        cell.append("no tissue found")
    if row["page"]:
        cell.append(f"signed by {row['signed_by']}" if row["signed_by"] else "provisional")
    return cell


def _figures(row: Row) -> dict[str, list[Any]]:
    forms = {key: form for key, (_, form) in _FIGURES.items()}
    if "class" in row or row.get("mean_cellularity") is None:
        forms |= {key: "{:.0%}" for key in row if key.startswith("prob_" if "class" in row else "fraction_")}
    return {key: [form.format(row[key]), round(row[key], 3)] for key, form in forms.items() if row.get(key) is not None}


def cohort_page(
    out: Path,
    shapes: Sequence[Any],
    counts: Mapping[str, int],
    rows: Sequence[str],
    worklist: Worklist,
    desk: Mapping[str, object] | None = None,
) -> bytes:
    """The first rows are in the page as HTML, with their thumbnails. The script shows the others on request.

    `desk` has what only the service's page shows.
    """
    used = dict.fromkeys(key for _, keys, _ in shapes for key in keys)
    titles = {key: title for key, (title, _) in _FIGURES.items() if key in used}
    for key in (key for key in used if key not in _FIGURES):
        kind, _, name = key.partition("_")
        titles[key] = f"{'Probability' if kind == 'prob' else 'Share'} of {name}"
    first = [json.loads(row) for row in rows[:ROWS_AT_ONCE]]
    notices = dict.fromkeys(text for _, _, texts in shapes for text in texts)

    def thumbnail(link: str) -> str | None:
        return link + THUMBNAIL if desk else _embedded_thumbnail(out, link)

    return render(
        "index",
        ["index", "desk", "worklist", "queue"] if desk else ["index"],
        images="data: 'self' file:" if desk or rows[ROWS_AT_ONCE:] else "data:",
        fetches=desk is not None,
        desk=desk,
        cohort_page="",
        first=[(link, page, cells, page and thumbnail(link)) for link, page, cells in first],
        data=Markup(f"[{','.join(rows)}]"),
        total=len(rows),
        worklist=worklist,
        at_once=ROWS_AT_ONCE,
        counts={status: counts.get(status, 0) for status in _STATUSES if status in counts or status == "failed"},
        figures=titles,
        has_findings=any('"finding":[' in row for row in rows),
        notices=[(text, text == DEMONSTRATION) for text in (*notices, RESEARCH_USE)],
    )


def _embedded_thumbnail(out: Path, link: str) -> str | None:
    with suppress(OSError):
        return data_url((out / os.fsdecode(unquote_to_bytes(link)) / THUMBNAIL).read_bytes())
    return None
