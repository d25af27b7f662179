"""Once a slide has all its first answers: grows the sample until it decides, and has the reference take over if due."""

import time
from contextlib import closing

import numpy as np

from dbx_edge.runtime.arrays import Indices, Mask
from dbx_edge.runtime.bundle import GateFigures
from dbx_edge.runtime.scoring.agreement import finite
from dbx_edge.runtime.scoring.audit.ledger import Ledger
from dbx_edge.runtime.scoring.audit.record import Audit, AuditedSlide, SlideWeights
from dbx_edge.runtime.scoring.audit.refit import is_no_better_than_guessing, refit_student
from dbx_edge.runtime.scoring.audit.sampling import DECIDING_TILES, SampledErrors, Stratum, Values
from dbx_edge.runtime.scoring.student import Student


def conclude_audit(ledger: Ledger, slide: AuditedSlide, scored: Mask) -> Audit | None:
    """None if the slide has no tissue."""
    if not scored.any():
        return None
    started = time.perf_counter()
    ledger.is_estimated &= scored
    ledger.is_known &= scored
    weights = None if ledger.faults else _grow_sample(ledger, slide)
    figures = _figures(ledger, scored)
    is_clearing = weights is not None and not weights.has_tumour and bool(_by_student(ledger).any())
    takes_over = bool(ledger.faults) or is_clearing
    left_over = _take_over(ledger, slide) if takes_over else 0
    in_bed = weights.in_bed if weights and not takes_over else None
    student = ledger.models.student
    return Audit(
        reference=ledger.models.reference.provenance.path,
        figures=figures,
        disagreements=round(figures.tiles * (1 - (figures.agreement or 0))),
        cellularity_errors=_cellularity_errors(ledger, in_bed),
        class_errors=_class_errors(ledger),
        screen=Student(student.manifest, student.path) if student else None,
        by_student=_by_student(ledger),
        faults=tuple(ledger.faults),
        is_clearing=is_clearing,
        left_over=left_over,
        seconds=ledger.seconds + time.perf_counter() - started,
    )


def _grow_sample(ledger: Ledger, slide: AuditedSlide) -> SlideWeights | None:
    """Until each interval is narrow enough. None if it shows a fault instead."""
    _grow_to(ledger, slide, ledger.first_sample_size(int(ledger.is_estimated.sum())))
    weights = None
    while True:
        if ledger.broken_limits():
            _grow_to(ledger, slide, DECIDING_TILES)
            ledger.faults = ledger.broken_limits()
        if ledger.faults:
            return None
        if ledger.models.student:
            refit_student(ledger, slide)
        if ledger.models.student or weights is None:
            weights = slide.weights()
        if not _grow(ledger, slide, _wanted(ledger, weights)):
            break
    if _class_errors(ledger) and _by_student(ledger).any() and is_no_better_than_guessing(ledger):
        ledger.faults = ["the student is right less often than one that always names the commonest class"]
        return None
    return weights


def _wanted(ledger: Ledger, weights: SlideWeights) -> Indices:
    errors = _cellularity_errors(ledger, weights.in_bed)
    if errors:
        return errors.wanted([weights.in_slide] if weights.in_bed is None else [weights.in_bed, weights.in_slide])
    # Each class wants the first so many of the same tiles.
    return max(
        (own.wanted([weights.in_slide]) for own in _class_errors(ledger)), key=len, default=np.empty(0, np.int64)
    )


def _grow_to(ledger: Ledger, slide: AuditedSlide, size: int) -> None:
    (whole,) = _strata(ledger, None)
    _grow(ledger, slide, whole.unknown[: max(0, size - len(whole.sample))])


def _grow(ledger: Ledger, slide: AuditedSlide, indices: Indices) -> bool:
    """Whether any of these tiles could be had."""
    before = int(ledger.is_known.sum())
    with closing(slide.tiles(sorted(indices.tolist()))) as tiles:
        ledger.check(tiles)
    return int(ledger.is_known.sum()) > before


def _take_over(ledger: Ledger, slide: AuditedSlide) -> int:
    """Returns how many tiles keep an answer that is not the reference's."""
    # A student's checked tiles have the reference's answer already.
    doubted = np.flatnonzero(_by_student(ledger) if ledger.models.student else ledger.is_estimated)
    with closing(slide.tiles(doubted.tolist())) as tiles:
        slide.rescore(tiles, ledger.score_exactly)
    return int(np.count_nonzero(ledger.is_estimated[doubted]))


def _figures(ledger: Ledger, scored: Mask) -> GateFigures:
    """With a tile's mean error, which every result reports whether or not it is held to a limit."""
    has_sample = ledger.is_checked.any()
    tiles = ledger.is_checked if has_sample else scored
    figures = ledger.figures(tiles)
    differences = _cellularity_differences(ledger)
    tile_error = None if differences is None else finite(float(np.abs(differences[tiles]).mean()))
    return figures.model_copy(update={"tiles": figures.tiles if has_sample else 0, "tile_error": tile_error})


def _cellularity_errors(ledger: Ledger, in_bed: Values | None) -> SampledErrors | None:
    differences = _cellularity_differences(ledger)
    return None if differences is None else _sampled(ledger, differences, in_bed)


def _cellularity_differences(ledger: Ledger) -> Values | None:
    exact = ledger.exact.all.cellularity
    estimates = ledger.estimates.all.cellularity
    return None if exact is None or estimates is None else exact.astype(np.float64) - estimates


def _class_errors(ledger: Ledger) -> list[SampledErrors]:
    manifest = ledger.models.manifest
    if ledger.models.student is None or manifest.has_cellularity:
        return []
    exact = ledger.exact.all.probabilities.argmax(axis=1)
    estimated = ledger.estimates.all.probabilities.argmax(axis=1)
    return [
        _sampled(ledger, 100.0 * (exact == own) - 100.0 * (estimated == own), None)
        for own in range(len(manifest.classes))
    ]


def _sampled(ledger: Ledger, differences: Values, in_bed: Values | None) -> SampledErrors:
    errors = differences * ledger.is_checked
    remaining = np.zeros_like(errors) if ledger.models.student else errors
    return SampledErrors(_strata(ledger, in_bed), errors, remaining, ledger.worst_error)


def _strata(ledger: Ledger, in_bed: Values | None) -> list[Stratum]:
    estimated = ledger.is_estimated
    parts = [estimated] if in_bed is None else [estimated & (in_bed > 0), estimated & (in_bed == 0)]
    return [Stratum.of(np.flatnonzero(part), ledger.keys, ledger.is_known) for part in parts]


def _by_student(ledger: Ledger) -> Mask:
    return np.asarray(ledger.is_estimated & ~ledger.is_known & (ledger.models.student is not None))
