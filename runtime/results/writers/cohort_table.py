"""`slides.csv`: a row for each slide of an output folder."""

import csv
import io
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.pages import data_url

Row = dict[str, Any]
"""A slide's columns, and what only the cohort's page shows of it."""

_FIGURES = ("tiles", "unreadable_tiles", "scored_area_mm2", "mean_cellularity", "mpp")
_BED = ("bed_diameter_1_mm", "bed_diameter_2_mm", "bed_area_mm2", "bed_cellularity")
_LATER = ("model", "model_id", "model_status", "backend", "precision", "gate", "folder", "sha256", "cause", *_BED)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cohort_row(columns: Row, summary: Summary | None, page: str | None, thumbnail: bytes | None) -> Row:
    """`columns` are those that a slide has even without a result. `page` is the file that its row links to."""
    row = columns | {"link": page and f"./{quote(os.fsencode(columns['folder']))}/{page}"}
    row["thumbnail"] = thumbnail and data_url(thumbnail)
    if summary is None:
        return row
    model, foci = summary.model, summary.separate_foci
    row |= {key: getattr(summary, key) for key in (*_FIGURES, "backend", "precision")}
    row |= {"model": model.name, "model_id": model.id[:12], "model_status": model.status, "gate": summary.gate.verdict}
    row |= {"sha256": summary.source and summary.source.sha256, "roi": summary.roi and summary.roi.file}
    row |= {"separate_foci": None if foci is None else len(foci)}
    row["notices"] = list(zip(summary.notice_codes, summary.notices, strict=False))
    if bed := summary.tumour_bed:
        row |= dict(zip(_BED, (*bed.diameters_mm, bed.area_mm2, bed.mean_cellularity), strict=True))
    if shares := summary.probabilities:
        row |= {"class": max(shares, key=shares.__getitem__)} | {f"prob_{name}": p for name, p in shares.items()}
    elif summary.mpp:
        row |= {f"fraction_{name}": share for name, share in summary.class_fractions.items()}
    if screen := summary.screen:
        row |= {
            "student": screen.model.name,
            "student_status": screen.model.status,
            "student_tiles": screen.student_tiles,
        }
        row["cascade"] = "flagged" if screen.flagged else screen.verdict
    if cells := summary.cells:
        row |= {f"cells_{name}": count for name, count in cells.counts.items()}
        row["bed_lymphocytes_per_mm2"] = cells.bed_lymphocytes_per_mm2
    return row


def cohort_table(rows: Sequence[Row]) -> bytes:
    def starting(*words: str) -> dict[str, None]:
        return dict.fromkeys(key for row in rows for key in row if key.startswith(words))

    columns = ["slide", "status", *_FIGURES, *starting("fraction_"), *_LATER, "separate_foci", "roi"]
    columns += ["student", "student_tiles", "cascade", *starting("class", "prob_"), *starting("cells_", "bed_lymph")]
    writer = csv.DictWriter(text := io.StringIO(), columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    # Excel reads accents only after a byte-order mark, which other readers are better off without.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig", "backslashreplace")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
