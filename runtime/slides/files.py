"""Finds slides, with all the files that make up each, and opens them."""

import functools
import hashlib
import os
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import openslide

from dbx_edge.runtime.errors import InputError, SlideError
from dbx_edge.runtime.slides import jpeg_tiles, tiff
from dbx_edge.runtime.slides.contract import Slide
from dbx_edge.runtime.slides.flat import FlatImage
from dbx_edge.runtime.slides.pyramid import PyramidSlide
from dbx_edge.runtime.system import sha256

_SCANNER_SUFFIXES = frozenset({".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".czi", ".dcm"})
_PLAIN_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp"})
SLIDE_SUFFIXES = _SCANNER_SUFFIXES | _PLAIN_SUFFIXES | {".tif", ".tiff"}
OPEN_SECONDS = 120


@dataclass(frozen=True)
class SlideFiles:
    path: Path
    """The file that is opened, and that names the result."""
    members: tuple[Path, ...]

    def stamp(self) -> str:
        """Changes whenever a file is touched, and costs no reading."""
        facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, self.members)]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def location(self) -> str:
        """Stands for the slide's path, whose folders may be named for a patient."""
        return hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:8]

    def content_hash(self) -> str:
        """A single file's SHA-256, or the SHA-256 of those of several."""
        hashes = [sha256(member) for member in self.members]
        return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def open_slide(path: Path) -> Slide:
    if not path.is_file():
        raise SlideError(f"{path} is not a file. Check the path.")
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor in tiff.VENDORS:
        tiff.check_tiff(path)
    if vendor:
        return (jpeg_tiles.JpegTileSlide if vendor in jpeg_tiles.VENDORS else PyramidSlide)(path)
    # Pillow must not get these: a MIRAX file, for one, is itself a JPEG of the slide's thumbnail.
    if path.suffix.lower() == ".mrxs":
        raise SlideError(f"{path.name} lacks its folder {path.stem}, or the Slidedat.ini in it. Copy that beside it.")
    if path.suffix.lower() in _SCANNER_SUFFIXES:
        raise SlideError(f"{path.name} cannot be read as a whole-slide file. Check that it was copied whole.")
    return FlatImage(path)


def check_opens_safely(path: Path) -> None:
    """Open the file once in a process of its own: some files crash or hang OpenSlide."""
    if path.suffix.lower() in _PLAIN_SUFFIXES:
        return
    code = "import sys, openslide; openslide.OpenSlide(sys.argv[1])"
    command = [sys.executable, "-P", "-c", code, str(path)]
    try:
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=OPEN_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise SlideError(
            f"{path.name} did not open in {OPEN_SECONDS} s. Check the file, its folder and its disk."
        ) from error
    # 1 is an ordinary exception, which opening the slide will explain.
    if ended.returncode not in (0, 1):
        raise SlideError(f"{path.name} is malformed: it crashes OpenSlide. Export it from the scanner again.")


def find_slides(paths: Iterable[Path]) -> list[Path]:
    return [slide.path for slide in find_slide_files(paths)]


def find_slide_files(paths: Iterable[Path], skip: Path | None = None) -> list[SlideFiles]:
    """Files as given, and the slides and images below folders but `skip`. Each comes once, in a stable order."""
    series = functools.cache(_dicom_series)
    found: dict[Path, SlideFiles] = {}
    for path in paths:
        for file in files_below(path, SLIDE_SUFFIXES, skip) if path.is_dir() else [path]:
            members = series(file.parent).get(file, (file,)) if file.suffix.lower() == ".dcm" else _members(file)
            found.setdefault(members[0].resolve(), SlideFiles(members[0], members))
    parts = {member.resolve() for slide in found.values() for member in slide.members[1:]}
    return [slide for key, slide in found.items() if key not in parts]


def files_below(folder: Path, suffixes: Collection[str], skip: Path | None = None) -> Iterator[Path]:
    """The files of these kinds at any depth, but for hidden ones and our own results."""
    seen = {folder.resolve(), skip.resolve() if skip else None}
    for here, folders, names in os.walk(folder, followlinks=True, onerror=_refuse_folder):
        # Each real folder once, so that a link to a parent does not loop.
        targets = {Path(here, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for target, name in targets.items() if target not in seen]
        seen |= targets.keys()
        ours = {"heatmap.png", "thumbnail.jpg", "tiles.geojson", "summary.json"} if "tiles.csv" in names else set()
        for name in sorted(set(names) - ours):
            if not name.startswith(".") and Path(name).suffix.lower() in suffixes:
                yield Path(here, name)


def _refuse_folder(error: OSError) -> None:
    """Left alone, `os.walk` would skip it, and a cohort would seem complete without its slides."""
    if not isinstance(error, FileNotFoundError):
        raise InputError(f"The folder {error.filename} cannot be listed ({error.strerror}). Check its permissions.")


def _members(file: Path) -> tuple[Path, ...]:
    match file.suffix.lower():
        case ".mrxs":
            return (file, *sorted(part for part in file.with_suffix("").glob("*") if part.is_file()))
        case ".vms" | ".vmu" if file.is_file():
            named = {line.partition(b"=")[2].strip() for line in file.read_bytes().splitlines()}
            return (file, *sorted(part for part in file.parent.iterdir() if os.fsencode(part.name) in named))
    return (file,)


def _dicom_series(folder: Path) -> dict[Path, tuple[Path, ...]]:
    """For each DICOM file in a folder, all the files of its series: OpenSlide reads them as one slide."""
    groups: dict[object, list[Path]] = {}
    for file in sorted(folder.glob("*.[dD][cC][mM]")):
        if file.is_file() and not file.name.startswith("."):
            groups.setdefault(_series_uid(file, SlideFiles(file, (file,)).stamp()) or file, []).append(file)
    return {file: tuple(files) for files in groups.values() for file in files}


@functools.lru_cache(maxsize=65_536)
def _series_uid(file: Path, _stamp: str) -> str | None:
    """Remembered, since a watched folder is listed every second."""
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):
            uid = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]).SeriesInstanceUID
    except Exception:  # noqa: BLE001 - a cut-off header fails in many ways; opening the slide reports it
        return None
    return str(uid)
