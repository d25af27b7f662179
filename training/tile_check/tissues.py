"""Cuts a scene's tissue from real images, and stains it anew."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.slides import DENSITY
from dbx_edge.training.augmentation.stains import restained
from dbx_edge.training.tile_check.shapes import SIDE, hills, inside, log_uniform

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Section:
    density: Floats
    present: Mask
    """Where there surely is tissue."""
    perhaps: Mask

    def cut(self, cover: Floats) -> "Section":
        return Section(self.density * cover[..., None], self.present & (cover > 0.3), self.perhaps & (cover > 0))

    def holding(self, density: Floats, cover: Floats) -> "Section":
        """With a deposit in the place of its own tissue."""
        rest = self.cut(1 - cover)
        held = density * cover[..., None]
        green = held[..., 1]
        return Section(rest.density + held, rest.present | (green > 0.3), rest.perhaps | (green > 0.03))

    def times(self, factor: np.ndarray | float) -> "Section":
        density = self.density * factor
        return replace(self, density=density, present=self.present & (density[..., 1] > 0.09))


@dataclass(frozen=True)
class Crop:
    pixels: Pixels
    """As if on white glass."""
    glass: Floats
    """The density of the glass that it really had."""
    is_enlarged: bool

    def as_stained(self) -> Section:
        return self._section(DENSITY.take(self.pixels))

    def restained(self, rng: Generator) -> Section:
        density = DENSITY.take(restained(self.pixels, rng, frozen=rng.random() < 0.3))
        if rng.random() < 0.1:
            # So much eosin that it is crimson.
            density = density + density[..., 1:2] * np.array([0, 0.5, 0.2], np.float32) * rng.uniform(0.5, 2)
        # The glass is tinted later, so the tint that came with the stain is taken off the glass.
        return self._section(density * np.clip(self._depth() / 25, 0, 1)[..., None])

    def overstained(self, rng: Generator) -> Section:
        """With crisp nuclei as dark as calcium, in stroma that may be pale."""
        own = DENSITY.take(self.pixels)
        low, high = np.percentile(own[::3, ::3, 0], [rng.uniform(30, 75), 98])
        nuclear = np.clip((own[..., :1] - low) / max(high - low, 0.25), 0, 1.2)
        hue = np.array([rng.uniform(0.55, 1.1), 1, rng.uniform(0.3, 0.55)]) * rng.uniform(0.4, 1.6)
        return self._section(own * rng.uniform(0.4, 1.1) + nuclear * hue)

    def otherwise_stained(self, rng: Generator) -> Section:
        """As an immunostain, positive or not, or as a trichrome."""
        own = DENSITY.take(self.pixels)
        nuclear = own[..., :1] / max(0.3, float(np.percentile(own[::4, ::4, 0], 97)))
        nuclear = np.maximum(nuclear, 0) ** log_uniform(rng, 0.8, 1.7)
        rest = np.maximum(own[..., 1:2] - own[..., :1], 0)
        patches = inside(hills(rng, 2, 20) + rng.uniform(-1, 1.5), 0.3)[..., None]
        if rng.random() < 0.15:
            collagen = np.array([1, rng.uniform(0.3, 0.65), rng.uniform(0.1, 0.5)]) * rng.uniform(1, 2)
            fibres = (rest + 0.5 * own[..., 1:2]) * (patches * collagen + (1 - patches) * (0.1, 0.9, 0.6))
            density = nuclear * (0.3, 0.6, 0.4) + fibres
            return self._section(density) if patches.mean() > 0.35 else self.otherwise_stained(rng)
        counterstain = np.array([1, rng.uniform(0.68, 1.2), rng.uniform(0.3, 0.62)])
        density = (nuclear * log_uniform(rng, 0.25, 1.3) + rest * rng.uniform(0, 0.3)) * counterstain
        if rng.random() < 0.5:
            marked = np.maximum(nuclear - rng.uniform(0.2, 0.7), 0) * 2 if rng.random() < 0.6 else rest + nuclear / 3
            brown = np.array([rng.uniform(0.3, 0.7), rng.uniform(0.68, 0.88), 1])
            density = density + marked * patches * log_uniform(rng, 0.5, 3) * brown
        return self._section(density)

    def _depth(self) -> Floats:
        return 255 - self.pixels[..., 1].astype(np.float32)

    def _section(self, density: np.ndarray) -> Section:
        depth = self._depth()
        rough = np.abs(depth - np.roll(depth, 2, 0)) + np.abs(depth - np.roll(depth, 2, 1))
        return Section(density.astype(np.float32), (depth > 70) | ((depth > 30) & (rough > 16)), depth > 22).times(1)


class Source:
    """One data set's images, which have about 0.5 µm pixels."""

    def __init__(self, images: Sequence[Pixels]) -> None:
        self._images = [(Image.fromarray(pixels), _lightest(pixels)) for pixels in images]

    def crop(self, rng: Generator) -> Crop:
        """Mostly a tile of the usual size, and sometimes one of a few µm or of over a mm."""
        image, lightest = self._images[rng.integers(len(self._images))]
        span = 256 * np.exp(rng.uniform(-0.3, 0.3) if rng.random() < 0.8 else rng.uniform(-1.5, 2.3))
        side = min(span, *image.size)
        left, top = (rng.uniform(0, room - side) for room in image.size)
        size = round(SIDE * side / span)
        part = image.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
        pixels = np.pad(np.asarray(part), ((0, SIDE - size), (0, SIDE - size), (0, 0)), "symmetric")
        balanced = np.clip(pixels * (255 / lightest), 0, 255).astype(np.uint8)
        return Crop(balanced, -np.log(lightest / 255), bool(span < 180))


def _lightest(pixels: Pixels) -> Floats:
    """The colour of an image's glass, which may be a dim grey. One that shows none is taken to have white glass."""
    colour = np.percentile(pixels[::4, ::4].reshape(-1, 3), 99, axis=0).astype(np.float32)
    is_glass = colour[1] > 195 or colour[1] > max(150, colour.max() - 12)
    return colour if is_glass else np.full(3, 240, np.float32)
