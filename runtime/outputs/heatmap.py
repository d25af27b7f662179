"""Draws `heatmap.png`: the slide beside its scores, with a legend and a scale bar; and its thumbnail."""

import textwrap
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dbx_edge.runtime.outputs.colours import UNREADABLE, ramp, tile_colours

if TYPE_CHECKING:
    from dbx_edge.runtime.results import SlideResult

_LONGEST_PX, _THUMBNAIL_PX = 1200, (160, 112)
_OPACITY = 0.8
_MARGIN, _LINE, _MIN_PANEL, _LEGEND = 20, 24, 440, 300
_INK, _ALERT = (30, 30, 30), (175, 30, 30)


def overlay(result: "SlideResult", overview: Image.Image) -> Image.Image:
    """An overview of the whole grid in grey, with each scored tile in its colour."""
    grid = result.grid
    colours = np.zeros((len(grid), 4), np.uint8)
    colours[list(result.scored), :3] = tile_colours(result)
    colours[list(result.scored), 3] = round(255 * _OPACITY)
    colours[list(result.unreadable)] = (*UNREADABLE, 255)
    picture = overview.convert("L").convert("RGB")
    layer = Image.fromarray(colours.reshape(grid.rows, grid.columns, 4))
    layer = layer.resize(picture.size, Image.Resampling.NEAREST)
    picture.paste(layer, mask=layer)
    return picture


def _fitted(result: "SlideResult", room_px: tuple[int, int]) -> Image.Image:
    """The overview within this size, in its true proportions: an image that is taken whole need not be square."""
    grid, picture = result.grid, Image.fromarray(result.overview)
    span = np.multiply(grid.tile_px, (grid.columns, grid.rows)) * (result.mpp or 1)
    width, height = np.maximum(1, np.rint(span * min(*np.divide(room_px, span), max(picture.size) / span.max())))
    return picture.resize((int(width), int(height)), Image.Resampling.BOX)


def draw_thumbnail(result: "SlideResult") -> Image.Image:
    small = _fitted(result, _THUMBNAIL_PX)
    return small if result.manifest.tiling.whole else overlay(result, small)


def draw_heatmap(result: "SlideResult", notices: Sequence[str]) -> Image.Image:
    grid = result.grid
    overview = _fitted(result, (_LONGEST_PX, _LONGEST_PX))
    cell = np.divide(overview.size, (grid.columns, grid.rows))
    width, height = np.maximum(1, np.rint(cell * grid.slide_px / grid.tile_px)).astype(int).tolist()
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
    for left, picture in ((_MARGIN, overview), (right, overlay(result, overview))):
        page.paste(picture.crop((0, 0, width, height)), (left, top))
        pen.rectangle((left - 1, top - 1, left + width, top + height), outline=(170, 170, 170))
    below = top + height + _MARGIN
    if result.mpp:
        _draw_scale_bar(pen, _MARGIN, below, grid.tile_px[0] * result.mpp[0] / cell[0], panel // 3)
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
