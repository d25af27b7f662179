"""Finds slide files and opens them."""

from collections.abc import Iterable
from pathlib import Path

import openslide

from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.slides.contract import Slide
from dbx_edge.runtime.slides.flat import FlatImage
from dbx_edge.runtime.slides.pyramid import PyramidSlide

SUFFIXES = frozenset(
    {".svs", ".tif", ".tiff", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".czi", ".dcm"}
    | {".png", ".jpg", ".jpeg", ".bmp"}
)


def open_slide(path: Path) -> Slide:
    if not path.is_file():
        raise SlideError(f"{path} is not a file. Check the path.")
    return PyramidSlide(path) if openslide.OpenSlide.detect_format(path) else FlatImage(path)


def find_slides(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and the slides and images below folders. Each comes once, in a stable order."""
    found: dict[Path, Path] = {}
    for path in paths:
        for file in _slides_below(path) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _slides_below(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not _is_our_picture(file)
    ]


def _is_our_picture(file: Path) -> bool:
    return file.name == "heatmap.png" and file.with_name("tiles.csv").exists()
