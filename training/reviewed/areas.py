"""Finds the scored areas of each slide, splits them by patient, and cuts tiles from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.models.checkpoint import Checkpoint, Description
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import (
    AnnotationIndex,
    Shape,
    grid_shares,
    only_areas,
    read_annotations,
    read_label,
    roi_of,
)
from dbx_edge.runtime.patients import TABLE_SUFFIXES, endings, patient_key
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides import TileCutter, TileGrid, TileState, list_slides
from dbx_edge.training.cells.reading import diagnosis_in, known_mpp
from dbx_edge.training.data.groups import Origin, Stratum, group_numbers, hold_out
from dbx_edge.training.data.items import Item, Omissions
from dbx_edge.training.data.layouts import find_items
from dbx_edge.training.data.reading import Source, patients_of
from dbx_edge.training.reports.predictions import digest, fitted_patients

_HELD_OUT_SHARE = 0.25
_DRAWS = 100


@dataclass(frozen=True, eq=False)
class Area:
    """One connected area with one score. The score is its mean, and says nothing of any one tile."""

    percent: float | None
    """None if it is only called malignant."""
    outline_px: BaseGeometry

    @property
    def is_malignant(self) -> bool:
        return self.percent != 0


@dataclass(frozen=True, eq=False)
class ReviewedSlide:
    item: Item
    patients: tuple[str, ...]
    group: int
    """Shared by one patient's slides, and by copies."""
    areas: tuple[Area, ...]


@dataclass(frozen=True, eq=False)
class AreaTile:
    pixels: Pixels
    inside: NDArray[np.bool_]
    """A square map of where the tile lies in the area."""


@dataclass(frozen=True, eq=False)
class Bag:
    """Some or all of an area's tiles."""

    percent: float
    """100 for an area that is only called malignant."""
    group: int
    tiles: list[AreaTile]

    @property
    def is_malignant(self) -> bool:
        return self.percent > 0


def find_reviewed(
    source: Source,
    roi: Path | None,
    images: Sequence[Path],
    model: Description,
    needs_patients: bool,
    reporter: Reporter,
) -> list[ReviewedSlide]:
    """`source` has slides with areas, or else diagnosed images, as each of `images` has."""
    folder = roi or (source.path if source.path.is_dir() else source.path.parent)
    index = AnnotationIndex(folder)
    omissions = Omissions()
    is_table = source.path.suffix.lower() in TABLE_SUFFIXES
    has_areas = roi is not None or (bool(index.files) and not is_table)
    found = list(_with_areas(source, index, model, omissions, reporter)) if has_areas else []
    for data in images if has_areas else (source.path, *images):
        found += _diagnosed(replace(source, path=data), model, omissions)
    omissions.report(reporter)
    if not found:
        raise InputError(
            f"{folder} has no reviewed area for any slide. Mark some as healthy or with a percentage. "
            "If you did so in dbx-serve, pass --roi RESULTS/corrections."
        )
    items = [item for item, _ in found]
    patients = patients_of(items, source.patients, needs_patients)
    origins = [Origin(_content_hash(item), item.slide, own) for item, own in zip(items, patients, strict=True)]
    groups = group_numbers(origins).tolist()
    return list(map(ReviewedSlide, items, patients, groups, (areas for _, areas in found)))


def _content_hash(item: Item) -> str:
    return list_slides([item.image], masks=False).whole().slides[0].content_hash()


def _with_areas(
    source: Source, index: AnnotationIndex, model: Description, omissions: Omissions, reporter: Reporter
) -> Iterator[tuple[Item, tuple[Area, ...]]]:
    owners: dict[Path, Path] = {}
    for slide in reporter.track("Reading corrections", list_slides([source.path], masks=False).whole().slides):
        name = slide.path.relative_to(source.path).as_posix() if source.path.is_dir() else slide.name
        file = index.find(slide.path)
        if file is None:
            omissions.add("no corrections", name)
            continue
        if owners.setdefault(file, slide.path) != slide.path:
            raise InputError(
                f"{file} could be for {owners[file]} or {slide.path}. Put it in a folder named as its slide's is."
            )
        with TileCutter(slide.path, model.tiling, source.mpp) as cutter:
            shapes = read_annotations(file).on(name, cutter.grid.slide_px, cutter.slide.bounds_origin_px)
            areas = _areas(shapes, file, name, cutter.grid, model)
        if areas:
            yield Item(slide.path, name, file.name, mpp=source.mpp), areas
        else:
            omissions.add("no area that has a class, a percentage or a diagnosis", name)


def _areas(shapes: Sequence[Shape], file: Path, slide: str, grid: TileGrid, model: Description) -> tuple[Area, ...]:
    """Only a judge can learn from an area that is called malignant and has no percentage."""
    shapes = [shape for shape in shapes if shape.geometry.area]
    drawn = [shape for shape in shapes if model.doubt and not shape.by_model]
    malignant = [shape for shape in drawn if read_label(shape, file.name, model).is_only_called_carcinoma]
    others = [shape for shape in shapes if all(shape is not own for own in malignant)]
    # The whole slide stands in for a bed, so that no area is cut off.
    whole = [Shape("Tumour bed", "Tumour bed", shapely.box(0, 0, *grid.slide_px))] if malignant else []
    roi = roi_of([*others, *whole], file.name, slide, grid, model) if shapes else None
    if roi is None:
        return ()
    scored = [Area(own.score.percent, part) for own in roi.overrides for part in shapely.get_parts(own.area_px)]
    rest = shapely.union_all([s.geometry for s in malignant]).intersection(roi.outline_px)
    rest = only_areas(rest.difference(roi.overridden_px) if roi.overrides else rest)
    return *scored, *(Area(None, part) for part in shapely.get_parts(rest) if part.area)


