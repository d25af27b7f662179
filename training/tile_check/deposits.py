"""Draws what a section holds besides cells and stroma. Each gives its optical density, and its cover from 0 to 1."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from dbx_edge.runtime.arrays import Floats
from dbx_edge.training.tile_check.shapes import SIDE, across, any_shape, hills, inside, log_uniform, walls

_FINE = 2 * SIDE


def blood(rng: Generator) -> tuple[Floats, Floats]:
    """Red cells, loose or packed, in plasma."""
    image = Image.new("L", (_FINE, _FINE))
    canvas = ImageDraw.Draw(image)
    radius = rng.uniform(4.5, 7.5)
    rim = rng.uniform(0.7, 1.4)
    for x, y, shade in rng.uniform((0, 0, 110), (_FINE, _FINE, 180), (round(log_uniform(rng, 200, 1400)), 3)).tolist():
        canvas.ellipse((x - radius, y - radius, x + radius, y + radius), round(shade), round(shade * rim))
    cells = np.asarray(image.reduce(2), np.float32)[..., None] / 145
    hue = np.array([rng.uniform(0.04, 0.3), 1, rng.uniform(0.2, 0.95)], np.float32)
    density = np.maximum(cells * log_uniform(rng, 0.6, 2), rng.uniform(0, 0.3)) * hue
    return density, _pool(rng)


def debris(rng: Generator) -> tuple[Floats, Floats]:
    """Dead tissue or an old clot: finely granular, deep pink, and without nuclei. It must not be taken for a pen."""
    amount = np.clip(
        1 + hills(rng, 45, 110) * rng.uniform(0.12, 0.35) + hills(rng, 3, 20) * rng.uniform(0, 0.1), 0.1, 2
    )
    hue = np.array([rng.uniform(0.04, 0.35), 1, rng.uniform(0.18, 0.6)])
    return np.asarray(amount[..., None] * hue * log_uniform(rng, 0.4, 1.5), np.float32), _pool(rng)


def crowd(rng: Generator) -> tuple[Floats, Floats]:
    """Small dark nuclei that touch and overlap, which must not be taken for calcium or a fold."""
    image = Image.new("L", (_FINE, _FINE))
    canvas = ImageDraw.Draw(image)
    crowding = hills(rng, 2, 8) + rng.uniform(-0.7, 0.7)
    size = rng.uniform(4, 8)
    for x, y, wide, high, shade in rng.random((round(log_uniform(rng, 500, 2000)), 5)).tolist():
        if crowding[int(y * SIDE), int(x * SIDE)] > rng.normal(0, 0.6):
            left, top = x * _FINE, y * _FINE
            box = (left, top, left + size * (1.2 + 1.3 * wide), top + size * (1.2 + 1.3 * high))
            canvas.ellipse(box, round(130 + 125 * shade))
    shade = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.8, 3))).reduce(2), np.float32) / 190
    hue = np.array([1, rng.uniform(0.8, 1.3), rng.uniform(0.35, 0.6)], np.float32) * rng.uniform(1.2, 2.4)
    return np.maximum(shade, 0.6)[..., None] * hue, np.clip(shade / 0.6, 0, 1)


def lymphocytes(rng: Generator) -> tuple[Floats, Floats]:
    """Loosely scattered, and as dark as grains of calcium. Unlike those, they are round and all of one size."""
    image = Image.new("L", (_FINE, _FINE))
    canvas = ImageDraw.Draw(image)
    size = rng.uniform(7, 15)
    palest = rng.uniform(150, 240)
    for x, y, wide, high, shade in rng.random((round(log_uniform(rng, 30, 400)), 5)).tolist():
        left, top = x * _FINE, y * _FINE
        box = (left, top, left + size * (0.8 + 0.4 * wide), top + size * (0.8 + 0.4 * high))
        canvas.ellipse(box, round(palest + (255 - palest) * shade))
    shade = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.4))).reduce(2), np.float32) / 230
    hue = np.array([rng.uniform(0.55, 1.05), 1, rng.uniform(0.3, 0.55)], np.float32) * rng.uniform(1.2, 2.4)
    return np.maximum(shade, 0.7)[..., None] * hue, np.clip(shade / 0.7, 0, 1)


def mucin(rng: Generator) -> tuple[Floats, Floats]:
    """Pale grey-blue or lilac, with wisps."""
    count = int(rng.integers(30, 160))
    along = across(rng) + hills(rng, 3, 10) * rng.uniform(1, 6)
    wisps = np.interp(along, np.linspace(-SIDE, SIDE, count), rng.standard_normal(count))
    amount = np.exp(wisps * rng.uniform(0.05, 0.4) + hills(rng, 30, 100) * rng.uniform(0.03, 0.25))
    hue = np.array([rng.uniform(0.6, 1), 1, rng.uniform(0.35, 0.7)])
    return np.asarray(amount[..., None] * hue * rng.uniform(0.1, 0.45), np.float32), _pool(rng)


def secretion(rng: Generator) -> tuple[Floats, Floats]:
    """Smooth and pink, in a duct or a cyst, from whose wall it has often shrunk."""
    depth = any_shape(rng) + rng.uniform(0, 25) + hills(rng, 8, 30) * rng.uniform(0, 2)
    amount = np.exp(hills(rng, 1, 6) * rng.uniform(0, 0.12) + hills(rng, 40, 120) * rng.uniform(0, 0.08))
    amount = amount * inside(depth - rng.uniform(-10, 12), 2)
    if rng.random() < 0.4:
        amount = amount * inside(walls(rng, int(rng.integers(2, 7))) - rng.uniform(0.5, 4), 2)
    hue = np.array([rng.uniform(0.1, 0.55), 1, rng.uniform(0.25, 0.55)])
    return np.asarray(amount[..., None] * hue * log_uniform(rng, 0.2, 1.1), np.float32), inside(depth, 2)


def calcium(rng: Generator) -> tuple[Floats, Floats]:
    """Deep purple, and without chromatin: shards that the knife has scattered, or a cracked or layered lump."""
    shade = _shards(rng) if rng.random() < 0.65 else _lump(rng)
    cover = np.clip(shade * 2, 0, 1)
    grain = np.exp(hills(rng, 10, 100) * log_uniform(rng, 0.01, 0.15))
    hue = np.array([rng.uniform(0.5, 0.9), 1, rng.uniform(0.3, 0.55)]) * rng.uniform(1.3, 2.6)
    return np.asarray((np.maximum(shade, 0.5) * grain)[..., None] * hue, np.float32), cover


def grains(rng: Generator) -> tuple[Floats, Floats]:
    """Calcium in pieces about as small as nuclei, but of any shape and many sizes."""
    cover = (_crumbs, _crumbs, _clumps, _splinters)[rng.integers(4)](rng)
    cover = cover * inside(any_shape(rng) + rng.uniform(0, 110))
    shade = np.exp(hills(rng, 10, 100) * log_uniform(rng, 0.02, 0.25))
    hue = np.array([rng.uniform(0.5, 0.9), 1, rng.uniform(0.28, 0.55)]) * rng.uniform(0.9, 2.6)
    return np.asarray(shade[..., None] * hue, np.float32), cover


def _crumbs(rng: Generator) -> Floats:
    height = hills(rng, 12, 45) + hills(rng, 40, 90) * rng.uniform(0, 0.6)
    return inside(height - rng.uniform(0.1, 1.3), rng.uniform(0.15, 0.6))


def _clumps(rng: Generator) -> Floats:
    """Beads that have grown together."""
    image = Image.new("L", (_FINE, _FINE))
    canvas = ImageDraw.Draw(image)
    largest = rng.uniform(3, 9)
    for middle in rng.uniform(0, _FINE, (round(log_uniform(rng, 200, 700) / largest), 2)):
        for x, y in (middle + rng.normal(0, 0.7 * largest, (rng.integers(1, 12), 2)).cumsum(axis=0)).tolist():
            radius = log_uniform(rng, 1.5, largest)
            canvas.ellipse((x - radius, y - radius, x + radius, y + radius), 255)
    return np.asarray(image.reduce(2), np.float32) / np.float32(255)


def _splinters(rng: Generator) -> Floats:
    largest = log_uniform(rng, 7, 24)
    count = round(log_uniform(rng, 9_000, 35_000) / largest**2)
    return np.clip(2 * _scattered(rng, largest, count), 0, 1)


def _shards(rng: Generator) -> Floats:
    largest = log_uniform(rng, 16, 60)
    return _scattered(rng, largest, round(log_uniform(rng, 6, 160) * 20 / largest))


def _scattered(rng: Generator, largest: float, count: int) -> Floats:
    """Angular pieces around one place."""
    image = Image.new("L", (_FINE, _FINE))
    canvas = ImageDraw.Draw(image)
    rim = int(rng.integers(170, 256))
    for middle in rng.normal(rng.uniform(0, _FINE, 2), rng.uniform(25, 100), (count, 2)):
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 9)))
        reach = rng.uniform(0.25, 1) * largest * rng.uniform(0.75, 1.1, len(angles))
        corners = middle + (reach * [np.cos(angles), np.sin(angles)]).T
        canvas.polygon(corners.ravel().tolist(), int(rng.integers(105, 210)), rim)
    return np.asarray(image.reduce(2), np.float32) / np.float32(180)


def _lump(rng: Generator) -> Floats:
    depth = (hills(rng, 2, 5) - rng.uniform(-0.3, 1)) * 25 + hills(rng, 10, 30) * rng.uniform(0, 2)
    layers = 1 + rng.uniform(0, 0.25) * np.sin(depth / rng.uniform(0.7, 2.5))
    cracks = inside(walls(rng, int(rng.integers(3, 25))) - rng.uniform(0, 3))
    return np.asarray(inside(depth) * layers * cracks, np.float32)


def _pool(rng: Generator) -> Floats:
    return inside(any_shape(rng) + rng.uniform(0, 70) + hills(rng, 8, 30) * 2, 2)
