"""What people enter on a patient's page, laid over the table. The table itself is never changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.patients.case_table import (
    MEANINGS,
    NO_RESIDUAL_INVASIVE,
    TISSUE,
    CaseTable,
    Entry,
    ListedSlide,
    Patient,
    Value,
    title_of,
    words_for,
)
from dbx_edge.runtime.patients.names import endings, patient_id, plain

BREAST = "breast"
NODE = "node"
NOT_THEIRS = "not theirs"
"""The three tissues that may be entered for a slide."""


def with_entries(table: CaseTable | None, entries: Mapping[str, Sequence[Entry]]) -> CaseTable | None:
    """`entries` is by the patient's name. One whom the table lacks is there for as long as they have a slide."""
    waiting = {patient_id(name): Patient(name=name, entries=list(own)) for name, own in entries.items() if own}
    if not waiting:
        return table
    listed = table.patients if table else []
    own_entries = [waiting.pop(patient_id(patient.name), None) for patient in listed]
    left_behind = _by_row(waiting.values())
    patients = []
    for patient, entered in zip(listed, own_entries, strict=True):
        own = entered.entries if entered else []
        own = [*own, *_inherited(patient, own, left_behind)] if left_behind else own
        patients.append(_overlaid(patient, own) if own else patient)
    new = (_overlaid(patient, patient.entries) for patient in waiting.values())
    patients += [patient for patient in new if patient.slides]
    if table is None and not patients:
        return None
    return CaseTable(patients=patients, has_in_situ=table is not None and table.has_in_situ)


def read_entry(column: str, text: str) -> Value:
    """As a table's cell is read. A blank is None."""
    if column == TISSUE:
        choices: dict[str, Value] = {tissue: tissue for tissue in (BREAST, NODE, NOT_THEIRS)}
    elif column not in MEANINGS:
        raise InputError(f"{column!r} cannot be entered. Give one of {', '.join((*MEANINGS, TISSUE))}.")
    elif quantity := MEANINGS[column].quantity:
        return quantity.read(text, "", "The page", title_of(column).lower())
    else:
        choices = {"yes": True, "no": False}
    if text and text not in choices:
        raise InputError(f"{text!r} is no value of {column}. Give one of {', '.join(choices)}, or a blank.")
    return choices.get(text)


def value_of(patient: Patient, column: str, slide: str = "") -> Value:
    """`slide` is a row's name, and goes with the column `tissue`."""
    if column == TISSUE:
        listed = next((own for own in patient.slides if plain(own.name) == plain(slide)), None)
        if listed is None:
            return None
        return NODE if listed.is_node else BREAST
    return patient.no_residual_invasive if column == NO_RESIDUAL_INVASIVE else patient.entered.get(column)


def conflicts(patient: Patient) -> Iterator[str]:
    """Where the table has come to say something else since a person made an entry."""
    for entry in patient.entries:
        if entry.entered_for:
            yield (
                f"{title_of(entry.column, entry.slide)}: {entry.person} entered {words_for(entry.column, entry.value)} "
                f"for {entry.entered_for}, who had these slides. Keep it or drop it on the patient's page."
            )
        elif entry.is_in_conflict:
            yield f"{_difference(entry)} The table has changed since then. Choose one on the patient's page."


def overrides(entries: Sequence[Entry]) -> Iterator[str]:
    """Where a person has made an entry against what they saw in the table."""
    for entry in entries:
        if entry.differs_from_the_table and not entry.is_in_conflict:
            yield f"{_difference(entry)} That entry is used."


def _difference(entry: Entry) -> str:
    title = title_of(entry.column, entry.slide)
    in_table = words_for(entry.column, entry.table_has)
    return f"{title}: the table has {in_table}, but {entry.person} entered {words_for(entry.column, entry.value)}."


def _by_row(unlisted: Iterable[Patient]) -> dict[str, list[Entry]]:
    """The entries of those whom the table has dropped, by the slides that it gave them."""
    by_row: dict[str, list[Entry]] = {}
    for patient in unlisted:
        for entry in patient.entries:
            is_of_an_added_slide = entry.column == TISSUE and entry.table_had is None
            if entry.value is not None and not is_of_an_added_slide:
                left = entry.model_copy(update={"entered_for": patient.name})
                for row in entry.table_rows:
                    by_row.setdefault(next(endings(row)), []).append(left)
    return by_row


def _inherited(patient: Patient, own: Sequence[Entry], left_behind: Mapping[str, Sequence[Entry]]) -> Iterable[Entry]:
    """A patient whose id is corrected in the table must not lose their entries in silence."""
    found = (entry for slide in patient.slides for entry in left_behind.get(next(endings(slide.name)), ()))
    latest = {entry.subject: entry for entry in sorted(found, key=lambda entry: entry.time)}
    settled = {entry.subject for entry in own}
    unsettled = (entry for entry in latest.values() if entry.subject not in settled)
    return [entry for entry in unsettled if entry.value != value_of(patient, entry.column, entry.slide)]


def _overlaid(patient: Patient, entries: Sequence[Entry]) -> Patient:
    entries = [entry for entry in entries if entry.value is not None]
    slides = {plain(slide.name): slide for slide in patient.slides}
    entered = dict(patient.entered)
    no_residual_invasive = patient.no_residual_invasive
    for entry in entries:
        if entry.value == NOT_THEIRS:
            slides.pop(plain(entry.slide), None)
        elif entry.column == TISSUE:
            slides[plain(entry.slide)] = ListedSlide(name=entry.slide, is_node=entry.value == NODE)
        elif isinstance(entry.value, bool):
            no_residual_invasive = entry.value
        elif isinstance(entry.value, float):
            entered[entry.column] = entry.value
    return Patient(
        name=patient.name,
        slides=list(slides.values()),
        entered=entered,
        no_residual_invasive=no_residual_invasive,
        further=patient.further,
        table_rows=patient.rows_in_the_table,
        entries=[own.model_copy(update={"table_has": value_of(patient, own.column, own.slide)}) for own in entries],
    )
