"""Whole-slide files, read by OpenSlide."""

import queue
from pathlib import Path

import numpy as np
import openslide

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import SlideError, UnreadableRegionError
from dbx_edge.runtime.slides.contract import PHANTOM_MARK, on_glass
from dbx_edge.runtime.slides.tiff import ome_mpp

CACHE_BYTES = 32 << 20


class PyramidSlide:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._cache = openslide.OpenSlideCache(CACHE_BYTES)
        # One error spoils an OpenSlide handle for good, so each read borrows a handle of its own.
        self._idle: queue.SimpleQueue[openslide.OpenSlide] = queue.SimpleQueue()
        handle = self._open()
        self._idle.put(handle)
        self.size_px = handle.dimensions
        self.level_sizes_px = handle.level_dimensions
        self.downsamples = handle.level_downsamples
        self.objective_power = _number(handle, openslide.PROPERTY_NAME_OBJECTIVE_POWER)
        description = handle.properties.get(openslide.PROPERTY_NAME_COMMENT, "")
        self.is_phantom = PHANTOM_MARK in description
        left, top = _number(handle, openslide.PROPERTY_NAME_BOUNDS_X), _number(handle, openslide.PROPERTY_NAME_BOUNDS_Y)
        self.bounds_origin_px = (int(left or 0), int(top or 0))
        x, y = _number(handle, openslide.PROPERTY_NAME_MPP_X), _number(handle, openslide.PROPERTY_NAME_MPP_Y)
        self.stated_mpp = ome_mpp(description) or ((x, y) if x and y else None)

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        try:
            handle = self._idle.get_nowait()
        except queue.Empty:
            handle = self._open()
        try:
            region = handle.read_region(origin_px, level, size_px)
        except openslide.OpenSlideError as error:
            handle.close()
            raise UnreadableRegionError(f"{self._path.name} is damaged at {origin_px}: {error}") from error
        self._idle.put(handle)
        return np.asarray(on_glass(region))

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _open(self) -> openslide.OpenSlide:
        try:
            handle = openslide.OpenSlide(self._path)
        except openslide.OpenSlideError as error:
            raise SlideError(
                f"{self._path.name} cannot be opened ({error}). Check that it was copied whole."
            ) from error
        handle.set_cache(self._cache)
        return handle


def _number(handle: openslide.OpenSlide, name: str) -> float | None:
    return float(handle.properties[name]) if name in handle.properties else None
