"""Draws `heatmap.png`: the slide beside its scores, with a legend and a scale bar."""

import textwrap
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dbx_edge.runtime.arrays import Floats, Pixels

if TYPE_CHECKING:
    from dbx_edge.runtime.results import SlideResult

# Lightness falls steadily along the ramp, so it reads in grey and with any colour blindness.
_RAMP = np.array([(250, 235, 110), (120, 200, 110), (35, 145, 145), (50, 80, 145), (55, 10, 85)])
UNREADABLE = (230, 30, 30)
_OPACITY = 0.8
_MARGIN, _LINE, _MIN_PANEL, _LEGEND = 20, 24, 440, 300
_INK, _ALERT = (30, 30, 30), (175, 30, 30)


def ramp(shares: Floats) -> Pixels:
    """The colour of each value from 0 to 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(shares, stops, channel) for channel in _RAMP.T], axis=-1).astype(np.uint8)


def overlay(result: "SlideResult") -> Pixels:
    """The overview in grey, with each scored tile in its colour."""
    grid = result.grid
    if result.cellularity is None:
        shares = result.probabilities.argmax(axis=1) / np.float32(len(result.manifest.classes) - 1)
    else:
        shares = result.cellularity / 100
    colours = np.zeros((len(grid), 4), np.uint8)
    colours[list(result.scored), :3] = ramp(shares)
    colours[list(result.scored), 3] = round(255 * _OPACITY)
    colours[list(result.unreadable)] = (*UNREADABLE, 255)
    picture = Image.fromarray(result.overview).convert("L").convert("RGB")
    layer = Image.fromarray(colours.reshape(grid.rows, grid.columns, 4))
    layer = layer.resize(picture.size, Image.Resampling.NEAREST)
    picture.paste(layer, mask=layer)
    return np.asarray(picture)


def draw_heatmap(result: "SlideResult", notices: Sequence[str]) -> Image.Image:
    grid = result.grid
    scale = len(result.overview) / grid.rows
    width, height = (max(1, round(scale * s / t)) for s, t in zip(grid.slide_px, grid.tile_px, strict=True))
    panel = max(width, _MIN_PANEL)
    page_width = 2 * panel + 3 * _MARGIN
    lines = [
        (line, _INK if position < 2 else _ALERT)
        for position, text in enumerate([result.slide, _headline(result), *notices])
        for line in textwrap.wrap(_printable(text), page_width // 9)
    ]
    top = 2 * _MARGIN + _LINE * len(lines)
    page = Image.new("RGB", (page_width, top + height + 2 * _MARGIN + 3 * _LINE), "white")
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(16)
    for row, (line, colour) in enumerate(lines):
        pen.text((_MARGIN, _MARGIN + row * _LINE), line, colour)
    right = panel + 2 * _MARGIN
    for left, pixels in ((_MARGIN, result.overview), (right, overlay(result))):
        page.paste(Image.fromarray(pixels[:height, :width]), (left, top))
        pen.rectangle((left - 1, top - 1, left + width, top + height), outline=(170, 170, 170))
    below = top + height + _MARGIN
    if result.mpp:
        _draw_scale_bar(pen, _MARGIN, below, result.manifest.tiling.size_um / scale, panel // 3)
    _draw_legend(pen, right, below, result)
    return page


def _headline(result: "SlideResult") -> str:
    mean = result.mean_cellularity
    found = f"{len(result.scored):,} tiles scored" if result.scored else "No tissue found"
    figure = "" if mean is None else f", mean cellularity {mean:.1f}%"
    lost = f", {len(result.unreadable):,} unreadable" if result.unreadable else ""
    return f"{found}{figure}{lost}. Model {result.manifest.name}, {result.provenance.path}."


def _printable(text: str) -> str:
    """Pillow's built-in font has little beyond ASCII: drop accents, and mark what is left."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return "".join(letters).encode("ascii", "replace").decode()


def _draw_scale_bar(pen: ImageDraw.ImageDraw, x: int, y: int, um_per_px: float, longest_px: int) -> None:
    lengths = [step * 10**power for power in range(6) for step in (1, 2, 5)]
    length_um = max((length for length in lengths if length <= longest_px * um_per_px), default=1)
    pen.rectangle((x, y, x + round(length_um / um_per_px), y + 4), _INK)
    pen.text((x, y + 10), f"{length_um / 1000:g} mm", _INK)


def _draw_legend(pen: ImageDraw.ImageDraw, x: int, y: int, result: "SlideResult") -> None:
    for offset, colour in enumerate(ramp(np.linspace(0, 1, _LEGEND, dtype=np.float32)).tolist()):
        pen.line((x + offset, y, x + offset, y + 14), tuple(colour))
    labels = [f"{percent}%" for percent in range(0, 101, 25)]
    if result.cellularity is None:
        labels = [_printable(tile_class.name) for tile_class in result.manifest.classes]
    for position, label in enumerate(labels):
        pen.text((x + _LEGEND * position / (len(labels) - 1), y + 18), label, _INK, anchor="ma")
    meaning = "Class" if result.cellularity is None else "Cellularity"
    pen.text((x, y + 2 * _LINE), f"{meaning} of each tile. Grey and white were not scored.", _INK)
    if result.unreadable:
        pen.rectangle((x + _LEGEND + 25, y, x + _LEGEND + 39, y + 14), UNREADABLE)
        pen.text((x + _LEGEND + 45, y - 2), "unreadable", _INK)
