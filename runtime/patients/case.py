"""What is known of one patient: the formula's inputs with their origins, and what follows from them."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from dbx_edge.runtime.patients.beds import Bed, beds_on, marked_in_situ_percent, mean_by_area
from dbx_edge.runtime.patients.burden import Burden, burden, rcb_class
from dbx_edge.runtime.patients.case_table import CELLULARITY, IN_SITU, METASTASIS, NODES, Entry
from dbx_edge.runtime.patients.slide_records import Signature, SlideRecord

Origin = Literal["measured", "corrected", "entered", "none marked"]


class Figure(NamedTuple):
    value: float
    origin: Origin


@dataclass(frozen=True)
class Case:
    patient: str
    slides: tuple[SlideRecord, ...]
    inputs: dict[str, Figure]
    """By column. What is unknown has no entry."""
    further: dict[str, str] = field(default_factory=dict)
    """The table's other columns."""
    causes: tuple[str, ...] = ()
    """Why there is no class."""
    notes: tuple[str, ...] = ()
    bed: Bed | None = None
    """The one that the index is of. None if the slides allow only a range, or nothing."""
    beds_allowed: tuple[Bed, ...] = ()
    """All that the slides allow, with that one."""
    is_estimate: bool = False
    """Whether the diameters are one slide's, and not the specimen's."""
    cleared_by: Literal["table", "outline"] | None = None
    """Where a person has said that the breast holds no invasive carcinoma."""
    entries: tuple[Entry, ...] = ()
    signature: Signature | None = None
    ended_signature: str | None = None
    """Says whose it was, and what ended it."""

    def with_review(self, signature: Signature | None, ended: str | None = None) -> "Case":
        return replace(self, signature=signature, ended_signature=ended)

    def entry_for(self, column: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.column == column), None)

    @property
    def breast_slides(self) -> list[SlideRecord]:
        return [slide for slide in self.slides if not slide.figures.is_node]

    @property
    def is_corrected(self) -> bool:
        return any(slide.figures.follows_a_pathologist for slide in self.slides)

    @property
    def model_cellularity(self) -> float | None:
        """Of the slides' beds by the model's own scores, where the index has another figure."""
        breast = [slide.figures for slide in self.breast_slides]
        is_models_own = CELLULARITY in self.inputs and self.inputs[CELLULARITY].origin != "entered"
        if not self.beds_allowed or (is_models_own and not any(figures.has_corrections for figures in breast)):
            return None
        return mean_by_area([bed for figures in breast for bed in figures.uncorrected_beds], lambda bed: bed.percent)

    @property
    def index(self) -> float | None:
        return self.burden_of(self.bed).index if self.bed and not self.causes else None

    @property
    def ends(self) -> tuple[Bed, Bed]:
        """The allowed beds with the lowest and the highest index."""
        ordered = sorted(self.beds_allowed, key=lambda bed: self.burden_of(bed).index)
        return ordered[0], ordered[-1]

    @property
    def rcb_class(self) -> str | None:
        return None if self.causes else rcb_class(self.burden_of(self.ends[0]).index)

    @property
    def index_interval(self) -> tuple[float, float] | None:
        """Over the allowed beds, each with the audit's interval."""
        indices = [self.burden_of(bed, percent).index for bed in self.beds_allowed for percent in bed.audit_interval]
        return (min(indices), max(indices)) if indices else None

    @property
    def cellularity_interval(self) -> tuple[float, float] | None:
        percents = [percent for bed in self.beds_allowed for percent in bed.audit_interval]
        return (min(percents), max(percents)) if percents else None

    @property
    def classes_spanned(self) -> list[str]:
        """Those at the two ends of `index_interval`, if they differ."""
        ends = list(dict.fromkeys(map(rcb_class, self.index_interval or ())))
        return ends if len(ends) > 1 else []

    @property
    def marked_in_situ_percent(self) -> float | None:
        """Of the beds' tumour. None if no area in them is marked so."""
        return marked_in_situ_percent(beds_on(self.breast_slides)) or None

    @property
    def outlined_nodes(self) -> int:
        """The pieces of tissue that hold an outlined deposit. Two may be cuts of one node."""
        return sum(slide.figures.pieces_with_deposits for slide in self.slides)

    @property
    def outlined_metastasis_mm(self) -> float | None:
        return max((mm for slide in self.slides for mm in slide.figures.deposits_mm), default=None)

    def value_or_zero(self, column: str) -> float:
        return self.inputs[column].value if column in self.inputs else 0

    def in_situ_percent_of(self, bed: Bed) -> float:
        """The marked areas' share differs from one reading of the bed to another. The table's holds for all."""
        figure = self.inputs.get(IN_SITU)
        return figure.value if figure and figure.origin == "entered" else bed.marked_in_situ_percent

    def burden_of(self, bed: Bed, cellularity: float | None = None) -> Burden:
        percent = bed.cellularity if cellularity is None else cellularity
        value = self.value_or_zero
        return burden(bed.diameters_mm, percent, self.in_situ_percent_of(bed), value(NODES), value(METASTASIS))
