"""Finds the scored areas of each slide, splits them by patient, and cuts tiles from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.models.checkpoint import Checkpoint, Description
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import AnnotationIndex, grid_shares, read_roi
from dbx_edge.runtime.patients import endings, patient_key
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides import TileCutter, TileState, list_slides
from dbx_edge.training.data.dataset import Sample
from dbx_edge.training.data.items import Item, Omissions
from dbx_edge.training.data.reading import Source, patients_of
from dbx_edge.training.data.splits import group_samples
from dbx_edge.training.predictions import digest, fitted_patients

_HELD_OUT_SHARE, _DRAWS = 0.25, 100


@dataclass(frozen=True, eq=False)
class Area:
    """One connected area with one score. The score is its mean, and says nothing of any one tile."""

    percent: float
    outline_px: BaseGeometry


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
    group: int
    tiles: list[AreaTile]


def find_reviewed(
    source: Source, roi: Path | None, model: Description, needs_patients: bool, reporter: Reporter
) -> list[ReviewedSlide]:
    folder = roi or (source.path if source.path.is_dir() else source.path.parent)
    index, omissions, owners = AnnotationIndex(folder), Omissions(), dict[Path, Path]()
    items, areas, contents = [], [], []
    for slide in reporter.track("Reading corrections", list_slides([source.path], masks=False).whole().slides):
        name = slide.path.relative_to(source.path).as_posix() if source.path.is_dir() else slide.name
        if (file := index.find(slide.path)) is None:
            omissions.add("no corrections", name)
            continue
        if owners.setdefault(file, slide.path) != slide.path:
            raise InputError(
                f"{file} could be for {owners[file]} or {slide.path}. Put it in a folder named as its slide's is."
            )
        with TileCutter(slide.path, model.tiling, source.mpp) as cutter:
            overrides = read_roi(file, name, cutter.grid, cutter.slide.bounds_origin_px, model).overrides
        if not overrides:
            omissions.add("no area that has a class or a percentage", name)
            continue
        items.append(Item(slide.path, name, file.name, mpp=source.mpp))
        areas.append(
            tuple(Area(own.score.percent, part) for own in overrides for part in shapely.get_parts(own.area_px))
        )
        contents.append(slide.content_hash())
    omissions.report(reporter)
    if not items:
        raise InputError(
            f"{folder} has no reviewed area for any slide. Mark some as healthy or with a percentage. "
            "If you did so in dbx-serve, pass --roi RESULTS/corrections."
        )
    patients = patients_of(items, source.patients, needs_patients)
    samples = [
        Sample(own, 0, None, item.slide, names, True)
        for own, item, names in zip(contents, items, patients, strict=True)
    ]
    return list(map(ReviewedSlide, items, patients, group_samples(samples, "patient").tolist(), areas))


def split_reviewed(
    slides: Sequence[ReviewedSlide], named: Sequence[str], start: Checkpoint, seed: int
) -> tuple[list[ReviewedSlide], list[ReviewedSlide]]:
    """Each side needs healthy areas and tumour: corrections of only one kind would teach, and reward, a constant."""
    seen = set(fitted_patients(start.folder))
    groups = sorted({slide.group for slide in slides})
    unseen = sorted(set(groups) - {slide.group for slide in slides if seen.intersection(map(digest, slide.patients))})
    rng, count = np.random.default_rng(seed), math.ceil(_HELD_OUT_SHARE * len(groups))
    choices = (
        [{_group_of(name, slides) for name in named}]
        if named
        else (set(rng.permutation(unseen or groups)[:count].tolist()) for _ in range(_DRAWS))
    )
    for tested in choices:
        train, test = ([slide for slide in slides if (slide.group in tested) == side] for side in (False, True))
        if all(len({bool(area.percent) for slide in side for area in slide.areas}) == 2 for side in (train, test)):
            return train, test
    raise InputError(
        "It takes healthy areas and areas of tumour, both in patients to learn from and in others to test on. "
        "Mark some of each on at least two patients, where the model is right too."
    )


def _group_of(name: str, slides: Sequence[ReviewedSlide]) -> int:
    for slide in slides:
        if patient_key(name, "--hold-out") in slide.patients or next(endings(name)) in endings(slide.item.slide):
            return slide.group
    raise InputError(f"--hold-out {name} is no patient or slide with reviewed areas. Check its spelling.")


def cut_bags(
    slides: Sequence[ReviewedSlide], tiling: Tiling, side: int, least_inside: float, most: int, reporter: Reporter
) -> list[Bag]:
    """About `most` tiles at the most, drawn at random. Each slide gets an equal share, and a small area its part."""
    bags, rng = [], np.random.default_rng(0)
    steps = (np.arange(side) + 0.5) / side
    for slide in reporter.track("Cutting tiles", slides):
        with TileCutter(slide.item.image, tiling, slide.item.mpp) as cutter:
            grid, room = cutter.grid, max(8, most // len(slides))
            areas = [slide.areas[at] for at in rng.permutation(len(slide.areas))[:room]]
            places = [np.flatnonzero(grid_shares(area.outline_px, grid) >= least_inside) for area in areas]
            scale = room / (sum(math.sqrt(len(own)) for own in places) or 1)
            for area, own in zip(areas, places, strict=True):
                tiles = []
                for index in rng.permutation(own)[: math.ceil(scale * math.sqrt(len(own)))].tolist():
                    (x, y, *_), (width, height) = grid.box(index), grid.tile_px
                    inside = shapely.contains_xy(area.outline_px, x + steps * width, y + steps[:, None] * height)
                    if inside.any() and (tile := cutter.cut(index)).state is TileState.TISSUE:
                        tiles.append(AreaTile(tile.pixels, inside))
                bags += [Bag(area.percent, slide.group, tiles)] * bool(tiles)
    if len({bool(bag.percent) for bag in bags}) < 2:
        raise InputError("The healthy areas, or those of tumour, hold no tile that can be scored. Mark larger ones.")
    return bags
