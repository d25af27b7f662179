"""What a patient takes from a slide's summary."""

from collections.abc import Sequence

from dbx_edge.runtime.patients import BedFigures, SlideFigures
from dbx_edge.runtime.results.file_names import OUTLINE, SCORES
from dbx_edge.runtime.results.notices import MODEL_LIMIT
from dbx_edge.runtime.results.summary import BedSummary, Recipe, Summary

_FIRST_FORMAT_WITH_THIS_BED = 3
"""Before it, the bed was the largest focus alone, and areas in situ widened it."""


def figures_of(summary: Summary, open_places: int = 0) -> SlideFigures:
    interval = summary.audit.bed_cellularity_interval if summary.audit else None
    beds = (*_beds([summary.tumour_bed], interval), *_beds(summary.other_beds))
    corrections = summary.corrections
    outlined = [deposit for deposit in summary.deposits if deposit.source == "roi"]
    places = summary.places_to_check or ()
    lacks_its_range = summary.beds_with_doubt is None and bool(summary.specks or summary.doubtful_mm2)
    return SlideFigures(
        is_node=summary.is_node,
        is_outdated=summary.format < _FIRST_FORMAT_WITH_THIS_BED or lacks_its_range,
        pixel_hashes=_pixel_hashes(summary),
        file_sha256=summary.source.sha256 if summary.source else "",
        scores_sha256=summary.files.get(SCORES, ""),
        outline_hash=Recipe.parse(summary.source.recipe).outline if summary.source else summary.files.get(OUTLINE, ""),
        open_places=open_places,
        finding=summary.finding,
        mean_cellularity=summary.mean_cellularity,
        section_mm2=summary.section_mm2 or 0,
        beds=beds,
        beds_with_doubt=_beds(summary.beds_with_doubt or ()),
        beds_without_doubt=_beds(summary.beds_without_doubt),
        uncorrected_beds=_beds([corrections.model_tumour_bed]) if corrections else beds,
        has_uncertain_bed=summary.bed_range is not None,
        has_drawn_bed=summary.tumour_bed is not None and summary.tumour_bed.source == "roi",
        bed_is_marked_free=summary.bed_is_marked_free,
        has_corrections=corrections is not None,
        has_in_situ=corrections is not None and corrections.in_situ_mm2 > 0,
        has_left_out_areas=corrections is not None and corrections.left_out_mm2 > 0,
        is_marked_invasive=summary.areas_marked_invasive > 0,
        invasive_tiles=summary.invasive_tiles or 0,
        tumour_tiles_outside=summary.tumour_tiles_outside,
        specks=summary.specks or 0,
        doubtful_places=sum(place.reason == "doubtful" for place in places),
        separate_tumours_mm=tuple(tumour.diameters_mm[0] for tumour in summary.separate_tumours),
        deposits_mm=tuple(deposit.diameters_mm[0] for deposit in outlined),
        pieces_with_deposits=len({deposit.piece for deposit in outlined}),
        suspected_deposits=len(summary.deposits) - len(outlined),
        model_id=summary.model.id,
        is_demonstration=summary.is_demonstration,
        model_caveats=_notices(summary, MODEL_LIMIT),
        outline_notes=_notices(summary, "outline-part-unused", "outline-all-areas"),
    )


def _beds(beds: Sequence[BedSummary | None], interval: list[float] | None = None) -> tuple[BedFigures, ...]:
    return tuple(
        BedFigures(
            area_mm2=bed.area_mm2,
            uncounted_mm2=bed.uncounted_mm2,
            diameters_mm=(bed.diameters_mm[0], bed.diameters_mm[1]),
            cellularity=bed.mean_cellularity,
            cellularity_interval=(interval[0], interval[1]) if interval else None,
            in_situ_percent=bed.in_situ_percent,
            is_drawn=bed.source == "roi",
        )
        for bed in beds
        if bed and bed.area_mm2
    )


def _pixel_hashes(summary: Summary) -> tuple[str, ...]:
    """The scores are the same for the same pixels, even from a scan, or from a file with other metadata."""
    hashes = [summary.files[SCORES]] if SCORES in summary.files and summary.tiles else []
    if summary.source:
        _, has_scenes, scene = summary.slide.rpartition(" scene ")
        hashes.append(f"{summary.source.sha256} {scene}" if has_scenes else summary.source.sha256)
    return tuple(hashes)


def _notices(summary: Summary, *codes: str) -> tuple[str, ...]:
    return tuple(text for code, text in zip(summary.notice_codes, summary.notices, strict=False) if code in codes)
