"""What one tile shows of a blank, which is pure black or white: where it lies, and what is at its edges."""

import itertools
import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Mask, Pixels, Tiles
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.network import SIDE_PX

RAGGED, PLAIN, STAINED, BLANK = range(4)
"""What a line of a view shows. A plain or stained one has little that is blank, so beside a blank it is an edge."""
CUTS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 2]], np.uint8)
"""By a band's two edges, how many of them cut tissue. None does if either is ragged."""
Codes = NDArray[np.uint8]

_BLACK = 16
_WHITE = 252
_NEARLY_WHITE = 248
_PALEST_STAIN = 210
_LEAST_TINT = 12
_BAND = re.compile(bytes([BLANK]) + b"{2,}")
_BLEED = 2
"""In lines. JPEG mixes the two sides of an edge."""
_SAMPLED = slice(3, None, 19)
_MOST_EDGES = 3
_SHORTEST_PATCH = 16
"""In pixels of the view, along its longer side."""


class Shade(IntEnum):
    """Of a tile's blank, or else of the tile."""

    UNSEEN = 0
    DARK = 1
    LIGHT = 2
    """As glass is, unless it saturates the camera."""
    NEARLY_WHITE = 3
    BLACK = 4
    WHITE = 5


class Crossing(NamedTuple):
    """What lies on the way through a tile, down or across it."""

    first: int = RAGGED
    """The first line beyond any blank at the near side. `BLANK` if there is none."""
    last: int = RAGGED
    starts_blank: int = False
    ends_blank: int = False
    cuts: int = 0
    """How many of its two edges cut tissue, if a band lies within the tile."""


class Patch(NamedTuple):
    """A blank rectangle in a tile's view, and the line beyond each side. That is `BLANK` at the tile's rim."""

    width: int = 0
    height: int = 0
    top: int = RAGGED
    right: int = RAGGED
    bottom: int = RAGGED
    left: int = RAGGED


_NO_PATCH = Patch()


class Crossings(NamedTuple):
    down: Crossing
    across: Crossing
    shade: Shade
    patch: Patch = _NO_PATCH
    is_square: bool = False
    """Whether a black blank's edges follow rows and columns, as those of a camera's fields do."""

    @property
    def is_all_blank(self) -> bool:
        return self.down == self.across == _THROUGH


UNKNOWN = Crossings(Crossing(), Crossing(), Shade.UNSEEN)
_THROUGH = Crossing(BLANK, BLANK, True, True)
_WHOLE_VIEW = Patch(SIDE_PX, SIDE_PX, BLANK, BLANK, BLANK, BLANK)
_ALL_BLACK = Crossings(_THROUGH, _THROUGH, Shade.BLACK, _WHOLE_VIEW)
_ALL_WHITE = Crossings(_THROUGH, _THROUGH, Shade.WHITE, _WHOLE_VIEW)
_WITHOUT_BLANK = {ends: Crossing(*ends) for ends in itertools.product(range(BLANK), repeat=2)}


def crossings_of(grid: TileGrid, indices: Sequence[int], views: Tiles) -> list[Crossings]:
    """For tiles that have been shrunk to `SIDE_PX`. Few have a blank, and only those are looked at in full."""
    turned = views.swapaxes(1, 2)
    samples = np.stack([views[:, :, _SAMPLED, 1].swapaxes(1, 2), views[:, _SAMPLED, :, 1]], axis=1)
    extremes = _count((samples < _BLACK) | (samples >= _WHITE))
    may_have_blank = extremes.max(axis=(1, 2)) >= _SHORTEST_PATCH
    rims = np.stack([views[:, _BLEED], views[:, -1 - _BLEED], turned[:, _BLEED], turned[:, -1 - _BLEED]], axis=1)
    shades = _shades(samples.reshape(len(views), -1))
    edges = _lines(*_blank_and_stained(rims))
    edges[edges == BLANK] = RAGGED
    found = []
    for number, (top, bottom, left, right) in enumerate(edges.tolist()):
        crossings = Crossings(_WITHOUT_BLANK[top, bottom], _WITHOUT_BLANK[left, right], shades[number])
        if may_have_blank[number]:
            crossings = _with_blank(views[number], grid.coverage(indices[number]), crossings)
        found.append(crossings)
    return found


def crossings_of_glass(even: Pixels) -> Crossings:
    """From a coarse view of a tile that is light and has hardly any contrast."""
    if even.min() >= _WHITE:
        return _ALL_WHITE
    green = even[..., 1]
    line = PLAIN if green.max() < _WHITE else RAGGED
    return Crossings(_WITHOUT_BLANK[line, line], _WITHOUT_BLANK[line, line], _shades(green.reshape(1, -1))[0])


def is_black(pixels: Pixels) -> Mask:
    return np.asarray((pixels[..., 0] | pixels[..., 1] | pixels[..., 2]) < _BLACK)


def _shades(greens: Pixels) -> list[Shade]:
    """For a row of samples from each tile."""
    count = greens.shape[1]
    nearly_white = (greens >= _NEARLY_WHITE).sum(axis=1, dtype=np.uint32).tolist()
    light = (greens >= _PALEST_STAIN).sum(axis=1, dtype=np.uint32).tolist()
    return [
        Shade.NEARLY_WHITE if 4 * whitest >= count else Shade.LIGHT if 2 * lightest >= count else Shade.DARK
        for whitest, lightest in zip(nearly_white, light, strict=True)
    ]


