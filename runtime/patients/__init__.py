"""From a table of slides and their measured beds to each patient's residual cancer burden.
Training reads its tables and its patients' names with this code too."""

from dbx_edge.runtime.patients.case import Case
from dbx_edge.runtime.patients.case_table import (
    INPUTS,
    NO_RESIDUAL_INVASIVE,
    TISSUE,
    CaseTable,
    Entry,
    Patient,
    Value,
    read_case_table,
    title_of,
    with_titles,
    words_for,
)
from dbx_edge.runtime.patients.cases import case_of
from dbx_edge.runtime.patients.entries import BREAST, NODE, NOT_THEIRS, read_entry, value_of, with_entries
from dbx_edge.runtime.patients.matching import Matcher
from dbx_edge.runtime.patients.names import MISSING, PatientIds, endings, patient_id, patient_key, plain, plain_id
from dbx_edge.runtime.patients.needs import Need, need_of, slides_to_check
from dbx_edge.runtime.patients.row_index import RowIndex
from dbx_edge.runtime.patients.slide_records import BedFigures, Signature, SlideFigures, SlideRecord
from dbx_edge.runtime.patients.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, Row, read_table
