"""Draws `heatmap.png`: the slide beside its scores, with a legend and a scale bar; and its thumbnail."""

import textwrap
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import imagecodecs
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.measurements import Measurements
from dbx_edge.runtime.results.notices import MODEL_LIMIT, RESEARCH_USE, SETTLED
from dbx_edge.runtime.results.summary import FINDING_WORDS, Summary
from dbx_edge.runtime.results.writers.colours import FOCUS_COLOUR, LEFT_OUT, class_colours, heat, ramp
from dbx_edge.runtime.results.writers.pages import encoded
from dbx_edge.runtime.scoring import ScoredSlide

_LONGEST_PX = 1200
_THUMBNAIL_PX = (160, 112)
_OPACITY = 0.8
_MARGIN = 20
_LINE = 24
_MIN_PANEL = 440
_LEGEND = 300
_INK = (30, 30, 30)
_ALERT = (175, 30, 30)
_QUIET = (90, 100, 116)
_BED = (0, 0, 0)
_HALO = (255, 255, 255)
_SPELLINGS = str.maketrans({"µ": "u", "±": "+/-"})


def overlay(slide: ScoredSlide, overview: Image.Image) -> Image.Image:
    """An overview of the whole grid in grey, with each scored tile in its colour."""
    grid = slide.grid
    scores = heat(slide)
    scores[..., 3] = np.minimum(scores[..., 3], round(255 * _OPACITY))
    left_out = np.zeros((grid.rows, grid.columns, 4), np.uint8)
    for state, (_, colour) in LEFT_OUT.items():
        left_out[slide.states.reshape(grid.rows, grid.columns) == state] = (*colour, 230)
    picture = overview.convert("L").convert("RGB")
    for colours in (scores, left_out):
        layer = Image.fromarray(colours).resize(picture.size, Image.Resampling.NEAREST)
        picture.paste(layer, mask=layer)
    return picture


def _fitted(slide: ScoredSlide, room_px: tuple[int, int]) -> Image.Image:
    """The overview within this size, in its true proportions: an image that is taken whole need not be square."""
    grid = slide.grid
    picture = Image.fromarray(slide.pictures.overview)
    span = np.multiply(grid.tile_px, (grid.columns, grid.rows)) * (slide.grid.mpp or 1)
    width, height = np.maximum(1, np.rint(span * min(*np.divide(room_px, span), max(picture.size) / span.max())))
    return picture.resize((int(width), int(height)), Image.Resampling.BOX)


def write_thumbnail(slide: ScoredSlide, _measured: Measurements, _summary: Summary, path: Path) -> None:
    small = _fitted(slide, _THUMBNAIL_PX)
    drawn = overlay(slide, small) if len(slide.grid) > 1 else small
    path.write_bytes(encoded(drawn.crop((0, 0, *_size_on_slide(slide, small)))))


def _size_on_slide(slide: ScoredSlide, overview: Image.Image) -> tuple[int, int]:
    """An overview shows whole tiles, and the last row and column may reach beyond the slide."""
    grid = slide.grid
    cell = np.divide(overview.size, (grid.columns, grid.rows))
    width, height = np.maximum(1, np.rint(cell * grid.slide_px / grid.tile_px)).astype(int).tolist()
    return width, height


