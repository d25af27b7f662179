"""`slides.csv`: a row for each slide of an output folder."""

import codecs
import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from dbx_edge.runtime.patients import Signature, SlideRecord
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
_WITH_DOUBT = (
    "bed_with_doubt_diameter_1_mm",
    "bed_with_doubt_diameter_2_mm",
    "bed_with_doubt_area_mm2",
    "bed_with_doubt_cellularity",
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cohort_row(record: SlideRecord, summary: Summary | None) -> Row:
    row = record.model_dump(exclude={"figures", "signature", "ended_signature"}) | review_columns(record.signature)
    if summary is None:
        return row
    for columns in (_slide_columns, _model_columns, _bed_columns, _class_columns, _audit_columns, _cell_columns):
        row |= columns(summary)
    return row


def review_columns(signature: Signature | None) -> Row:
    if signature is None:
        return {"review": "provisional", "signed_by": None, "signed_at": None}
    return {"review": "signed", "signed_by": signature.by, "signed_at": signature.at}


def _slide_columns(summary: Summary) -> Row:
    return {
        **{key: getattr(summary, key) for key in (*_FIGURES, *_FINDINGS)},
        "reference": summary.reference,
        "sha256": summary.source and summary.source.sha256,
        "roi": summary.roi and summary.roi.file,
        "is_node": int(summary.is_node),
        "finding": summary.finding,
        "places_to_check": None if summary.places_to_check is None else len(summary.places_to_check),
        "separate_foci": None if summary.separate_foci is None else len(summary.separate_foci),
        "notices": list(zip(summary.notice_codes, summary.notices, strict=False)),
    }


def _model_columns(summary: Summary) -> Row:
    row: Row = {
        "model": summary.model.name,
        "model_id": summary.model.id[:12],
        "model_status": summary.model.status,
        "backend": summary.backend,
        "precision": summary.precision,
        "gate": summary.gate.verdict,
    }
    row |= {f"status_{name}": other.status for name, other in summary.models.items()}
    screen = summary.screen
    if screen:
        row["student"] = screen.model.name
        row["student_status"] = screen.model.status
        row["student_tiles"] = screen.student_tiles
        row["cascade"] = "flagged" if screen.flagged else screen.verdict or "audited"
    return row


def _bed_columns(summary: Summary) -> Row:
    bed = summary.tumour_bed
    corrections = summary.corrections
    row: Row = {"corrected": int(corrections is not None)}
    if bed:
        row["bed_diameter_1_mm"], row["bed_diameter_2_mm"] = bed.diameters_mm
        row["bed_area_mm2"] = bed.area_mm2
        row["bed_cellularity"] = bed.mean_cellularity
        row["bed_source"] = bed.source
        row["bed_in_situ_percent"] = bed.in_situ_percent
        row["bed_is_uncertain"] = int(summary.bed_range is not None)
    if summary.bed_range:
        row["bed_range"] = summary.bed_range.words
    if summary.beds_with_doubt:
        most = summary.beds_with_doubt[0]
        row |= zip(_WITH_DOUBT, (*most.diameters_mm, most.area_mm2, most.mean_cellularity), strict=True)
    if corrections:
        row["model_mean_cellularity"] = corrections.model_mean_cellularity
        if corrections.model_tumour_bed:
            row["model_bed_cellularity"] = corrections.model_tumour_bed.mean_cellularity
    return row


def _class_columns(summary: Summary) -> Row:
    """An image that is taken whole has a class. A slide has each class's share."""
    probabilities = summary.probabilities
    if probabilities:
        row: Row = {"class": max(probabilities, key=probabilities.__getitem__)}
        return row | {f"prob_{name}": probability for name, probability in probabilities.items()}
    if summary.mpp:
        first_map = next(iter(summary.maps.values()), None)
        areas = {f"area_mm2_{name}": area for name, area in first_map.area_mm2.items()} if first_map else {}
        return {**{f"fraction_{name}": share for name, share in summary.class_fractions.items()}, **areas}
    return {}


def _audit_columns(summary: Summary) -> Row:
    audit = summary.audit
    if audit is None:
        return {}
    row: Row = {"audit_tiles": audit.tiles}
    row["mean_cellularity_low"], row["mean_cellularity_high"] = audit.mean_cellularity_interval or (None, None)
    row["bed_cellularity_low"], row["bed_cellularity_high"] = audit.bed_cellularity_interval or (None, None)
    return row


def _cell_columns(summary: Summary) -> Row:
    cells = summary.cells
    if cells is None:
        return {}
    counts: Row = {f"cells_{name}": count for name, count in cells.counts.items()}
    return counts | {"bed_lymphocytes_per_mm2": cells.bed_lymphocytes_per_mm2}


def table_columns(kinds: Sequence[Sequence[str]]) -> list[str]:
    """From the keys of each kind of row that there is."""

    def starting(*words: str) -> dict[str, None]:
        return dict.fromkeys(key for keys in kinds for key in keys if key.startswith(words))

    columns = ["slide", "status", *_FIGURES, *starting("fraction_"), *_LATER, "separate_foci", "roi"]
    columns += ["student", "student_tiles", "cascade", *starting("class", "prob_"), *starting("cells_", "bed_lymph")]
    columns += starting("area_mm2_", "status_")
    columns += ["path", *_FINDINGS, *_AUDIT, "reference", *_REVIEW, "finding", "places_to_check"]
    return [*columns, "bed_is_uncertain", *_WITH_DOUBT, *review_columns(None)]


def header_line(columns: Sequence[str]) -> bytes:
    return _line(columns)


def table_line(row: Row, columns: Sequence[str]) -> bytes:
    return _line(map(row.get, columns))


def _line(values: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, values))
    return text.getvalue().encode(errors="backslashreplace")


def cohort_table(lines: Sequence[bytes]) -> bytes:
    # Excel reads accents only after a byte-order mark, which other readers are better off without.
    return b"".join(lines if all(map(bytes.isascii, lines)) else [codecs.BOM_UTF8, *lines])


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
