"""Puts tissue, glass and ink together into tiles, with their labels.

A label has a bit for each class that would be right, so that a doubtful case teaches only what is sure.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.slides import BLOCKS, Block, Stain
from dbx_edge.training.tile_check import deposits, glass, inks, shapes
from dbx_edge.training.tile_check.shapes import SIDE, hills, inside, log_uniform
from dbx_edge.training.tile_check.tissues import Mask, Section, Source

ANY = 255
SHARP = 1
SOFT = 2
_GLASS = 1 << Block.GLASS
_TISSUE = 1 << Block.TISSUE
_INK = 1 << Block.INK
_SMEAR = 1 << Block.SMEAR
_COVERED = 1 << Block.COVERED
_FEWEST_TO_JUDGE = 5
"""Blocks of tissue, for a tile to have a stain and a focus."""

Labels = NDArray[np.uint8]


class Scene(NamedTuple):
    pixels: Pixels
    blocks: Labels
    stain: int
    focus: int


@dataclass(frozen=True)
class Mix:
    """How often each kind of scene is drawn."""

    events: Mapping[str, float]
    """What has happened to the tissue."""
    with_tissue: float
    sharpened: float = 0


FIRST_LOOK = Mix(
    {
        "none": 0.4,
        "smear": 0.1,
        "blur": 0.1,
        "pen": 0.14,
        "margin": 0.08,
        "surround": 0.03,
        "fold": 0.09,
        "calcium": 0.06,
    },
    with_tissue=0.75,
)
SECOND_LOOK = Mix(
    {
        "grains": 0.18,
        "beads": 0.14,
        "faint pen": 0.05,
        "wide fold": 0.06,
        # These must not be taken for them.
        "none": 0.25,
        "overstained": 0.14,
        "lymphocytes": 0.05,
        "blood": 0.03,
        "blur": 0.06,
        "smear": 0.01,
        "margin": 0.02,
        "surround": 0.01,
    },
    with_tissue=1,
    sharpened=0.4,
)


class Scenes:
    def __init__(self, sources: Sequence[Sequence[Pixels]], mix: Mix) -> None:
        """Each source is drawn from equally often."""
        self._mix = mix
        self._sources = [Source(images) for images in sources]

    def draw(self, rng: Generator) -> Scene:
        slide = self._with_tissue(rng) if rng.random() < self._mix.with_tissue else _bare(rng)
        if rng.random() < 0.06:
            slide.mirror(int(rng.integers(2, SIDE // 2)))
        if self._mix.sharpened and rng.random() < self._mix.sharpened:
            slide.light = slide.light + (slide.light - _softened(slide.light, 0.8)) * rng.uniform(0.2, 1.2)
        pixels = _scanned(slide.light, rng)
        if slide.stain == 1 << Stain.H_AND_E and rng.random() < 0.14:
            pixels = pixels[..., ::-1]
            slide.stain = 1 << Stain.SWAPPED
        blocks = slide.blocks.astype(np.uint8)
        if np.isin(blocks, (_TISSUE, _SMEAR)).sum() < _FEWEST_TO_JUDGE:
            return Scene(pixels, blocks, ANY, ANY)
        return Scene(pixels, blocks, slide.stain, slide.focus)

    def _with_tissue(self, rng: Generator) -> "_Slide":
        source = self._sources[rng.integers(len(self._sources))]
        crop = source.crop(rng)
        stain = Stain.OTHER if rng.random() < 0.13 else Stain.H_AND_E
        tint = glass.tint(rng, 0.15 if stain is Stain.OTHER else glass.STRONGEST_TINT)
        if stain is Stain.OTHER:
            section = crop.otherwise_stained(rng)
        elif rng.random() < 0.35:
            section = crop.as_stained()
            tint = np.broadcast_to(crop.glass, tint.shape)
        else:
            section = crop.restained(rng)
        if rng.random() < 0.3:
            section = section.times(rng.uniform(0.25, 0.7) if rng.random() < 0.45 else rng.uniform(1.2, 2))
        event = rng.choice(list(self._mix.events), p=list(self._mix.events.values()))
        if event == "overstained" and stain is Stain.H_AND_E:
            section = crop.overstained(rng)
        elif event == "lymphocytes":
            section = section.holding(*deposits.lymphocytes(rng))
        elif event == "blood":
            section = section.holding(*deposits.blood(rng))
        elif stain is Stain.H_AND_E and event not in ("fold", "wide fold", "calcium"):
            section = _with_deposits(section, rng)
            section = _uneven(section, source, rng)
        edge = shapes.any_shape(rng) + hills(rng, 6, 30) * rng.uniform(0, 3)
        if event == "margin" or rng.random() < (0.15 if event in ("fold", "calcium") else 0.35):
            section = _ending(section, edge, rng)
        slide = _Slide(_light(section.density + tint), _tissue_labels(section), 1 << stain)
        slide.focus = ANY if crop.is_enlarged else SHARP
        if event == "fold":
            slide.fold(section, source.crop(rng).as_stained(), rng)
        elif event == "calcium":
            slide.calcify(tint, rng)
        elif event == "wide fold":
            slide.fold_widely(section, rng)
        elif event == "grains":
            slide.sprinkle(tint, rng)
        elif event == "smear":
            slide.smear(section, rng)
        elif event == "blur":
            slide.blur(rng)
        elif event == "pen":
            slide.mark(*inks.pen(rng))
        elif event == "faint pen":
            slide.mark(*inks.faint_pen(rng))
        elif event == "beads":
            slide.mark(*inks.beads(rng))
        elif event == "margin":
            slide.paint(inks.surgical_ink(rng, edge))
        elif event == "surround":
            slide.paint(inks.surround(rng))
        if event not in ("smear", "blur") and rng.random() < 0.25:
            slide.light = _softened(slide.light, rng.uniform(0.4, 1))
        if rng.random() < 0.15:
            slide.light = slide.light * _light(glass.dirt(rng))
        return slide


_DEPOSITS = (deposits.blood, deposits.debris, deposits.mucin, deposits.secretion, deposits.crowd, deposits.crowd)


@dataclass
class _Slide:
    """A scene while it is drawn."""

    light: Floats
    blocks: NDArray[np.int64] = field(default_factory=lambda: np.full((BLOCKS, BLOCKS), _GLASS))
    stain: int = ANY
    focus: int = ANY

    def fold(self, section: Section, other: Section, rng: Generator) -> None:
        """The section lies two or three deep. Without its edge, a fold could be a heavy stain."""
        depth = shapes.band(rng, 20, 140) if rng.random() < 0.5 else shapes.half_plane(rng)
        cover = inside(depth + hills(rng, 6, 20) * rng.uniform(0, 1), rng.uniform(1, 5))
        layers = np.rot90(section.density, int(rng.integers(1, 4))) * rng.uniform(0.9, 1.3)
        if rng.random() < 0.7:
            layers = layers + (section.density[::-1] if rng.random() < 0.7 else other.density)
        if rng.random() < 0.4:
            layers = _softened(layers, rng.uniform(0.7, 2.5))
        added = layers * cover[..., None]
        self.light = self.light * _light(added)
        is_plain = (_shares(cover) > 0.5) & (_shares(added[..., 1]) > 0.65) & (self.blocks == _TISSUE)
        is_plain &= cover.mean() < 0.93
        self._cover(is_plain, _shares(cover) > 0.1)

    def fold_widely(self, section: Section, rng: Generator) -> None:
        """Three deep, over most of the tile or all of it. No gap is left to let the light through."""
        cover = inside(shapes.half_plane(rng) + rng.uniform(0, 250), rng.uniform(1, 5))
        layers = np.rot90(section.density, int(rng.integers(1, 4))) + section.density[::-1]
        if rng.random() < 0.4:
            layers = _softened(layers, rng.uniform(0.5, 2))
        added = layers * cover[..., None]
        self.light = self.light * _light(added)
        self._cover((_shares(added[..., 1]) > 1) & (self.blocks == _TISSUE), _shares(cover) > 0.1)
        self.stain = ANY

    def sprinkle(self, tint: Floats, rng: Generator) -> None:
        """With grains of calcium. Those that are no darker than the tissue teach nothing."""
        density, cover = deposits.grains(rng)
        darkening = cover[..., None] * (self.light - _light(density + tint))
        self.light = self.light - darkening
        shares = _shares(darkening[..., 1] > 0.12)
        around = ndimage.uniform_filter(shares, 3)
        self._cover((shares > 0.08) & (around > 0.1), ndimage.uniform_filter(_shares(cover), 3) > 0.01)
        # With red and blue swapped, they would look like blood.
        self.stain = ANY

    def calcify(self, tint: Floats, rng: Generator) -> None:
        density, cover = deposits.calcium(rng)
        self.light = self.light + cover[..., None] * (_light(density + tint) - self.light)
        self._cover(_shares(cover) > 0.3, _shares(cover) > 0.03)

    def smear(self, section: Section, rng: Generator) -> None:
        sigma = log_uniform(rng, 4.5, 18)
        self.light = _softened(self.light, sigma)
        depth = _shares(ndimage.gaussian_filter(section.density.max(axis=2), sigma))
        self.blocks = np.select([depth > 0.22, depth > 0.03], [_SMEAR, _SMEAR | _GLASS | _TISSUE], _GLASS)
        self.focus = SOFT
        self.stain = ANY

    def blur(self, rng: Generator) -> None:
        """By a lens, or by a stage that moved. The tissue can still be made out."""
        y, x = np.mgrid[-9:10, -9:10]
        kind = rng.random()
        if kind < 0.35:
            self.light = _softened(self.light, log_uniform(rng, 1.5, 4))
        else:
            angle = rng.uniform(0, np.pi)
            on_line = np.clip(1 - np.abs(x * np.sin(angle) - y * np.cos(angle)), 0, 1) if kind < 0.75 else 1
            kernel = on_line * np.clip(log_uniform(rng, 3, 9 if kind < 0.75 else 6) + 0.5 - np.hypot(x, y), 0, 1)
            self.light = ndimage.convolve(self.light, kernel[..., None] / kernel.sum())
        self.blocks = np.where(self.blocks == _GLASS, _GLASS, self.blocks | _SMEAR * (self.blocks != _TISSUE))
        self.focus = SOFT

    def mark(self, ink: inks.Ink, hiding: float) -> None:
        """With a pen. Tissue under it is covered if it shows through, and may be if it does not."""
        grain = _shares((np.abs(self.light - np.roll(self.light, 3, 0)) * ink.passed).max(axis=2))
        self.light = ink.over(self.light)
        depth = _shares(ink.depth)
        on_glass = np.select([depth > 1.4 * glass.STRONGEST_TINT, depth > 0.2], [_INK, _INK | _GLASS], _GLASS)
        hidden = np.where(grain > 0.006, _COVERED, _COVERED | _INK)
        on_tissue = np.select([depth > hiding, depth > 0.45 * hiding], [hidden, _TISSUE | _COVERED], _TISSUE)
        either = np.where(self.blocks & _GLASS, on_glass, 0) | np.where(self.blocks & _TISSUE, on_tissue, 0)
        self.blocks = np.asarray(either, np.int64)
        self.stain = ANY

    def paint(self, ink: inks.Ink) -> None:
        """With something opaque that lies beside the tissue, and hides none that counts."""
        self.light = ink.over(self.light)
        cover = _shares(1 - ink.passed[..., 0])
        self.blocks = np.select([cover > 0.6, cover > 0.05], [_INK, self.blocks | _INK], self.blocks)

    def mirror(self, width: int) -> None:
        """As the runtime fills out a tile at the slide's edge."""
        columns = np.pad(np.arange(width), (0, SIDE - width), "symmetric")
        self.light = self.light[:, columns]
        under = self.blocks[:, columns * BLOCKS // SIDE].reshape(BLOCKS, BLOCKS, -1)
        self.blocks = np.bitwise_or.reduce(under, axis=2)
        if width < SIDE // BLOCKS:
            self.blocks = self.blocks | _GLASS
            self.focus = ANY

    def _cover(self, surely: Mask, perhaps: Mask) -> None:
        self.blocks = np.select([surely, perhaps], [_COVERED, self.blocks | _COVERED | _TISSUE], self.blocks)


def _bare(rng: Generator) -> _Slide:
    slide = _Slide(_light(glass.tint(rng)))
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        slide.light = slide.light * _light(glass.dirt(rng))
    if rng.random() < 0.3:
        slide.light = _softened(slide.light, rng.uniform(0.5, 1.5))
    kind = rng.random()
    if kind < 0.35:
        slide.mark(*inks.pen(rng))
    elif kind < 0.39:
        slide.paint(inks.surround(rng))
    return slide


def _with_deposits(section: Section, rng: Generator) -> Section:
    kind = rng.random()
    if kind < 0.1:
        fat = shapes.walls(rng, int(rng.integers(4, 18)))
        return section.cut(np.clip(rng.uniform(1.2, 4) - fat, 0, 1))
    if kind < 0.36:
        return section.holding(*_DEPOSITS[rng.integers(len(_DEPOSITS))](rng))
    return section


def _uneven(section: Section, source: Source, rng: Generator) -> Section:
    """With darker parts that are no fold: a section's thickness varies, and nests or epithelium lie in paler stroma."""
    kind = rng.random()
    if kind < 0.17:
        waves = hills(rng, 2, 8) if rng.random() < 0.5 else 1.5 * np.sin(shapes.across(rng) / rng.uniform(6, 25))
        return section.times(np.exp(waves * rng.uniform(0.1, 0.4))[..., None])
    if kind < 0.3:
        depth = shapes.any_shape(rng) + hills(rng, 4, 20) * rng.uniform(2, 8)
        nest = source.crop(rng).restained(rng).times(rng.uniform(1, 1.8))
        return section.holding(nest.density, inside(depth, rng.uniform(2, 20)))
    return section


def _ending(section: Section, edge: Floats, rng: Generator) -> Section:
    section = section.cut(inside(edge, rng.uniform(1, 3)))
    if rng.random() < 0.35:
        # A section's edge has often curled, or taken more stain.
        return section.times((1 + rng.uniform(0, 2) * np.exp(-np.abs(edge) / rng.uniform(3, 12)))[..., None])
    return section


def _tissue_labels(section: Section) -> NDArray[np.int64]:
    choices = [_shares(section.present) >= 0.05, _shares(section.perhaps) > 0]
    return np.select(choices, [_TISSUE, _TISSUE | _GLASS], _GLASS)


def _shares(values: Mask | Floats) -> Floats:
    return np.asarray(values.reshape(BLOCKS, -1, BLOCKS, SIDE // BLOCKS).mean(axis=(1, 3)), np.float32)


def _light(density: Floats) -> Floats:
    return np.exp(-density)


def _softened(values: Floats, sigma: float) -> Floats:
    return np.asarray(ndimage.gaussian_filter(values, (sigma, sigma, 0), truncate=3))


def _scanned(light: Floats, rng: Generator) -> Pixels:
    noise = rng.standard_normal((SIDE, SIDE, 3 if rng.random() < 0.3 else 1), np.float32) * log_uniform(rng, 0.2, 6)
    noise *= rng.random() < 0.8
    stray = rng.uniform(0, 0.1) * (rng.random() < 0.35)
    image = Image.fromarray(np.clip(255 * (stray + (1 - stray) * light) + noise, 0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=int(rng.integers(65, 98)), subsampling=int(rng.choice([0, 0, 2])))
        return np.asarray(Image.open(file))
    return np.asarray(image)
