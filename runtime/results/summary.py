"""`summary.json` as a type, for writing and for reading. docs/results.md says what each field means."""

import platform
from importlib.metadata import version
from typing import Any, Literal, NamedTuple, Self

import shapely
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from dbx_edge.runtime.bundle import GateFigures, GateStatus, Status, Verdict
from dbx_edge.runtime.measurements import BedRange, CellCounts, Finding, Measurements, Reason
from dbx_edge.runtime.patients import Signature
from dbx_edge.runtime.progress import timestamp
from dbx_edge.runtime.results.map_summary import MapSummary, map_summaries
from dbx_edge.runtime.results.notices import DEMONSTRATION, faults, slide_notices
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import TileState

RESULT_FORMAT = 4
FINDING_WORDS = {"tumour": "Tumour", "doubtful": "Doubtful", "no_tumour": "No tumour found"}
MOST_PLACES = 100
"""Of each state, in `left_out`."""

_CODES_OF_OLD_NOTICES = {
    "For research use": "research-use",
    "Demonstration model": "demonstration",
    "FLAGGED": "student-flagged",
    "The cascade is not proven": "cascade-unproven",
    "A student ran without": "student-alone",
    "The gate is inconclusive": "gate-inconclusive",
    "has not been through the gate": "gate-ungated",
    "never got all their pixels": "tiles-padded",
    "not used, in ": "outline-part-unused",
}
_COUNTS = {
    "unreadable_tiles": TileState.UNREADABLE,
    "pen_tiles": TileState.INK,
    "blurred_tiles": TileState.BLURRED,
    "other_stain_tiles": TileState.OTHER_STAIN,
    "unscanned_tiles": TileState.UNSCANNED,
}


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


class Source(_Part):
    """What a cohort needs to tell whether a result is still that of its slide, model and settings."""

    location: str
    stamp: str
    sha256: str
    recipe: str


class Recipe(NamedTuple):
    """What a result was made with. `Source` holds it as text."""

    scoring: str
    """A hash of the model and the settings."""
    outline: str
    is_node: bool

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        scoring, outline, node = [*text.split("+"), "", ""][:3]
        return cls(scoring, outline, bool(node))

    def __str__(self) -> str:
        return f"{self.scoring}+{self.outline}+{'node' * self.is_node}".rstrip("+")


class FocusSummary(_Part):
    area_mm2: float
    diameters_mm: list[float]


class BedSummary(FocusSummary):
    mean_cellularity: float | None
    uncounted_mm2: float
    source: Literal["model", "roi"]
    in_situ_percent: float | None = None


class DepositSummary(FocusSummary):
    source: Literal["model", "roi"]
    piece: int


class CorrectionSummary(_Part):
    areas: int
    overridden_mm2: float
    in_situ_mm2: float
    left_out_mm2: float
    model_mean_cellularity: float | None
    model_tumour_bed: BedSummary | None


class PlaceSummary(_Part):
    tiles: int
    box_px: list[int]


class LeftOut(PlaceSummary):
    state: str


class ToCheck(PlaceSummary):
    reason: Reason
    malignancy: float | None
    expected_tumour_mm2: float | None


class RoiSummary(_Part):
    file: str


class ModelSummary(_Part):
    name: str
    id: str = Field(validation_alias=AliasChoices("id", "model_id"))
    status: Status
    version: str | None = None
    date: str | None = None


class ModelStatus(_Part):
    """What became of a model beside the first."""

    status: Literal["complete", "partial", "failed"]
    cause: str | None = None


class ScreenSummary(_Part):
    model: ModelSummary
    precision: str
    student_tiles: int
    teacher_tiles: int
    audited_tiles: int
    disagreements: int
    distrusted: bool
    flagged: bool
    threshold: float | None = None
    verdict: Verdict | None = None
    reasons: list[str] = []
    """Only results of formats 1 and 2 fill these three."""


class AuditSummary(_Part):
    reference: str
    tiles: int
    agreement: float | None
    clear_agreement: float | None
    tile_error: float | None
    mean_cellularity_interval: list[float] | None
    bed_cellularity_interval: list[float] | None
    class_fraction_intervals: dict[str, list[float]] | None = None
    of_kinds: dict[str, float | None] = {}
    """Such as each class's Dice, named as in the gate's figures."""
    reference_took_over: bool
    reasons: list[str]


class GateSummary(_Part):
    verdict: GateStatus
    data: str | None = None
    reasons: list[str] = []
    figures: GateFigures | None = None


class Timings(_Part):
    finished_at: str | None = None
    load_s: float
    slide_s: float
    audit_s: float | None = None
    reading_cpu_s: dict[str, float] = {}


