"""Chooses the sharpest of a scan's focal planes."""

import contextlib
import itertools
from collections.abc import Iterable

import numpy as np

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.slides.readers.levels import Box, TiledLevel
from dbx_edge.runtime.slides.resizing import averaged
from dbx_edge.runtime.slides.sharpness import fine_detail

PLACES = 6
_PLACE_PX = 256
_SEARCHED_TILES = 64
_VIEW_PX = 8
_LEAST_CONTRAST = 5
"""In grey levels. A plane with less shows too little to be compared."""
_LEAST_CORRELATION = 0.6
"""Real tissue keeps over 0.8 under a blur of 6 µm. Two fields seldom reach this by chance."""


def sharpest(planes: Iterable[TiledLevel], places: list[Box]) -> int:
    """`planes` has the finest level of each. They are closed one by one, so that only one holds pixels."""
    details = []
    outlines = []
    for level in planes:
        with contextlib.closing(level):
            samples = list(level.samples(places))
            details.append(sum(map(fine_detail, samples)))
            outlines.append(_outline(samples))
    best = details.index(max(details))
    if any(_are_unrelated(own, outlines[best]) for own in outlines):
        raise SlideError(f"The focal planes of {level.name} show different tissue. Save each as a file of its own.")
    return best


def _outline(samples: list[Pixels]) -> Floats:
    """So coarse that focus does not change it."""
    return np.array([averaged(pixels, _VIEW_PX)[..., 1] for pixels in samples], np.float32).ravel()


def _are_unrelated(one: Floats, other: Floats) -> bool:
    can_be_compared = one.size == other.size > 0 and min(one.std(), other.std()) >= _LEAST_CONTRAST
    return bool(can_be_compared and np.corrcoef(one, other)[0, 1] < _LEAST_CORRELATION)


def stained_places(coarse: TiledLevel, full_px: tuple[int, int]) -> list[Box]:
    """Where a coarse level is darkest, in level-0 pixels. Black is no stain: writers fill gaps with it."""
    scale = np.divide(full_px, coarse.size_px)
    spots = []
    for index in itertools.islice(coarse.drawn_tiles(), _SEARCHED_TILES):
        box = coarse.tiles.box(index)
        for pixels in coarse.samples([box]):
            view = averaged(pixels, _VIEW_PX)
            for row, column in np.argwhere(view.max(axis=2) > 64):
                x, y = (box[:2] + np.array([column, row]) / _VIEW_PX * box[2:]) * scale
                spots.append((int(view[row, column, 1]), int(x), int(y)))
    return [(x, y, _PLACE_PX, _PLACE_PX) for _, x, y in sorted(spots)[:PLACES]]
