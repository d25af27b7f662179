"""One level of a DICOM slide, decoded from its JPEG frames."""

import os
import threading
import warnings
from pathlib import Path

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.readers.jpeg import decode_jpeg
from dbx_edge.runtime.slides.readers.levels import TiledLevel

_ELEMENT_HEADER_BYTES = 12
_TAG_BYTES = 4


class DicomFrames(TiledLevel):
    """For a file that has every tile once, in row order."""

    has_gaps = False

    def __init__(self, path: Path, tiles: TileGrid, is_ycbcr: bool) -> None:
        super().__init__(path.name, tiles)
        self._is_ycbcr = is_ycbcr
        self._offsets = _fragment_offsets(path)
        self._file = path.open("rb")
        self._reading = threading.Lock()

    def is_stored(self, index: int) -> bool:
        return True

    def close(self) -> None:
        super().close()
        self._file.close()

    def _decode(self, index: int) -> Pixels:
        across, down = self.tiles.tile_px
        try:
            pixels = decode_jpeg(self._frame(index), None, (down, across, 3), self._is_ycbcr)
            if pixels.shape[:2] != (down, across):
                raise ValueError("it is smaller than its header states")
        except ValueError as error:
            raise UnreadableRegionError(f"{self.name} has a damaged frame: {error}") from error
        return pixels

    def _frame(self, index: int) -> bytes:
        if len(self._offsets) != len(self.tiles):
            raise ValueError("the file has not one fragment for each")
        with self._reading:
            self._file.seek(self._offsets[index] + _TAG_BYTES)
            length = int.from_bytes(self._file.read(4), "little")
            return self._file.read(length)


def _fragment_offsets(path: Path) -> list[int]:
    """Empty if they cannot be followed."""
    import pydicom
    from pydicom import encaps

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["Rows"])
            file.seek(_ELEMENT_HEADER_BYTES, os.SEEK_CUR)
            encaps.parse_basic_offsets(file)
            return encaps.parse_fragments(file)[1]
    except Exception:  # noqa: BLE001 - a damaged file fails in many ways, and OpenSlide will report it
        return []
