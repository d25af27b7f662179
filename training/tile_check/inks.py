"""Draws what keeps the light from the camera: a pen on the coverslip, a surgeon's ink, and an eyepiece's rim."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dbx_edge.runtime.arrays import Floats
from dbx_edge.training.tile_check.shapes import SIDE, across, any_shape, half_plane, hills, inside, log_uniform

_PENS = (
    # Density in red, green and blue, and the density from which it hides tissue. Those near H&E's hues take more.
    ((0.05, 1.0, 0.95), 1.1),
    ((0.05, 1.0, 0.55), 1.4),
    ((1.0, 0.25, 0.45), 0.55),
    ((1.0, 0.2, 0.9), 0.55),
    ((1.0, 0.45, 0.08), 0.9),
    ((1.0, 0.75, 0.1), 1.1),
    ((0.55, 1.0, 0.15), 1.9),
    ((0.7, 1.0, 0.7), 1.4),
    ((1.0, 1.0, 1.0), 0.9),
    ((1.0, 1.0, 1.0), 0.9),
)
_SURGICAL_INKS = (
    (12, 12, 14),
    (35, 30, 35),
    (15, 60, 160),
    (20, 45, 110),
    (15, 105, 75),
    (40, 130, 60),
    (215, 170, 30),
    (220, 110, 35),
    (185, 35, 40),
    (80, 30, 135),
    (115, 40, 140),
)


class Ink(NamedTuple):
    passed: Floats
    """The share of the light from below that gets through, in each colour."""
    own: Floats
    """The light that a pigment scatters."""

    def over(self, light: Floats) -> Floats:
        return light * self.passed + self.own

    @property
    def depth(self) -> Floats:
        """Its greatest density in any colour, on glass."""
        light = self.passed + self.own
        return np.asarray(-np.log(np.maximum(light.min(axis=2), 0.01)))


def pen(rng: Generator) -> tuple[Ink, float]:
    """Also the depth from which it hides tissue. A stroke whose edge shows can be told at a lesser one."""
    colour, hiding = _PENS[rng.integers(len(_PENS))]
    amount = np.ones((SIDE, SIDE), np.float32)
    if rng.random() < 0.6:
        # It lies on the coverslip, so its edge is usually out of focus.
        softness = log_uniform(rng, 2, 70)
        amount = inside(any_shape(rng), softness)
        hiding *= 0.65 if softness < 25 and np.mean(amount < 0.1) > 0.15 else 1
    if rng.random() < 0.4:
        count = round(log_uniform(rng, 5, 120))
        streaks = np.interp(across(rng), np.linspace(-SIDE, SIDE, count), rng.standard_normal(count))
        amount = amount * np.clip(1 + streaks * rng.uniform(0.08, 0.6), 0, None)
    if rng.random() < 0.5:
        # It dries in mottles or beads. A red one with finer beads could not be told from blood.
        amount = amount * np.clip(
            1 + hills(rng, 6, 100 if colour[0] > 0.1 else 25) * log_uniform(rng, 0.04, 0.5), 0, None
        )
    amount = (amount * np.exp(hills(rng, 1, 8) * rng.uniform(0, 0.2)))[..., None].astype(np.float32)
    hue = np.clip(colour + rng.normal(0, 0.07, 3), 0.01, None).astype(np.float32)
    if rng.random() < 0.6:
        return _dye(np.exp(-amount * hue * log_uniform(rng, 0.35, 3.6))), hiding
    return _pigment(np.minimum(amount * rng.uniform(0.35, 1), 1), np.exp(-hue * rng.uniform(2, 4))), hiding


def faint_pen(rng: Generator) -> tuple[Ink, float]:
    """The same for a thin green or blue film. A black one as thin does not change the scores."""
    amount = np.exp(hills(rng, 1, 30) * rng.uniform(0, 0.2)) * rng.uniform(0.45, 1.1)
    if rng.random() < 0.4:
        amount = amount * inside(any_shape(rng), log_uniform(rng, 2, 50))
    if rng.random() < 0.5:
        hue = np.array([1, rng.uniform(0.15, 0.45), rng.uniform(0.4, 0.95)])
        hiding = 0.5
    else:
        hue = np.array([1, rng.uniform(0.4, 0.85), rng.uniform(0.03, 0.2)])
        hiding = 0.62
    return _dye(np.exp(-amount[..., None] * hue)), hiding


def beads(rng: Generator) -> tuple[Ink, float]:
    """The same for ink that has drawn together into drops. They can be as small as nuclei, but are out of focus."""
    drops = inside(hills(rng, 10, 40) - rng.uniform(0, 1), 0.3)
    amount = ndimage.gaussian_filter(drops * inside(any_shape(rng) + rng.uniform(0, 110)), rng.uniform(0.8, 2))
    # Red drops could not be told from blood.
    hues = (
        (1, rng.uniform(0.55, 1.3), rng.uniform(0.1, 0.45)),  # blue
        (rng.uniform(0.45, 0.9), 1, rng.uniform(0.1, 0.45)),  # violet
        (1, rng.uniform(0.85, 1.15), rng.uniform(0.55, 1.1)),  # grey or black
        (1, rng.uniform(0.25, 1), rng.uniform(0.5, 1)),  # green
    )
    hue = np.array(hues[rng.choice(len(hues), p=(0.35, 0.3, 0.25, 0.1))])
    return _dye(1 - amount[..., None] * (1 - np.exp(-hue * log_uniform(rng, 0.8, 2.4)))), 0.14


def surgical_ink(rng: Generator, into_tissue: Floats) -> Ink:
    """A crust along the tissue's edge, which seeps into it."""
    ragged = hills(rng, 8, 60) * rng.uniform(0.5, 9) + hills(rng, 2, 6) * rng.uniform(0, 5)
    inner = log_uniform(rng, 4, 50) + ragged - into_tissue
    outer = log_uniform(rng, 1, 15) + ragged * rng.uniform(0, 0.7) + into_tissue
    cover = inside(np.minimum(inner, outer), rng.uniform(1, 5)) * rng.uniform(0.88, 1)
    if rng.random() < 0.3:
        cover = cover * inside(hills(rng, 20, 70) + rng.uniform(0.7, 2), 0.6)
    colour = np.array(_SURGICAL_INKS[rng.integers(len(_SURGICAL_INKS))]) * np.exp(rng.normal(0, 0.2, 3)) / 255
    return _pigment(cover[..., None], np.minimum(colour, 1))


def surround(rng: Generator) -> Ink:
    """What lies beyond a round field of view, or what a scanner fills in with black."""
    cover = inside(half_plane(rng) + rng.uniform(-10, 40), log_uniform(rng, 1, 30))
    return _pigment(cover[..., None], log_uniform(rng, 0.003, 0.12) * rng.uniform(0.85, 1.15, 3))


def _dye(passed: np.ndarray) -> Ink:
    return Ink(passed.astype(np.float32), np.zeros(3, np.float32))


def _pigment(cover: Floats, colour: np.ndarray) -> Ink:
    return Ink(1 - cover, cover * colour.astype(np.float32))
