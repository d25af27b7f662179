"""DICOM slides: which files make a series, and their true colours, scales and gaps."""

import functools
import itertools
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import SlideError, UnreadableRegionError
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers.colour_space import from_ycbcr, holds_ycbcr
from dbx_edge.runtime.slides.readers.dicom_frames import DicomFrames
from dbx_edge.runtime.slides.readers.direct_reads import read_directly
from dbx_edge.runtime.slides.readers.levels import unstored_in
from dbx_edge.runtime.slides.readers.padding import is_padded
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide

_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_BASELINE_JPEG = "1.2.840.10008.1.2.4.50"
_PER_FRAME_GROUPS = 0x52009230
_SAMPLE_PX = 64
_PLACES = (0.1, 0.3, 0.5, 0.7, 0.9)
_SEARCHED_PX = 32


@dataclass(frozen=True)
class _Level:
    tiles: TileGrid
    spacing_mm: float | None
    is_sparse: bool
    pyramid: str | None
    file: Path
    is_plain_jpeg: bool
    """Each tile is there once, in row order."""
    states_ycbcr: bool


class DicomSlide(PyramidSlide):
    """Mends four things that OpenSlide does. It takes a padded level's scale from its size, and does not say which
    frames are absent. It believes a file that calls its YCbCr frames RGB, and passes a frame that lost a sector."""

    def __init__(self, path: Path) -> None:
        levels = _levels_of(path)
        _check_one_area(levels, path)
        super().__init__(path)
        self._is_ycbcr = functools.cache(self._holds_ycbcr)
        self._by_size = self.downsamples
        described = {level.tiles.slide_px: level for level in levels}
        self._levels = [described.get(size_px) for size_px in self.level_sizes_px]
        self.downsamples = tuple(map(self._true_downsample, range(len(self._levels))))
        self._stored = [
            np.zeros(len(level.tiles) if level and level.is_sparse else 0, np.int8) for level in self._levels
        ]
        """For each frame of a sparse level, 1 or -1 once it is known."""
        self._frames: dict[int, DicomFrames | None] = {}
        self._opening = threading.Lock()

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        with self._opening:
            if level not in self._frames:
                self._frames[level] = self._open_frames(level)
        frames = self._frames[level]
        pixels = read_directly(frames, self.downsamples[level], origin_px, size_px) if frames else None
        return super().read(origin_px, level, size_px) if pixels is None else pixels

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        held = self._levels[level]
        if not (held and held.is_sparse):
            return None
        x, y = (round(at / self.downsamples[level]) for at in origin_px)
        return unstored_in(held.tiles, (x, y, *size_px), functools.partial(self._is_stored, level, held.tiles))

    def region(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Image.Image:
        region = self._stored_region(origin_px, level, size_px)
        if not self._is_ycbcr(level):
            return region
        stored = np.asarray(region)
        return Image.fromarray(np.dstack([from_ycbcr(stored[..., :3]), stored[..., 3]]))

    def close(self) -> None:
        for frames in filter(None, self._frames.values()):
            frames.close()
        super().close()

    def _open_frames(self, level: int) -> DicomFrames | None:
        """None too where the colours were converted twice."""
        held = self._levels[level]
        if not (held and held.is_plain_jpeg) or (held.states_ycbcr and self._is_ycbcr(level)):
            return None
        return DicomFrames(held.file, held.tiles, held.states_ycbcr or self._is_ycbcr(level))

    def _true_downsample(self, level: int) -> float:
        finest = self._levels[0]
        own = self._levels[level]
        if level and finest and finest.spacing_mm and own and own.spacing_mm:
            stated = own.spacing_mm / finest.spacing_mm
            # Spacings are decimal strings, often of few digits.
            stated = round(stated) if abs(stated - round(stated)) < 0.005 * stated else stated
            if stated > 1 and is_padded(self.size_px, own.tiles, stated):
                return float(stated)
        return self._by_size[level]

    def _stored_region(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Image.Image:
        assumed = self._by_size[level]
        if assumed == self.downsamples[level]:
            return super().region(origin_px, level, size_px)
        # OpenSlide takes a level-0 origin, and blurs unless that falls on a pixel of the level. One nearby nearly does.
        wanted = np.rint(np.divide(origin_px, self.downsamples[level]))
        starts = (wanted[:, None] - np.arange(_SEARCHED_PX)) * assumed
        left, top = np.abs(starts - np.rint(starts)).argmin(axis=1).tolist()
        width, height = left + size_px[0], top + size_px[1]
        wider = super().region((round(starts[0, left]), round(starts[1, top])), level, (width, height))
        return wider.crop((left, top, width, height))

    def _is_stored(self, level: int, tiles: TileGrid, index: int) -> bool:
        """OpenSlide leaves an absent frame clear. Reading the frames' positions with pydicom would take far longer."""
        known = self._stored[level]
        if not known[index]:
            x, y, width, height = tiles.box(index)
            across, down = (int(at * self._by_size[level]) for at in (x + width // 2, y + height // 2))
            try:
                is_clear = not np.asarray(super().region((across, down), level, (1, 1))).any()
            except UnreadableRegionError:
                is_clear = False
            known[index] = -1 if is_clear else 1
        return bool(known[index] > 0)

    def _holds_ycbcr(self, level: int) -> bool:
        samples = []
        for across, down in itertools.product(_PLACES, repeat=2):
            origin_px = (int(across * self.size_px[0]), int(down * self.size_px[1]))
            with suppress(UnreadableRegionError):
                pixels = np.asarray(self._stored_region(origin_px, level, (_SAMPLE_PX, _SAMPLE_PX)))
                samples.append(pixels[pixels[..., 3] == 255][None, :, :3])
        return holds_ycbcr([sample for sample in samples if sample.size], stated=False)


def _levels_of(path: Path) -> list[_Level]:
    """From the headers of the files that OpenSlide joins: those of the same series in the same folder."""
    series = dicom_series(path)
    found = (_level_in(file, series) for file in sorted(path.parent.iterdir()) if file.is_file())
    return [level for level in found if level]


def _check_one_area(levels: list[_Level], path: Path) -> None:
    """OpenSlide would take the smaller of two areas for a level of the larger."""
    finest_mm = min((level.spacing_mm for level in levels if level.spacing_mm), default=None)
    pyramids = {level.pyramid for level in levels if level.pyramid and level.spacing_mm == finest_mm}
    if len(pyramids) > 1:
        raise SlideError(f"The series of {path.name} holds {len(pyramids)} scanned areas. Give each its own folder.")


def _level_in(file: Path, series: str | None) -> _Level | None:
    from pydicom.filereader import read_partial

    try:
        with warnings.catch_warnings(action="ignore"), file.open("rb") as stream:
            data = read_partial(stream, stop_when=lambda tag, *_: tag >= _PER_FRAME_GROUPS)
            if data.SeriesInstanceUID != series or data.ImageType[2] != "VOLUME":
                return None
            tiles = TileGrid((data.TotalPixelMatrixColumns, data.TotalPixelMatrixRows), (data.Columns, data.Rows))
            spacing_mm = None
            with suppress(AttributeError, LookupError, TypeError, ValueError):
                spacing_mm = float(data.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing[1])
            is_full = data.get("DimensionOrganizationType") == "TILED_FULL"
            planes = int(data.get("TotalPixelMatrixFocalPlanes") or 1)
            is_sparse = not is_full and int(data.NumberOfFrames) != len(tiles) * planes
            is_jpeg = data.file_meta.TransferSyntaxUID == _BASELINE_JPEG
            is_plain_jpeg = is_jpeg and is_full and int(data.get("NumberOfFrames") or 1) == len(tiles)
            states_ycbcr = data.get("PhotometricInterpretation") != "RGB"
            return _Level(tiles, spacing_mm, is_sparse, data.get("PyramidUID"), file, is_plain_jpeg, states_ycbcr)
    except Exception:  # noqa: BLE001 - the folder may hold anything, and OpenSlide has passed over it too
        return None


def dicom_series(file: Path) -> str | None:
    """The series of a slide's file, or None for another kind of object. A damaged file is a series of its own."""
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):
            data = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
            return str(data.SeriesInstanceUID) if data.file_meta.MediaStorageSOPClassUID == _WHOLE_SLIDE_IMAGE else None
    except Exception:  # noqa: BLE001 - a cut-off header fails in many ways; opening the slide reports it
        return str(file)