def _diagnosed(source: Source, model: Description, omissions: Omissions) -> Iterator[tuple[Item, tuple[Area, ...]]]:
    """Each image is one area."""
    if model.doubt is None:
        raise InputError(
            f"{model.name} has no judge, so it learns only from areas with a class or a percentage, and {source.path} "
            "has none. If you marked some in dbx-serve, pass --roi RESULTS/corrections."
        )
    try:
        _, items = find_items(source.path, omissions, source.patients, source.class_level)
    except InputError as error:
        raise InputError(f"{error} It takes both benign and malignant images, or slides with marked areas.") from error
    for item in items:
        is_malignant = diagnosis_in(item, source.rules)
        if is_malignant is None:
            omissions.add(f"the label {item.label!r}, as asked", item.where)
            continue
        item = replace(item, mpp=known_mpp(item) or source.mpp)
        with TileCutter(item.image, model.tiling, item.mpp) as cutter:
            yield item, (Area(None if is_malignant else 0, shapely.box(0, 0, *cutter.grid.slide_px)),)


def split_reviewed(
    slides: Sequence[ReviewedSlide], named: Sequence[str], start: Checkpoint, seed: int
) -> tuple[list[ReviewedSlide], list[ReviewedSlide]]:
    """Each side needs healthy areas and tumour: corrections of only one kind would teach, and reward, a constant."""

    def sides(tested: list[int]) -> tuple[list[ReviewedSlide], list[ReviewedSlide]]:
        train = [slide for slide in slides if slide.group not in tested]
        test = [slide for slide in slides if slide.group in tested]
        return train, test

    def lacks_a_kind(tested: list[int]) -> bool:
        return any(len({area.is_malignant for slide in side for area in slide.areas}) < 2 for side in sides(tested))

    if named:
        tested = [_group_of(name, slides) for name in named]
    else:
        tested = hold_out([_testable(slides, start)], np.random.default_rng(seed), _DRAWS, lacks_a_kind)
    if lacks_a_kind(tested):
        kinds = [area.is_malignant for slide in slides for area in slide.areas]
        raise InputError(
            f"Found {kinds.count(False):,} benign and {kinds.count(True):,} malignant. "
            "It takes healthy areas and areas of tumour, or such images, both in patients to learn from and in others "
            "to test on. Give some of each from at least two patients, where the model is right too."
        )
    return sides(tested)


def _testable(slides: Sequence[ReviewedSlide], start: Checkpoint) -> Stratum:
    """The patients that the model has not seen, or all if it has seen them all."""
    fitted = set(fitted_patients(start.folder))
    groups = {slide.group for slide in slides}
    seen = {slide.group for slide in slides if fitted.intersection(map(digest, slide.patients))}
    return Stratum(sorted(groups - seen or groups), (math.ceil(_HELD_OUT_SHARE * len(groups)),))


def _group_of(name: str, slides: Sequence[ReviewedSlide]) -> int:
    for slide in slides:
        if patient_key(name, "--hold-out") in slide.patients or next(endings(name)) in endings(slide.item.slide):
            return slide.group
    raise InputError(f"--hold-out {name} is no patient or slide with reviewed areas. Check its spelling.")


def cut_bags(
    slides: Sequence[ReviewedSlide], tiling: Tiling, side: int, least_inside: float, most: int, reporter: Reporter
) -> list[Bag]:
    """About `most` tiles at the most, drawn at random. Each slide gets an equal share, and a small area its part."""
    bags = []
    rng = np.random.default_rng(0)
    steps = (np.arange(side) + 0.5) / side
    for slide in reporter.track("Cutting tiles", slides):
        with TileCutter(slide.item.image, tiling, slide.item.mpp) as cutter:
            grid = cutter.grid
            room = max(8, most // len(slides))
            areas = [slide.areas[at] for at in rng.permutation(len(slide.areas))[:room]]
            places = [np.flatnonzero(grid_shares(area.outline_px, grid) >= least_inside) for area in areas]
            scale = room / (sum(math.sqrt(len(own)) for own in places) or 1)
            for area, own in zip(areas, places, strict=True):
                tiles = []
                for index in rng.permutation(own)[: math.ceil(scale * math.sqrt(len(own)))].tolist():
                    x, y, *_ = grid.box(index)
                    width, height = grid.tile_px
                    inside = shapely.contains_xy(area.outline_px, x + steps * width, y + steps[:, None] * height)
                    if not inside.any():
                        continue
                    tile = cutter.cut(index)
                    if tile.state is TileState.TISSUE:
                        tiles.append(AreaTile(tile.pixels, inside))
                if tiles:
                    bags.append(Bag(100 if area.percent is None else area.percent, slide.group, tiles))
    if len({bag.is_malignant for bag in bags}) < 2:
        raise InputError("The healthy areas, or those of tumour, hold no tile that can be scored. Mark larger ones.")
    return bags
