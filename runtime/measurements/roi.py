"""A pathologist's outline: the tumour bed, less the areas to be left out, with the corrections inside it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements.annotations.files import read_annotations
from dbx_edge.runtime.measurements.annotations.labels import Reading, Scale, Score, read_label
from dbx_edge.runtime.measurements.annotations.meanings import LABELS, Meaning
from dbx_edge.runtime.measurements.annotations.shapes import Shape
from dbx_edge.runtime.measurements.areas import clipped, grid_shares, joined, only_areas
from dbx_edge.runtime.measurements.corrections import Override, resolve_overrides
from dbx_edge.runtime.progress import Notice, some
from dbx_edge.runtime.slides import TileGrid

Drawn = Mapping[Meaning, list[Shape]]
_NOTHING = shapely.Polygon()
_CORRECTIONS = (Meaning.CELLULARITY, Meaning.IN_SITU, Meaning.LEFT_OUT, Meaning.SEPARATE, Meaning.DEPOSIT)


@dataclass(frozen=True, eq=False)
class Roi:
    file: str
    outline_px: BaseGeometry
    """What the figures are of."""
    shares: NDArray[np.float64]
    """For each tile of the grid, its share inside."""
    notices: tuple[Notice, ...]
    is_bed: bool = True
    """False if the file marks no bed. The model then finds one in what is scored."""
    overrides: tuple[Override, ...] = ()
    in_situ_px: BaseGeometry = _NOTHING
    """Inside the outline."""
    all_in_situ_px: BaseGeometry = _NOTHING
    """Also outside the outline."""
    left_out_px: BaseGeometry = _NOTHING
    separate_px: BaseGeometry = _NOTHING
    """What a pathologist calls a separate tumour, inside the outline or not."""
    deposits_px: BaseGeometry = _NOTHING
    """The deposits that are outlined in a node, inside the outline or not."""
    areas: tuple[Shape, ...] = ()
    """Those that are used, under labels that say so beyond doubt. Read again, they give the same outline."""

    @cached_property
    def corrections(self) -> list[Shape]:
        plain = [Meaning.BED] if self.all_in_situ_px.area else [Meaning.BED, Meaning.INVASIVE]
        plain_labels = {LABELS[meaning] for meaning in plain}
        return [area for area in self.areas if area.label not in plain_labels]

    @property
    def invasive_areas(self) -> int:
        return [area.label for area in self.areas].count(LABELS[Meaning.INVASIVE])

    @cached_property
    def overridden_px(self) -> BaseGeometry:
        return joined([override.area_px for override in self.overrides])

    @cached_property
    def healthy_px(self) -> BaseGeometry:
        return joined([override.area_px for override in self.overrides if not override.score.percent])

    @cached_property
    def overridden(self) -> NDArray[np.float64]:
        """For each tile of the grid, how much of its part inside the outline has a pathologist's score."""
        shares = sum((override.shares for override in self.overrides), np.zeros(len(self.shares)))
        return np.minimum(1, shares / np.maximum(self.shares, 1e-12)).round(6)


def read_roi(file: Path, slide: str, grid: TileGrid, bounds_origin_px: tuple[int, int], manifest: Scale) -> Roi:
    if grid.mpp is None:
        raise InputError("This model takes images whole, so it cannot score an outline. Leave out --roi.")
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give an outline from QuPath, Sedeen, ASAP or ImageScope.")
    shapes = read_annotations(file).on(slide, grid.slide_px, bounds_origin_px)
    if not any(shape.area for shape in shapes):
        raise InputError(f"The outline in {file.name} encloses no area. Draw one.")
    return roi_of(shapes, file.name, slide, grid, manifest)


