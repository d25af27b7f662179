"""Works out how each of a foreign model's outputs becomes one of the bundle's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dbx_edge.export.foreign import maps
from dbx_edge.export.foreign.stated import SPATIAL, StatedOutput, giver_of_classes, plain_name
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import TILES, Output, Tiling
from dbx_edge.runtime.errors import InputError, ModelError
from dbx_edge.runtime.kinds import BACKGROUND

Ending = Literal["as it is", "probabilities", "one logit", "one probability", "one share", "logits of heat"]

BOTH_SIGNS = np.array([-0.5, 0.5], np.float32)
"""Makes two logits of one, so that their softmax is its sigmoid."""

_COLD_LOGIT = -0.5
"""Most of a heat map is background. Below this, that is a logit and no regression's noise about 0."""


@dataclass(frozen=True)
class Reading:
    """How one of the original's outputs becomes one of the bundle's."""

    position: int
    output: Output
    ending: Ending
    layout: maps.Layout | None = None
    """Of a map or points."""

    @property
    def both_signs(self) -> Floats:
        return BOTH_SIGNS[:, None, None] if self.layout else BOTH_SIGNS

    def expected(self, original: Floats, ours: Floats) -> Floats:
        """The original's values in our terms. Where they have lost digits, ours stand in."""
        rows = _channels_second(original, self.layout)
        with np.errstate(divide="ignore", over="ignore"):
            if self.ending == "one probability":
                halves = np.log(rows / (1 - rows)) * self.both_signs
                return np.where(np.abs(rows - 0.5) < 0.499, halves, ours)
            if self.ending == "probabilities":
                # A softmax forgets each row's offset, and what underflowed.
                shifted = np.log(rows / rows.max(axis=1, keepdims=True)) + ours.max(axis=1, keepdims=True)
                return np.where(rows > 1e-30, shifted, ours)
            if self.ending == "logits of heat":
                return np.asarray(1 / (1 + np.exp(-rows)), np.float32)
        if self.ending == "one share":
            return np.asarray((rows - 0.5) * self.both_signs, np.float32)
        return rows * self.both_signs if self.ending == "one logit" else rows


def are_probabilities(rows: Floats) -> bool:
    return bool(rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3))


def read_outputs(
    originals: Mapping[str, Floats],
    shifted: Mapping[str, Floats],
    operators: Sequence[str | None],
    kinds: Mapping[int, StatedOutput],
    tiling: Tiling,
) -> list[Reading]:
    """`originals` are the model's answers for the probes, and `shifted` those for `maps.shifted` of them.
    `operators` are what each output comes from."""
    names = list(originals)
    giver = giver_of_classes(list(kinds.values()))
    readings: list[Reading] = []
    for position, own in kinds.items():
        name = names[position]
        if originals[name].dtype.kind != "f":
            raise ModelError(f"The output {name} holds whole numbers. Export the logits that they were chosen from.")
        layout = maps.layout_of(name, originals[name].shape[1:]) if own.kind in SPATIAL else None
        values = _channels_second(originals[name], layout)
        ending: Ending = "as it is"
        if own.kind == "points":
            ending = _ending_of_heat(name, values, own.classes)
        elif own.classes:
            ending = _ending_of_classes(name, values, operators[position], len(own.classes))
        taken = ("", TILES, *(reading.output.name for reading in readings))
        output = Output(
            name=f"output_{position + 1}" if plain_name(own.name) in taken else plain_name(own.name),
            kind=own.kind,
            shape=(len(own.classes) or values.shape[1], *values.shape[2:]),
            # The manifest itself names the tile's classes.
            classes=() if own is giver and own.kind == "classes" else own.classes,
            rim_px=maps.rim_px(name, values, _channels_second(shifted[name], layout), tiling) if layout else 0,
        )
        readings.append(Reading(position, output, ending, layout))
    return readings


def _channels_second(values: Floats, layout: maps.Layout | None) -> Floats:
    if layout == "channels last":
        return values.transpose(0, 3, 1, 2)
    if layout == "no channels":
        return values[:, None]
    return values if layout else values.reshape(len(values), -1)


def _ending_of_classes(name: str, rows: Floats, operator: str | None, classes: int) -> Ending:
    width = rows.shape[1]
    is_map = rows.ndim > 2
    if width != classes and (width, classes) != (1, 2):
        what = "channels" if is_map else "outputs"
        raise InputError(f"{name} has {width} {what}, but {classes} classes are named. Correct --classes or --output.")
    if width == 1 and operator == "Sigmoid":
        return "one probability"
    if width == 1:
        return "one share" if is_map and rows.min() >= 0 and rows.max() <= 1 else "one logit"
    if operator == "Sigmoid":
        where = "a place in a map" if is_map else "a tile"
        as_points = " If its channels are heat maps, pass --output NAME=points:A,B." * is_map
        raise ModelError(
            f"The output {name} ends in a sigmoid for each class, but {where} here has one class. Use a softmax."
            + as_points
        )
    if not are_probabilities(rows):
        return "as it is"
    if operator == "Softmax":
        return "probabilities"
    if is_map:
        # Only its highest channel matters.
        return "as it is"
    raise ModelError("The model's output is probabilities, but not straight from a Softmax. Export its logits.")


def _ending_of_heat(name: str, heat: Floats, classes: tuple[str, ...]) -> Ending:
    channels = heat.shape[1]
    if channels != len(classes):
        raise InputError(
            f"{name} has {channels} heat maps, but {len(classes)} classes are named. Give --output NAME=points:A,B."
        )
    if BACKGROUND in classes:
        if not are_probabilities(heat):
            raise ModelError(f"{name} has a channel for the {BACKGROUND}, so it must end in a softmax. Export it so.")
        return "as it is"
    if channels > 1 and are_probabilities(heat):
        raise InputError(f"The channels of {name} add up to 1, so one is no cell. Call it {BACKGROUND} in --output.")
    return "logits of heat" if np.median(heat) < _COLD_LOGIT else "as it is"
