"""All the figures of one scored slide."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.kinds import Cells
from dbx_edge.runtime.measurements.areas import are_inside
from dbx_edge.runtime.measurements.bed import Findings, TumourBed, find_tumour, measure_bed
from dbx_edge.runtime.measurements.bed_range import BedReadings, Interval, read_beds
from dbx_edge.runtime.measurements.doubt import Finding, PlaceToCheck, finding_of, places_to_check
from dbx_edge.runtime.measurements.gaps import Gap, find_gaps
from dbx_edge.runtime.measurements.nodes import find_in_node
from dbx_edge.runtime.measurements.outlined import outlined
from dbx_edge.runtime.measurements.pieces import Piece, measure_pieces
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import UNSCORED_TISSUE, Tissue, overridden_whole, tile_areas_px
from dbx_edge.runtime.scoring import ScoredSlide, SlideWeights
from dbx_edge.runtime.slides import TileState


@dataclass(frozen=True)
class CellCounts:
    """Each count is by the name of the class."""

    counts: dict[str, int]
    bed_counts: dict[str, int] | None
    bed_lymphocytes_per_mm2: float | None
    """Over the same area as the bed's mean cellularity."""


@dataclass(frozen=True, eq=False)
class Uncorrected:
    mean_cellularity: float | None
    findings: Findings | None

    @property
    def bed(self) -> TumourBed | None:
        return self.findings.bed if self.findings else None


@dataclass(frozen=True, eq=False)
class Measurements:
    """In each mean and area, a tile counts by the part of it that is on the slide and inside any outline."""

    roi: Roi | None
    is_node: bool
    scored_area_mm2: float | None
    mean_cellularity: float | None
    class_fractions: dict[str, float | None]
    findings: Findings | None
    """None if the classes have no cellularity, or the image no pixel size."""
    section_mm2: float | None
    """All the slide's tissue, scored or not, with the fat that it encloses."""
    pieces: tuple[Piece, ...]
    other_beds: tuple[TumourBed, ...]
    """Those on further pieces of tissue, which are the findings' separate foci."""
    bed_readings: BedReadings
    cell_counts: CellCounts | None
    gaps: tuple[Gap, ...]
    finding: Finding | None
    """None where `findings` is, and for a slide without tissue."""
    to_check: tuple[PlaceToCheck, ...]
    """The most suspect first."""
    doubtful_mm2: float | None
    """Of epithelium that the model cannot call. None if it has no judge."""
    mean_interval: Interval | None
    """From the audit: where the reference's mean cellularity lies, with 95% confidence."""
    bed_interval: Interval | None
    """The same for the mean inside this bed's outline."""
    class_intervals: dict[str, Interval] | None
    """The same for each class's share in percent, if a student has screened for a teacher without cellularity."""
    uncorrected: Uncorrected | None
    """Inside the same outline, by the model's own scores, if any were overridden."""

    @property
    def bed(self) -> TumourBed | None:
        return self.findings.bed if self.findings else None


def measure_slide(
    slide: ScoredSlide, roi: Roi | None, is_node: bool = False, known: Uncorrected | None = None
) -> Measurements:
    """`slide` is what `outlined` has made of the scores. `known` is from areas that differed only in their scores."""
    mpp = slide.grid.mpp
    areas_px = tile_areas_px(slide.grid, roi)[list(slide.scored)]
    area_px = float(areas_px.sum())
    by_class = class_shares(slide, roi)
    fractions = {
        tile_class.name: float(share @ areas_px) / area_px if slide.scored else None
        for tile_class, share in zip(slide.manifest.classes, by_class.T, strict=True)
    }
    tissue = _tissue_of(slide, roi)
    mean, weights = _mean(slide, roi, tissue)
    findings = _findings(tissue, roi, is_node)
    bed = findings.bed if findings else None
    gaps = tuple(find_gaps(slide, roi, tissue, None if is_node else findings))
    uncorrected = known if known and slide.uncorrected else _uncorrected(slide, roi, is_node)
    to_check = []
    if tissue and findings:
        own = (uncorrected and uncorrected.findings) or findings
        to_check = places_to_check(
            tissue, findings, own, gaps, slide.outline.tumour_outside, slide.arrival.blank_band_px
        )
    other_beds: list[TumourBed] = []
    readings = BedReadings()
    if tissue and findings and not is_node:
        other_beds = [measure_bed(tissue, focus.outline_px, roi) for focus in findings.separate_foci]
        readings = read_beds(tissue, findings, roi)
    models_beds = [bed, *other_beds] if bed and bed.source == "model" else []
    return Measurements(
        roi=roi,
        is_node=is_node,
        scored_area_mm2=area_px * mpp[0] * mpp[1] / 1e6 if mpp else None,
        mean_cellularity=mean,
        class_fractions=fractions,
        findings=findings,
        section_mm2=tissue.section_mm2 if tissue else None,
        pieces=tuple(measure_pieces(slide, roi, tissue, by_class, models_beds)),
        other_beds=tuple(other_beds),
        bed_readings=readings,
        cell_counts=None if slide.cells is None else _count_cells(slide.cells, slide.kinds.cell_classes, bed),
        gaps=gaps,
        finding=finding_of(findings, to_check) if findings and (slide.scored or mean is not None or to_check) else None,
        to_check=tuple(to_check),
        doubtful_mm2=tissue.doubtful_mm2 if tissue else None,
        mean_interval=_cellularity_interval(slide, mean, weights),
        bed_interval=_cellularity_interval(slide, bed.mean_cellularity, bed.weights) if bed else None,
        class_intervals=_class_intervals(slide, fractions, roi),
        uncorrected=uncorrected,
    )


