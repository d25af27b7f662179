"""Signatures, as steps of the history. One names the facts that were signed, and ends for good when any changes."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.patients import (
    INPUTS,
    Case,
    Signature,
    SlideRecord,
    slides_to_check,
    words_for,
)
from dbx_edge.runtime.results.history import History, Step
from dbx_edge.runtime.results.writers.review_mark import readable_time

SIGNATURE = "signature"
SIGNATURE_END = "signature_end"

Facts = dict[str, str]
"""By what a sentence calls each."""

_HASH = "sha256:"
_INDEX = "the index"
_CLASS = "the class"
_NOT_GIVEN = "not given"
_MOST_CHANGES = 6
_Signed = TypeVar("_Signed", SlideRecord, Case)


def facts_of(subject: SlideRecord | Case) -> Facts:
    return _case_facts(subject) if isinstance(subject, Case) else _slide_facts(subject)


def slides_of(subject: SlideRecord | Case) -> Sequence[SlideRecord]:
    return subject.slides if isinstance(subject, Case) else [subject]


def unchecked_places(subject: SlideRecord | Case) -> int:
    slides = slides_to_check(subject) if isinstance(subject, Case) else [subject]
    return sum(slide.figures.open_places for slide in slides)


def as_seen(subject: SlideRecord | Case) -> str:
    """A page sends this back with a signature, so that nobody signs what has changed behind it."""
    return json_hash([facts_of(subject), unchecked_places(subject)])[:16]


def signature_step(subject: SlideRecord | Case, person: str) -> Step:
    unchecked = sum(slide.figures.open_places for slide in slides_of(subject))
    text = f"Signed, with {unchecked:,} place{'s' * (unchecked != 1)} not checked." if unchecked else "Signed."
    data = {"signed": facts_of(subject), "unchecked_places": unchecked}
    return _about(subject, Step(person=person, action=SIGNATURE, text=text, data=data))


def withdrawal_step(signed: Step, person: str, withdrawn: Step) -> Step:
    """`withdrawn` is that signature itself, or one on which it rests."""
    what = "it" if withdrawn is signed else f"that of {withdrawn.slide or withdrawn.patient}"
    text = f"{person} withdrew {what}."
    changed = {"action": SIGNATURE_END, "text": text, "takes_back": signed.number, "data": {}}
    return signed.model_copy(update=changed | {"person": person})


def standing(steps: Sequence[Step]) -> Step | None:
    """The signature among one subject's steps, unless it has ended."""
    last = _last(steps, SIGNATURE, SIGNATURE_END)
    return last if last and last.action == SIGNATURE else None


def steps_of(subject: SlideRecord | Case, history: History) -> Sequence[Step]:
    return history.of_patient(subject.patient) if isinstance(subject, Case) else history.of_slide(subject.folder)


def checked(subject: _Signed, history: History) -> _Signed:
    """With its signature, or with why that has ended. The history gets the end of one that no longer fits."""
    signed = _last(steps_of(subject, history), SIGNATURE)
    if signed is None:
        return subject
    if standing(steps_of(subject, history)):
        changes = _changes(signed.data["signed"], facts_of(subject))
        if not changes:
            unchecked = signed.data["unchecked_places"]
            return subject.with_review(Signature(by=signed.person or "", at=signed.time, unchecked_places=unchecked))
        history.add(_about(subject, Step(person=None, action=SIGNATURE_END, text=changes)))
    end = _last(steps_of(subject, history), SIGNATURE_END)
    assert end is not None
    return subject.with_review(None, f"The signature of {signed.person} ended on {readable_time(end.time)}. {end.text}")


def _last(steps: Sequence[Step], *actions: str) -> Step | None:
    return next((step for step in reversed(steps) if step.action in actions), None)


def _about(subject: SlideRecord | Case, step: Step) -> Step:
    about = {"patient": subject.patient} if isinstance(subject, Case) else {"slide": subject.folder}
    return step.model_copy(update=about)


def _slide_facts(slide: SlideRecord) -> Facts:
    figures = slide.figures
    beds = [f"{bed.diameters_mm[0]:.2f} × {bed.diameters_mm[1]:.2f} mm at {bed.percent:.1f}%" for bed in figures.beds]
    mean = figures.mean_cellularity
    return {
        "the slide's file": _HASH + figures.file_sha256,
        "the model's scores": _HASH + figures.scores_sha256,
        "the outlines and corrections": _HASH + figures.outline_hash,
        "the status": slide.status,
        "the tissue": "node" if figures.is_node else "breast",
        "the finding": (figures.finding or "none").replace("_", " "),
        "the tumour bed": " and ".join(beds) or "none",
        "the mean cellularity": "none" if mean is None else f"{mean:.1f}%",
    }


def _case_facts(case: Case) -> Facts:
    # By its folder, since a slide's shown path depends on what a command was given.
    facts = {f"the slide {own.folder or own.slide}": _HASH + json_hash(_slide_facts(own)) for own in case.slides}
    for column, (title, _) in INPUTS.items():
        figure = case.inputs.get(column)
        facts[f"the {title.lower()}"] = words_for(column, figure and figure.value)
    facts["the word that no invasive carcinoma remains"] = "given" if case.cleared_by else "not given"
    ends = dict.fromkeys(f"{end:.3f}" for end in case.index_interval or ())
    facts[_INDEX] = (" to ".join(ends) or _NOT_GIVEN) if case.index is None else f"{case.index:.3f}"
    facts[_CLASS] = case.rcb_class or _NOT_GIVEN
    return facts


def _changes(signed: Mapping[str, str], now: Mapping[str, str]) -> str:
    sentences: list[str] = []
    for name in {**signed, **now}:
        before = signed.get(name)
        after = now.get(name)
        # A changed slide withholds these only until it has been measured again.
        is_withheld = bool(sentences) and name in (_INDEX, _CLASS) and after == _NOT_GIVEN
        if before == after or is_withheld:
            continue
        if before is None or after is None:
            change = "was added" if after else "was taken away"
        else:
            change = "changed" if before.startswith(_HASH) else f"changed from {before} to {after}"
        sentences.append(f"{name[0].upper()}{name[1:]} {change}.")
    if sentences[_MOST_CHANGES:]:
        sentences[_MOST_CHANGES:] = [f"So did {len(sentences) - _MOST_CHANGES:,} more."]
    return " ".join(sentences)
