"""What a TIFF holds: its scenes, their focal planes and levels, and their pixel sizes."""

import contextlib
import logging
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree
from tifffile import PHOTOMETRIC, RESUNIT, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from dbx_edge.runtime.errors import NotColourError, SlideError
from dbx_edge.runtime.slides.readers.padding import padded_steps
from dbx_edge.runtime.slides.readers.scenes import (
    LEAST_AREA,
    MAX_SCENES,
    UM_PER_UNIT,
    check_scene_count,
    rgb_order,
    without_associated,
    without_overviews,
)
from dbx_edge.runtime.slides.readers.tiff_level import Pages, TiffLevel, form_of, is_understood, tiles_of
from dbx_edge.runtime.slides.readers.zero_tail import check_no_zero_tail

_UM_PER_RESOLUTION_UNIT: dict[int, float] = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1,
}

# Without a handler of its own, tifffile's complaints about a damaged file would be printed.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Scene:
    """One scanned area."""

    name: str
    mpp: tuple[float, float] | None
    planes: list[list[Pages]]
    """For each focal plane, its levels from the finest."""

    @property
    def page(self) -> TiffPage:
        return form_of(self.planes[0][0])

    @property
    def area_px(self) -> int:
        return self.page.imagewidth * self.page.imagelength


@contextlib.contextmanager
def damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, RuntimeError, ArithmeticError, TypeError, struct.error) as error:
        raise SlideError(f"{path.name} is a damaged TIFF ({error}). Check that it was copied whole.") from error


def open_tiff(path: Path) -> TiffFile:
    """A file cut off after its directories opens well, and would look like one with many unreadable tiles."""
    with damage_explained(path), contextlib.ExitStack() as unless_sound:
        # Alone, so that no file which its description names is ever opened.
        tiff = unless_sound.enter_context(TiffFile(path, _multifile=False))
        pages = [page for page in (tiff.pages.first, *tiff.pages) if page.dataoffsets]
        _check_whole(pages, path)
        unless_sound.pop_all()
    return tiff


def scenes_of(tiff: TiffFile, path: Path) -> list[Scene]:
    """Without overviews, labels and other pictures beside the scan. Never empty."""
    with damage_explained(path):
        if tiff.is_svs and tiff.pages.first.is_tiled:
            return [_aperio_scene(tiff)]
        described = _ome_pixels(tiff)
        found = [
            scene
            for number, series in enumerate(tiff.series)
            for levels in _pyramids_in(series)
            for scene in _scenes_in(levels, described[number] if len(described) == len(tiff.series) else None, path)
        ]
        scans = _scans_among(found)
        for scene in scans:
            _check_whole([page for plane in scene.planes for level in plane for page in level], path)
            _check_strips(scene.planes[0][0][-1], path)
    coloured = [scene for scene in scans if _is_colour(scene)]
    if not coloured:
        raise NotColourError(f"{path.name} is greyscale or fluorescence. Give a brightfield colour scan.")
    check_scene_count(path, len(coloured))
    return coloured


def _check_whole(pages: Pages, path: Path) -> None:
    end = max((int(np.add(page.dataoffsets, page.databytecounts).max()) for page in pages), default=0)
    size = path.stat().st_size
    if end > size:
        raise SlideError(f"{path.name} ends at {size:,} of its {end:,} bytes. Check that it was copied whole.")


