"""`cases.csv`: a row for each patient."""

from collections.abc import Sequence

from dbx_edge.runtime.patients import INPUTS, Case, need_of
from dbx_edge.runtime.results.writers.cohort_table import Row, cohort_table, header_line, review_columns, table_line

_FIRST_COLUMNS = ["patient", "status", "rcb_index", "rcb_class", "is_estimate"]
CASES_MARK = b"patient,status,rcb_index,rcb_class,"


def case_row(case: Case, page: str) -> Row:
    """`page` is below the output folder."""
    row: Row = {
        "patient": case.patient,
        "status": "incomplete" if case.causes else "complete",
        "rcb_index": case.index,
        "rcb_class": case.rcb_class,
        "is_estimate": int(case.is_estimate),
    }
    for column in INPUTS:
        row[column], row[f"{column}_origin"] = case.inputs.get(column, (None, None))
    if row["positive_nodes"] is not None:
        row["positive_nodes"] = int(row["positive_nodes"])
    row["cellularity_low"], row["cellularity_high"] = case.cellularity_interval or (None, None)
    row["rcb_index_low"], row["rcb_index_high"] = case.index_interval or (None, None)
    row |= {
        "slides": len(case.slides),
        "corrected": int(case.is_corrected),
        "model_cellularity": case.model_cellularity,
        "cause": " ".join(case.causes),
        "notes": " ".join(case.notes),
        "page": page,
        "cleared_by": case.cleared_by,
        "outlined_nodes": case.outlined_nodes if case.outlined_metastasis_mm else None,
        "outlined_metastasis_mm": case.outlined_metastasis_mm,
        **review_columns(case.signature),
        "needs": need_of(case).value,
    }
    for title, text in case.further.items():
        while title in row:
            title = f"table_{title}"
        row[title] = text
    return row


def cases_table(rows: Sequence[Row]) -> bytes:
    columns = list(dict.fromkeys(column for row in rows for column in row)) or _FIRST_COLUMNS
    return cohort_table([header_line(columns), *(table_line(row, columns) for row in rows)])