def _findings(tissue: Tissue | None, roi: Roi | None, is_node: bool) -> Findings | None:
    if tissue is None:
        return None
    return find_in_node(tissue, roi) if is_node else find_tumour(tissue, roi)


def _uncorrected(slide: ScoredSlide, roi: Roi | None, is_node: bool) -> Uncorrected | None:
    if slide.uncorrected is None or roi is None:
        return None
    roi = replace(roi, overrides=())
    tissue = _tissue_of(slide.uncorrected, roi)
    mean, _ = _mean(slide.uncorrected, roi, tissue)
    return Uncorrected(mean, _findings(tissue, roi, is_node))


def bed_alone(slide: ScoredSlide, roi: Roi | None) -> TumourBed | None:
    """As `measure_slide` has it, in a part of the time."""
    tissue = _tissue_of(slide, roi)
    return find_tumour(tissue, roi).bed if tissue else None


def gaps_alone(slide: ScoredSlide, roi: Roi | None) -> list[Gap]:
    """As `measure_slide` has them, in a part of the time."""
    tissue = _tissue_of(slide, roi)
    return list(find_gaps(slide, roi, tissue, find_tumour(tissue, roi) if tissue else None))


def _tissue_of(slide: ScoredSlide, roi: Roi | None) -> Tissue | None:
    mpp = slide.grid.mpp
    return None if slide.cellularity is None or mpp is None else Tissue.of(slide, mpp, roi)


def class_shares(slide: ScoredSlide, roi: Roi | None) -> NDArray[np.float64]:
    """How much of each scored tile is in each class, [tiles,classes]. A map or a correction divides a tile."""
    if slide.kinds.gives_shares:
        shares = slide.probabilities.astype(np.float64)
    else:
        shares = np.eye(len(slide.manifest.classes))[slide.probabilities.argmax(axis=1)]
    scored = list(slide.scored)
    if roi and roi.overrides:
        shares *= 1 - roi.overridden[scored, None]
        for override in roi.overrides:
            shares[:, override.score.tile_class] += override.shares[scored] / roi.shares[scored]
    return np.asarray(shares)


def audit_weights(scores: ScoredSlide, roi: Roi | None) -> SlideWeights:
    slide = outlined(scores, roi)
    if slide.cellularity is None or slide.grid.mpp is None:
        return SlideWeights(_weights(slide, roi))
    tissue = Tissue.of(slide, slide.grid.mpp, roi)
    found = find_tumour(tissue, roi)
    return SlideWeights(tissue.mean_of_all(roi).weights, found.bed.weights if found.bed else None, bool(found.regions))


def _mean(slide: ScoredSlide, roi: Roi | None, tissue: Tissue | None) -> tuple[float | None, NDArray[np.float64]]:
    """The mean cellularity, and each tile's weight in it. An image that is taken whole has its one tile's."""
    has_answers = bool(slide.scored) or (tissue is not None and _has_scored_gaps(slide, roi))
    if slide.cellularity is None or not has_answers:
        return None, _weights(slide, roi)
    if tissue is None:
        return float(slide.cellularity[0]), _weights(slide, roi)
    mean = tissue.mean_of_all(roi)
    return mean.percent, mean.weights


def _has_scored_gaps(slide: ScoredSlide, roi: Roi | None) -> bool:
    """Whether a pathologist has scored tissue that the model could not."""
    return roi is not None and bool((overridden_whole(roi) & np.isin(slide.states, UNSCORED_TISSUE)).any())


def _cellularity_interval(slide: ScoredSlide, mean: float | None, weights: NDArray[np.float64]) -> Interval | None:
    errors = slide.audit.cellularity_errors if slide.audit else None
    return errors.interval(mean, weights) if errors and mean is not None else None


def _class_intervals(
    slide: ScoredSlide, fractions: dict[str, float | None], roi: Roi | None
) -> dict[str, Interval] | None:
    if not (slide.audit and slide.audit.class_errors and slide.scored):
        return None
    weights = _weights(slide, roi)
    by_class = zip(fractions.items(), slide.audit.class_errors, strict=True)
    return {name: errors.interval(100 * (share or 0), weights) for (name, share), errors in by_class}


def _weights(slide: ScoredSlide, roi: Roi | None) -> NDArray[np.float64]:
    areas = tile_areas_px(slide.grid, roi) * (slide.states == TileState.TISSUE)
    return np.asarray(areas * (1 - roi.overridden if roi else 1) / (areas.sum() or 1))


def _count_cells(cells: Cells, classes: tuple[str, ...], bed: TumourBed | None) -> CellCounts:
    def by_class(numbers: NDArray[np.uint8]) -> dict[str, int]:
        return {name: int(np.count_nonzero(numbers == number)) for number, name in enumerate(classes)}

    numbers = cells["class"].copy()
    if bed is None:
        return CellCounts(by_class(numbers), None, None)
    inside = by_class(numbers[are_inside(cells, bed.outline_px)])
    area_mm2 = bed.area_mm2 - bed.uncounted_mm2
    has_density = bed.mean_cellularity is not None and "lymphocyte" in inside
    return CellCounts(by_class(numbers), inside, inside["lymphocyte"] / area_mm2 if has_density else None)
