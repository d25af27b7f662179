"""Finds slides, with all the files that make up each."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.slides.readers.dicom import dicom_series
from dbx_edge.runtime.slides.readers.ome_zarr import ZARR_SUFFIX, is_zarr
from dbx_edge.runtime.slides.readers.opening import (
    PACKED_ZARR,
    SCANNER_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    container_of,
    count_scenes,
)
from dbx_edge.runtime.system import file_stamp, sha256

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".qptiff", ".jp2", ".webp", ".avif"}
SLIDE_SUFFIXES = SCANNER_SUFFIXES | UNSUPPORTED_SUFFIXES | _IMAGE_SUFFIXES | {ZARR_SUFFIX}
MASK_SUFFIX = "_mask"
_UNFINISHED = frozenset({".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp"})
_RESULT_FILES = frozenset({"heatmap.png", "thumbnail.jpg", "tiles.geojson", "outline.geojson", "summary.json"})


@dataclass(frozen=True)
class SlideFiles:
    path: Path
    """The file or Zarr folder that is opened, and that names the result."""
    members: tuple[Path, ...]
    scene: int | None = None
    """Which of the file's scenes, from 1, if it has several."""

    @property
    def name(self) -> str:
        return scene_name(self.path, self.scene)

    def stamp(self) -> str:
        """Changes whenever a file is touched, and costs no reading."""
        if self.path.is_dir():
            return _digest_of_folder(self.path, file_stamp)[:16]
        facts = list(map(file_stamp, self.members))
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def location(self) -> str:
        """Stands for the slide's path, whose folders may be named for a patient."""
        return location_of(self.path)

    def content_hash(self) -> str:
        """A single file's SHA-256, or the SHA-256 of those of several."""
        if self.path.is_dir():
            return _digest_of_folder(self.path, sha256)
        hashes = [sha256(member) for member in self.members]
        return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()

    def scenes(self) -> list["SlideFiles"]:
        """A slide for each of the file's scenes."""
        count = count_scenes(self.path)
        return [SlideFiles(self.path, self.members, n + 1) for n in range(count)] if count > 1 else [self]


@dataclass
class Listing:
    slides: list[SlideFiles] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    """The files below the folders that are part of no slide."""
    unlisted: dict[Path, str] = field(default_factory=dict)
    """The folders that could not be listed, each with its cause."""
    folders: list[Path] = field(default_factory=list)
    """Those that were looked through."""

    def whole(self) -> "Listing":
        """Otherwise a cohort would seem complete without some of its slides."""
        for folder, cause in self.unlisted.items():
            raise InputError(f"The folder {folder} cannot be listed ({cause}). Check its permissions.")
        return self


def scene_name(path: Path, scene: int | None) -> str:
    return path.name if scene is None else f"{path.name} scene {scene}"


def location_of(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:8]


def is_mask(file: Path) -> bool:
    return file.stem.lower().endswith(MASK_SUFFIX)


def find_slides(paths: Iterable[Path]) -> list[Path]:
    return [slide.path for slide in list_slides(paths).whole().slides]


def list_slides(paths: Iterable[Path], skip: Path | None = None, masks: bool = True) -> Listing:
    """Files as given, and the slides and images below folders but `skip`. Each comes once, in a stable order.

    Without `masks`, `NAME_mask.png` is passed over where `NAME` lies beside it.
    """
    listing = Listing()
    series = functools.cache(_series_in)
    found: dict[Path, SlideFiles] = {}
    for path in paths:
        # `.` has no name, and a Zarr's result needs one.
        files = [path if path.name not in ("", "..") else path.resolve()]
        if path.is_dir() and not _is_zarr_slide(path):
            files = list(_walk(path, skip, listing))
            listing.passed_over += files
            files = list(filter(_is_slide, files))
            masked = set() if masks else {(file.parent, f"{file.stem}{MASK_SUFFIX}".lower()) for file in files}
            files = [file for file in files if (file.parent, file.stem.lower()) not in masked]
        for file in files:
            members = series(file.parent).get(file, (file,)) if _is_dicom(file) else _members(file)
            found.setdefault(members[0].resolve(), SlideFiles(members[0], members))
    parts = {member.resolve() for slide in found.values() for member in slide.members[1:]}
    listing.slides = [slide for key, slide in found.items() if key not in parts]
    used = {member for slide in found.values() for member in slide.members}
    listing.passed_over = [file for file in listing.passed_over if file not in used and file.resolve() not in found]
    return listing


