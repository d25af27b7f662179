"""`pictures.zip`: the tiles that the report's stops show, as JPEG files that are named for their indices.

They are no part of `scores.npz`, which is the same for the same pixels. A scan may not have kept them all.
"""

import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.measurements import Roi, outlined, tiles_to_show
from dbx_edge.runtime.results.writers.pages import encoded
from dbx_edge.runtime.scoring import ScoredSlide, on_slide_only
from dbx_edge.runtime.slides import kept_part


def take_pictures(
    scores: ScoredSlide, roi: Roi | None, again: Callable[[Sequence[int]], Iterable[tuple[int, Pixels]]]
) -> ScoredSlide:
    """Of those that no gallery has. `again` gives what it can of some tiles."""
    in_galleries = {tile.index for tiles in scores.pictures.galleries.values() for tile in tiles}
    wanted = sorted(set(tiles_to_show(outlined(scores, roi), roi)) - in_galleries)
    tiles = {
        index: encoded(Image.fromarray(on_slide_only(scores.grid, index, kept_part(pixels, scores.manifest.tiling))))
        for index, pixels in again(wanted)
    }
    return with_pictures(scores, tiles)


def with_pictures(scores: ScoredSlide, tiles: Mapping[int, bytes]) -> ScoredSlide:
    return replace(scores, pictures=replace(scores.pictures, tiles=tiles))


def write_pictures(tiles: Mapping[int, bytes], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for index, jpeg in sorted(tiles.items()):
            archive.writestr(zipfile.ZipInfo(f"{index}.jpg"), jpeg)


def read_pictures(path: Path) -> dict[int, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {int(Path(name).stem): archive.read(name) for name in archive.namelist()}