class Summary(_Part):
    """A field that an earlier version did not write has a default."""

    format: Literal[1, 2, 3, 4] = 4
    status: Literal["complete", "partial"]
    cause: str | None = None
    finding: Finding | None = None
    slide: str
    reference: str | None = None
    size_px: list[int]
    bounds_origin_px: list[int] = [0, 0]
    source: Source | None = None
    mpp: float | None
    mpp_xy: list[float] | None
    tiles: int
    unreadable_tiles: int
    pen_tiles: int = 0
    blurred_tiles: int | None = None
    other_stain_tiles: int | None = None
    unscanned_tiles: int | None = None
    padded_tiles: int = 0
    left_out: list[LeftOut] = []
    scored_area_mm2: float | None
    section_mm2: float | None = None
    class_fractions: dict[str, float | None]
    class_areas_mm2: dict[str, float] | None = None
    maps: dict[str, MapSummary] = {}
    probabilities: dict[str, float] | None = None
    mean_cellularity: float | None
    tumour_bed: BedSummary | None = None
    separate_foci: list[FocusSummary] | None = None
    bed_is_marked_free: bool = False
    areas_marked_invasive: int = 0
    other_beds: list[BedSummary] = []
    beds_with_doubt: list[BedSummary] | None = None
    """None in results of release 0.4.0 or before."""
    beds_without_doubt: list[BedSummary] = []
    bed_range: BedRange | None = None
    separate_tumours: list[FocusSummary] = []
    deposits: list[DepositSummary] = []
    specks: int | None = None
    tumour_tiles: int | None = None
    invasive_tiles: int | None = None
    tumour_tiles_outside: int | None = 0
    places_to_check: list[ToCheck] | None = None
    doubtful_mm2: float | None = None
    pieces: list[PlaceSummary] = []
    cells: CellCounts | None = None
    roi: RoiSummary | None = None
    corrections: CorrectionSummary | None = None
    is_node: bool = False
    model: ModelSummary
    models: dict[str, ModelStatus] = {}
    screen: ScreenSummary | None = None
    audit: AuditSummary | None = None
    device: str
    hardware: str
    backend: str
    precision: str
    arithmetic: str
    gate: GateSummary
    versions: dict[str, str]
    timings: Timings
    notices: list[str]
    notice_codes: list[str]
    signature: Signature | None = None
    """A copy, which the output folder keeps true to its history."""
    files: dict[str, str] = {}
    """The SHA-256 of each other file, once the result is saved."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Version 0.1.0 gave its notices no codes, and a partial result no cause."""
        if not isinstance(stored, dict) or "notice_codes" in stored:
            return stored
        known = _CODES_OF_OLD_NOTICES.items()
        codes = [next((code for words, code in known if words in text), "") for text in stored.get("notices", ())]
        cause = {"cause": "Some tiles are unreadable. Copy or scan the slide again."}
        return stored | {"notice_codes": codes} | (cause if stored.get("unreadable_tiles") else {})

    @property
    def is_demonstration(self) -> bool:
        return DEMONSTRATION.code in self.notice_codes

    @classmethod
    def of(cls, slide: ScoredSlide, measured: Measurements, source: Source | None, external_id: str | None) -> Self:
        mpp = slide.grid.mpp
        area = measured.scored_area_mm2
        fractions = measured.class_fractions
        ran = slide.provenance
        notices = slide_notices(slide, measured)
        is_drawn = measured.bed is not None and measured.bed.source == "roi"
        found = None if is_drawn else measured.findings
        causes = faults(slide, measured)
        record = ran.record.model_dump(include={"data", "reasons", "figures"}) if ran.record else {}
        reading = {stage: round(spent, 3) for stage, spent in slide.timing.reading_seconds.items()}
        fields = {
            "status": "partial" if causes else "complete",
            "cause": " ".join(causes) or None,
            # Figures that cannot be used clear no slide.
            "finding": "doubtful" if causes and measured.finding == "no_tumour" else measured.finding,
            "slide": slide.slide,
            "reference": None if external_id is None else str(external_id),
            "size_px": slide.grid.slide_px,
            "bounds_origin_px": slide.arrival.bounds_origin_px,
            "source": source,
            "mpp": sum(mpp) / 2 if mpp else None,
            "mpp_xy": mpp,
            "tiles": len(slide.scored),
            **{field: len(slide.tiles_in(state)) for field, state in _COUNTS.items()},
            "left_out": [
                {"state": gap.state.word, **vars(place)} for gap in measured.gaps for place in gap.places[:MOST_PLACES]
            ],
            "padded_tiles": len(slide.padded),
            "scored_area_mm2": area,
            "section_mm2": measured.section_mm2,
            "class_fractions": fractions,
            "class_areas_mm2": None if area is None else {k: area * (share or 0) for k, share in fractions.items()},
            "maps": map_summaries(slide, measured.roi),
            "mean_cellularity": measured.mean_cellularity,
            "tumour_bed": measured.bed,
            "separate_foci": found.separate_foci if found else None,
            "specks": len(found.specks) if found else None,
            "other_beds": measured.other_beds,
            "beds_with_doubt": measured.bed_readings.with_doubt,
            "beds_without_doubt": measured.bed_readings.without_doubt,
            "bed_range": measured.bed_readings.range,
            **_tumour(measured),
            "tumour_tiles_outside": len(slide.outline.tumour_outside) if slide.outline.is_outside_scored else None,
            "places_to_check": measured.to_check if measured.findings else None,
            "doubtful_mm2": measured.doubtful_mm2,
            "pieces": found.pieces if found else [],
            "cells": measured.cell_counts,
            "roi": measured.roi,
            "corrections": _corrections(slide, measured),
            "is_node": measured.is_node,
            "model": slide.manifest,
            "screen": _screen(slide),
            "audit": _audit(slide, measured),
            **{name: getattr(ran.path, name) for name in ("device", "backend", "precision", "arithmetic")},
            "hardware": ran.hardware,
            "gate": {"verdict": ran.gate} | record,
            "versions": {"dbx-edge": version("dbx-edge"), "python": platform.python_version()} | ran.versions,
            "timings": Timings(
                finished_at=timestamp(),
                load_s=round(ran.load_seconds, 3),
                slide_s=round(slide.timing.seconds, 3),
                audit_s=round(slide.audit.seconds, 3) if slide.audit else None,
                reading_cpu_s=reading,
            ),
            "notices": notices,
            "notice_codes": [notice.code for notice in notices],
        }
        if mpp is None and slide.scored:
            fields["probabilities"] = dict(zip(fractions, slide.probabilities[0].tolist(), strict=True))
        return cls.model_validate(fields)


