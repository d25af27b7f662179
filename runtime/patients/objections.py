"""What stands against giving a patient a class, and what a reader should know beside one."""

from collections.abc import Callable, Iterable, Iterator

from dbx_edge.runtime.patients.beds import beds_on, is_outlined, mean_by_area
from dbx_edge.runtime.patients.case import Case
from dbx_edge.runtime.patients.case_table import CELLULARITY, DIAMETERS, IN_SITU, METASTASIS, NODES, Patient
from dbx_edge.runtime.patients.entries import overrides
from dbx_edge.runtime.patients.slide_records import SlideFigures, SlideRecord
from dbx_edge.runtime.progress import some

_ROUGH_POINTS = 10
"""A pathologist estimates a percentage in steps of about this."""
_DIAMETER_SHARE = 0.25
_DIAMETER_MM = 1.0
"""An outline may be longer than the entered bed by that share and this much, since both are rough."""

_ISOLATED_CELLS_MM = 0.2
_SMALL_OUTLINE = 0.2
"""Of the entered bed's length, for all the outlines laid end to end."""

_MARK_EACH = "Mark each as healthy, in situ or a percentage."
_IF_NOT_TUMOUR = "If it is not invasive, mark it as healthy or in situ. If it is, enter no."
_WORD = "Enter yes for no_residual_invasive, or outline the bed and mark it as healthy or in situ."


def slide_faults(case: Case) -> Iterator[str]:
    for slide in case.slides:
        if slide.status != "complete":
            remedy = "Score it, or correct its row." if slide.status == "missing" else ""
            verb = "has" if slide.status == "failed" else "is"
            yield f"{slide.name} {verb} {slide.status}. {slide.cause or remedy}".strip()
    if not case.breast_slides:
        yield "No slide is of the breast. Add them to the table, or on the patient's page."


def blanks(case: Case, needed_for_the_bed: Iterable[str]) -> Iterator[str]:
    """A value is needed unless the index would be the same whatever it was."""
    nodes = case.value_or_zero(NODES)
    metastasis_mm = case.value_or_zero(METASTASIS)
    needed = [NODES, METASTASIS] if nodes else [NODES]
    blank = [column for column in (*needed, *needed_for_the_bed) if column not in case.inputs]
    if blank:
        yield f"There is no {' and no '.join(blank)} yet. A blank does not count as 0, so enter each."
    if {NODES, METASTASIS} <= case.inputs.keys() and bool(nodes) != bool(metastasis_mm):
        yield f"{NODES} is entered as {nodes:g}, and a metastasis of {metastasis_mm:g} mm. Correct one."


def conflicts(case: Case, patient: Patient) -> Iterator[str]:
    """Between the table and the slides, or within the table."""
    entered = patient.entered
    slides = case.breast_slides
    has_tumour = any(slide.figures.has_invasive_bed for slide in slides) or entered.get(CELLULARITY, 0) > 0
    if has_tumour and 0 in [entered.get(column) for column in DIAMETERS]:
        yield "A diameter of 0 is entered, but there is tumour. Correct it, or review the slides."
    elif entered.keys() >= set(DIAMETERS):
        entered_mm = max(entered[column] for column in DIAMETERS)
        drawn_mm = max((bed.diameters_mm[0] for bed in beds_on(slides) if bed.is_drawn and bed.percent), default=0)
        if entered_mm and _is_longer(drawn_mm, entered_mm):
            yield f"A bed is outlined {drawn_mm:.1f} mm long, and the entered one is {entered_mm:g} mm. Correct one."
    if IN_SITU in entered:
        yield from _in_situ_conflicts(case, entered[IN_SITU])
    if patient.no_residual_invasive:
        if entered.get(CELLULARITY) and entered.get(IN_SITU) != 100:
            yield "no_residual_invasive is entered, but so is a cellularity that is not all in situ. Correct one."
        if names := _names(slides, lambda own: own.has_invasive_bed):
            yield f"no_residual_invasive is entered, but there is tumour on {names}. {_IF_NOT_TUMOUR}"
    largest_mm = case.outlined_metastasis_mm or 0
    if entered.get(NODES) == 0 and largest_mm > _ISOLATED_CELLS_MM:
        yield f"No positive node is entered, but a deposit of {largest_mm:.1f} mm is outlined. Correct one."
    metastasis_mm = entered.get(METASTASIS, 0)
    if metastasis_mm and largest_mm > metastasis_mm * (1 + _DIAMETER_SHARE) + _ISOLATED_CELLS_MM:
        yield f"A deposit of {largest_mm:.1f} mm is outlined, but {metastasis_mm:g} mm is entered. Correct one."
    if not beds_on(slides) and (names := _names(slides, lambda own: own.separate_tumours_mm)):
        yield f"All the tumour on {names} is marked as separate. The index is of the largest tumour, so unmark that."


