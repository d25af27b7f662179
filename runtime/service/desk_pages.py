"""The worklist, a patient's page and the history, as they stand at this moment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dbx_edge.runtime.patients import (
    INPUTS,
    NO_RESIDUAL_INVASIVE,
    TISSUE,
    Case,
    SlideRecord,
    patient_id,
    value_of,
    words_for,
)
from dbx_edge.runtime.results import (
    EDIT,
    SEEN,
    OutputFolder,
    Step,
    WorkedOut,
    as_seen,
    case_page,
    history_page,
    link_to,
    page_name,
    standing,
    steps_of,
    unchecked_places,
)
from dbx_edge.runtime.service.desk import Desk, obstacle_to_signing
from dbx_edge.runtime.service.people import Person

_MOST_OFFERED = 500
_STEPS_AT_ONCE = 200


class ShownStep(NamedTuple):
    step: Step
    link: str | None
    """To its slide or patient, if that is still there."""
    back: tuple[str, dict[str, int]] | None
    """Where to post what, to take it back."""
    is_taken_back: bool


class DeskPages:
    def __init__(self, out: OutputFolder, desk: Desk) -> None:
        self._out = out
        self._desk = desk

    def worklist(self, person: Person | None) -> bytes:
        with self._out.turn:
            self._out.drop_deleted(among=())
            return self._out.cohort_page({"person": person, "root": "", **self._unlisted()})

    def patient(self, page: str, person: Person | None) -> bytes | None:
        with self._out.turn:
            known = self._on_page(page)
            if known and self._out.drop_deleted(slide.folder for slide in known.case.slides):
                known = self._on_page(page)
            if known is None:
                return None
            desk = {"person": person, "root": "../", **self._unlisted(), **self._form(known)}
            desk["signing"] = signing_facts(known.case, self._out, person, self._desk.table_fault)
            desk["table_fault"] = self._desk.table_fault
        return case_page(known.case, self._out.page, desk)

    def history(self, slide: str | None, patient: str | None, before: int | None, person: Person | None) -> bytes:
        """The latest first. A patient's has their slides' too."""
        with self._out.turn:
            steps = [own for own in self._steps(slide, patient) if before is None or own.number < before]
            shown = [self._shown(step) for step in reversed(steps[-_STEPS_AT_ONCE:])]
        about = {"slide": slide} if slide else {"patient": patient} if patient else {}
        earlier = about | {"before": shown[-1].step.number} if len(steps) > len(shown) else None
        desk = {"person": person, "root": ""}
        return history_page(slide or patient, shown, earlier, self._out.page, desk)

    def _on_page(self, page: str) -> WorkedOut | None:
        return next((own for own in self._out.worked_out().values() if own.row["page"] == page), None)

    def _steps(self, slide: str | None, patient: str | None) -> Sequence[Step]:
        history = self._out.history
        if slide:
            return history.of_slide(slide)
        if not patient:
            return history.steps
        known = self._out.worked_out().get(patient_id(patient))
        of_slides = [step for own in (known.case.slides if known else ()) for step in history.of_slide(own.folder)]
        return sorted([*history.of_patient(patient), *of_slides], key=lambda step: step.number)

    def _shown(self, step: Step) -> ShownStep:
        known = self._out.worked_out().get(patient_id(step.patient or ""))
        slide = self._out.slide(step.slide or "")
        is_taken_back = self._out.history.is_taken_back(step)
        link = link_to(slide) if slide and slide.page else page_name(known.case) if known else None
        back = None
        if self._desk.can_take_back(step):
            back = ("steps-back", {"number": step.number})
        elif slide and step.action in (EDIT, SEEN) and step.person and not is_taken_back:
            back = (link_to(slide, "edits"), {"take_back": step.number})
        return ShownStep(step, link, back, is_taken_back)

    def _unlisted(self) -> dict[str, object]:
        """The slides that are no patient's, each by a name that means it alone."""
        slides = self._out.unlisted_slides()
        names = [slide.name if slide.name == slide.folder else f"{slide.folder}/" for slide in slides[:_MOST_OFFERED]]
        return {"unlisted": names, "unlisted_count": len(slides)}

    def _form(self, known: WorkedOut) -> dict[str, object]:
        patient = known.patient
        values = {column: value_of(patient, column) for column in (*INPUTS, NO_RESIDUAL_INVASIVE)}
        rows = {slide.name: value_of(patient, TISSUE, slide.name) for slide in patient.slides}
        rows |= {entry.slide: entry.value for entry in patient.entries if entry.slide and entry.slide not in rows}
        return {
            "values": values,
            "rows": {
                name: (tissue, words_for(TISSUE, value_of(patient, TISSUE, name))) for name, tissue in rows.items()
            },
        }


def signing_facts(
    subject: SlideRecord | Case, out: OutputFolder, person: Person | None, table_fault: str | None = None
) -> dict[str, Any]:
    """For `signing.html`."""
    signed = standing(steps_of(subject, out.history))
    return {
        "subject": subject,
        "about": {"patient": subject.patient} if isinstance(subject, Case) else {"slide": subject.folder},
        "seen": as_seen(subject),
        "obstacle": obstacle_to_signing(subject, table_fault),
        "unchecked": unchecked_places(subject),
        "step": signed and signed.number,
        "person": person,
    }
