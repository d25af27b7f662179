"""`slides.csv`: a row for each slide of an output folder."""

import codecs
import csv
import io
from collections.abc import Sequence
from typing import Any

from dbx_edge.runtime.results.notices import MODEL_LIMIT
from dbx_edge.runtime.results.summary import Summary

Row = dict[str, Any]
"""A slide's columns, and what only the cohort's page shows of it."""

TABLE_MARK = b"slide,status,tiles,unreadable_tiles,"
"""The start of every table that any release has written."""

_FIGURES = ("tiles", "unreadable_tiles", "scored_area_mm2", "mean_cellularity", "mpp")
_BED = ("bed_diameter_1_mm", "bed_diameter_2_mm", "bed_area_mm2", "bed_cellularity")
_LATER = ("model", "model_id", "model_status", "backend", "precision", "gate", "folder", "sha256", "cause", *_BED)
_FINDINGS = ("specks", "tumour_tiles", "blurred_tiles", "other_stain_tiles", "unscanned_tiles", "pen_tiles")
_AUDIT = ("audit_tiles", "mean_cellularity_low", "mean_cellularity_high", "bed_cellularity_low", "bed_cellularity_high")
_REVIEW = (
    "is_node",
    "bed_source",
    "corrected",
    "bed_in_situ_percent",
    "model_mean_cellularity",
    "model_bed_cellularity",
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cohort_row(columns: Row, summary: Summary | None, page: str | None) -> Row:
    """`columns` are those that a slide has even without a result. `page` is the file that its row links to."""
    row = columns | {"page": page if summary else None}
    if summary is None:
        return row
    model, foci = summary.model, summary.separate_foci
    row |= {key: getattr(summary, key) for key in (*_FIGURES, *_FINDINGS, "backend", "precision", "reference")}
    to_check = summary.places_to_check
    row |= {"finding": summary.finding, "places_to_check": None if to_check is None else len(to_check)}
    row["doubtful_places"] = sum(place.reason == "doubtful" for place in to_check or ())
    row |= {"model": model.name, "model_id": model.id[:12], "model_status": model.status, "gate": summary.gate.verdict}
    row |= {"sha256": summary.source and summary.source.sha256, "roi": summary.roi and summary.roi.file}
    row |= {"separate_foci": None if foci is None else len(foci)}
    row["notices"] = notices = list(zip(summary.notice_codes, summary.notices, strict=False))
    if bed := summary.tumour_bed:
        row |= dict(zip(_BED, (*bed.diameters_mm, bed.area_mm2, bed.mean_cellularity), strict=True))
        row |= {"bed_source": bed.source, "bed_in_situ_percent": bed.in_situ_percent}
    row |= {"corrected": int(summary.corrections is not None), "is_node": int(summary.is_node)}
    if fixed := summary.corrections:
        row["model_mean_cellularity"] = fixed.model_mean_cellularity
        if own := fixed.model_tumour_bed:
            row |= {"model_bed_cellularity": own.mean_cellularity, "model_bed_area_mm2": own.area_mm2}
    row["tumour_tiles_outside"] = summary.tumour_tiles_outside
    row["model_limits"] = [text for code, text in notices if code == MODEL_LIMIT]
    row["outline_notes"] = [text for code, text in notices if code in ("outline-part-unused", "outline-all-areas")]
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
        row["cascade"] = "flagged" if screen.flagged else screen.verdict or "audited"
    if audit := summary.audit:
        intervals = (audit.mean_cellularity_interval, audit.bed_cellularity_interval)
        row |= dict(
            zip(_AUDIT, (audit.tiles, *(end for ends in intervals for end in ends or (None, None))), strict=True)
        )
    if cells := summary.cells:
        row |= {f"cells_{name}": count for name, count in cells.counts.items()}
        row["bed_lymphocytes_per_mm2"] = cells.bed_lymphocytes_per_mm2
    return row


def table_columns(kinds: Sequence[Sequence[str]]) -> list[str]:
    """From the keys of each kind of row that there is."""

    def starting(*words: str) -> dict[str, None]:
        return dict.fromkeys(key for keys in kinds for key in keys if key.startswith(words))

    columns = ["slide", "status", *_FIGURES, *starting("fraction_"), *_LATER, "separate_foci", "roi"]
    columns += ["student", "student_tiles", "cascade", *starting("class", "prob_"), *starting("cells_", "bed_lymph")]
    return [*columns, "path", *_FINDINGS, *_AUDIT, "reference", *_REVIEW, "finding", "places_to_check"]


def table_line(row: Row, columns: Sequence[str]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(_cell(row.get(key)) for key in columns)
    return text.getvalue().encode(errors="backslashreplace")


def cohort_table(lines: Sequence[bytes]) -> bytes:
    # Excel reads accents only after a byte-order mark, which other readers are better off without.
    return b"".join(lines if all(map(bytes.isascii, lines)) else [codecs.BOM_UTF8, *lines])


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
