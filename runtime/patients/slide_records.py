"""What is known of a slide in an output folder: where it is, what became of it, and what its patient takes from it."""

from pydantic import BaseModel, ConfigDict


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class BedFigures(_Frozen):
    area_mm2: float
    uncounted_mm2: float = 0
    """Open glass, and tiles that could not be scored."""
    diameters_mm: tuple[float, float]
    cellularity: float | None
    """In percent. None if the bed holds no tissue."""
    cellularity_interval: tuple[float, float] | None = None
    """From the audit."""
    in_situ_percent: float | None = None
    """None if no area on the slide is marked so."""
    is_drawn: bool = False

    @property
    def percent(self) -> float:
        return self.cellularity or 0

    @property
    def audit_interval(self) -> tuple[float, float]:
        return self.cellularity_interval or (self.percent, self.percent)

    @property
    def tissue_mm2(self) -> float:
        return self.area_mm2 - self.uncounted_mm2


class Signature(_Frozen):
    by: str
    at: str
    """In ISO 8601 and UTC."""
    unchecked_places: int = 0


class SlideFigures(_Frozen):
    """From a slide's summary. A slide without a result has the defaults."""

    is_node: bool = False
    is_outdated: bool = False
    """Whether its bed was measured by an earlier release's rule."""
    pixel_hashes: tuple[str, ...] = ()
    """Two slides that share any of these have the same pixels."""
    file_sha256: str = ""
    scores_sha256: str = ""
    outline_hash: str = ""
    """A signature names these three. Each is empty where there is no such file."""
    open_places: int = 0
    """The places to check that nobody has settled."""
    finding: str | None = None
    mean_cellularity: float | None = None
    section_mm2: float = 0
    beds: tuple[BedFigures, ...] = ()
    """The one that is drawn, or else one for each piece of tissue with tumour."""
    beds_with_doubt: tuple[BedFigures, ...] = ()
    """The same if the specks and the doubtful epithelium are carcinoma. Empty if there are none."""
    beds_without_doubt: tuple[BedFigures, ...] = ()
    """The same if the doubtful epithelium is benign. Empty if there is none."""
    uncorrected_beds: tuple[BedFigures, ...] = ()
    """By the model's own scores."""
    has_uncertain_bed: bool = False
    """Whether specks or doubt could change it materially."""
    has_drawn_bed: bool = False
    bed_is_marked_free: bool = False
    """Whether all of the drawn bed is marked as healthy or in situ."""
    has_corrections: bool = False
    has_in_situ: bool = False
    has_left_out_areas: bool = False
    is_marked_invasive: bool = False
    """Whether a pathologist has called an area invasive, or a deposit though this is no node."""
    invasive_tiles: int = 0
    """Of tumour and specks that are not marked as in situ or separate."""
    tumour_tiles_outside: int | None = 0
    """Beyond a drawn bed. None if that was not scored."""
    specks: int = 0
    doubtful_places: int = 0
    separate_tumours_mm: tuple[float, ...] = ()
    deposits_mm: tuple[float, ...] = ()
    """The largest diameter of each that is outlined in a node."""
    pieces_with_deposits: int = 0
    suspected_deposits: int = 0
    """Those that only the model has seen."""
    model_id: str | None = None
    is_demonstration: bool = False
    model_caveats: tuple[str, ...] = ()
    outline_notes: tuple[str, ...] = ()

    @property
    def follows_a_pathologist(self) -> bool:
        return self.has_drawn_bed or self.has_corrections

    @property
    def lacks_cellularity(self) -> bool:
        return self.mean_cellularity is None or any(bed.cellularity is None for bed in self.beds)

    @property
    def has_invasive_bed(self) -> bool:
        return bool(self.beds) and self.invasive_tiles > 0

    @property
    def may_hold_metastasis(self) -> bool:
        """Beyond what is outlined."""
        return bool(self.suspected_deposits or self.specks or self.tumour_tiles_outside)


class SlideRecord(_Frozen):
    slide: str
    status: str
    cause: str | None = None
    folder: str = ""
    """The name of its result's folder."""
    path: str | None = None
    """Below the folder that was given."""
    page: str | None = None
    """The file in its folder that shows its result."""
    figures: SlideFigures = SlideFigures()
    signature: Signature | None = None
    ended_signature: str | None = None
    """Says whose it was, and what ended it."""

    @property
    def name(self) -> str:
        return self.path or self.slide

    def with_review(self, signature: Signature | None, ended: str | None = None) -> "SlideRecord":
        return self.model_copy(update={"signature": signature, "ended_signature": ended})

    def with_status(self, status: str, cause: str) -> "SlideRecord":
        return self.model_copy(update={"status": status, "cause": cause})