def write_heatmap(slide: ScoredSlide, measured: Measurements, summary: Summary, path: Path) -> None:
    grid = slide.grid
    overview = _fitted(slide, (_LONGEST_PX, _LONGEST_PX))
    cell = np.divide(overview.size, (grid.columns, grid.rows))
    width, height = _size_on_slide(slide, overview)
    panel = max(width, _MIN_PANEL)
    page_width = 2 * panel + 3 * _MARGIN
    texts = [(_title(summary), _INK), (_headline(slide, summary), _INK), *_notices(summary)]
    lines = [(line, colour) for text, colour in texts for line in textwrap.wrap(_printable(text), page_width // 9)]
    top = 2 * _MARGIN + _LINE * len(lines)
    page = Image.new("RGB", (page_width, top + height + 2 * _MARGIN + 4 * _LINE), "white")
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(16)
    for row, (line, colour) in enumerate(lines):
        pen.text((_MARGIN, _MARGIN + row * _LINE), line, colour)
    right = panel + 2 * _MARGIN
    scores = overlay(slide, overview)
    beds = [bed.outline_px for bed in (measured.bed, *measured.other_beds) if bed]
    specks = [place.box_px for place in measured.to_check if place.reason == "speck"]
    frames = [shapely.box(x, y, x + across, y + down) for x, y, across, down in specks]
    _draw_outlines(scores, frames, cell / grid.tile_px, FOCUS_COLOUR)
    _draw_outlines(scores, beds, cell / grid.tile_px, _BED)
    for left, picture in ((_MARGIN, overview), (right, scores)):
        page.paste(picture.crop((0, 0, width, height)), (left, top))
        pen.rectangle((left - 1, top - 1, left + width, top + height), outline=(170, 170, 170))
    below = top + height + _MARGIN
    if slide.grid.mpp:
        _draw_scale_bar(pen, _MARGIN, below, grid.tile_px[0] * slide.grid.mpp[0] / cell[0], panel // 3)
    _draw_legend(pen, right, below, slide)
    _draw_other_colours(pen, _MARGIN, below + 3 * _LINE, slide, bool(beds), len(specks))
    # Pillow tries every filter on every row, which takes twice as long.
    path.write_bytes(imagecodecs.png_encode(np.asarray(page), level=1, filter=imagecodecs.PNG.FILTER.SUB))


def _notices(summary: Summary) -> list[tuple[str, tuple[int, int, int]]]:
    """The slide's own stand out from what every slide has."""
    by_code = zip(summary.notice_codes, summary.notices, strict=True)
    usual = (MODEL_LIMIT, RESEARCH_USE.code)
    own = [(text, _QUIET if code in SETTLED else _ALERT) for code, text in by_code if code not in usual]
    limits = " The model has known limits, which report.html lists." * (MODEL_LIMIT in summary.notice_codes)
    return [*own, (RESEARCH_USE + limits, _QUIET)]


def _draw_outlines(
    picture: Image.Image, outlines_px: Sequence[BaseGeometry], scale: NDArray[np.float64], ink: tuple[int, int, int]
) -> None:
    pen = ImageDraw.Draw(picture)
    rings = [shapely.get_coordinates(ring) * scale for ring in shapely.get_rings(shapely.get_parts(outlines_px))]
    for colour, width in ((_HALO, 7), (ink, 3)):
        for ring in rings:
            pen.line(ring.ravel().tolist(), colour, width, "curve")


def _title(summary: Summary) -> str:
    """With a tag, since slides may share a name, or differ only in an accent."""
    if summary.source:
        return f"{summary.slide}  (SHA-256 {summary.source.sha256[:8]})"
    return summary.slide if summary.slide.isascii() else f"{summary.slide}  ({json_hash(summary.slide)[:8]})"


def _headline(slide: ScoredSlide, summary: Summary) -> str:
    mean = summary.mean_cellularity
    found = (
        f"{len(slide.scored):,} tiles scored"
        if slide.scored or mean is not None
        else "No tissue was scored"
        if summary.cause
        else "No tissue found"
    )
    figure = "" if mean is None else f", mean cellularity {mean:.1f}%"
    marks = "PARTIAL: " * bool(summary.cause) + "CORRECTED: " * bool(summary.corrections)
    finding = f"{FINDING_WORDS[summary.finding]}. " if summary.finding else ""
    return f"{marks}{finding}{found}{figure}. Model {slide.manifest.name}, {slide.provenance.path}."


def _printable(text: str) -> str:
    """Pillow's built-in font has little beyond ASCII: drop accents, and spell what is left by its code."""
    plain = unicodedata.normalize("NFKD", text.translate(_SPELLINGS))
    letters = (letter for letter in plain if not unicodedata.combining(letter))
    return "".join(letters).encode("ascii", "backslashreplace").decode()


def _draw_scale_bar(pen: ImageDraw.ImageDraw, x: int, y: int, um_per_px: float, longest_px: int) -> None:
    lengths = [step * 10**power for power in range(6) for step in (1, 2, 5)]
    length_um = max((length for length in lengths if length <= longest_px * um_per_px), default=1)
    pen.rectangle((x, y, x + round(length_um / um_per_px), y + 4), _INK)
    pen.text((x, y + 10), f"{length_um / 1000:g} mm", _INK)


def _draw_legend(pen: ImageDraw.ImageDraw, x: int, y: int, slide: ScoredSlide) -> None:
    shading = slide.kinds.shading(slide.answers)
    if shading:
        _draw_ramp(pen, x, y, shading.ticks)
        meaning = f"{shading.name} in each tile"
    elif slide.cellularity is not None:
        _draw_ramp(pen, x, y, [f"{percent}%" for percent in range(0, 101, 25)])
        meaning = "Cellularity"
    else:
        names = (_printable(tile_class.name) for tile_class in slide.manifest.classes)
        entries = [(name, tuple(colour)) for name, colour in zip(names, class_colours(slide).tolist(), strict=True)]
        _draw_swatches(pen, x, y, entries, rows=2)
        meaning = "Class"
    of_what = "" if shading or slide.kinds.gives_shares else " of each tile"
    pen.text((x, y + 2 * _LINE), f"{meaning}{of_what}. Grey and white were not scored.", _INK)


def _draw_ramp(pen: ImageDraw.ImageDraw, x: int, y: int, labels: list[str]) -> None:
    for offset, colour in enumerate(ramp(np.linspace(0, 1, _LEGEND, dtype=np.float32)).tolist()):
        pen.line((x + offset, y, x + offset, y + 14), tuple(colour))
    for position, label in enumerate(labels):
        pen.text((x + _LEGEND * position / (len(labels) - 1), y + 18), label, _INK, anchor="ma")


def _draw_swatches(
    pen: ImageDraw.ImageDraw, x: float, y: int, entries: Sequence[tuple[str, tuple[int, ...]]], rows: int = 1
) -> None:
    for start in range(0, len(entries), rows):
        column = entries[start : start + rows]
        for row, (text, colour) in enumerate(column):
            top = y + row * _LINE
            pen.rectangle((x, top + 3, x + 14, top + 17), colour)
            pen.text((x + 20, top), text, _INK)
        x += 40 + max(pen.textlength(text) for text, _ in column)


def _draw_other_colours(
    pen: ImageDraw.ImageDraw, x: float, y: int, slide: ScoredSlide, has_bed: bool, specks: int
) -> None:
    entries: list[tuple[str, tuple[int, ...], int]] = [("Specks to check", FOCUS_COLOUR, specks)]
    entries += [(mark.name, mark.colour, int(mark.tiles.sum())) for mark in slide.kinds.marks(slide.answers)]
    entries += [(name, colour, len(slide.tiles_in(state))) for state, (name, colour) in LEFT_OUT.items()]
    counted = [(f"{name}: {count:,}", colour) for name, colour, count in entries if count]
    _draw_swatches(pen, x, y, [("Outline: tumour bed", _BED)] * has_bed + counted)