def _tumour(measured: Measurements) -> dict[str, object]:
    found = measured.findings
    if found is None:
        return {}
    roi = measured.roi
    deposits_in_breast = len(shapely.get_parts(roi.deposits_px)) if roi and roi.deposits_px.area else 0
    return {
        "areas_marked_invasive": roi.invasive_areas + deposits_in_breast if roi and not measured.is_node else 0,
        "bed_is_marked_free": found.bed is not None and found.bed.is_marked_free,
        "tumour_tiles": found.tumour_tiles,
        "invasive_tiles": None if measured.is_node else sum(len(own.tiles) for own in found.invasive_regions),
        "separate_tumours": found.separate_tumours,
        "deposits": found.deposits,
    }


def _corrections(slide: ScoredSlide, measured: Measurements) -> dict[str, object] | None:
    roi = measured.roi
    if roi is None or not roi.corrections or slide.grid.mpp is None:
        return None
    own = measured.uncorrected or measured
    pixel_mm2 = slide.grid.mpp[0] * slide.grid.mpp[1] / 1e6
    return {
        "areas": len(roi.corrections),
        "overridden_mm2": roi.overridden_px.area * pixel_mm2,
        "in_situ_mm2": roi.in_situ_px.area * pixel_mm2,
        "left_out_mm2": roi.left_out_px.area * pixel_mm2,
        "model_mean_cellularity": own.mean_cellularity,
        "model_tumour_bed": own.bed,
    }


def _audit(slide: ScoredSlide, measured: Measurements) -> dict[str, object] | None:
    audit = slide.audit
    if audit is None:
        return None
    by_class = {name: [round(end / 100, 4) for end in ends] for name, ends in (measured.class_intervals or {}).items()}
    return {
        "reference": audit.reference.precision,
        "mean_cellularity_interval": measured.mean_interval,
        "bed_cellularity_interval": measured.bed_interval,
        "class_fraction_intervals": by_class or None,
        "of_kinds": audit.figures.model_extra,
        "reference_took_over": audit.is_all_reference,
        "reasons": audit.faults,
    } | audit.figures.model_dump(include={"tiles", "agreement", "clear_agreement", "tile_error"})


def _screen(slide: ScoredSlide) -> dict[str, object] | None:
    audit = slide.audit
    if audit is None or audit.screen is None:
        return None
    return {
        "model": audit.screen.manifest,
        "precision": audit.screen.path.precision,
        "student_tiles": int(slide.by_student.sum()),
        "teacher_tiles": len(slide.scored) - int(slide.by_student.sum()),
        "audited_tiles": audit.figures.tiles,
        "disagreements": audit.disagreements,
        "distrusted": bool(audit.faults),
        "flagged": slide.flagged,
    }
