"""OME-Zarr folders of any version, read by zarr."""

import contextlib
import itertools
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import NotColourError, SlideError, UnreadableRegionError
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers.bit_depth import DEPTH_SAMPLES, to_8_bits, used_bits
from dbx_edge.runtime.slides.readers.focal_planes import sharpest, stained_places
from dbx_edge.runtime.slides.readers.levels import LevelledSlide, TiledLevel
from dbx_edge.runtime.slides.readers.padding import scale_by_statement
from dbx_edge.runtime.slides.readers.scenes import (
    UM_PER_UNIT,
    check_scene_count,
    rgb_order,
    scene_index,
    without_associated,
    without_overviews,
)
from dbx_edge.runtime.system import extras

ZARR_SUFFIX = ".zarr"
_MARKS = ("zarr.json", ".zgroup", ".zarray")
_COLOURS = {"FF0000": "red", "00FF00": "green", "0000FF": "blue"}
_DAMAGE = (
    ValueError,
    LookupError,
    RuntimeError,
    TypeError,
    AttributeError,
    ArithmeticError,
    EOFError,
    OSError,
    zlib.error,
)


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / mark).is_file() for mark in _MARKS)


@dataclass(frozen=True)
class _Image:
    name: str
    axes: list[str]
    """Of t, c, z, y and x."""
    arrays: list[Any]
    spacings: list[list[float] | None]
    """For each level, the step along each axis."""
    mpp: tuple[float, float] | None
    channels: list[int]

    @property
    def area_px(self) -> int:
        return self.length("x") * self.length("y")

    def length(self, axis: str) -> int:
        return int(self.arrays[0].shape[self.axes.index(axis)]) if axis in self.axes else 1


class ZarrSlide(LevelledSlide):
    def __init__(self, path: Path, scene: int | None) -> None:
        with _explained(path):
            images = _scans(path)
            image = images[scene_index(path, scene, len(images))]
            _check_readable(image, path)
            planes = range(image.length("z"))
            plane = len(planes) // 2
            middle = _ZarrLevel(path, image, image.arrays[0], plane, None)
            # A pyramid may be shrunk along z too, and then its planes are not those of level 0.
            kept = [
                number
                for number, array in enumerate(image.arrays)
                if "z" not in image.axes or array.shape[image.axes.index("z")] == len(planes)
            ]
            if len(planes) > 1:
                coarse = _ZarrLevel(path, image, image.arrays[kept[-1]], plane, middle.bits)
                finest = (_ZarrLevel(path, image, image.arrays[0], z, middle.bits) for z in planes)
                plane = sharpest(finest, stained_places(coarse, middle.size_px))
            levels = [_ZarrLevel(path, image, image.arrays[number], plane, middle.bits) for number in kept]
            scales = [
                scale_by_statement(middle.size_px, level.tiles, _stated_downsample(image, number))
                for number, level in zip(kept, levels, strict=True)
            ]
        super().__init__(levels, scales, image.mpp)


def count_zarr_scenes(path: Path) -> int:
    with _explained(path):
        return len(_scans(path))


