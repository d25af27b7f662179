"""The colours that every output shares."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.kinds import CELL_COLOURS, UNSCORED
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import TileState

# Lightness falls steadily along the ramp, so it reads in grey and with any colour blindness.
RAMP = np.array([(250, 235, 110), (120, 200, 110), (35, 145, 145), (50, 80, 145), (55, 10, 85)])
FOCUS_COLOUR = (213, 94, 0)
"""Of a separate focus or a speck."""

LEFT_OUT = {
    TileState.BLURRED: ("Out of focus", (255, 140, 0)),
    TileState.OTHER_STAIN: ("Another stain", (150, 90, 40)),
    TileState.UNREADABLE: ("Unreadable", (230, 30, 30)),
    TileState.UNSCANNED: ("Never scanned", (255, 120, 200)),
    TileState.INK: ("Pen, fold or calcium", (70, 70, 70)),
}
"""The name and colour of each state in which tissue may be hidden. The ramp has none of these colours."""

_DISTINCT = (
    *((0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167)),
    *((86, 180, 233), (213, 94, 0), (240, 228, 66), (60, 60, 60)),
)
"""Okabe and Ito's, which differ with any colour blindness."""


def area_colour(label: str | None) -> tuple[int, int, int]:
    """Of an area that a pathologist has drawn."""
    known = {"Tumour bed": (0, 0, 0), "Ignore*": (110, 110, 110), "in situ": (150, 60, 220), "healthy": (0, 150, 60)}
    known |= {"separate tumour": (150, 90, 0), "deposit": (200, 0, 60)}
    return known.get(label or "", (0, 90, 220))


def ramp(shares: ArrayLike) -> Pixels:
    """The colour of each value from 0 to 1."""
    stops = np.linspace(0, 1, len(RAMP))
    return np.stack([np.interp(np.asarray(shares), stops, channel) for channel in RAMP.T], axis=-1).astype(np.uint8)


def class_colours(slide: ScoredSlide) -> Pixels:
    percents = [tile_class.cellularity for tile_class in slide.manifest.classes]
    spread = np.linspace(0, 1, len(percents), dtype=np.float32)
    return ramp(spread if None in percents else np.array(percents, np.float32) / 100)


def label_colours(classes: Sequence[str]) -> Pixels:
    """RGBA for each of a map's 256 labels. What was not scored is clear white."""
    colours = np.full((UNSCORED + 1, 4), 255, np.uint8)
    turns, positions = np.divmod(np.arange(len(classes)), len(_DISTINCT))
    # Each further round of the same colours is paler.
    colours[: len(classes), :3] = 255 - (255 - np.array(_DISTINCT)[positions]) * 0.6 ** (turns[:, None] % 4)
    colours[UNSCORED, 3] = 0
    return colours


def cell_colours(classes: Sequence[str]) -> dict[str, tuple[int, int, int]]:
    return dict(zip(classes, itertools.cycle((*CELL_COLOURS, (255, 235, 0), *_DISTINCT))))


def heat(slide: ScoredSlide, beneath: ScoredSlide | None = None) -> Pixels:
    """RGBA over the whole grid, with a pixel for each tile, or at the overview's size if a map gives the classes.

    It shows `beneath` where `slide` has no score, and is clear where neither has.
    """
    grid = slide.grid
    colours = np.zeros((len(grid), 4), np.uint8)
    for layer in filter(None, (beneath, slide)):
        colours[list(layer.scored)] = np.pad(tile_colours(layer), ((0, 0), (0, 1)), constant_values=255)
    by_tile = colours.reshape(grid.rows, grid.columns, 4)
    if not slide.kinds.gives_shares:
        return by_tile
    labels = slide.pictures.maps[slide.kinds.maps[0].name]
    is_the_models = colours[:, 3] > 0
    if slide.uncorrected:
        is_the_models[list(slide.scored)] = slide.cellularity == slide.uncorrected.cellularity
    cell_px = len(labels) // grid.rows
    picture = by_tile.repeat(cell_px, axis=0).repeat(cell_px, axis=1)
    shown = is_the_models.reshape(grid.rows, grid.columns).repeat(cell_px, axis=0).repeat(cell_px, axis=1)
    picture[shown, :3] = class_colours(slide)[labels[shown]]
    return picture


def tile_colours(slide: ScoredSlide) -> Pixels:
    """Each scored tile's: that of a mark, such as doubt, or by its cellularity, or else by its class."""
    shading = slide.kinds.shading(slide.answers)
    if shading:
        colours = ramp(shading.shares)
    elif slide.cellularity is None:
        colours = np.asarray(class_colours(slide)[slide.probabilities.argmax(axis=1)])
    else:
        colours = ramp(slide.cellularity / 100)
    for mark in slide.kinds.marks(slide.answers):
        colours[mark.tiles] = mark.colour
    return colours
