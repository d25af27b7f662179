"""Each patient's inputs, with their origins, and the index and class that follow if nothing is missing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pydantic import BaseModel

from dbx_edge.runtime.patients.burden import rcb_class, rcb_index
from dbx_edge.runtime.patients.case_table import DIAMETERS, IN_SITU, METASTASIS, NODES, CaseTable, Patient
from dbx_edge.runtime.progress import some

CELLULARITY = "cellularity"
_STRAY_PERCENT = 1


class SlideFigures(BaseModel):
    """What a patient takes from a slide's row in `slides.csv`."""

    slide: str
    path: str | None = None
    folder: str = ""
    page: str | None = None
    status: str
    cause: str | None = None
    model_id: str | None = None
    model_status: str | None = None
    student_status: str | None = None
    mean_cellularity: float | None = None
    bed_area_mm2: float | None = None
    bed_diameter_1_mm: float = 0
    bed_diameter_2_mm: float = 0
    bed_cellularity: float | None = None
    bed_cellularity_low: float | None = None
    bed_cellularity_high: float | None = None
    bed_in_situ_percent: float | None = None
    bed_source: str | None = None
    model_bed_area_mm2: float | None = None
    model_bed_cellularity: float | None = None
    tumour_tiles: int | None = None
    tumour_tiles_outside: int = 0
    model_limits: tuple[str, ...] = ()
    outline_notes: tuple[str, ...] = ()
    specks: int | None = None
    doubtful_places: int = 0
    separate_foci: int | None = None
    corrected: bool = False
    is_node: bool = False

    @property
    def name(self) -> str:
        return self.path or self.slide


class Figure(NamedTuple):
    value: float
    origin: Literal["measured", "corrected", "entered", "none marked"]


@dataclass(frozen=True)
class Case:
    patient: str
    slides: tuple[SlideFigures, ...]
    inputs: dict[str, Figure]
    """By column. What is unknown has no entry."""
    causes: tuple[str, ...]
    """Why there is no index."""
    notes: tuple[str, ...] = ()
    cellularity_interval: tuple[float, float] | None = None
    is_lower_bound: bool = False
    index: float | None = None
    index_interval: tuple[float, float] | None = None

    @property
    def is_corrected(self) -> bool:
        return any(slide.corrected or slide.bed_source == "roi" for slide in self.slides)

    @property
    def model_cellularity(self) -> float | None:
        """By the model's own scores, if corrections have replaced any."""
        breast = [slide for slide in self.slides if not slide.is_node]
        if CELLULARITY not in self.inputs or not any(slide.corrected for slide in breast):
            return None
        beds = [
            (s.model_bed_area_mm2, s.model_bed_cellularity) if s.corrected else (s.bed_area_mm2, s.bed_cellularity)
            for s in breast
        ]
        return sum((area or 0) * (own or 0) for area, own in beds) / (sum(area or 0 for area, _ in beds) or 1)

    @property
    def rcb_class(self) -> str | None:
        return None if self.index is None else rcb_class(self.index)

    @property
    def classes_spanned(self) -> list[str]:
        """Those at the two ends of the audit's interval, if they differ."""
        ends = list(dict.fromkeys(map(rcb_class, self.index_interval or ())))
        return ends if len(ends) > 1 else []


def work_out(table: CaseTable, slides: Iterable[SlideFigures]) -> list[Case]:
    found: defaultdict[tuple[int, int], list[SlideFigures]] = defaultdict(list)
    for slide in slides:
        places = table.rows_for(slide.name)
        if len({patient for patient, _ in places}) > 1:
            slide = slide.model_copy(update={"status": "ambiguous", "cause": "It fits the rows of two patients."})
        for place in places:
            found[place].append(slide)
    return [
        _case(patient, [found[number, position] for position in range(len(patient.slides))], table.has_in_situ)
        for number, patient in enumerate(table.patients)
    ]


def _case(patient: Patient, matches: Sequence[list[SlideFigures]], has_in_situ: bool) -> Case:
    slides = tuple({slide.folder or slide.slide: slide for slide in _slides(patient, matches)}.values())
    causes = [
        f"{s.name} {'has' if s.status == 'failed' else 'is'} {s.status}. {s.cause or ''}".strip()
        for s in slides
        if s.status != "complete"
    ]
    breast = [slide for slide in slides if not slide.is_node]
    causes += ["No slide is of the breast."] * (not breast)
    inputs = {column: Figure(value, "entered") for column, value in patient.entered.items()}
    case = Case(patient.name, slides, inputs, tuple(causes), tuple(_notes(slides)))
    if not causes:
        case = _measured(case, breast, has_in_situ)
    case = replace(case, causes=(*case.causes, *_lacking(case)))
    return case if case.causes else _with_index(case)


