"""Whether a slide's nuclei lie as they should at its stated pixel size.

A wrong size scales every distance between nuclei. Tissue varies almost as much, so the spacing counts only where the
tissue does not explain it, and where the model is unsure of the nuclei, as it is when they have the wrong size.
The limits were set on the built-in model's cells, to spare sound slides. So many wrong sizes pass.
"""

from dataclasses import dataclass

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices
from dbx_edge.runtime.kinds import BENIGN, LYMPHOCYTE, Cells
from dbx_edge.runtime.scoring import ScoredSlide

_FEWEST_CELLS = 800
_SAMPLED_CELLS = 5000
_SQUARE_UM = 128.0
"""A nucleus's neighbour is looked for in its own square of this side."""
_MOST_IN_A_SQUARE = 1000
"""More than fit into a lymph node's."""

_MUCH_EPITHELIUM = 0.45
_SOME_EPITHELIUM = 0.2
"""As shares of the nuclei."""

_CLOSEST_UM = 6.6
_CLOSEST_EPITHELIAL_UM = 7.0
_LYMPHOID_SHARE = 0.5
_SURE_LYMPHOCYTE = 0.78

_WIDEST_UM = 12.2
_VERY_UNSURE = 0.64
_UNSURE = 0.675
_SPLIT_UM = 7.0
"""Among sparse cells, two that are closer are mostly one large nucleus, found twice."""
_SPLIT_SHARE = 0.07
_FEWEST_TO_SEE_SPLITS = 1500


@dataclass(frozen=True)
class ScaleMismatch:
    stated_mpp: float
    likely_mpp: float
    spacing_um: float
    """The median distance from a nucleus to the nearest, at the stated size."""


def scale_mismatch(slide: ScoredSlide) -> ScaleMismatch | None:
    """None unless the true pixel size seems to be half or twice the stated one. Cells outside an outline count too."""
    mpp = slide.grid.mpp
    if slide.arrival.is_mpp_confirmed or not slide.kinds.knows_tumour_cells:
        return None
    parts = [part for part in (slide.cells, slide.outline.cells_outside) if part is not None]
    if mpp is None or sum(map(len, parts)) < _FEWEST_CELLS:
        return None
    cells, squares = _sample(parts, slide.grid.slide_px, mpp)
    in_squares = np.split(cells, np.flatnonzero(np.diff(squares)) + 1)
    nearest_um = np.concatenate([_nearest_um(own, mpp) for own in in_squares])
    spacing_um = float(np.median(nearest_um))
    stated_mpp = sum(mpp) / 2
    if _is_too_crowded(cells, spacing_um):
        return ScaleMismatch(stated_mpp, 2 * stated_mpp, spacing_um)
    if _WIDEST_UM < spacing_um < np.inf and _seem_enlarged(cells, nearest_um):
        return ScaleMismatch(stated_mpp, stated_mpp / 2, spacing_um)
    return None


def _is_too_crowded(cells: Cells, spacing_um: float) -> bool:
    """Lymphoid tissue is crowded by nature. Lymphocytes vary little in size, so sure ones vouch for the scale."""
    lymphocytes = cells[cells["class"] == LYMPHOCYTE]
    if not 0 < len(lymphocytes) < _LYMPHOID_SHARE * len(cells) or lymphocytes["score"].mean() > _SURE_LYMPHOCYTE:
        return False
    return spacing_um < (_CLOSEST_EPITHELIAL_UM if _epithelial_share(cells) >= _MUCH_EPITHELIUM else _CLOSEST_UM)


def _seem_enlarged(cells: Cells, nearest_um: Floats) -> bool:
    """Stroma, fat and a carcinoma of large cells are sparse by nature, so sparse nuclei must also puzzle the model."""
    epithelial_share = _epithelial_share(cells)
    score = float(cells["score"].mean())
    if score < _VERY_UNSURE:
        return epithelial_share >= _SOME_EPITHELIUM
    are_split = len(cells) >= _FEWEST_TO_SEE_SPLITS and float(np.mean(nearest_um < _SPLIT_UM)) > _SPLIT_SHARE
    return are_split and score < _UNSURE and epithelial_share >= _MUCH_EPITHELIUM


def _epithelial_share(cells: Cells) -> float:
    return float(np.mean(cells["class"] <= BENIGN))


def _sample(parts: list[Cells], slide_px: tuple[int, int], mpp: tuple[float, float]) -> tuple[Cells, Indices]:
    """The cells of evenly spread squares, and the square of each, rising. How they were parted makes no difference."""
    across, down = (np.float32(own / _SQUARE_UM) for own in mpp)
    columns = int(slide_px[0] * across) + 1
    squares = [(part["y"] * down).astype(np.int32) * columns + (part["x"] * across).astype(np.int32) for part in parts]
    counts = np.bincount(np.concatenate(squares))
    is_chosen = np.zeros(len(counts), bool)
    is_chosen[np.flatnonzero(counts)[:: max(1, counts.sum() // _SAMPLED_CELLS)]] = True
    rows = [np.flatnonzero(is_chosen.take(own)) for own in squares]
    cells = np.concatenate([part[own] for part, own in zip(parts, rows, strict=True)])
    chosen = np.concatenate([part[own] for part, own in zip(squares, rows, strict=True)])
    order = np.lexsort((cells["x"], cells["y"], chosen))
    return cells[order], chosen[order]


def _nearest_um(cells: Cells, mpp: tuple[float, float]) -> Floats:
    """From each cell to the nearest other one, which is infinite for a lone cell."""
    x = cells["x"][:_MOST_IN_A_SQUARE] * np.float32(mpp[0])
    y = cells["y"][:_MOST_IN_A_SQUARE] * np.float32(mpp[1])
    squared = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    np.fill_diagonal(squared, np.inf)
    return np.asarray(np.sqrt(squared.min(axis=1)))
