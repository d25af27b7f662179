"""Whether a tile is in focus.

Blur takes away fine detail and leaves coarser detail, so their ratio falls. It hardly depends on how much detail there
is, which is why fat and loose stroma pass. Each direction is judged alone, since a moving stage smears along one.
A sharp part hides a blurred one from that ratio, so each row and column of a tile's blocks is judged too, as a lane.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Mask, Pixels, Tiles
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides.grid import TileGrid, beside
from dbx_edge.runtime.slides.network import BLOCKS
from dbx_edge.runtime.slides.resizing import averaged

VIEW_UM = 2.0
"""The side of a pixel of the finest view."""

_BANDS = ((0.05, 0.12), (0.12, 0.2), (0.2, 0.28), (0.28, 0.38))
"""In cycles a pixel of the view. Anything finer is mostly the camera's noise."""

_LEAST_RATIOS = ((3, 1, 0.018), (2, 0, 0.0058), (1, 0, 0.016))
"""Two bands, and the least ratio of their powers. After a wide blur the fine bands hold only noise."""

_LEAST_LANE_RATIOS = ((3, 1, 0.013), (2, 0, 0.0035))
"""Lower than a whole tile's, since a lane is a smaller sample."""
_FEWEST_LANES = 2
_LINES = slice(1, None, 3)
"""Neighbouring lines are much alike, so these serve."""
_FULL_LANE = 6
"""Blocks of tissue. With fewer, one outline rules a lane's spectrum."""
_LEAST_COARSE = 400
"""The power of a lane's coarsest band. Mucin and secretions have less, and nothing that could be sharp."""
_MOST_FINE = 40
"""Of its finest. With more it is sharp, and only meets something soft and dark, such as a bubble's rim."""
_SHARP_ACROSS = 6
"""The power of the fourth differences over that of the first. Blurred lanes have about 1."""
_SMALLEST_LANE_VIEW_PX = 48

_DIRECTIONS = 8
_SMALLEST_VIEW_PX = 12
_WHOLE_VIEW_PX = 64


class Blur(NamedTuple):
    """For each tile."""

    is_whole: Mask
    is_in_lanes: Mask
    soft_sides: NDArray[np.uint8]
    """A bit for each of `SIDES` whose outermost lane is blurred."""


