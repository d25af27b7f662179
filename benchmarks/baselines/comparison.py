"""Compares our answers with an imported model's baseline, by the gate's figures. None of this is timed."""

from pathlib import Path

import numpy as np

from dbx_edge.benchmarks.baselines.plain_loop import Way
from dbx_edge.benchmarks.baselines.regions import Regions
from dbx_edge.benchmarks.contenders.slide import Scores
from dbx_edge.benchmarks.reports.agreement import BaselineAgreement
from dbx_edge.benchmarks.timing.isolation import Isolated
from dbx_edge.calibration.gating.gate import describe_answers
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime.bundle import Bundle, Manifest
from dbx_edge.runtime.kinds import Answers, Kinds
from dbx_edge.runtime.scoring import agreement
from dbx_edge.runtime.slides import TileCutter

_PHANTOM_TILES = 32
_SLIDE_TILES = 400


def compare_on_phantoms(bundle: Bundle, model: Isolated, baseline: Isolated, way: Way) -> BaselineAgreement:
    tiles, _ = phantom_tiles(_PHANTOM_TILES, bundle.manifest.tiling, 2)
    return _compared(
        bundle.manifest, model.call("answers", tiles), baseline.call("answers", way, tiles), way, "phantom"
    )


def compare_on_slide(
    bundle: Bundle, model: Isolated, baseline: Isolated, way: Way, result: Scores, slide: Path, mpp: float | None
) -> BaselineAgreement | None:
    """Each reads its own pixels, for a seeded sample of the tiles. None if no tile lies wholly on the slide."""
    tiling = bundle.manifest.tiling
    whole = np.flatnonzero(Regions(slide, result.grid, result.scored, tiling).on_slide)
    rows = sorted(np.random.default_rng(0).permutation(whole)[:_SLIDE_TILES].tolist())
    if not rows:
        return None
    with TileCutter(slide, tiling, mpp) as cutter:
        fast = model.call("answers", np.stack([cutter.read(result.scored[row]) for row in rows]))
    return _compared(bundle.manifest, fast, baseline.call("answers_on_slide", way, rows), way, "slide")


def _compared(manifest: Manifest, fast: Answers, exact: Answers, way: Way, data: str) -> BaselineAgreement:
    figures = agreement.compare(fast, exact, Kinds(manifest))
    return BaselineAgreement(baseline=way.name, data=data, figures=figures, lines=describe_answers(figures, manifest))
