"""A slide's pixels and cells for one view of the review page. Only its levels are read, and never its label."""

import numpy as np
from PIL import Image

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.results import encoded
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import Slide

BLOCK_PX = 512
_MOST_SHRINKING = 4.1
_LEVEL_TOLERANCE = 1.02
_MOST_CELLS = 100_000


def affordable_levels(slide: Slide) -> list[int]:
    """The powers of two that a block may be shrunk by. One that the file has no level near would take seconds."""
    powers = range(max(1, (max(slide.size_px) // BLOCK_PX).bit_length() + 1))
    return [
        power for power in powers if 2**power / slide.downsamples[_source_level(slide, 2**power)] <= _MOST_SHRINKING
    ]


def block(slide: Slide, power: int, column: int, row: int) -> bytes:
    """A JPEG, with one more row and column, which overlap its neighbours."""
    if power not in affordable_levels(slide):
        raise InputError("This slide is not shown at that size.")
    left, top = (at * BLOCK_PX << power for at in (column, row))
    if not (0 <= left < slide.size_px[0] and 0 <= top < slide.size_px[1]):
        raise InputError("That place lies outside the slide.")
    return _picture(slide, (left, top), ((BLOCK_PX + 1) << power,) * 2, (BLOCK_PX + 1,) * 2)


def tile(slide: Slide, scores: ScoredSlide, index: int) -> bytes:
    if not 0 <= index < len(scores.grid):
        raise InputError("There is no such tile.")
    side = min(scores.grid.tile_px[0], BLOCK_PX)
    return _picture(slide, scores.grid.box(index)[:2], scores.grid.tile_px, (side, side))


def cell_places(slide: ScoredSlide, left: int, top: int, right: int, bottom: int) -> dict[str, list[float]]:
    """For each class, x and y in µm, in turn, of each cell in a box of level-0 pixels."""
    if slide.cells is None or slide.grid.mpp is None:
        return {}
    parts = (
        cells[(cells["y"] >= top) & (cells["y"] < bottom)]
        for cells in (slide.cells, slide.outline.cells_outside)
        if cells is not None
    )
    band = np.concatenate(list(parts))
    cells = band[(band["x"] >= left) & (band["x"] < right)]
    if len(cells) > _MOST_CELLS:
        raise InputError(f"That box holds over {_MOST_CELLS:,} cells. Ask for a smaller one.")
    points = np.column_stack([cells["x"], cells["y"]]) * slide.grid.mpp
    return {
        name: points[cells["class"] == at].round(1).ravel().tolist() for at, name in enumerate(slide.kinds.cell_classes)
    }


def _source_level(slide: Slide, factor: float) -> int:
    return max((level for level, own in enumerate(slide.downsamples) if own <= factor * _LEVEL_TOLERANCE), default=0)


def _picture(slide: Slide, origin_px: tuple[int, int], span_px: tuple[int, int], size: tuple[int, int]) -> bytes:
    level = _source_level(slide, span_px[0] / size[0])
    width, height = (round(side / slide.downsamples[level]) for side in span_px)
    return encoded(
        Image.fromarray(slide.read(origin_px, level, (width, height))).resize(size, Image.Resampling.BOX), 88
    )
