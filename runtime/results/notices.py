"""What the reader of a result must be told."""

from collections.abc import Iterator

from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.measurements import MOST_OVERHANG, Gap, Measurements
from dbx_edge.runtime.progress import Notice, some
from dbx_edge.runtime.scoring import HALF_WIDTH, Audit, ScoredSlide, Student
from dbx_edge.runtime.slides import TileState

RESEARCH_USE = Notice("research-use", "For research use. Not a medical device.")
DEMONSTRATION = Notice(
    "demonstration", "Demonstration model: its scores show the pipeline at work and say nothing about a patient."
)
MODEL_LIMIT = "model-limit"
SETTLED = ("precision-dropped", "student-distrusted", "student-found-none")
"""Notices that say why the full model scored all of a slide. They give a reader nothing to doubt."""

_NONE_FOUND = "The small model found no tumour"
_NO_TISSUE = Notice("no-tissue", "No tile was scored. If the slide holds tissue, check that its pixels arrived.")
_SWAPPED = Notice(
    "colours-swapped",
    "The nuclei are redder than the stroma, so red and blue seem to be swapped. "
    "Convert the file again, or push RGB and not BGR.",
)
_CUT_OFF = Notice(
    "pixels-outside",
    "Over a tenth of the tissue lay beyond the scan's stated size, and was dropped. Scan it again with the right size.",
)
_RESCAN_DROPPED = Notice(
    "rescan-dropped", "A region was scanned again without `replace`, so its earlier pixels hold. Push with `replace`."
)
_GAPS = {
    TileState.UNREADABLE: ("unreadable", "Copy or scan the slide again"),
    TileState.BLURRED: ("out of focus", "Refocus, and scan again"),
    TileState.OTHER_STAIN: (
        "not stained with H&E",
        "Scan the H&E section alone, or leave the rest out with an outline",
    ),
    TileState.UNSCANNED: (
        "blank or missing in the file or scan",
        "Copy or scan the slide again. A scan in progress needs its missing strips",
    ),
    TileState.INK: (
        "under pen or ink, folded or calcified",
        "Clean the glass or recut the section, or leave that part out with an outline",
    ),
}
"""What each kind of tile is, and the remedy."""
_GATE_NOTICES = {
    "inconclusive": "The gate is inconclusive for {}: it is not proven to give FP32's answers on real tissue.",
    "ungated": "{} has passed its self-test, but has not been through the gate.",
}


def model_notices(manifest: Manifest, provenance: Provenance, student: Student | None) -> list[Notice]:
    """Those that hold for every slide that this model scores."""
    found = [DEMONSTRATION] * ("demonstration" in (manifest.status, student and student.manifest.status))
    found += [Notice(MODEL_LIMIT, limit) for limit in manifest.limits]
    if manifest.is_student:
        text = "A student ran without its teacher. The gate compares it only with its own FP32."
        found.append(Notice("student-alone", text))
    if provenance.gate in _GATE_NOTICES:
        found.append(Notice(f"gate-{provenance.gate}", _GATE_NOTICES[provenance.gate].format(provenance.path)))
    return found


def faults(slide: ScoredSlide, measured: Measurements) -> list[Notice]:
    """Why the figures cannot be used. With any of these, a result is partial."""
    return [
        *(_gap_notice(gap) for gap in measured.gaps if gap.matters),
        *[_SWAPPED] * slide.arrival.seems_swapped,
        *[_CUT_OFF] * (slide.arrival.overhang > MOST_OVERHANG),
        *_scale_faults(slide),
        *_audit_faults(slide, measured),
    ]


