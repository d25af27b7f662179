"""Whether a tile is in focus.

Blur takes away fine detail and leaves coarser detail, so their ratio falls. It hardly depends on how much detail there
is, which is why fat and loose stroma pass. Each direction is judged alone, since a moving stage smears along one.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels, Tiles
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import averaged

VIEW_UM = 2.0
"""The side of a pixel of the finest view."""

_BANDS = ((0.05, 0.12), (0.12, 0.2), (0.2, 0.28), (0.28, 0.38))
"""In cycles a pixel of the view. Anything finer is mostly the camera's noise."""

_LEAST_RATIOS = ((3, 1, 0.018), (2, 0, 0.0058), (1, 0, 0.016))
"""Two bands, and the least ratio of their powers. After a wide blur the fine bands hold only noise."""

_DIRECTIONS = 8
_SMALLEST_VIEW_PX = 12
_WHOLE_VIEW_PX = 64


def view_side(tiling: Tiling, grid: TileGrid) -> int:
    """The view is no finer than what the slide holds, or than what the model can see."""
    if grid.mpp is None:
        return min(_WHOLE_VIEW_PX, tiling.input_px // 3, min(grid.tile_px) // 4)
    return round(tiling.size_um / max(VIEW_UM, 2 * max(grid.mpp), 3 * tiling.size_um / tiling.input_px))


def are_blurred(views: Tiles) -> NDArray[np.bool_]:
    """`views` are tiles that have been shrunk to `view_side`."""
    if views.shape[1] < _SMALLEST_VIEW_PX:
        return np.zeros(len(views), bool)
    powers = _powers(views)
    lacks_detail = [powers[:, fine] < least * powers[:, coarse] for fine, coarse, least in _LEAST_RATIOS]
    return np.asarray(np.any(lacks_detail, axis=(0, 2)))


def fine_detail(pixels: Pixels) -> float:
    """For comparing focal planes of one place. Halved first, so that noise counts for less."""
    view = averaged(pixels, int(np.clip(min(pixels.shape[:2]) // 2, _SMALLEST_VIEW_PX, 256)))
    return float(_powers(view[None])[0, 2].sum())


def _powers(views: Tiles) -> Floats:
    """The spectrum's mean power, by view, band and direction. Both stains absorb green, and nuclei absorb red."""
    window, places, weights = _filters(views.shape[1])
    grey = views[..., 0].astype(np.float32) + views[..., 1]
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    grey *= window
    along_rows = np.fft.rfft(grey)[..., : len(_frequencies_across(len(window)))]
    spectra = np.fft.fft(along_rows, axis=1).reshape(len(views), -1).take(places, axis=1)
    return np.asarray((weights @ (np.square(spectra.real) + np.square(spectra.imag))[..., None])[..., 0])


def _frequencies_across(side: int) -> NDArray[np.float64]:
    """Those beyond the finest band need not be computed."""
    return np.asarray(np.arange(int(side * _BANDS[-1][1]) + 1) * (1 / side), np.float64)


@functools.lru_cache(maxsize=16)
def _filters(side: int) -> tuple[Floats, NDArray[np.int64], Floats]:
    """A window that fades the rim; and for each band, its places in the spectrum and each direction's weights."""
    frequencies = np.meshgrid(np.fft.fftfreq(side), _frequencies_across(side), indexing="ij")
    down, across = (axis.ravel() for axis in frequencies)
    radii = np.hypot(down, across)
    angles = np.arctan2(down, across)
    in_band = np.array([(low < radii) & (radii <= high) for low, high in _BANDS])
    places = np.argsort(~in_band, axis=1, kind="stable")[:, : in_band.sum(axis=1).max()]
    turns = angles[places][:, None] - np.linspace(0, np.pi, _DIRECTIONS, endpoint=False)[:, None]
    # A small view has few frequencies, so each direction takes in more of them.
    weights = np.cos(turns) ** (2 * min(10, int(10 * (side / 64) ** 2)))
    weights *= np.take_along_axis(in_band, places, axis=1)[:, None]
    rim = np.minimum(1, 3 * np.hanning(side + 2)[1:-1]).astype(np.float32)
    return np.outer(rim, rim), places, (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
