"""Works out a patient's case from what is entered and from the slides."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dbx_edge.runtime.patients import entries, objections
from dbx_edge.runtime.patients.beds import NO_BED, Bed, beds_allowed, beds_on, is_outlined, measured_bed, other_readings
from dbx_edge.runtime.patients.burden import rcb_class
from dbx_edge.runtime.patients.case import Case, Figure, Origin
from dbx_edge.runtime.patients.case_table import CELLULARITY, DIAMETERS, IN_SITU, NODES, Patient
from dbx_edge.runtime.patients.slide_records import SlideRecord
from dbx_edge.runtime.progress import some

_STRAY_PERCENT = 1


def case_of(patient: Patient, slides: tuple[SlideRecord, ...], has_in_situ_column: bool) -> Case:
    entered = {column: Figure(value, "entered") for column, value in patient.entered.items()}
    case = Case(patient.name, slides, entered, patient.further, entries=tuple(patient.entries))
    case = replace(case, notes=tuple(objections.notes(case)))
    faults = [*entries.conflicts(patient), *objections.slide_faults(case)]
    if faults:
        return replace(case, causes=(*faults, *objections.blanks(case, ())))
    case = _with_in_situ(case, has_in_situ_column)
    causes = (*objections.conflicts(case, patient), *objections.blanks(case, _needed_for_the_bed(case, patient)))
    if causes:
        return replace(case, causes=causes)
    case = _with_a_persons_word(_with_beds(case), patient)
    return _decided(case, patient)


def _has_tumour(case: Case) -> bool:
    if CELLULARITY in case.inputs:
        return case.inputs[CELLULARITY].value > 0
    slides = case.breast_slides
    return any(slide.figures.has_invasive_bed for slide in slides) or any(
        bed.percent >= _STRAY_PERCENT for bed in beds_on(slides)
    )


def _needed_for_the_bed(case: Case, patient: Patient) -> list[str]:
    if patient.no_residual_invasive:
        return []
    if not _has_tumour(case):
        return list(DIAMETERS) if beds_on(case.breast_slides) and patient.entered.keys() & DIAMETERS else []
    # An entered cellularity is of the pathologist's bed, so the model's diameters cannot go with it.
    needs_diameters = CELLULARITY in patient.entered and not is_outlined(case.breast_slides)
    if case.value_or_zero(IN_SITU) < 100 and (needs_diameters or patient.entered.keys() & DIAMETERS):
        return [*DIAMETERS, IN_SITU]
    return [IN_SITU]


def _with_in_situ(case: Case, has_in_situ_column: bool) -> Case:
    """The table's share, or else the marked areas' share of the beds' tumour."""
    if IN_SITU in case.inputs:
        return case
    if any(slide.figures.has_in_situ for slide in case.breast_slides):
        return replace(case, inputs=case.inputs | {IN_SITU: Figure(case.marked_in_situ_percent or 0, "corrected")})
    if has_in_situ_column or not _has_tumour(case):
        return case
    note = "No carcinoma in situ was entered or marked, so all tumour counts as invasive."
    return replace(case, inputs=case.inputs | {IN_SITU: Figure(0, "none marked")}, notes=(*case.notes, note))


def _with_beds(case: Case) -> Case:
    slides = case.breast_slides
    diameters_mm = (case.value_or_zero(DIAMETERS[0]), case.value_or_zero(DIAMETERS[1]))
    entered_mm = diameters_mm if all(diameters_mm) else None
    if CELLULARITY in case.inputs:
        percent = case.inputs[CELLULARITY].value
        size_mm = entered_mm or measured_bed(slides, None, "").diameters_mm
        in_situ = case.marked_in_situ_percent or 0
        return _with_bed(case, Bed(size_mm, percent, (percent, percent), "as entered", in_situ), [])
    others = [bed for read, meaning in other_readings(slides) for bed in _beds_of(read, entered_mm, meaning)]
    if entered_mm and beds_on(slides) and not is_outlined(slides):
        return replace(case, beds_allowed=(*beds_allowed(slides, entered_mm, ""), *others))
    if others and not beds_on(slides):
        return replace(case, beds_allowed=(NO_BED, *others), is_estimate=entered_mm is None)
    return _with_bed(case, measured_bed(slides, entered_mm, "as measured"), others)


def _beds_of(slides: Sequence[SlideRecord], entered_mm: tuple[float, float] | None, meaning: str) -> Iterable[Bed]:
    if entered_mm is None or is_outlined(slides):
        return [measured_bed(slides, entered_mm, meaning)]
    return beds_allowed(slides, entered_mm, f", and {meaning}")


