"""What people do besides drawing: they enter a patient's values, sign, and take a step back."""

from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.patients import (
    BREAST,
    NODE,
    NOT_THEIRS,
    TISSUE,
    Case,
    Patient,
    PatientIds,
    RowIndex,
    SlideRecord,
    Value,
    patient_id,
    plain,
    read_entry,
    title_of,
    value_of,
    words_for,
)
from dbx_edge.runtime.results import (
    ENTRY,
    SIGNATURE,
    OutputFolder,
    Step,
    WorkedOut,
    as_seen,
    entry_step,
    latest_entries,
    signature_step,
    slides_of,
    standing,
    subject_of,
    unchecked_places,
    withdrawal_step,
)
from dbx_edge.runtime.service.board import Board
from dbx_edge.runtime.service.people import Person
from dbx_edge.runtime.service.refusal import RefusalError

_Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=300, pattern=r"^[^\p{C}]*$")]
_LONGEST_NAME = 64


class NewEntry(BaseModel):
    patient: _Text = Field(min_length=1)
    column: _Text
    slide: _Text = ""
    text: _Text
    """A blank gives the say back to the table."""
    shown: str | None = None
    """What the page had there, in `words_for`."""


class NewSignature(BaseModel):
    slide: str | None = None
    patient: str | None = None
    seen: str
    name: _Text = ""
    """Used only where people have no tokens of their own."""
    accepts_unchecked: bool = False