def against_no_invasive_tumour(case: Case, patient: Patient) -> Iterator[str]:
    """For a case whose breast may hold none. Between class 0 and class I lies a single cell, so a person decides."""
    if patient.no_residual_invasive is False:
        yield "It is entered that invasive carcinoma remains, but no bed holds any. Outline it, with its percentage."
    slides = case.breast_slides
    if names := _names(slides, lambda own: own.is_marked_invasive):
        yield (
            f"An area on {names} is marked as invasive or as a deposit, but no bed holds invasive tumour. "
            "Give it a percentage, or remove it. If the slide is a node, say so under tissue."
        )
    if case.value_or_zero(NODES):
        return
    withheld = "Class 0 is withheld, since"
    if case.cleared_by is None:
        yield f"{withheld} it takes a pathologist's word. {_WORD}"
    if names := _names(slides, lambda own: own.invasive_tiles):
        yield f"{withheld} there are specks or tumour on {names}. {_MARK_EACH}"
    if names := _names(case.slides, lambda own: own.doubtful_places):
        yield f"{withheld} nobody has reviewed the doubtful places on {names}. {_MARK_EACH}"
    if names := _names(slides, lambda own: own.tumour_tiles_outside or own.separate_tumours_mm):
        yield f"{withheld} there may be tumour apart from the bed on {names}. Outline it too, or mark it as healthy."
    if names := _names(case.slides, lambda own: own.tumour_tiles_outside is None):
        yield f"{withheld} only the inside of the outline on {names} was scored. Run it again with --score-all."
    if case.outlined_metastasis_mm:
        yield (
            f"{withheld} isolated tumour cells are outlined in a node, and the index does not cover them. "
            "To count that node, enter it with their size."
        )
    elif names := _names(case.slides, lambda own: own.is_node and own.may_hold_metastasis):
        yield f"{withheld} there may be tumour in the nodes on {names}. Mark it as healthy, or enter the nodes."


def notes(case: Case) -> Iterator[str]:
    slides = case.slides
    yield from overrides(case.entries)
    if any(slide.figures.is_demonstration for slide in slides):
        yield "Demonstration model: these figures say nothing about a patient."
    if len({slide.figures.model_id for slide in slides} - {None}) > 1:
        yield "The slides were scored by different models. Run them all again."
    if names := _names(slides, lambda own: own.separate_tumours_mm):
        yield f"Tumours that are marked as separate on {names} are in no figure. The index should be of the largest."
    if names := _names(case.breast_slides, lambda own: own.tumour_tiles_outside):
        yield f"The model sees tumour or doubt outside the outlined bed on {names}. It is in no figure."
    if names := _names(slides, lambda own: own.is_node and own.doubtful_places):
        yield f"Nobody has reviewed the doubtful places on {names}. If they are tumour, the burden changes."
    if names := _names(slides, lambda own: own.has_left_out_areas):
        yield f"Areas on {names} are marked to be left out. Any tumour in them is in no figure."
    for slide in slides:
        yield from slide.figures.outline_notes
    yield from _notes_on_the_bed(case)
    yield from _notes_on_nodes(case)


def _notes_on_the_bed(case: Case) -> Iterator[str]:
    """Where the table and the slides fit badly, though not so that one must be wrong."""
    beds = beds_on(case.breast_slides)
    entered = {column: figure.value for column, figure in case.inputs.items() if figure.origin == "entered"}
    entered_mm = max(entered.get(column, 0) for column in DIAMETERS)
    lengths_mm = [bed.diameters_mm[0] for bed in beds]
    if entered_mm and beds and _is_longer(max(lengths_mm), entered_mm):
        yield f"The slides' bed is {max(lengths_mm):.1f} mm long, but {entered_mm:g} is entered. Check its unit."
    if is_outlined(case.breast_slides):
        if sum(lengths_mm) < _SMALL_OUTLINE * entered_mm:
            yield f"The outlines span only {sum(lengths_mm):.1f} mm, and stand for a bed of {entered_mm:g} mm."
        percent = mean_by_area(beds, lambda bed: bed.percent)
        if abs(entered.get(CELLULARITY, percent) - percent) > _ROUGH_POINTS:
            yield f"The outlined beds hold {percent:.0f}% tumour. The entered {entered[CELLULARITY]:g}% is used."
    if any(bed.uncounted_mm2 > bed.tissue_mm2 for bed in beds):
        yield "Over half of a bed is open glass, or could not be scored. Its size has that part, and its mean does not."


def _is_longer(slides_mm: float, entered_mm: float) -> bool:
    return slides_mm > entered_mm * (1 + _DIAMETER_SHARE) + _DIAMETER_MM


def _notes_on_nodes(case: Case) -> Iterator[str]:
    largest_mm = case.outlined_metastasis_mm
    if largest_mm is not None:
        count = case.outlined_nodes
        yield (
            f"Deposits are outlined in {count:,} piece{'s' * (count != 1)} of tissue, and the largest is "
            f"{largest_mm:.1f} mm. The index uses only the entered nodes."
        )
    if names := _names(case.slides, lambda own: own.is_node and own.may_hold_metastasis):
        yield f"Nobody has outlined what may be tumour in the nodes on {names}. The index uses only the entered nodes."


def _in_situ_conflicts(case: Case, entered: float) -> Iterator[str]:
    marked = case.marked_in_situ_percent
    remedy = "Correct one, or leave the entry blank."
    if marked is None:
        if entered == 0 and (names := _names(case.breast_slides, lambda own: own.has_in_situ)):
            yield f"0% in situ is entered, but areas on {names} are marked in situ. {remedy}"
    elif entered == 0 or abs(entered - marked) > _ROUGH_POINTS or (marked == 100 and entered < 100):
        yield f"{entered:g}% in situ is entered, but the areas marked in situ make {marked:.3g}%. {remedy}"


def _names(slides: Iterable[SlideRecord], is_meant: Callable[[SlideFigures], object]) -> str | None:
    """For a sentence. None if no slide is meant."""
    names = [slide.name for slide in slides if is_meant(slide.figures)]
    return some(names) if names else None