def _with_bed(case: Case, bed: Bed, others: Sequence[Bed]) -> Case:
    """The inputs that the table lacks are this bed's."""
    slides = case.breast_slides
    inputs = {CELLULARITY: Figure(bed.cellularity, _origin(slides))} | case.inputs
    case = replace(case, inputs=inputs, bed=bed, beds_allowed=(bed, *others))
    if DIAMETERS[0] in inputs or not case.burden_of(bed).primary:
        return case
    slide = max(slides, key=lambda own: max((math.prod(bed.diameters_mm) for bed in own.figures.beds), default=0))
    measured = {column: Figure(mm, _origin([slide])) for column, mm in zip(DIAMETERS, bed.diameters_mm, strict=True)}
    note = (
        f"The diameters are those of the bed on {slide.name}, so the index is an estimate. "
        "The specimen's bed may be larger and less cellular, which can raise the index or lower it."
    )
    return replace(case, inputs=inputs | measured, notes=(*case.notes, note), is_estimate=True)


def _with_a_persons_word(case: Case, patient: Patient) -> Case:
    """On that word, the few cells that the model still calls tumour count for nothing."""
    slides = case.breast_slides
    if patient.no_residual_invasive:
        case = replace(case, cleared_by="table")
    elif is_outlined(slides) and all(slide.figures.bed_is_marked_free for slide in slides if slide.figures.beds):
        case = replace(case, cleared_by="outline")
    if case.cleared_by is None or case.bed is None or not case.burden_of(case.bed).primary:
        return case
    if case.cleared_by == "outline" and patient.entered.get(CELLULARITY):
        cause = "A cellularity is entered, but the whole bed is marked as healthy or in situ. Correct one."
        return replace(case, causes=(cause,))
    inputs = {column: figure for column, figure in case.inputs.items() if figure.origin == "entered"}
    notes = tuple(objections.notes(case))
    beds = (NO_BED, *case.beds_allowed[1:])
    return replace(case, inputs=inputs, notes=notes, bed=NO_BED, beds_allowed=beds, is_estimate=False)


def _decided(case: Case, patient: Patient) -> Case:
    low, high = (case.burden_of(bed) for bed in case.ends)
    causes = list(case.causes)
    is_zero = low.primary == 0
    if is_zero or (_has_only_stray_cells(case) and not case.value_or_zero(NODES)):
        causes += objections.against_no_invasive_tumour(case, patient)
    if causes:
        return replace(case, causes=tuple(causes), bed=None, beds_allowed=())
    if rcb_class(low.index) != rcb_class(high.index):
        classes = f"class {rcb_class(low.index)} to {rcb_class(high.index)}"
        cause = f"The slides allow {classes}."
        return replace(case, causes=(f"{cause} {_to_narrow_it(case)}",))
    if low.index != high.index:
        note = f"The slides allow a range of indices, all in one class. {_to_narrow_it(case)}"
        case = _unless_uncertain(replace(case, notes=(note, *case.notes)))
    if not high.primary and case.cleared_by is None and not beds_on(case.breast_slides):
        note = "The model found no tumour in the breast, and no pathologist has said so yet. The index is the nodes'."
        case = replace(case, notes=(note, *case.notes))
    if case.classes_spanned:
        note = f"The audit's interval spans classes {' and '.join(case.classes_spanned)}."
        case = replace(case, notes=(note, *case.notes))
    return case


def _unless_uncertain(case: Case) -> Case:
    """A bed that its slide states as a range gives no single index."""
    if not any(slide.figures.has_uncertain_bed for slide in case.breast_slides):
        return case
    of_the_bed = (CELLULARITY, *DIAMETERS)
    inputs = {name: own for name, own in case.inputs.items() if name not in of_the_bed or own.origin == "entered"}
    return replace(case, inputs=inputs, bed=None)


def _has_only_stray_cells(case: Case) -> bool:
    """An outlined bed without a tile of tumour, in which the model has called a few cells tumour."""
    if case.bed is None or case.inputs[CELLULARITY].origin == "entered":
        return False
    is_nearly_clear = 100 * case.burden_of(case.bed).invasive_fraction < _STRAY_PERCENT
    return is_nearly_clear and not any(slide.figures.invasive_tiles for slide in case.breast_slides)


def _to_narrow_it(case: Case) -> str:
    slides = case.breast_slides
    remedies = []
    not_outlined = [slide.name for slide in slides if slide.figures.beds and not slide.figures.has_drawn_bed]
    if case.bed is None and not_outlined:
        names = some(not_outlined)
        remedies.append(f"The entered bed is not outlined on {names}. Outline it, or enter its cellularity.")
    unreviewed = [slide.name for slide in slides if slide.figures.beds_with_doubt]
    if unreviewed:
        remedies.append(
            f"There are specks or doubtful epithelium on {some(unreviewed)}. Those inside a bed are not among the "
            "places to check. Mark them as healthy, in situ or a percentage, or enter the cellularity."
        )
    return " ".join(remedies)


def _origin(slides: Iterable[SlideRecord]) -> Origin:
    return "corrected" if any(slide.figures.follows_a_pathologist for slide in slides) else "measured"