def _slides(patient: Patient, matches: Sequence[list[SlideFigures]]) -> Iterator[SlideFigures]:
    """As the table has them. One that cannot be used has another status than `complete`."""
    for listed, found in zip(patient.slides, matches, strict=True):
        # The scenes of one file are one slide's.
        if len({slide.name.partition(" scene ")[0] for slide in found}) > 1 or len({s.name for s in found}) < len(
            found
        ):
            cause = f"It could be {some([slide.path or slide.folder for slide in found])}. Give its path in the table."
            yield SlideFigures(slide=listed.name, status="ambiguous", cause=cause, is_node=listed.is_node)
        elif not found:
            yield SlideFigures(slide=listed.name, status="missing", is_node=listed.is_node)
        else:
            yield from (_as_listed(slide, listed.is_node) for slide in found)


def _as_listed(slide: SlideFigures, is_node: bool) -> SlideFigures:
    change: dict[str, object] = {"is_node": is_node} | (
        {"bed_area_mm2": None, "bed_cellularity": None} if is_node else {}
    )
    if slide.status == "complete" and slide.is_node != is_node:
        change |= {"status": "out of date", "cause": "Its tissue has changed in the table. Run it again."}
    elif slide.status == "complete" and (
        slide.mean_cellularity is None or (slide.bed_area_mm2 and slide.bed_cellularity is None)
    ):
        change |= {"status": "empty", "cause": "It has no tissue that was given a cellularity. Check it, or its row."}
    return slide.model_copy(update=change)


def _measured(case: Case, breast: Sequence[SlideFigures], has_in_situ: bool) -> Case:
    """The means are over the beds by area, and the share in situ is over their tumour."""
    beds, inputs, notes = [slide for slide in breast if slide.bed_area_mm2], dict(case.inputs), list(case.notes)

    def mean(values: Iterable[float | None]) -> float:
        total = sum((bed.bed_area_mm2 or 0) * (value or 0) for bed, value in zip(beds, values, strict=True))
        return total / (sum(bed.bed_area_mm2 or 0 for bed in beds) or 1)

    def figure(value: float, slides: Iterable[SlideFigures]) -> Figure:
        return Figure(value, "corrected" if any(s.corrected or s.bed_source == "roi" for s in slides) else "measured")

    inputs[CELLULARITY] = figure(percent := mean(bed.bed_cellularity for bed in beds), breast)
    interval = None
    if any(bed.bed_cellularity_low is not None for bed in beds):
        low = mean(bed.bed_cellularity if bed.bed_cellularity_low is None else bed.bed_cellularity_low for bed in beds)
        interval = low, mean(bed.bed_cellularity_high or bed.bed_cellularity for bed in beds)
    is_lower_bound = bool(percent) and not inputs.keys() & DIAMETERS
    if is_lower_bound:
        largest = max(beds, key=lambda bed: bed.bed_diameter_1_mm * bed.bed_diameter_2_mm)
        inputs |= {column: figure(getattr(largest, column), [largest]) for column in DIAMETERS}
        notes.append(
            f"The diameters are those of the bed on {largest.name}. "
            "A bed often spans slides, so they and the index are a lower bound."
        )
    if percent and any(bed.bed_in_situ_percent is not None for bed in beds):
        share = mean((bed.bed_cellularity or 0) * (bed.bed_in_situ_percent or 0) for bed in beds) / percent
        if abs((used := inputs.setdefault(IN_SITU, Figure(round(share, 4), "corrected")).value) - share) >= 1:
            notes.append(f"The marked areas make {share:.0f}% in situ. The table's {used:g}% is used in its place.")
    elif percent and not has_in_situ:
        inputs[IN_SITU] = Figure(0, "none marked")
        notes.append("No carcinoma in situ was entered or marked, so all tumour counts as invasive.")
    return replace(
        case, inputs=inputs, notes=tuple(notes), cellularity_interval=interval, is_lower_bound=is_lower_bound
    )


