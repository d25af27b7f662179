"""Whole-slide files, read by OpenSlide."""

import contextlib
import functools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import SlideError, UnreadableRegionError
from dbx_edge.runtime.slides.contract import CACHE_BYTES, PHANTOM_MARK, on_glass
from dbx_edge.runtime.system import file_stamp

OPEN_SECONDS = 120
# On Windows, ctypes turns a crash into an OSError.
_TRY_TO_OPEN = "import os, sys, openslide\ntry: openslide.OpenSlide(sys.argv[1])\nexcept OSError: os._exit(3)"


class PyramidSlide:
    """All threads share one handle, since OpenSlide's cache does not share tiles between handles."""

    def __init__(self, path: Path) -> None:
        self._path = path
        _check_opens_safely(path.absolute(), file_stamp(path))
        self._cache = openslide.OpenSlideCache(CACHE_BYTES)
        self._replacing = threading.Lock()
        handle = self._open()
        self._shared = handle
        self.size_px = handle.dimensions
        self.level_sizes_px = handle.level_dimensions
        self.downsamples = handle.level_downsamples
        self.stored_tiles_px = tuple(_tile_px(handle, level) for level in range(handle.level_count))
        self.objective_power = _number(handle, openslide.PROPERTY_NAME_OBJECTIVE_POWER)
        self.is_phantom = PHANTOM_MARK in handle.properties.get(openslide.PROPERTY_NAME_COMMENT, "")
        left, top = _number(handle, openslide.PROPERTY_NAME_BOUNDS_X), _number(handle, openslide.PROPERTY_NAME_BOUNDS_Y)
        self.bounds_origin_px = (int(left or 0), int(top or 0))
        x, y = _number(handle, openslide.PROPERTY_NAME_MPP_X), _number(handle, openslide.PROPERTY_NAME_MPP_Y)
        self.stated_mpp = (x, y) if x and y else None

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        return np.asarray(on_glass(self.region(origin_px, level, size_px)))

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        """Hamamatsu, Huron and Trestle leave no gaps. A missing tile is damage, which reading reports."""
        return None

    def region(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Image.Image:
        """The same in RGBA, clear where nothing was scanned."""
        handle = self._shared
        with contextlib.suppress(openslide.OpenSlideError):
            return handle.read_region(origin_px, level, size_px)
        # One error spoils a handle for good, and for every thread, so this one may be another tile's.
        # The old handle closes when its last reader lets go.
        with self._replacing:
            if self._shared is handle:
                self._shared = self._open()
        try:
            with self._open() as own:
                return own.read_region(origin_px, level, size_px)
        except openslide.OpenSlideError as error:
            raise UnreadableRegionError(f"{self._path.name} is damaged at {origin_px}: {error}") from error

    def close(self) -> None:
        self._shared.close()

    def _open(self) -> openslide.OpenSlide:
        try:
            handle = openslide.OpenSlide(self._path)
        except openslide.OpenSlideError as error:
            raise SlideError(
                f"OpenSlide cannot open {self._path.name} ({error}). If a viewer can, export it from there as "
                "OME-TIFF. Otherwise copy it again, with all its parts."
            ) from error
        handle.set_cache(self._cache)
        return handle


@functools.lru_cache(maxsize=4096)
def _check_opens_safely(path: Path, _stamp: object) -> None:
    """Open the file once in a process of its own: some files crash or hang OpenSlide."""
    # In a program that embeds Python, the executable is that program.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        return
    command = [sys.executable, "-P", "-c", _TRY_TO_OPEN, str(path)]
    try:
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=OPEN_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise SlideError(
            f"{path.name} did not open in {OPEN_SECONDS} s. Check the file, its folder and its disk."
        ) from error
    # 1 is an ordinary exception, which opening the slide will explain.
    if ended.returncode not in (0, 1):
        raise SlideError(f"{path.name} is malformed: it crashes OpenSlide. Export it from the scanner again.")


def _tile_px(handle: openslide.OpenSlide, level: int) -> tuple[int, int] | None:
    width, height = (_number(handle, f"openslide.level[{level}].tile-{side}") for side in ("width", "height"))
    return (int(width), int(height)) if width and height else None


def _number(handle: openslide.OpenSlide, name: str) -> float | None:
    return float(handle.properties[name]) if name in handle.properties else None
