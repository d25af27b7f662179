"""The beds that a patient's slides and table allow. A cellularity goes only with the diameters of the same bed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from dbx_edge.runtime.patients.slide_records import BedFigures, SlideRecord


@dataclass(frozen=True)
class Bed:
    """One reading of the specimen's tumour bed."""

    diameters_mm: tuple[float, float]
    cellularity: float
    """In percent."""
    audit_interval: tuple[float, float]
    """Where the exact model's cellularity lies."""
    meaning: str
    marked_in_situ_percent: float = 0
    """Of its tumour."""


NO_BED = Bed((0, 0), 0, (0, 0), "with no tumour bed")
_LEAST_SURE = 1 / 4
"""Of the tumour that a slide may hold."""


def beds_on(slides: Sequence[SlideRecord]) -> list[BedFigures]:
    return [bed for slide in slides for bed in slide.figures.beds]


def is_outlined(slides: Sequence[SlideRecord]) -> bool:
    """Whether a pathologist has drawn the bed, on every slide that has one."""
    sources = {slide.figures.has_drawn_bed for slide in slides if slide.figures.beds}
    return sources == {True}


def other_readings(slides: Sequence[SlideRecord]) -> Iterator[tuple[list[SlideRecord], str]]:
    """The slides as they would be at either extreme of what nobody has reviewed, each with its meaning."""
    if any(slide.figures.beds_with_doubt for slide in slides):
        yield [_with_beds(own, own.figures.beds_with_doubt) for own in slides], "if all specks and doubt are carcinoma"
    if any(map(_is_mostly_doubt, slides)):
        solid = [_with_beds(own, _at_their_fullest(own)) for own in slides]
        yield solid, "if the tissue that is mostly in doubt is solid carcinoma"
    if any(slide.figures.beds_without_doubt for slide in slides):
        yield [_with_beds(own, own.figures.beds_without_doubt) for own in slides], "if all doubt is benign"


def _is_mostly_doubt(slide: SlideRecord) -> bool:
    """On tissue that the model cannot call, such as a frozen section, it may also miss much of the epithelium."""
    figures = slide.figures
    sure, possible = (sum(bed.area_mm2 * bed.percent for bed in own) for own in (figures.beds, figures.beds_with_doubt))
    return bool(figures.doubtful_places) and sure < _LEAST_SURE * possible


def _at_their_fullest(slide: SlideRecord) -> tuple[BedFigures, ...]:
    beds = slide.figures.beds_with_doubt
    full = {"cellularity": 100, "cellularity_interval": None}
    return tuple(bed.model_copy(update=full) for bed in beds) if _is_mostly_doubt(slide) else beds


def _with_beds(slide: SlideRecord, beds: tuple[BedFigures, ...]) -> SlideRecord:
    return slide.model_copy(update={"figures": slide.figures.model_copy(update={"beds": beds})}) if beds else slide


def marked_in_situ_percent(beds: Sequence[BedFigures]) -> float:
    """Of the beds' tumour."""
    tumour = mean_by_area(beds, lambda bed: bed.percent)
    in_situ = mean_by_area(beds, lambda bed: bed.percent * (bed.in_situ_percent or 0))
    return round(in_situ / tumour, 4) if in_situ else 0


def measured_bed(slides: Sequence[SlideRecord], diameters_mm: tuple[float, float] | None, meaning: str) -> Bed:
    """The slides' beds as they lie. Without diameters it takes the largest one's."""
    beds = beds_on(slides)
    if not beds:
        return NO_BED
    low = mean_by_area(beds, lambda bed: bed.audit_interval[0])
    high = mean_by_area(beds, lambda bed: bed.audit_interval[1])
    largest_mm = max((bed.diameters_mm for bed in beds), key=math.prod)
    percent = mean_by_area(beds, lambda bed: bed.percent)
    return Bed(diameters_mm or largest_mm, percent, (low, high), meaning, marked_in_situ_percent(beds))


def beds_allowed(slides: Sequence[SlideRecord], diameters_mm: tuple[float, float], meaning: str) -> Iterator[Bed]:
    """The two extremes for an entered bed that is not outlined. It holds the same tumour in more tissue, or in less."""
    as_found = measured_bed(slides, diameters_mm, meaning)
    beds = beds_on(slides)
    if not beds:
        yield as_found
        return
    most_mm2 = math.prod(diameters_mm)
    found_mm2 = sum(bed.area_mm2 for bed in beds)
    # The model's bed may be larger than the entered one can be. An ellipse of those diameters then holds its tumour.
    least_mm2 = sum(bed.area_mm2 if bed.is_drawn else min(bed.area_mm2, math.pi / 4 * most_mm2) for bed in beds)
    widest_mm2 = sum(_widest_mm2(slide, most_mm2) for slide in slides)
    tissue_mm2 = sum(bed.tissue_mm2 for bed in beds)
    yield _scaled(as_found, min(1, tissue_mm2 / widest_mm2), f"if the bed takes in all the tissue that it can{meaning}")
    yield _scaled(as_found, found_mm2 / least_mm2, f"if the bed is as tight as the model's{meaning}")


def mean_by_area(beds: Sequence[BedFigures], value_of: Callable[[BedFigures], float]) -> float:
    area_mm2 = sum(bed.area_mm2 for bed in beds)
    return sum(bed.area_mm2 * value_of(bed) for bed in beds) / (area_mm2 or 1)


def _widest_mm2(slide: SlideRecord, most_mm2: float) -> float:
    """A slide without tumour may still lie in a fibrotic bed."""
    in_beds_mm2 = sum(bed.tissue_mm2 for bed in slide.figures.beds)
    if slide.figures.has_drawn_bed:
        return in_beds_mm2
    return max(in_beds_mm2, min(slide.figures.section_mm2, most_mm2))


def _scaled(bed: Bed, factor: float, meaning: str) -> Bed:
    cellularity, low, high = (min(100, factor * percent) for percent in (bed.cellularity, *bed.audit_interval))
    return replace(bed, cellularity=cellularity, audit_interval=(low, high), meaning=meaning)
