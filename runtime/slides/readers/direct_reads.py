"""Reads JPEG tiles past OpenSlide, which is several times slower and does not notice a lost sector."""

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides.readers.jpeg import LostSectorError
from dbx_edge.runtime.slides.readers.levels import TiledLevel

_ALIGNMENT_PX = 0.02


def read_directly(
    stored: TiledLevel, downsample: float, origin_px: tuple[int, int], size_px: tuple[int, int]
) -> Pixels | None:
    """OpenSlide's very pixels, from a level-0 origin. None for what must be left to it."""
    x, y = (at / downsample for at in origin_px)
    box = (round(x), round(y), *size_px)
    # Between a level's pixels, OpenSlide interpolates. It fills a coarse level's missing tiles from a finer one.
    is_aligned = max(abs(x - box[0]), abs(y - box[1])) <= _ALIGNMENT_PX
    if not is_aligned or (downsample > 1 and stored.unstored(box) is not None):
        return None
    try:
        return stored.read(box)
    except UnreadableRegionError as error:
        if isinstance(error.__cause__, LostSectorError):
            raise
        # It may only be of a form that OpenSlide tolerates.
        return None
