"""The entries of the patients' pages, as steps of the history. A patient's entries are the latest of each kind."""

from collections.abc import Iterable, Mapping

from dbx_edge.runtime.patients import Entry, Patient, Value, plain, title_of, words_for
from dbx_edge.runtime.results.history import Step

ENTRY = "entry"


def entry_step(person: str, patient: Patient, column: str, slide: str, value: Value, table_has: Value) -> Step:
    """A `value` of None gives the say back to the table."""
    title = title_of(column, slide)
    if value is not None:
        text = f"{title}: entered {words_for(column, value)}."
    elif table_has is None:
        text = f"{title}: cleared."
    else:
        text = f"{title}: went back to the table's {words_for(column, table_has)}."
    rows = patient.rows_in_the_table
    data = {"column": column, "slide": slide, "value": value, "table_had": table_has, "table_rows": rows}
    return Step(person=person, action=ENTRY, patient=patient.name, text=text, data=data)


def subject_of(step: Step) -> tuple[str, str]:
    """Its column, and its slide if it is about one."""
    return step.data["column"], plain(step.data["slide"])


def latest_entries(steps: Iterable[Step]) -> Mapping[tuple[str, str], Step]:
    """Of one patient, by their subjects."""
    return {subject_of(step): step for step in steps if step.action == ENTRY}


def entries_in(steps: Iterable[Step]) -> list[Entry]:
    """With those that have been cleared, whose value is None."""
    return [Entry(**step.data, person=step.person or "", time=step.time) for step in latest_entries(steps).values()]
