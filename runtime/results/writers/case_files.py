"""`cases.csv`, and a page for each patient."""

import os
from collections.abc import Sequence
from urllib.parse import quote

from dbx_edge.runtime.patients import Case
from dbx_edge.runtime.results.notices import RESEARCH_USE
from dbx_edge.runtime.results.writers.cohort_table import Row, cohort_table, table_line
from dbx_edge.runtime.results.writers.pages import render

CASES_MARK = b"patient,status,rcb_index,rcb_class,"

_INPUTS = {
    "cellularity": ("Cellularity of the bed", "%"),
    "in_situ_percent": ("Of which in situ", "%"),
    "bed_diameter_1_mm": ("Bed diameter", " mm"),
    "bed_diameter_2_mm": ("At right angles", " mm"),
    "positive_nodes": ("Positive nodes", ""),
    "largest_metastasis_mm": ("Largest metastasis", " mm"),
}


def case_row(case: Case, page: str) -> Row:
    """`page` is below the output folder."""
    row: Row = {"patient": case.patient, "status": "incomplete" if case.causes else "complete"}
    row |= {"rcb_index": case.index, "rcb_class": case.rcb_class, "is_lower_bound": int(case.is_lower_bound)}
    for column in _INPUTS:
        value, origin = case.inputs.get(column, (None, None))
        row |= {
            column: int(value) if value is not None and column == "positive_nodes" else value,
            f"{column}_origin": origin,
        }
    for name, ends in (("cellularity", case.cellularity_interval), ("rcb_index", case.index_interval)):
        row |= dict(zip((f"{name}_low", f"{name}_high"), ends or (None, None), strict=True))
    row |= {
        "slides": len(case.slides),
        "corrected": int(case.is_corrected),
        "model_cellularity": case.model_cellularity,
    }
    return row | {"cause": " ".join(case.causes), "notes": " ".join(case.notes), "page": page}


def cases_table(rows: Sequence[Row]) -> bytes:
    columns = list(rows[0])
    return cohort_table([table_line(row, columns) for row in (dict(zip(columns, columns, strict=True)), *rows)])


def case_page(case: Case, cohort_page: str) -> bytes:
    links = [slide.page and f"../{quote(os.fsencode(slide.folder))}/{slide.page}" for slide in case.slides]
    return render("patient", case=case, inputs=_INPUTS, links=links, cohort_page=cohort_page, research_use=RESEARCH_USE)
