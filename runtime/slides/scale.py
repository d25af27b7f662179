"""Decides a slide's pixel size, and from that its grid."""

from numbers import Integral, Real

import numpy as np

from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import InputError, SlideError
from dbx_edge.runtime.slides.contract import Slide
from dbx_edge.runtime.slides.grid import TileGrid

PLAUSIBLE_MPP = (0.05, 10.0)
"""From beyond a 100× objective to a 1× one. Print densities such as 72 or 2400 dpi lie above it."""

_FINEST_STATED_MPP = 0.08
"""A file that states less has its unit wrong: a 20× scan comes out at 0.05."""

MAX_TILES = 4_000_000
"""Over ten times what a 75 × 50 mm slide holds of the default tile."""

MAX_WHOLE_PIXELS = 50_000_000
"""Above what a microscope's camera gives."""

COARSEST = 2.1
"""How many times coarser than the model's own scale a slide may be: 10× for a 20× model."""


def is_plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def is_believable(stated_mpp: tuple[float, float] | None) -> bool:
    return stated_mpp is not None and all(_FINEST_STATED_MPP <= mpp <= PLAUSIBLE_MPP[1] for mpp in stated_mpp)


def check_mpp(mpp: float | None, override: bool = False) -> None:
    if override and mpp is None:
        raise InputError("--override-mpp needs the value to use. Pass --mpp too.")
    if mpp is not None and not (isinstance(mpp, Real) and is_plausible(mpp)):
        low, high = PLAUSIBLE_MPP
        raise InputError(f"--mpp {mpp!r} is not a pixel size. Give µm per pixel, from {low} to {high:g}.")


def pixel_size(slide: Slide, name: str, tiling: Tiling, mpp: float | None, override: bool) -> tuple[float, float]:
    """µm per level-0 pixel in x and y: the slide's own plausible value, unless `mpp` overrides it."""
    check_mpp(mpp, override)
    stated = slide.stated_mpp
    if stated and is_believable(stated) and not override:
        chosen = stated
    elif mpp is not None:
        chosen = (float(mpp), float(mpp))
    else:
        claim = (
            f"states an implausible pixel size ({stated[0]:,.3f} µm)"
            if stated and stated[0] < 1e4
            else "states no pixel size"
        )
        power = slide.objective_power
        hint = f"about {10 / power:.2g} for its {power:g}x objective" if power else "0.5 for most 20x scans"
        raise SlideError(f"{name} {claim}. Pass --mpp ({hint}).")
    overriding = " with --override-mpp" if chosen is stated else ""
    _check_fine_enough(name, chosen, tiling, f" or, if that size is wrong, pass the right --mpp{overriding}")
    return chosen


def slide_grid(slide: Slide, name: str, tiling: Tiling, mpp: float | None, override: bool) -> TileGrid:
    if not tiling.whole:
        return _grid_at(name, slide.size_px, pixel_size(slide, name, tiling, mpp, override), tiling)
    if slide.size_px[0] * slide.size_px[1] > MAX_WHOLE_PIXELS:
        raise SlideError(
            f"{name} has over {MAX_WHOLE_PIXELS // 10**6} megapixels, too many to be taken whole as one image. "
            "Give fields of view cut from it."
        )
    return TileGrid(slide.size_px, slide.size_px)


def scan_grid(name: str, size_px: tuple[int, int], mpp: float | tuple[float, float], tiling: Tiling) -> TileGrid:
    if tiling.whole:
        raise InputError("This model takes images whole, so it cannot score a scan. Give each image to predict().")
    try:
        x, y = np.broadcast_to(np.asarray(mpp, float), 2).tolist()
    except (TypeError, ValueError):
        x = y = 0
    if not (is_plausible(x) and is_plausible(y)):
        low, high = PLAUSIBLE_MPP
        raise InputError(f"mpp={mpp!r} is not a pixel size. Give µm per pixel, from {low} to {high:g}.")
    _check_fine_enough(name, (x, y), tiling)
    if np.shape(size_px) != (2,) or not all(isinstance(side, Integral) and side > 0 for side in size_px):
        raise InputError(f"{size_px!r} is not a slide's size. Give its width and height in whole pixels.")
    return _grid_at(name, (int(size_px[0]), int(size_px[1])), (x, y), tiling)


def _check_fine_enough(name: str, mpp: tuple[float, float], tiling: Tiling, other_remedy: str = "") -> None:
    if max(mpp) > COARSEST * tiling.mpp:
        raise SlideError(
            f"{name} has {max(mpp):.3g} µm pixels, too coarse for a model made for {tiling.mpp:.3g} µm. "
            f"Scan it at a higher magnification{other_remedy}."
        )


def _grid_at(name: str, size_px: tuple[int, int], mpp: tuple[float, float], tiling: Tiling) -> TileGrid:
    grid = TileGrid.at_scale(size_px, mpp, tiling.step_um)
    count = grid.columns * grid.rows
    if count > MAX_TILES:
        raise SlideError(f"{name} would make {count:,} tiles, over the limit of {MAX_TILES:,}. Check its pixel size.")
    return grid