class Desk:
    """Each change is in the history before it returns, and nothing has changed after a refusal."""

    def __init__(self, out: OutputFolder, board: Board) -> None:
        self._out = out
        self._board = board

    @property
    def table_fault(self) -> str | None:
        return self._board.table_fault

    def enter(self, asked: NewEntry, person: Person) -> WorkedOut | None:
        """A slide for a name that is not known makes a new patient. Returns the patient, unless they have gone."""
        if (asked.column == TISSUE) != bool(asked.slide):
            raise InputError("Name the slide, and say whether it is of the breast or of a node.")
        value = read_entry(asked.column, asked.text)
        with self._out.turn:
            known = self._out.worked_out().get(patient_id(asked.patient))
            patient = known.patient if known else self._new_patient(asked)
            present = words_for(asked.column, value_of(patient, asked.column, asked.slide))
            if asked.shown not in (None, present):
                raise _changed(f"{title_of(asked.column, asked.slide)} has become {present} meanwhile.")
            if value in (BREAST, NODE) and value_of(patient, TISSUE, asked.slide) is None:
                self._check_is_nobodys(asked.slide, patient)
            self._add(self._entry(person, patient, asked.column, asked.slide, value))
            return self._out.worked_out().get(patient_id(asked.patient))

    def sign(self, asked: NewSignature, person: Person) -> None:
        """Whoever signs a patient signs those of their slides that nobody has."""
        name = person.name if person.has_own_token else asked.name
        if not 0 < len(name) <= _LONGEST_NAME:
            raise InputError(f"Give the name to sign with, in up to {_LONGEST_NAME} characters.")
        with self._out.turn:
            self._out.drop_deleted(own.folder for own in slides_of(self.subject(asked.slide, asked.patient)))
            subject = self.subject(asked.slide, asked.patient)
            if subject.signature:
                raise _changed(f"{subject.signature.by} has signed this meanwhile.")
            if asked.seen != as_seen(subject):
                raise _changed("The figures have changed meanwhile.")
            obstacle = obstacle_to_signing(subject, self.table_fault)
            if obstacle:
                raise RefusalError(409, "not-ready", obstacle)
            if unchecked_places(subject) and not asked.accepts_unchecked:
                raise RefusalError(409, "not-ready", "Some places are still open. Check them, or tick the box.")
            slides = [own for own in subject.slides if not own.signature] if isinstance(subject, Case) else []
            self._add(*(signature_step(own, name) for own in slides), signature_step(subject, name))

    def take_back(self, number: int, person: Person) -> None:
        """An entry or a signature. A slide's review takes back its own edits."""
        with self._out.turn:
            step = self._out.history.step(number)
            if step is None or not self.can_take_back(step):
                raise _changed("That step can no longer be taken back, since a later one has replaced it.")
            if step.action == SIGNATURE:
                self._add(*(withdrawal_step(own, person.name, step) for own in (step, *self._resting_on(step))))
                return
            name = step.patient or ""
            earlier = latest_entries(own for own in self._out.history.of_patient(name) if own.number < number)
            before = earlier.get(subject_of(step))
            known = self._out.worked_out().get(patient_id(name))
            patient = known.patient if known else Patient(name=name)
            value = before.data["value"] if before else None
            back = self._entry(person, patient, step.data["column"], step.data["slide"], value)
            self._add(back.model_copy(update={"takes_back": number}))

    def can_take_back(self, step: Step) -> bool:
        history = self._out.history
        steps = history.of_patient(step.patient) if step.patient else history.of_slide(step.slide or "")
        if step.action == ENTRY:
            return latest_entries(steps)[subject_of(step)] is step
        return standing(steps) is step

    def _resting_on(self, signed: Step) -> list[Step]:
        """A patient's signature needs those of their slides, and brought some of them with it."""
        history = self._out.history
        cases = [own.case for own in self._out.worked_out().values()]
        if signed.patient:
            case = next((own for own in cases if patient_id(own.patient) == patient_id(signed.patient)), None)
            of_slides = [standing(history.of_slide(slide.folder)) for slide in (case.slides if case else ())]
            return [own for own in of_slides if own and own.time == signed.time]
        theirs = (own for own in cases if any(slide.folder == signed.slide for slide in own.slides))
        return [own for case in theirs if (own := standing(history.of_patient(case.patient)))]

    def _entry(self, person: Person, patient: Patient, column: str, slide: str, value: Value) -> Step:
        earlier = next(
            (own for own in patient.entries if (own.column, plain(own.slide)) == (column, plain(slide))), None
        )
        table_has = earlier.table_has if earlier else value_of(patient, column, slide)
        if value is None and earlier is None and table_has is not None:
            in_table = words_for(column, table_has)
            raise InputError(f"The table has {in_table} there. Enter another value, or take it out of the table.")
        if value == table_has or (value == NOT_THEIRS and table_has is None):
            value = None
        return entry_step(person.name, patient, column, slide, value, table_has)

    def _check_is_nobodys(self, name: str, patient: Patient) -> None:
        """A slip would otherwise take the class, and end the signature, of two patients."""
        row = RowIndex([[name]])
        for case in self._out.cases:
            theirs = next((slide for slide in case.slides if row.rows_for(slide.name, slide.folder)), None)
            if theirs and case.patient != patient.name:
                text = f"{theirs.name} is a slide of {case.patient}. To move it, first mark it as {NOT_THEIRS} there."
                raise RefusalError(409, "taken", text)

    def _new_patient(self, asked: NewEntry) -> Patient:
        if asked.column != TISSUE:
            raise RefusalError(404, "no-such-patient", "That patient is no longer listed. Go back to the worklist.")
        ids = PatientIds()
        for own in self._out.worked_out().values():
            ids.add(own.patient.name, "the worklist")
        ids.add(asked.patient, "The page")
        return Patient(name=asked.patient)

    def subject(self, slide: str | None, patient: str | None) -> SlideRecord | Case:
        known = self._out.worked_out().get(patient_id(patient or ""))
        subject = known.case if known else self._out.slide(slide or "")
        if subject is None:
            raise RefusalError(404, "no-such-page", "That is no longer listed. Go back to the worklist.")
        return subject

    def _add(self, *steps: Step) -> None:
        self._out.check_room()
        self._out.history.add(*steps)
        self._out.follow_history(step.slide for step in steps if step.slide)


def obstacle_to_signing(subject: SlideRecord | Case, table_fault: str | None = None) -> str | None:
    if isinstance(subject, Case):
        if table_fault:
            return "No patient can be signed until the table of patients can be read again."
        if subject.causes:
            return "A patient can be signed once they have a class."
        return next(filter(None, map(obstacle_to_signing, subject.slides)), None)
    if subject.status != "complete":
        return f"{subject.name} is {subject.status}, and only a complete result can be signed."
    if subject.figures.is_outdated or not subject.figures.scores_sha256:
        return f"An earlier release measured {subject.name}. Stop the service, and score it again with dbx-run."
    return None


def _changed(text: str) -> RefusalError:
    return RefusalError(409, "changed", f"{text} The page now shows how things stand.")
