"""Finds how a foreign model's map lies: the order of its axes, and which part of the tile it covers."""

from typing import Literal

import numpy as np

from dbx_edge.export.foreign.stated import Shape, shown
from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import InputError, ModelError

Layout = Literal["channels first", "channels last", "no channels"]

_STRIDES = (1, 2, 4, 8, 16, 32)


def layout_of(name: str, shape: Shape) -> Layout:
    if len(shape) == 2 and shape[0] == shape[1]:
        return "no channels"
    if len(shape) == 3 and shape[1] == shape[2]:
        return "channels first"
    if len(shape) == 3 and shape[0] == shape[1]:
        return "channels last"
    raise ModelError(
        f"The output {name} is {shown(shape)}, and a map must be square: [N,C,H,W] or [N,H,W,C]. Boxes and tokens "
        "cannot be imported. Leave it out, by naming the others with --output."
    )


def shifted(tiles: Tiles) -> Tiles:
    """The same tiles moved to the right. How far a map then moves shows its pixels' size."""
    return np.roll(tiles, _shift_px(tiles.shape[1]), axis=2)


def rim_px(name: str, maps: Floats, moved: Floats, tiling: Tiling) -> int:
    """How much of each side of a map [N,C,H,W] lies in the tile's margin. `moved` is that of the `shifted` tiles."""
    side = maps.shape[-1]
    stride = _stride(maps, moved, tiling.input_px)
    uncovered_px = (tiling.input_px - side * stride) / 2
    rim = (tiling.margin_px - uncovered_px) / stride
    if rim < -1e-6:
        raise InputError(
            f"{name} covers only the middle {side * stride:g} of the tile's {tiling.input_px} px. "
            f"Pass --margin-px {uncovered_px:g}."
        )
    if abs(rim - round(rim)) > 1e-6:
        fitting = uncovered_px + stride * np.ceil(rim)
        raise InputError(
            f"A pixel of {name} is {stride:g} of the tile's, so a margin of {tiling.margin_px} would cut through one. "
            f"Pass --margin-px {fitting:g}."
        )
    return round(float(rim))


def _shift_px(input_px: int) -> int:
    """A multiple of most networks' deepest stride, so that the map moves and does not change."""
    return max(stride for stride in _STRIDES if stride <= input_px / 4)


def _stride(maps: Floats, moved: Floats, input_px: int) -> float:
    """A map that is smaller than its tile may be a coarse one of all of it, or a fine one of its middle."""
    side = maps.shape[-1]
    shift_px = _shift_px(input_px)

    def mismatch(stride: float) -> float:
        steps = round(shift_px / stride)
        middle = np.arange(max(steps, side // 3), side - side // 6)
        return float(np.abs(moved[..., middle] - maps[..., middle - steps]).mean()) if len(middle) else np.inf

    whole = input_px / side
    finest = min((stride for stride in _STRIDES if stride < whole and stride <= shift_px), key=mismatch, default=whole)
    return finest if mismatch(finest) < mismatch(whole) / 2 else whole
