"""What the reader of a result must be told."""

from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.measurements import Roi
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.scoring import ScoredSlide, Screen, Screening

RESEARCH_USE = Notice("research-use", "For research use. Not a medical device.")
DEMONSTRATION = Notice(
    "demonstration", "Demonstration model: its scores show the pipeline at work and say nothing about a patient."
)
MODEL_LIMIT = "model-limit"

_NO_TISSUE = Notice("no-tissue", "No tile was scored. If the slide holds tissue, check that its pixels arrived.")
_GATE_NOTICES = {
    "inconclusive": "The gate is inconclusive for {}: it is not proven to give FP32's answers on real tissue.",
    "ungated": "{} has passed its self-test, but has not been through the gate.",
}


def model_notices(manifest: Manifest, provenance: Provenance, student: Screen | Screening | None) -> list[Notice]:
    """Those that hold for every slide that this model scores."""
    found = [DEMONSTRATION] * ("demonstration" in (manifest.status, student and student.manifest.status))
    found += [Notice(MODEL_LIMIT, limit) for limit in manifest.limits]
    if student and student.record.verdict != "passed":
        reasons = "; ".join(student.record.reasons)
        text = f"The cascade is not proven ({reasons}). Run dbx-calibrate --teacher on real slides."
        found.append(Notice("cascade-unproven", text))
    if manifest.is_student:
        text = "A student ran without its teacher. The gate compares it only with its own FP32."
        found.append(Notice("student-alone", text))
    if provenance.gate in _GATE_NOTICES:
        found.append(Notice(f"gate-{provenance.gate}", _GATE_NOTICES[provenance.gate].format(provenance.path)))
    return found


def slide_notices(slide: ScoredSlide, roi: Roi | None) -> list[Notice]:
    flag = (
        f"FLAGGED: the student disagreed with its teacher too often, after it had scored {slide.by_student.sum():,} "
        "tiles. Score the slide's file again."
    )
    padding = (
        f"{len(slide.padded):,} of the {len(slide.scored):,} scored tiles never got all their pixels, and were "
        "padded with glass. If strips of tissue were lost, the scores are too low."
    )
    return [
        *[Notice("student-flagged", flag)] * slide.flagged,
        *model_notices(slide.manifest, slide.provenance, slide.screening),
        *[Notice("tiles-padded", padding)] * bool(slide.padded),
        *[_NO_TISSUE] * (not slide.scored),
        *(roi.notices if roi else ()),
        RESEARCH_USE,
    ]