def slide_notices(slide: ScoredSlide, measured: Measurements) -> list[Notice]:
    """The faults first."""
    found = [*faults(slide, measured), *(_gap_notice(gap) for gap in measured.gaps if not gap.matters)]
    found += _correction_notices(measured)
    if slide.padded:
        text = f"{len(slide.padded):,} of the {len(slide.scored):,} scored tiles never got all their pixels"
        found.append(Notice("tiles-padded", f"{text}, and were padded with glass."))
    unreplaced = slide.arrival.unreplaced
    if unreplaced:
        text = f"Only a part of {_tiles(len(unreplaced))} was scanned again, too late to be joined to the rest"
        found.append(Notice("rescan-incomplete", f"{text}. The earlier pixels hold there. Push whole tiles."))
    if slide.arrival.has_dropped_rescan and any(gap.matters for gap in measured.gaps):
        found.append(_RESCAN_DROPPED)
    if slide.arrival.unfinished_px:
        x, y, width, height = slide.arrival.unfinished_px
        text = f"The scan stopped before x {x} to {x + width}, y {y} to {y + height}, which was taken for glass."
        found.append(Notice("scan-stopped", f"{text} If it may hold tissue, scan again, and give the `planned` areas."))
    if slide.arrival.blank_band_px:
        x, y, width, height = slide.arrival.blank_band_px
        text = f"The slide is pure black or white at x {x} to {x + width}, y {y} to {y + height}, unlike its glass."
        found.append(Notice("blank-band", f"{text} If that may hide tissue, scan again. If not, outline the tissue."))
    if not slide.scored and measured.mean_cellularity is None and not any(gap.matters for gap in measured.gaps):
        found.append(_NO_TISSUE)
    tumour = measured.findings
    if tumour and tumour.pieces:
        own, *others = map(str, tumour.pieces)
        text = f"Tumour lies on {len(tumour.pieces):,} separate pieces of tissue, which may be cuts of one block."
        text += f" The bed is on the piece at {own}. Others are at: {some([f'({o})' for o in others])}. See pieces.csv."
        found.append(Notice("several-pieces", text))
    if measured.is_node:
        found.append(Notice("node", "This is a lymph node, so it has no bed. The model was not trained on nodes."))
    elif tumour and tumour.specks and not tumour.regions:
        text = f"Tumour was found in {_tiles(tumour.tumour_tiles)}, too few for a bed. Look at the specks"
        found.append(Notice("specks-only", f"{text} before you call this slide free of tumour."))
    found += _range_notices(measured)
    found += _doubt_notices(measured)
    if measured.roi:
        found += (own for own in measured.roi.notices if not (measured.is_node and own.code == "outline-no-bed"))
    student = slide.audit.screen if slide.audit else None
    return [*found, *_audit_notices(slide), *model_notices(slide.manifest, slide.provenance, student), RESEARCH_USE]


def _range_notices(measured: Measurements) -> Iterator[Notice]:
    bed_range = measured.bed_readings.range
    if bed_range:
        text = "The bed is uncertain: {} mm by {} mm, at {}%.".format(*bed_range.words)
        text += " It depends on specks or doubtful epithelium. Mark those as healthy, in situ or a percentage."
        yield Notice("bed-uncertain", text)


def _doubt_notices(measured: Measurements) -> Iterator[Notice]:
    count = sum(place.reason == "doubtful" for place in measured.to_check)
    if not count:
        return
    text = f"The model cannot tell whether the epithelium in {count:,} place{'s' * (count > 1)} is benign or malignant."
    look = "Look at each" if count > 1 else "Look at it"
    if measured.bed and measured.bed.source == "model":
        yield Notice("doubtful-places", f"{text} That is outside the bed, which may be larger. {look}.")
    elif measured.finding == "tumour":
        yield Notice("doubtful-places", f"{text} {look}.")
    else:
        yield Notice("doubtful-places", f"{text} {look} before you call this slide free of tumour.")