def files_below(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files of these kinds at any depth, but for hidden ones and our own results."""
    listing = Listing()
    files = [file for file in _walk(folder, None, listing) if file.suffix.lower() in suffixes]
    listing.whole()
    return files


def _digest_of_folder(folder: Path, describe: Callable[[Path], object]) -> str:
    """A Zarr folder may hold a million chunks, so they are never listed as members. A chunk's name is its place."""
    digest = hashlib.sha256()
    for here, folders, names in os.walk(folder):
        folders.sort()
        below = Path(here).relative_to(folder).as_posix()
        for name in sorted(names):
            digest.update(ascii((below, name, describe(Path(here, name)))).encode())
    return digest.hexdigest()


def _is_zarr_slide(folder: Path) -> bool:
    """A slide's result is a folder of the same name."""
    with contextlib.suppress(PermissionError):
        return is_zarr(folder) or (folder.suffix.lower() == ZARR_SUFFIX and not (folder / "tiles.csv").exists())
    return False


def _walk(folder: Path, skip: Path | None, listing: Listing) -> Iterator[Path]:
    """Files, and Zarr folders as if they were files."""

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            listing.unlisted[Path(error.filename)] = str(error.strerror)

    seen = {folder.resolve(), skip.resolve() if skip else None}
    for here, folders, names in os.walk(folder, followlinks=True, onerror=note):
        listing.folders.append(Path(here))
        # Each real folder once, so that a link to a parent does not loop.
        targets = {Path(here, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for target, name in targets.items() if target not in seen]
        seen |= targets.keys()
        stores = {name for name in folders if _is_zarr_slide(Path(here, name))}
        folders[:] = [name for name in folders if name not in stores]
        others = set(names) - _written_by_us(Path(here), names)
        yield from (Path(here, name) for name in sorted(others | stores) if not name.startswith("."))


def _written_by_us(folder: Path, names: list[str]) -> frozenset[str]:
    """A slide may have been saved into its own folder, so a map is told from it by the summary."""
    if "tiles.csv" not in names:
        return frozenset()
    images = [name for name in names if name.endswith(".ome.tif")]
    try:
        summary = (folder / "summary.json").read_text(encoding="utf-8", errors="replace") if images else ""
    except OSError:
        summary = ""
    return _RESULT_FILES.union(name for name in images if f'"file": "{name}"' in summary)


def _is_slide(file: Path) -> bool:
    if _is_dicom(file):
        return _remembered(dicom_series, file, "damaged") is not None
    suffix = file.suffix.lower()
    if suffix in SLIDE_SUFFIXES or file.name.lower().endswith(PACKED_ZARR) or _is_zarr_slide(file):
        return True
    return suffix not in _UNFINISHED and _remembered(container_of, file, None) in ("tiff", "czi")


def _is_dicom(file: Path) -> bool:
    suffix = file.suffix.lower()
    is_unknown = suffix not in SLIDE_SUFFIXES and suffix not in _UNFINISHED and file.name.upper() != "DICOMDIR"
    return suffix == ".dcm" or (is_unknown and _remembered(container_of, file, None) == "dicom")


def _members(file: Path) -> tuple[Path, ...]:
    match file.suffix.lower():
        case ".mrxs":
            return (file, *sorted(part for part in file.with_suffix("").glob("*") if part.is_file()))
        case ".vms" | ".vmu" if file.is_file():
            named = {line.partition(b"=")[2].strip() for line in file.read_bytes().splitlines()}
            return (file, *sorted(part for part in file.parent.iterdir() if os.fsencode(part.name) in named))
    return (file,)


def _series_in(folder: Path) -> dict[Path, tuple[Path, ...]]:
    """For each DICOM file in a folder, all the files of its series: OpenSlide reads them as one slide."""
    groups: dict[object, list[Path]] = {}
    for file in sorted(folder.glob("[!.]*")):
        if _is_dicom(file):
            groups.setdefault(_remembered(dicom_series, file, None) or file, []).append(file)
    return {file: tuple(files) for files in groups.values() for file in files}


def _remembered(find_out: Callable[[Path], str | None], file: Path, otherwise: str | None) -> str | None:
    """A watched folder is listed every second, so a file is read again only when it has changed."""
    try:
        return _facts(find_out, file, SlideFiles(file, (file,)).stamp()) if file.is_file() else otherwise
    except OSError:
        return otherwise


@functools.lru_cache(maxsize=200_000)
def _facts(find_out: Callable[[Path], str | None], file: Path, _stamp: str) -> str | None:
    return find_out(file)