def _check_strips(page: TiffPage | TiffFrame, path: Path) -> None:
    form = form_of([page])
    if form.is_contiguous and not form.is_tiled:
        rows = form.shaped[0] * form.imagelength
        check_no_zero_tail(path, page.dataoffsets[0], form.nbytes // rows, rows)


def _is_colour(scene: Scene) -> bool:
    is_grey = scene.page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return not is_grey or len(scene.planes[0][0]) * scene.page.samplesperpixel == 3


def aperio_field(page: TiffPage, name: str) -> float | None:
    stated = re.search(rf"\|\s*{name}\s*=\s*(\d*[.,]?\d+)", page.description)
    return float(stated[1].replace(",", ".")) if stated else None


def _aperio_scene(tiff: TiffFile) -> Scene:
    """A stack has a page of each size for each focal plane."""
    by_size: defaultdict[tuple[int, int], list[Pages]] = defaultdict(list)
    for page in (page.aspage() for page in tiff.pages):
        if page.is_tiled:
            by_size[page.imagewidth, page.imagelength].append([page])
    levels = [by_size[size] for size in sorted(by_size, reverse=True)]
    planes = [[level[at] for level in levels if len(level) == len(levels[0])] for at in range(len(levels[0]))]
    mpp = aperio_field(tiff.pages.first, "MPP")
    return Scene("", (mpp, mpp) if mpp else None, planes)


def _pyramids_in(series: TiffPageSeries) -> list[list[TiffPageSeries]]:
    """tifffile takes a page of half the size for a level. Unless the file says so too, its pixels must."""
    pyramids = [[series]]
    for level in (level for level in series.levels[1:] if len(level.pages) == len(series.pages)):
        page = level.keyframe
        finer = pyramids[0][-1].keyframe
        if page.is_reduced or page.is_subifd or _shows_the_same([page], [finer]):
            pyramids[0].append(level)
        else:
            pyramids.append([level])
    return pyramids


def _shows_the_same(pages: Pages, finer: Pages) -> bool:
    """Taken to be so if their pixels cannot be compared."""
    if not (is_understood(form_of(pages)) and is_understood(form_of(finer))):
        return True
    try:
        full = TiffLevel(finer)
        return TiffLevel(pages, full.bits).is_reduction_of(full)
    except SlideError:
        return True


def _scenes_in(levels: list[TiffPageSeries], described: Element | None, path: Path) -> Iterator[Scene]:
    """Pages go by channel, by focal plane, and by whatever else the file counts, which makes scenes."""
    series = levels[0]
    axes = series.axes[: len(series.axes) - len(series.keyframe.axes)]
    shape = series.shape[: len(axes)]
    numbers = np.arange(len(series.pages)).reshape(*shape, 1, 1)
    # A missing axis is one of the two of length 1.
    inner = [axes.index(axis) if axis in axes else spare for axis, spare in (("Z", -2), ("C", -1))]
    numbers = np.moveaxis(numbers, inner, (-2, -1))
    numbers = numbers.reshape(-1, *numbers.shape[-2:])
    channels = _channel_order(described, numbers.shape[2]) if series.keyframe.samplesperpixel == 1 else [0]
    mpp = _ome_mpp(described) or _tagged_mpp(series.keyframe)

    def pages(level: TiffPageSeries, plane: list[int]) -> Pages:
        wanted = (level.pages[plane[channel]] for channel in channels)
        held = [page for page in wanted if page is not None]
        if len(held) < len(channels):
            raise SlideError(f"Some of the pixels of {path.name} are in other files. Export it as a single OME-TIFF.")
        return held

    for planes in numbers[: MAX_SCENES + 1].tolist():
        yield Scene(series.name or "", mpp, [[pages(level, plane) for level in levels] for plane in planes])


def _scans_among(found: list[Scene]) -> list[Scene]:
    """A picture that is marked as reduced is a level of the scan before it, or else a thumbnail."""
    scans: list[Scene] = []
    for scene in sorted(without_associated(found), key=lambda scene: scene.page.is_reduced):
        if len(scans) == 1 and _is_level(scene, scans[0]):
            planes = zip(scans[0].planes, scene.planes, strict=True)
            scans[0] = replace(scans[0], planes=[finer + coarser for finer, coarser in planes])
        elif not (scans and scene.page.is_reduced):
            scans.append(scene)
    tiled = next((scene for scene in scans if scene.page.is_tiled), None)
    return without_overviews([own for own in scans if not tiled or own.page.is_tiled or _is_scan_beside(own, tiled)])


def _is_scan_beside(scene: Scene, tiled: Scene) -> bool:
    """Beside tiles, a picture in strips is mostly a thumbnail or a label, even if it states the scan's scale."""
    is_alike = scene.mpp is not None and scene.mpp == tiled.mpp and scene.area_px > LEAST_AREA * tiled.area_px
    return is_alike and not _shows_the_same(scene.planes[0][0], tiled.planes[0][0])


def _is_level(scene: Scene, of: Scene) -> bool:
    """For those that tifffile has not joined. It goes by their sizes, which padding changes."""
    page = scene.page
    last = of.planes[0][-1]
    if not page.is_tiled or len(scene.planes) != len(of.planes):
        return False
    fits = abs(page.imagelength - of.page.imagelength * page.imagewidth / of.page.imagewidth) <= 2
    may_be_padded = bool(padded_steps(tiles_of(form_of(last)).slide_px, tiles_of(page)))
    if page.is_reduced and fits and page.imagewidth < form_of(last).imagewidth:
        return True
    return may_be_padded and _shows_the_same(scene.planes[0][0], last)


def _ome_pixels(tiff: TiffFile) -> list[Element]:
    try:
        return list(ElementTree.fromstring(tiff.ome_metadata or "", forbid_dtd=True).iterfind(".//{*}Pixels"))
    except (SyntaxError, ValueError):
        return []


def _channel_order(described: Element | None, count: int) -> list[int]:
    names = [] if described is None else [channel.get("Name", "") for channel in described.iterfind("{*}Channel")]
    return rgb_order(names, count)


def _ome_mpp(described: Element | None) -> tuple[float, float] | None:
    sizes = {} if described is None else described.attrib
    try:
        x, y = (float(sizes[f"PhysicalSize{a}"]) * UM_PER_UNIT[sizes.get(f"PhysicalSize{a}Unit", "µm")] for a in "XY")
    except (KeyError, ValueError):
        return None
    return x, y


def _tagged_mpp(page: TiffPage) -> tuple[float, float] | None:
    imagej_unit = (page.parent.imagej_metadata or {}).get("unit", "").replace("\\u00B5", "µ")
    unit_um = UM_PER_UNIT.get(imagej_unit) or _UM_PER_RESOLUTION_UNIT.get(page.resolutionunit)
    (x, per_x), (y, per_y) = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    return (unit_um * per_x / x, unit_um * per_y / y) if unit_um and x and y and per_x and per_y else None