def _correction_notices(measured: Measurements) -> Iterator[Notice]:
    roi = measured.roi
    if roi is None or not roi.corrections:
        return
    count = len(roi.corrections)
    text = f"Corrected: the figures follow {count:,} marked area{'s' * (count > 1)} in {roi.file}."
    if measured.uncorrected:
        bed = measured.uncorrected.bed
        percent = bed.mean_cellularity if bed else None
        text += (
            " The model alone found no bed." if percent is None else f" The model alone gave the bed {percent:.0f}%."
        )
    yield Notice("corrected", text)


def _scale_faults(slide: ScoredSlide) -> Iterator[Notice]:
    factor = slide.arrival.mpp_factor
    if factor == 1 or slide.grid.mpp is None:
        return
    stated_mpp = sum(slide.grid.mpp) / 2
    yield Notice(
        "pixel-size-suspect",
        f"The stated pixel size of {stated_mpp:.3g} µm seems wrong, and may be about "
        f"{factor * stated_mpp:.2g} µm: the nuclei look too {'small' if factor > 1 else 'large'}. "
        "Check it, and pass the true size as --mpp with --override-mpp, or as a scan's mpp.",
    )


def _audit_faults(slide: ScoredSlide, measured: Measurements) -> Iterator[Notice]:
    """Only a scan has these, since it cannot read its tiles again."""
    audit = slide.audit
    if audit is None:
        return
    code = "student-flagged" if audit.screen else "precision-flagged"
    remedy = "Score the slide's file, or give the scan a spool folder."
    intervals = (measured.mean_interval, measured.bed_interval, *(measured.class_intervals or {}).values())
    widths = [high - low for low, high in filter(None, intervals)]
    if audit.left_over:
        why = f"The fast answers do not hold on this slide ({'; '.join(audit.faults)})" if audit.faults else _NONE_FOUND
        yield Notice(
            code, f"{why}, and {_tiles(audit.left_over)} could not be scored again by the full model. {remedy}"
        )
    elif max(widths, default=0) > 4 * HALF_WIDTH and not audit.is_stored:
        yield Notice(code, f"The audit ran out of tiles, and holds only to ±{max(widths) / 2:.0f} points. {remedy}")


def _audit_notices(slide: ScoredSlide) -> Iterator[Notice]:
    audit = slide.audit
    precision = slide.provenance.path.precision
    if audit is None:
        if slide.scored and precision in ("int8", "bf16"):
            text = f"This slide's {precision} scores were not compared with the full model's."
            yield Notice(
                "unaudited", f"{text} That takes the audit, and a bundle that also has a more exact precision."
            )
    elif audit.is_all_reference:
        code = "student-distrusted" if audit.screen else "precision-dropped"
        why = (
            f"The fast answers did not hold on this slide ({'; '.join(audit.faults)})" if audit.faults else _NONE_FOUND
        )
        yield Notice(code if audit.faults else "student-found-none", f"{why}, so the full model scored all of it.")
    elif audit.by_student.any():
        yield Notice(
            "student-estimate", f"A small model estimated {_tiles(int(slide.by_student.sum()))}. {_caveat(audit)}"
        )


def _caveat(audit: Audit) -> str:
    if audit.figures.tile_error is None:
        return (
            f"The classes' shares are checked, but it names another class than the full model in "
            f"{audit.disagreements:,} of {audit.figures.tiles:,} sampled tiles. A small focus can be missed."
        )
    return (
        f"The means are checked, but a typical tile is off by {audit.figures.tile_error:.0f} points. "
        "The bed's outline is less exact, and a small focus can be missed."
    )


def _tiles(count: int) -> str:
    return f"{count:,} tile{'s' * (count != 1)}"


def _gap_notice(gap: Gap) -> Notice:
    what, remedy = _GAPS[gap.state]
    code = f"tiles-{gap.state.word.replace('_', '-')}"
    where = some([f"({place})" for place in gap.places], 3)
    text = f"{_tiles(gap.tiles)} of tissue {'is' if gap.tiles == 1 else 'are'} {what}, at {where}."
    return Notice(code, f"{text} {remedy}." if gap.matters else f"{text} That little is left out of the figures.")