def _lacking(case: Case) -> Iterator[str]:
    """A value is needed unless the index would be the same whatever it was."""
    values = {column: figure.value for column, figure in case.inputs.items()}
    needed = [NODES, *[METASTASIS] * bool(values.get(NODES)), *(*DIAMETERS, IN_SITU) * bool(values.get(CELLULARITY))]
    if blank := [column for column in needed if column not in values]:
        yield f"The table gives this patient no {' and no '.join(blank)}. A blank does not count as 0."
    if {NODES, METASTASIS} <= values.keys() and bool(values[NODES]) != bool(values[METASTASIS]):
        yield f"The table has {NODES} {values[NODES]:g} and a metastasis of {values[METASTASIS]:g} mm. Fix one."
    if values.get(CELLULARITY) and 0 in (values.get(column) for column in DIAMETERS):
        yield "The table has a diameter of 0, but the slides hold a bed. Correct the table, or review the slides."


def _with_index(case: Case) -> Case:
    first, second, in_situ, nodes, metastasis = (
        case.inputs[column].value if column in case.inputs else 0 for column in (*DIAMETERS, IN_SITU, NODES, METASTASIS)
    )
    percent = case.inputs[CELLULARITY].value
    index, low, high = (
        rcb_index((first, second), own, in_situ, nodes, metastasis)
        for own in (percent, *(case.cellularity_interval or (math.nan, math.nan)))
    )
    if doubts := tuple(_doubts(case, index, nodes)):
        return replace(case, causes=doubts)
    case = replace(case, index=index, index_interval=(low, high) if case.cellularity_interval else None)
    doubtful = [slide.name for slide in case.slides if slide.doubtful_places]
    if doubtful:
        note = f"Nobody has reviewed the doubtful places on {some(doubtful)}. If they are tumour, the burden changes."
        case = replace(case, notes=(note, *case.notes))
    if in_situ == 100:
        case = replace(case, is_lower_bound=False)
    if spanned := case.classes_spanned:
        return replace(case, notes=(f"The audit's interval spans classes {' and '.join(spanned)}.", *case.notes))
    return case


def _doubts(case: Case, index: float, nodes: float) -> Iterator[str]:
    """Between class 0 and class I lies a single tumour cell, so that line is not left to the model."""
    breast = [slide for slide in case.slides if not slide.is_node]
    # A bed that is marked as all in situ says nothing of the foci apart from it.
    foci_count = case.inputs.get(IN_SITU, Figure(0, "measured")).origin != "entered"
    kinds = {
        "nobody has reviewed the specks on {}. Mark each as healthy, in situ or a percentage": [
            s for s in breast if s.specks
        ],
        "nobody has reviewed the doubtful places on {}. Mark each as healthy, in situ or a percentage": [
            s for s in case.slides if s.doubtful_places
        ],
        "there is tumour apart from the bed on {}. Outline it as bed too, or mark it as healthy": [
            s for s in breast if s.tumour_tiles_outside or (s.separate_foci and foci_count)
        ],
        "there may be tumour in the nodes on {}. Mark it as healthy, or correct the table's nodes": [
            s for s in case.slides if s.is_node and s.specks
        ],
    }
    if not index:
        yield from (
            f"Class 0 is withheld, since {text.format(some([s.name for s in own]))}."
            for text, own in kinds.items()
            if own
        )
    elif (
        not nodes
        and case.inputs[CELLULARITY].value < _STRAY_PERCENT
        and all(slide.tumour_tiles == 0 for slide in breast)
    ):
        yield (
            "The model found only stray cells in the outlined bed, so the class could be 0 or I. "
            "Mark the bed as healthy, or give it a percentage."
        )


def _notes(slides: Sequence[SlideFigures]) -> Iterator[str]:
    if any("demonstration" in (slide.model_status, slide.student_status) for slide in slides):
        yield "Demonstration model: these figures say nothing about a patient."
    if len({slide.model_id for slide in slides} - {None}) > 1:
        yield "The slides were scored by different models. Run them all again."
    if apart := [slide.name for slide in slides if slide.separate_foci]:
        yield f"Separate foci on {some(apart)} are in no bed, and so in no figure."
    if outside := [slide.name for slide in slides if slide.tumour_tiles_outside and not slide.is_node]:
        yield f"The model sees tumour outside the outlined bed on {some(outside)}. It is in no figure."
    yield from (note for slide in slides for note in slide.outline_notes)
    if nodes := [slide.name for slide in slides if slide.is_node and slide.specks]:
        yield f"The model saw what may be tumour in the nodes on {some(nodes)}. The index uses only the table's nodes."
