"""Whether a tile is in focus.

Blur takes away fine detail and leaves coarser detail, so their ratio falls. It hardly depends on how much detail there
is, which is why fat and loose stroma pass. Each axis is judged alone, since a moving stage smears along one.
"""

import functools

import numpy as np

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides.resizing import averaged

VIEW_UM = 2.0
"""The side of a pixel of the finest view."""

_LEAST_RATIOS = (0.56, 0.8)
"""In views of 2 and 4 µm a pixel. The first is a Gaussian blur of about 1.5 µm. After a far wider blur the finer view
holds only the camera's noise, and the coarser one decides."""

_SMALLEST_VIEW_PX, _WHOLE_VIEW_PX = 12, 64


def view_side(tiling: Tiling, mpp: tuple[float, float] | None) -> int:
    """The view is no finer than what the slide holds, or than what the model can see."""
    if mpp is None:
        return min(_WHOLE_VIEW_PX, tiling.input_px // 3)
    return round(tiling.size_um / max(VIEW_UM, 2 * max(mpp), 3 * tiling.size_um / tiling.input_px))


def is_blurred(view: Pixels) -> bool:
    """`view` is a tile that has been shrunk to `view_side`."""
    grey = _grey(view)
    for least in _LEAST_RATIOS:
        if len(grey) < _SMALLEST_VIEW_PX:
            break
        if any(fine < least**2 * coarse for fine, coarse in map(_bands, (grey, grey.T))):
            return True
        halving = _filters(len(grey))[-1]
        grey = halving @ grey @ halving.T
    return False


def fine_detail(pixels: Pixels) -> float:
    """For comparing focal planes of one place. Halved first, so that noise counts for less."""
    grey = _grey(averaged(pixels, int(np.clip(min(pixels.shape[:2]) // 2, _SMALLEST_VIEW_PX, 512))))
    return _bands(grey)[1] + _bands(grey.T)[1]


def _grey(view: Pixels) -> Floats:
    """Both stains absorb green, and nuclei absorb red."""
    return np.asarray(view[..., 0].astype(np.float32) + view[..., 1])


def _bands(grey: Floats) -> tuple[float, float]:
    """The energy down the columns at the finest scale, and at about twice that."""
    smoothing, fine, coarse, _ = _filters(len(grey))
    grey = grey @ smoothing
    finest, coarser = (fine @ grey).ravel(), (coarse @ grey).ravel()
    return float(finest @ finest), float(coarser @ coarser)


@functools.lru_cache(maxsize=16)
def _filters(side: int) -> tuple[Floats, ...]:
    """As matrices, since one small product is faster than the sums of shifted slices."""

    def sliding(*weights: int) -> Floats:
        rows = side - len(weights) + 1
        return np.asarray(sum(weight * np.eye(rows, side, at) for at, weight in enumerate(weights)), np.float32)

    return sliding(1, 2, 1).T.copy(), sliding(1, -4, 6, -4, 1), sliding(1, 0, -2, 0, 1), sliding(1, 1)[::2].copy()