def view_side(tiling: Tiling, grid: TileGrid) -> int:
    """The view is no finer than what the slide holds, or than what the model can see."""
    if grid.mpp is None:
        return min(_WHOLE_VIEW_PX, tiling.input_px // 3, min(grid.tile_px) // 4)
    return round(tiling.size_um / max(VIEW_UM, 2 * max(grid.mpp), 3 * tiling.size_um / tiling.input_px))


def find_blur(views: Tiles, is_tissue: Mask) -> Blur:
    """`views` are tiles that have been shrunk to `view_side`, and `is_tissue` marks their blocks, [N,8,8]."""
    count, side = views.shape[:2]
    is_whole = np.zeros(count, bool)
    lanes = np.zeros((count, 2, BLOCKS), bool)
    if side >= _SMALLEST_VIEW_PX:
        grey = _grey(views)
        is_whole |= _lacks_detail(_powers(grey).swapaxes(0, 1), _LEAST_RATIOS).any(axis=1)
        if side >= _SMALLEST_LANE_VIEW_PX:
            lanes |= _blurred_lanes(grey, is_tissue)
    is_in_lanes = np.asarray((lanes.sum(axis=2) >= _FEWEST_LANES).any(axis=1))
    outermost = lanes[:, [0, 1, 0, 1], [0, -1, -1, 0]]
    return Blur(is_whole, is_in_lanes, np.packbits(outermost, axis=1, bitorder="little")[:, 0])


def blurred_at_seams(grid: TileGrid, soft_sides: NDArray[np.uint8]) -> Mask:
    """The tiles whose soft side faces another's. A scanner whose strips are whole tiles wide has its lanes there."""
    is_soft = np.unpackbits(soft_sides.reshape(1, grid.rows, grid.columns), axis=0, count=4, bitorder="little")
    return np.asarray((is_soft & beside(is_soft)).any(axis=0).ravel())


def fine_detail(pixels: Pixels) -> float:
    """For comparing focal planes of one place. Halved first, so that noise counts for less."""
    view = averaged(pixels, int(np.clip(min(pixels.shape[:2]) // 2, _SMALLEST_VIEW_PX, 256)))
    return float(_powers(_grey(view[None]))[0, 2].sum())


def _grey(views: Tiles) -> Floats:
    """Around each view's mean. Both stains absorb green, and nuclei absorb red."""
    grey = views[..., 0].astype(np.float32)
    grey += views[..., 1]
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    return grey


def _lacks_detail(by_band: Floats, least_ratios: Sequence[tuple[int, int, float]]) -> Mask:
    return np.asarray(np.any([by_band[fine] < least * by_band[coarse] for fine, coarse, least in least_ratios], axis=0))


def _blurred_lanes(grey: Floats, is_tissue: Mask) -> Mask:
    """Each tile's rows of blocks, and its columns, [N,2,8]. Each is judged along its length."""
    waves, bands, lanes = _lane_filters(grey.shape[1])
    spectra = np.stack([grey[:, _LINES], grey[:, :, _LINES].swapaxes(1, 2)], axis=1) @ waves
    powers = np.moveaxis(lanes @ np.square(spectra, out=spectra) @ bands, -1, 0)
    is_full = np.stack([is_tissue.sum(axis=2), is_tissue.sum(axis=1)], axis=1) >= _FULL_LANE
    may_be_blurred = is_full & (powers[0] > _LEAST_COARSE) & (powers[-1] < _MOST_FINE)
    is_blurred = may_be_blurred & _lacks_detail(powers, _LEAST_LANE_RATIOS)
    for tile, turned, lane in np.argwhere(is_blurred).tolist():
        is_blurred[tile, turned, lane] = not _is_sharp_across(grey[tile].T if turned else grey[tile], lane)
    return np.asarray(is_blurred)


def _is_sharp_across(grey: Floats, lane: int) -> bool:
    """Fibres that run along a lane have no detail along it either."""
    rows = np.array_split(grey, BLOCKS)[lane]
    fine, coarse = (np.square(np.diff(rows, order, axis=0)).mean() for order in (4, 1))
    return bool(fine > _SHARP_ACROSS * coarse)


def _powers(grey: Floats) -> Floats:
    """The spectrum's mean power, by view, band and direction."""
    window, places, weights = _filters(grey.shape[1])
    along_rows = np.fft.rfft(grey * window)[..., : len(_frequencies_across(len(window)))]
    spectra = np.fft.fft(along_rows, axis=1).reshape(len(grey), -1).take(places, axis=1)
    return np.asarray((weights @ (np.square(spectra.real) + np.square(spectra.imag))[..., None])[..., 0])


def _frequencies_across(side: int) -> NDArray[np.float64]:
    """Those beyond the finest band need not be computed."""
    return np.asarray(np.arange(int(side * _BANDS[-1][1]) + 1) * (1 / side), np.float64)


def _in_bands(frequencies: NDArray[np.float64]) -> Mask:
    return np.array([(low < frequencies) & (frequencies <= high) for low, high in _BANDS])


def _fading(side: int) -> Floats:
    return np.minimum(1, 3 * np.hanning(side + 2)[1:-1]).astype(np.float32)


@functools.lru_cache(maxsize=16)
def _lane_filters(side: int) -> tuple[Floats, Floats, Floats]:
    """A line's Fourier transform, as real and imaginary parts; and the means over each band, and over each lane."""
    frequencies = _frequencies_across(side)
    frequencies = frequencies[frequencies > _BANDS[0][0]]
    waves = _fading(side)[:, None] * np.exp(2j * np.pi * np.outer(np.arange(side), frequencies))
    # So that a line's own mean does not leak into its bands.
    waves -= waves.mean(axis=0)
    in_band = _in_bands(frequencies).T
    bands = (in_band / in_band.sum(axis=0) / side).repeat(2, axis=0)
    in_lane = np.arange(side)[_LINES] * BLOCKS // side == np.arange(BLOCKS)[:, None]
    lanes = in_lane / in_lane.sum(axis=1, keepdims=True)
    return waves.astype(np.complex64).view(np.float32), bands.astype(np.float32), lanes.astype(np.float32)


@functools.lru_cache(maxsize=16)
def _filters(side: int) -> tuple[Floats, NDArray[np.int64], Floats]:
    """A window that fades the rim; and for each band, its places in the spectrum and each direction's weights."""
    frequencies = np.meshgrid(np.fft.fftfreq(side), _frequencies_across(side), indexing="ij")
    down, across = (axis.ravel() for axis in frequencies)
    radii = np.hypot(down, across)
    angles = np.arctan2(down, across)
    in_band = _in_bands(radii)
    places = np.argsort(~in_band, axis=1, kind="stable")[:, : in_band.sum(axis=1).max()]
    turns = angles[places][:, None] - np.linspace(0, np.pi, _DIRECTIONS, endpoint=False)[:, None]
    # A small view has few frequencies, so each direction takes in more of them.
    weights = np.cos(turns) ** (2 * min(10, int(10 * (side / 64) ** 2)))
    weights *= np.take_along_axis(in_band, places, axis=1)[:, None]
    rim = _fading(side)
    return np.outer(rim, rim), places, (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
