"""An output folder's patients, from its table, its history and its slides.
Only those that change are worked out again."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from dbx_edge.runtime.patients import (
    Case,
    CaseTable,
    Entry,
    Matcher,
    Need,
    Patient,
    SlideRecord,
    case_of,
    patient_id,
    with_entries,
)
from dbx_edge.runtime.results.entered import entries_in
from dbx_edge.runtime.results.history import History
from dbx_edge.runtime.results.patient_pages import page_name
from dbx_edge.runtime.results.signatures import checked
from dbx_edge.runtime.results.writers.case_table import case_row
from dbx_edge.runtime.results.writers.cohort_table import Row
from dbx_edge.runtime.results.writers.worklist import worklist_row


class WorkedOut(NamedTuple):
    patient: Patient
    made_from: object
    case: Case
    row: Row
    worklist_row: tuple[Need, Markup]


class Caseload:
    """For one thread at a time."""

    def __init__(self, history: History, table: CaseTable | None) -> None:
        self.table = table
        """As the user's file has it."""
        self._history = history
        self._matcher = Matcher()
        self._entries: dict[str, tuple[int, list[Entry]]] = {}
        self._overlaid: tuple[CaseTable | None, int, CaseTable | None] = (None, 0, None)
        self._worked_out: dict[str, WorkedOut] = {}
        self._made_from: tuple[CaseTable | None, Sequence[SlideRecord]] = (None, ())

    @property
    def patients(self) -> CaseTable | None:
        """The table, with what has been entered on the pages. It is another object whenever either has changed."""
        table, steps, overlaid = self._overlaid
        if table is not self.table or steps != self._history.steps_of_patients:
            steps = self._history.steps_of_patients
            overlaid = with_entries(self.table, {name: self._entries_of(name) for name in self._history.patients})
            overlaid = overlaid and overlaid.model_copy()
            self._overlaid = (self.table, steps, overlaid)
        return overlaid

    def work_out(self, records: Sequence[SlideRecord]) -> dict[str, WorkedOut]:
        """By `patient_id`, in the table's order."""
        patients = self.patients
        if self._made_from[0] is patients and self._made_from[1] is records:
            return self._worked_out
        worked_out = {}
        if patients:
            matched = self._matcher.slides_by_patient(patients, records)
            for patient, slides in zip(patients.patients, matched, strict=True):
                worked_out[patient_id(patient.name)] = self._one(patient, slides, patients.has_in_situ)
        self._worked_out = worked_out
        self._made_from = (patients, records)
        return worked_out

    def _one(self, patient: Patient, slides: tuple[SlideRecord, ...], has_in_situ: bool) -> WorkedOut:
        earlier = self._worked_out.get(patient_id(patient.name))
        made_from = (patient, slides, has_in_situ, len(self._history.of_patient(patient.name)))
        if earlier and earlier.made_from == made_from:
            return earlier
        case = case_of(patient, slides, has_in_situ)
        # A slide that waits to be scored again may well come back as it was signed.
        if all(slide.status != "pending" for slide in slides):
            case = checked(case, self._history)
        page = page_name(case)
        return WorkedOut(patient, made_from, case, case_row(case, page), worklist_row(case, page))

    def _entries_of(self, name: str) -> list[Entry]:
        steps = self._history.of_patient(name)
        count, entries = self._entries.get(name, (0, []))
        if count != len(steps):
            entries = entries_in(steps)
            self._entries[name] = (len(steps), entries)
        return entries