def _with_blank(view: Pixels, coverage: tuple[float, float], by_rims: Crossings) -> Crossings:
    if view.min() >= _WHITE:
        return _ALL_WHITE
    if view.max() < _BLACK:
        return _ALL_BLACK
    is_blank, is_stained = _blank_and_stained(view)
    # Beyond the slide's edge lies a mirror image, in which padding would have tissue on both sides.
    width, height = (max(1, int(share * SIDE_PX)) for share in coverage)
    down = _crossing(_lines(is_blank, is_stained)[:height].tobytes())
    across = _crossing(_lines(is_blank.T, is_stained.T)[:width].tobytes())
    patch = _patch(is_blank[:height, :width], is_stained[:height, :width])
    black = is_blank & (view[..., 1] < _BLACK)
    if np.count_nonzero(black) >= SIDE_PX:
        return Crossings(down, across, Shade.BLACK, patch, _is_square(black[:height, :width]))
    has_white = patch.width or any(down[2:]) or any(across[2:])
    return Crossings(down, across, Shade.WHITE, patch) if has_white else by_rims


def _is_square(marks: Mask) -> bool:
    """Whether most of the outline lies in a few rows and columns."""
    steps = [np.sort(np.count_nonzero(own[1:] != own[:-1], axis=1)) for own in (marks, marks.T)]
    return bool(sum(own[-_MOST_EDGES:].sum() for own in steps) >= 3 / 4 * sum(own.sum() for own in steps))


def _blank_and_stained(pixels: Pixels) -> tuple[Mask, Mask]:
    red, green, blue = np.ascontiguousarray(np.moveaxis(pixels, -1, 0))
    is_blank = ((red | green | blue) < _BLACK) | ((red & green & blue) >= _WHITE)
    is_stained = (green < _PALEST_STAIN) & (np.maximum(red, blue) > green + np.uint8(_LEAST_TINT))
    return is_blank, is_stained


def _count(marks: Mask) -> Codes:
    return np.asarray(marks.view(np.uint8).sum(axis=-1, dtype=np.uint8))


def _lines(is_blank: Mask, is_stained: Mask) -> Codes:
    """For lines of pixels [...,SIDE_PX]."""
    blank = _count(is_blank)
    edges = (blank <= SIDE_PX // 4) * np.where(_count(is_stained) >= SIDE_PX // 3, STAINED, PLAIN)
    return np.where(blank == SIDE_PX, BLANK, edges).astype(np.uint8)


def _patch(is_blank: Mask, is_stained: Mask) -> Patch:
    """It is grown from the fullest row's longest run. A fat cell or a lumen has a ragged side, and gives none."""
    row = int(_count(is_blank).argmax())
    columns = _longest_run(is_blank[row])
    if columns.stop - columns.start <= 2 * _BLEED:
        return _NO_PATCH
    # A gap in the tissue may have lengthened that run.
    rows = _longest_run(4 * _count(is_blank[:, columns]).astype(int) >= 3 * (columns.stop - columns.start))
    columns = _longest_run(np.asarray(is_blank[rows.start + 1 : rows.stop - 1].all(axis=0)))
    width = columns.stop - columns.start
    height = rows.stop - rows.start
    if min(width, height) <= 2 * _BLEED or max(width, height) < _SHORTEST_PATCH:
        return _NO_PATCH
    sides = []
    for blank, stained, span in (
        (is_blank[:, columns], is_stained[:, columns], rows),
        (is_blank[rows].T, is_stained[rows].T, columns),
    ):
        for last, step in ((span.start, -1), (span.stop - 1, 1)):
            sides.append(_side(blank, stained, last, step))
            if sides[-1] == RAGGED:
                return _NO_PATCH
    top, bottom, left, right = sides
    return Patch(width, height, top, right, bottom, left)


def _longest_run(marks: Mask) -> slice:
    line = marks.tobytes()
    run = max(line.split(b"\0"), key=len)
    start = line.find(run)
    return slice(start, start + len(run))


def _side(is_blank: Mask, is_stained: Mask, last: int, step: int) -> int:
    """What lies beyond a patch's `last` row."""
    beyond = last + step * (1 + _BLEED)
    if not 0 <= beyond < len(is_blank):
        return BLANK
    length = is_blank.shape[1]
    if 4 * np.count_nonzero(is_blank[beyond - step]) > length:
        return RAGGED
    return STAINED if 3 * np.count_nonzero(is_stained[beyond]) >= length else PLAIN


def _crossing(lines: bytes) -> Crossing:
    def edge(number: int) -> int:
        line = lines[min(max(number, 0), len(lines) - 1)]
        return RAGGED if line == BLANK else line

    crossing = Crossing(edge(_BLEED), edge(len(lines) - 1 - _BLEED))
    for band in _BAND.finditer(lines):
        before = band.start() - 1 - _BLEED
        after = band.end() + _BLEED
        if before < 0 and after >= len(lines):
            return _THROUGH
        if before < 0:
            crossing = crossing._replace(first=edge(after), starts_blank=True)
        elif after >= len(lines):
            crossing = crossing._replace(last=edge(before), ends_blank=True)
        else:
            crossing = crossing._replace(cuts=max(crossing.cuts, int(CUTS[edge(before), edge(after)])))
    return crossing
