"""The model's scores as an outline has them: only what lies inside, with the corrections in place."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.kinds import BENIGN, DOUBTFUL, TUMOUR, Cells
from dbx_edge.runtime.measurements.areas import are_inside, grid_shares, joined, only_areas, parts_on
from dbx_edge.runtime.measurements.roi import Roi, read_roi
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.scoring import Arrival, OutlineEffects, ScoredSlide, needed_tiles
from dbx_edge.runtime.slides import TileState

_UNSEEN = (TileState.OUTSIDE, TileState.OUTSIDE_TISSUE)


class UnscoredError(InputError):
    """Stored scores lack tiles that are now wanted."""


def roi_for(scores: ScoredSlide, file: Path | str | None) -> Roi | None:
    """The outline under which to measure stored scores again. Raises `UnscoredError` if they do not cover it."""
    roi = None
    if file is not None:
        roi = read_roi(Path(file), scores.slide, scores.grid, scores.arrival.bounds_origin_px, scores.manifest)
    check_scored(scores, roi)
    return roi


def check_scored(scores: ScoredSlide, roi: Roi | None) -> None:
    if reaches_unscored(scores, roi):
        raise UnscoredError(f"Only the tiles inside an earlier outline of {scores.slide} were scored. Score it again.")


def reaches_unscored(scores: ScoredSlide, roi: Roi | None) -> bool:
    """Whether an earlier outline kept the model from tiles that are now wanted."""
    needed = needed_tiles(scores.grid, scores.kinds, roi.shares > 0) if roi else True
    return bool((np.isin(scores.states, _UNSEEN) & needed).any())


def outlined(scores: ScoredSlide, roi: Roi | None) -> ScoredSlide:
    if roi is None:
        return scores
    slide = _inside(scores, roi)
    if not roi.overrides or slide.cellularity is None or slide.grid.mpp is None:
        return slide
    scored = list(slide.scored)
    cells = slide.cells
    tumour, _ = Tissue.of(slide, slide.grid.mpp).corrected_inside(roi.outline_px, roi.shares, roi)
    percents = np.where(roi.overridden[scored] > 0, tumour[scored] / roi.shares[scored], slide.cellularity)
    if cells is not None and slide.kinds.knows_tumour_cells:
        cells = _with_healthy_as_benign(cells, roi)
    answers = replace(slide.answers, cellularity=percents.clip(0, 100).astype(np.float32))
    return replace(slide, answers=answers, cells=cells, outline=replace(slide.outline, uncorrected=slide))


def _with_healthy_as_benign(cells: Cells, roi: Roi) -> Cells:
    if roi.healthy_px.is_empty:
        return cells
    # NumPy's own copy goes field by field, which takes several times as long.
    cells = np.frombuffer(bytearray(cells.data), cells.dtype)
    healthy = np.flatnonzero(are_inside(cells, roi.healthy_px))
    cells["class"][healthy[cells["class"][healthy] == TUMOUR]] = BENIGN
    return cells


def _tumour_outside(scores: ScoredSlide, roi: Roi) -> tuple[int, ...]:
    if not roi.is_bed or scores.cellularity is None or scores.grid.mpp is None:
        return ()
    tissue = Tissue.of(replace(scores, cells=None if scores.cells is None else scores.cells[:0]), scores.grid.mpp)
    answered = [area.geometry for area in roi.corrections if area.label in ("healthy", "0%", "in situ", "Ignore*")]
    answered += [area for area in (roi.separate_px, roi.deposits_px) if area.area]
    seen = grid_shares(shapely.union_all([roi.outline_px, *answered]), scores.grid) if answered else roi.shares
    # What the model is not sure of must not be passed over.
    suspect = tissue.evidence if tissue.doubtful is None else np.maximum(tissue.cellularity, tissue.doubtful)
    return tuple(np.flatnonzero((suspect.ravel() >= tissue.rule.seed) & (seen < 0.5)).tolist())


def _open_doubt(scores: ScoredSlide, roi: Roi) -> Floats | None:
    """Each tile's doubt, for those of its epithelial cells that lie inside the outline and in no marked area."""
    if scores.doubtful is None or scores.cells is None:
        return None
    grid = scores.grid
    scored = list(scores.scored)
    has_doubt = np.zeros(len(grid), bool)
    has_doubt[scored] = scores.doubtful > 0
    if not has_doubt.any():
        return None
    marks_px = [roi.overridden_px, roi.in_situ_px, roi.separate_px, roi.deposits_px]
    marked_px = joined(parts_on(marks_px, has_doubt, grid))
    open_px = only_areas(roi.outline_px.difference(marked_px)) if marked_px.area else roi.outline_px
    open_shares = grid_shares(open_px, grid)
    is_crossed = has_doubt & (open_shares > 0) & (open_shares < 1)
    crossed = np.flatnonzero(is_crossed.take(scores.tiles_of_cells))
    asked = crossed[scores.cells["class"][crossed] <= BENIGN]
    cells = scores.cells[asked]
    tiles = scores.tiles_of_cells[asked]
    counts = np.bincount(tiles, minlength=len(grid))
    np.divide(np.bincount(tiles, are_inside(cells, open_px), len(grid)), counts, out=open_shares, where=counts > 0)
    return np.asarray(scores.doubtful * open_shares[scored], np.float32)


def _losses_inside(scores: ScoredSlide, roi: Roi) -> Arrival:
    """What a scan lost counts only where it touches the outline."""
    arrival = scores.arrival
    grid = scores.grid
    within = roi.shares > 0
    is_at_the_edge = within.reshape(grid.rows, grid.columns).copy()
    is_at_the_edge[1:-1, 1:-1] = False
    return replace(
        arrival,
        padded=tuple(index for index in arrival.padded if within[index]),
        cut_short=tuple(index for index in arrival.cut_short if within[index]),
        blank_band_px=None,
        overhang=arrival.overhang if is_at_the_edge.any() else 0,
    )


def _inside(scores: ScoredSlide, roi: Roi) -> ScoredSlide:
    within = roi.shares > 0
    cells = scores.cells
    is_blank = np.isin(scores.states, (TileState.GLASS, TileState.INK, TileState.OUTSIDE))
    states = np.where(within, scores.states, np.where(is_blank, TileState.OUTSIDE, TileState.OUTSIDE_TISSUE))
    doubtful = _open_doubt(scores, roi)
    answers = scores.answers if doubtful is None else scores.answers.with_measures({DOUBTFUL: doubtful})
    galleries = {
        title: tuple(t for t in tiles if within[t.index]) for title, tiles in scores.pictures.galleries.items()
    }
    is_outside_scored = not (roi.is_bed and reaches_unscored(scores, None))
    is_kept = within[list(scores.scored)]
    whole_doubt = None if scores.doubtful is None else scores.doubtful[is_kept]
    cells_outside = None
    if cells is not None:
        is_inside = are_inside(cells, roi.outline_px)
        cells_outside = cells.compress(~is_inside)
        cells = cells.compress(is_inside) if len(cells_outside) else cells
    return replace(
        scores,
        states=states.astype(np.uint8),
        tissue_shares=scores.tissue_shares * within,
        answers=answers.rows(is_kept),
        cells=cells,
        pictures=replace(scores.pictures, galleries=galleries),
        outline=OutlineEffects(cells_outside, _tumour_outside(scores, roi), is_outside_scored, whole_doubt),
        arrival=_losses_inside(scores, roi),
    )