class _ZarrLevel(TiledLevel):
    def __init__(self, path: Path, image: _Image, array: Any, plane: int, bits: int | None) -> None:
        shape = dict(zip(image.axes, array.shape, strict=True))
        chunk = dict(zip(image.axes, array.chunks, strict=True))
        super().__init__(path.name, TileGrid((shape["x"], shape["y"]), (chunk["x"], chunk["y"])))
        self._path = path
        self._image = image
        self._array = array
        self._plane = plane
        self._stored = np.zeros(len(self.tiles), np.int8)
        """For each tile, 1 or -1 once it is known."""
        self.bits = bits or (8 if array.dtype == np.uint8 else used_bits(self._depth_samples()))

    def is_stored(self, index: int) -> bool:
        """zarr gives an absent chunk its fill value, which is mostly black, and says nothing."""
        if not self._stored[index]:
            is_there = all(map(Path.exists, self._files(index)))
            if is_there and self._array.shards:
                with contextlib.suppress(UnreadableRegionError):
                    is_there = all((channel != self._array.fill_value).any() for channel in self._channels(index))
            self._stored[index] = 1 if is_there else -1
        return bool(self._stored[index] > 0)

    def _files(self, index: int) -> set[Path]:
        x, y, _, _ = self.tiles.box(index)
        steps = self._array.shards or self._array.chunks
        keys = set()
        for channel in range(3):
            start = {"t": 0, "c": channel, "z": self._plane, "y": y, "x": x}
            place = tuple(start[axis] // step for axis, step in zip(self._image.axes, steps, strict=True))
            keys.add(self._array.metadata.encode_chunk_key(place))
        return {self._path / self._array.path / key for key in keys}

    def _decode(self, index: int) -> Pixels:
        return to_8_bits(np.dstack(self._channels(index)), self.bits)

    def _depth_samples(self) -> Iterator[NDArray[Any]]:
        for index in itertools.islice(self.drawn_tiles(), DEPTH_SAMPLES):
            with contextlib.suppress(UnreadableRegionError):
                yield np.dstack(self._channels(index))

    def _channels(self, index: int) -> list[NDArray[Any]]:
        """Red, green and blue."""
        x, y, width, height = self.tiles.box(index)
        wanted = {"t": 0, "c": slice(3), "z": self._plane, "y": slice(y, y + height), "x": slice(x, x + width)}
        try:
            chunk = self._array[tuple(wanted[axis] for axis in self._image.axes)]
        except _DAMAGE as error:
            raise UnreadableRegionError(f"{self.name} has a damaged chunk: {error}") from error
        left = [axis for axis in self._image.axes if axis in "cyx"]
        planes = chunk.transpose([left.index(axis) for axis in "cyx"])
        return [planes[channel] for channel in self._image.channels]


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except _DAMAGE as error:
        raise SlideError(
            f"{path.name} cannot be read as OME-Zarr ({type(error).__name__}: {error}). Check that it was copied "
            "whole, with its hidden files. If a viewer opens it, export it as OME-TIFF."
        ) from error


def _scans(path: Path) -> list[_Image]:
    """bioformats2raw numbers the images of a file as groups below the top one. Never empty."""
    zarr = extras.load("zarr", "zarr", f"The OME-Zarr folder {path.name}")
    root = zarr.open(store=zarr.storage.LocalStore(path, read_only=True), mode="r")
    if "plate" in _attributes(root):
        raise SlideError(f"{path.name} is a plate of wells, not a slide. Give the folder of one image in it.")
    groups = [root]
    if isinstance(root, zarr.Group) and "multiscales" not in _attributes(root):
        numbers = list(itertools.takewhile(lambda name: (path / name).is_dir(), map(str, itertools.count())))
        check_scene_count(path, len(numbers))
        groups = [root[number] for number in numbers]
    images = [_image(group) for group in groups if "multiscales" in _attributes(group)]
    if not images:
        raise SlideError(
            f"{path.name} is Zarr, but has no OME `multiscales`. Copy it again with its hidden files, such as .zattrs, "
            "or export it as OME-Zarr or OME-TIFF."
        )
    return without_overviews(without_associated(images))


def _attributes(node: Any) -> dict[str, Any]:
    """From version 0.5 they have a key of their own."""
    return dict(node.attrs.get("ome", node.attrs))


def _image(group: Any) -> _Image:
    attributes = _attributes(group)
    described = attributes["multiscales"][0]
    # Before version 0.3 the axes were fixed, and before 0.4 they had only names.
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in described.get("axes", "tczyx")]
    names = [{"channel": "c", "time": "t"}.get(axis.get("type", ""), axis["name"].lower()) for axis in axes]
    spacings = [_scale(dataset) for dataset in described["datasets"]]
    common = _scale(described) or [1] * len(axes)
    mpp = None
    if spacings[0]:
        units = [UM_PER_UNIT.get(axis.get("unit", ""), 0) for axis in axes]
        x, y = (spacings[0][at] * common[at] * units[at] for at in map(names.index, "xy"))
        mpp = (x, y) if x and y else None
    shown = attributes.get("omero", {}).get("channels", [])
    colours = [_COLOURS.get(str(channel.get("color")).upper(), "") for channel in shown]
    labels = [str(channel.get("label", "")) for channel in shown]
    channels = rgb_order(colours if all(colours) else labels, 3)
    levels = [dataset["path"] for dataset in described["datasets"]]
    for level in levels:
        if level not in group:
            raise SlideError(f"The Zarr lists a level `{level}` that is not there. Check that it was copied whole.")
    arrays = [group[level] for level in levels]
    return _Image(str(described.get("name") or ""), names, arrays, spacings, mpp, channels)


def _scale(described: dict[str, Any]) -> list[float] | None:
    steps = described.get("coordinateTransformations", [])
    return next((step["scale"] for step in steps if step["type"] == "scale"), None)


def _stated_downsample(image: _Image, level: int) -> float | None:
    finest = image.spacings[0]
    own = image.spacings[level]
    x = image.axes.index("x")
    return own[x] / finest[x] if finest and own and finest[x] else None


def _check_readable(image: _Image, path: Path) -> None:
    if image.length("c") != 3:
        raise NotColourError(
            f"{path.name} has {image.length('c')} channel{'s' * (image.length('c') != 1)}, as a greyscale or "
            "fluorescence scan has. Give a brightfield scan with red, green and blue."
        )
    if image.length("t") > 1 or not set(image.axes) <= set("tczyx"):
        raise SlideError(f"{path.name} holds a series of times or views. Export one of them.")
    dtype = image.arrays[0].dtype
    if dtype.kind != "u" or dtype.itemsize > 2:
        raise SlideError(f"{path.name} has pixels of type {dtype}. Export it as 8-bit RGB.")