def roi_of(shapes: Sequence[Shape], file: str, slide: str, grid: TileGrid, manifest: Scale) -> Roi:
    """The bed is the areas that are labelled so, or else those that are unlabelled or called tumour."""
    assert grid.mpp is not None
    frame = shapely.box(0, 0, *grid.slide_px)
    used = (shape for shape in shapes if shape.area and not (shape.is_tile and shape.by_model))
    readings = list(_readings(used, file, manifest))
    drawn = _by_meaning(readings, grid.mpp)
    scored = [(shape, reading.score) for shape, reading in readings if reading.score]
    bed = drawn[Meaning.BED] or _implied_bed(drawn, scored)
    cuts = drawn[Meaning.LEFT_OUT]
    in_situ = drawn[Meaning.IN_SITU]
    whole = _joined(bed).intersection(frame) if bed else frame
    if not whole.area or not (bed or any(s.area and s.geometry.intersects(frame) for s in shapes)):
        raise InputError(f"The outline in {file} lies outside {slide}. Give it the slide that it was drawn on.")
    outline = only_areas(whole.difference(_joined(cuts)) if cuts else whole)
    if not outline.area:
        raise InputError(
            f"Nothing of {slide} is left to score, since {file} leaves out {_listed(cuts)}. "
            "Label the area to score `Tumour bed`, with no star."
        )
    named = {meaning: drawn[meaning] for meaning in LABELS} | {Meaning.BED: bed}
    free_texts = [shape for shape, reading in readings if reading.has_free_text]
    all_in_situ = only_areas(_in_situ(in_situ, drawn[Meaning.INVASIVE]))
    areas = [_labelled(shape, LABELS[meaning]) for meaning, own in named.items() for shape in own]
    return Roi(
        file=file,
        outline_px=outline,
        shares=grid_shares(outline, grid),
        notices=tuple(_notices(file, shapes, free_texts, drawn, bed, frame, outline)),
        is_bed=bool(bed),
        overrides=resolve_overrides(scored, in_situ, outline, grid),
        in_situ_px=clipped(all_in_situ, outline),
        all_in_situ_px=all_in_situ,
        left_out_px=clipped(_joined(cuts), whole),
        separate_px=only_areas(_joined(drawn[Meaning.SEPARATE])),
        deposits_px=only_areas(_joined(drawn[Meaning.DEPOSIT])),
        areas=(*areas, *(_labelled(shape, score.label) for shape, score in scored)),
    )


def _readings(shapes: Iterable[Shape], file: str, manifest: Scale) -> Iterator[tuple[Shape, Reading]]:
    """The same words are read once."""
    known: dict[object, Reading] = {}
    for shape in shapes:
        words = (shape.label, shape.name, shape.layer, shape.by_model)
        if words not in known:
            known[words] = read_label(shape, file, manifest)
        yield shape, known[words]


def _labelled(shape: Shape, label: str) -> Shape:
    """With no other words, which would be read a second time."""
    if shape.name == shape.label == label and shape.layer is None:
        return shape
    return replace(shape, name=label, label=label, layer=None)


def _implied_bed(drawn: Drawn, scored: Sequence[tuple[Shape, Score]]) -> list[Shape]:
    """For a file that labels none: its plain outlines, and with them all that is marked as this invasive tumour."""
    if not drawn[Meaning.TUMOUR]:
        return []
    apart = _joined([*drawn[Meaning.IN_SITU], *drawn[Meaning.SEPARATE], *drawn[Meaning.DEPOSIT]])
    with_tumour = [shape for shape, score in scored if score.percent and _sticks_out(shape, apart, 0.5)]
    return list(dict.fromkeys([*drawn[Meaning.TUMOUR], *drawn[Meaning.INVASIVE], *with_tumour]))


def _by_meaning(readings: Sequence[tuple[Shape, Reading]], mpp: tuple[float, float]) -> Drawn:
    """`TUMOUR` gets the plain outlines, and `CELLULARITY` all that have a score, as `Tumour bed 40%` does."""
    drawn: dict[Meaning, list[Shape]] = {meaning: [] for meaning in Meaning}
    has_in_situ = any(reading.meaning is Meaning.IN_SITU for _, reading in readings)
    # `invasive` is a correction only where there is in situ carcinoma to tell it from.
    plain = {Meaning.UNSAID, Meaning.TUMOUR} if has_in_situ else {Meaning.UNSAID, Meaning.TUMOUR, Meaning.INVASIVE}
    for shape, reading in readings:
        if reading.score:
            drawn[Meaning.CELLULARITY].append(shape)
        if reading.meaning in plain and not reading.score:
            drawn[Meaning.NOT_BED if shape.is_tile else Meaning.TUMOUR].append(shape)
        elif reading.meaning not in (*plain, Meaning.CELLULARITY):
            drawn[reading.meaning].append(shape)
        # Whatever it is used for, it stands against a patient's class 0.
        if reading.meaning is Meaning.INVASIVE and not has_in_situ:
            drawn[Meaning.INVASIVE].append(shape)
    if any(drawn[meaning] for meaning in _CORRECTIONS if meaning not in plain):
        # The model's own outlines came back with the corrections. They were drawn without them, so they are redrawn.
        for meaning in (Meaning.BED, Meaning.TUMOUR):
            drawn[meaning] = [shape for shape in drawn[meaning] if not shape.is_as_the_model_drew_it(mpp)]
    return drawn


