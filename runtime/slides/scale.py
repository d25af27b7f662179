"""Decides a slide's pixel size."""

from dbx_edge.runtime.errors import InputError, SlideError
from dbx_edge.runtime.schema import Tiling
from dbx_edge.runtime.slides.contract import Slide

PLAUSIBLE_MPP = (0.05, 10.0)
"""From beyond a 100× objective to a 1× one. Print densities such as 72 or 2400 dpi lie above it."""

COARSEST = 2.1
"""How many times coarser than the model's own scale a slide may be: 10× for a 20× model."""


def is_plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def check_mpp(mpp: float | None, override: bool = False) -> None:
    if override and mpp is None:
        raise InputError("--override-mpp needs the value to use. Pass --mpp too.")
    if mpp is not None and not is_plausible(mpp):
        low, high = PLAUSIBLE_MPP
        raise InputError(f"--mpp {mpp:g} is not a pixel size. Give µm per pixel, from {low} to {high:g}.")


def pixel_size(slide: Slide, name: str, tiling: Tiling, mpp: float | None, override: bool) -> tuple[float, float]:
    """µm per level-0 pixel in x and y: the slide's own plausible value, unless `mpp` overrides it."""
    check_mpp(mpp, override)
    stated = slide.stated_mpp
    if stated and all(map(is_plausible, stated)) and not override:
        chosen = stated
    elif mpp is not None:
        chosen = (mpp, mpp)
    else:
        claim = f"states an implausible pixel size ({stated[0]:.4g} µm)" if stated else "states no pixel size"
        power = slide.objective_power
        hint = f"about {10 / power:.2g} for its {power:g}x objective" if power else "0.5 for most 20x scans"
        raise SlideError(f"{name} {claim}. Pass --mpp ({hint}).")
    if max(chosen) > COARSEST * tiling.mpp:
        raise SlideError(
            f"{name} has {max(chosen):.3g} µm pixels, too coarse for a model made for {tiling.mpp:.3g} µm. "
            "Scan it at a higher magnification or, if that size is wrong, pass --mpp with --override-mpp."
        )
    return chosen