def _sticks_out(shape: Shape, area: BaseGeometry, share: float) -> bool:
    shapely.prepare(area)
    return not area.covers(shape.geometry) and shape.geometry.difference(area).area > share * shape.area


def _mostly_outside(shapes: Sequence[Shape], outline: BaseGeometry) -> list[Shape]:
    """Each is compared only with the outline's holes that it meets, since there may be thousands."""
    shapely.prepare(outline)
    is_covered = shapely.covers(outline, np.array([shape.geometry for shape in shapes], object))
    crossing = [shape for shape, covered in zip(shapes, is_covered, strict=True) if not covered]
    if not crossing:
        return []
    around = shapely.box(*shapely.total_bounds([outline, *(shape.geometry for shape in crossing)]))
    outside = shapely.get_parts(around.difference(outline))
    geometries = np.array([shape.geometry for shape in crossing], object)
    own, part = shapely.STRtree(outside).query(geometries, "intersects")
    areas = np.bincount(own, shapely.area(shapely.intersection(geometries[own], outside[part])), len(crossing))
    return [shape for shape, area in zip(crossing, areas, strict=True) if area > 0.9 * shape.area]


def _notices(
    file: str,
    shapes: Sequence[Shape],
    free_texts: list[Shape],
    drawn: Drawn,
    bed: list[Shape],
    frame: BaseGeometry,
    outline: BaseGeometry,
) -> Iterator[Notice]:
    unused = {
        "Areas that are neither the tumour bed nor a correction are not used": [
            *drawn[Meaning.NOT_BED],
            *(shape for shape in drawn[Meaning.TUMOUR] if drawn[Meaning.BED] and not shape.by_model),
        ],
        "Names with unknown words are not used, so these areas count by their labels": free_texts,
        "Points and lines are not used": [shape for shape in shapes if not shape.area],
        "What lies outside the slide is not used": [shape for shape in bed if _sticks_out(shape, frame, 0.01)],
        "Corrections outside the outline are in no figure": _mostly_outside(
            [*drawn[Meaning.CELLULARITY], *drawn[Meaning.IN_SITU]], outline
        ),
    }
    yield from (
        Notice("outline-part-unused", f"{cause}, in {file}: {_listed(held)}.") for cause, held in unused.items() if held
    )
    cuts = drawn[Meaning.LEFT_OUT]
    if cuts:
        yield Notice("outline-left-out", f"{file} leaves these areas out of every figure: {_listed(cuts)}.")
    if not bed:
        yield Notice("outline-no-bed", f"{file} marks no tumour bed, so any bed here is the model's.")
    elif not drawn[Meaning.BED]:
        labels = some(list(dict.fromkeys(shape.label or "no label" for shape in bed)), 10)
        text = f"No area in {file} is labelled Tumour bed, so the bed is all the areas with these labels: {labels}."
        yield Notice("outline-all-areas", text)


def _in_situ(marked: Sequence[Shape], invasive: Sequence[Shape]) -> BaseGeometry:
    """Where the two overlap, the smaller holds."""
    smaller = ([other for other in invasive if other.area <= shape.area] for shape in marked)
    return joined(
        [s.geometry.difference(_joined(own)) if own else s.geometry for s, own in zip(marked, smaller, strict=True)]
    )


def _joined(shapes: Sequence[Shape]) -> BaseGeometry:
    return joined([shape.geometry for shape in shapes])


def _listed(shapes: list[Shape]) -> str:
    return some([f"{s.name} ({s.label})" if s.label not in (None, s.name) else s.name for s in shapes])
