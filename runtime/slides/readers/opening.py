"""Chooses a file's reader by what the file holds, or says why there is none."""

from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import openslide
from tifffile import COMPRESSION, TIFF, TiffFile

from dbx_edge.runtime.errors import MissingExtraError, SlideError
from dbx_edge.runtime.slides.contract import Slide
from dbx_edge.runtime.slides.readers.aperio import AperioSlide, is_as_aperio_writes
from dbx_edge.runtime.slides.readers.czi import CZI_START, CziSlide, count_czi_scenes
from dbx_edge.runtime.slides.readers.dicom import DicomSlide, dicom_series
from dbx_edge.runtime.slides.readers.flat import FlatImage
from dbx_edge.runtime.slides.readers.listed_gaps import SakuraSlide, VendorTiffSlide
from dbx_edge.runtime.slides.readers.mapped_gaps import AreasSlide, MiraxSlide
from dbx_edge.runtime.slides.readers.ome_zarr import ZARR_SUFFIX, ZarrSlide, count_zarr_scenes, is_zarr
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide
from dbx_edge.runtime.slides.readers.scenes import scene_index
from dbx_edge.runtime.slides.readers.tiff_layout import damage_explained, open_tiff, scenes_of
from dbx_edge.runtime.slides.readers.tiff_level import is_understood
from dbx_edge.runtime.slides.readers.tiff_slide import TiffSlide

SCANNER_SUFFIXES = frozenset({".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".czi", ".dcm"})
UNSUPPORTED_SUFFIXES = frozenset(
    {".vsi", ".isyntax", ".i2syntax", ".nd2", ".lif", ".zvi", ".oir", ".ims"}
    | {".kfb", ".sdpc", ".mds", ".mdsx", ".tmap", ".zyp", ".ibl", ".dmetrix"}
)
PACKED_ZARR = (".zarr.zip", ".ozx")
_OTHER_TIFF_VENDORS = frozenset({"argos", "huron", "leica", "philips", "trestle", "ventana"})
_READERS: dict[str, type[PyramidSlide]] = {
    "argos": VendorTiffSlide,
    "dicom": DicomSlide,
    "leica": AreasSlide,
    "mirax": MiraxSlide,
    "philips": VendorTiffSlide,
    "sakura": SakuraSlide,
    "ventana": AreasSlide,
}
_OPEN_TIFFS = (None, "generic-tiff", "aperio")
_CONVERT = "Export it as OME-TIFF from QuPath, or with bfconvert."


def container_of(path: Path) -> Literal["tiff", "dicom", "czi"] | None:
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":
        return "dicom"
    if start.startswith(CZI_START):
        return "czi"
    return "tiff" if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") else None


def count_scenes(path: Path) -> int:
    """1 for a file that cannot be opened too. Opening it says why."""
    try:
        if path.is_dir():
            return count_zarr_scenes(path)
        if container_of(path) == "czi":
            return count_czi_scenes(path)
        if path.suffix.lower() in SCANNER_SUFFIXES | UNSUPPORTED_SUFFIXES or container_of(path) != "tiff":
            return 1
        if openslide.OpenSlide.detect_format(path) not in _OPEN_TIFFS:
            return 1
        with open_tiff(path) as tiff:
            return len(scenes_of(tiff, path))
    except (SlideError, MissingExtraError, OSError):
        return 1


def open_slide(path: Path, scene: int | None = None) -> Slide:
    """`scene` counts from 1. A file that holds several needs it."""
    if is_zarr(path):
        return ZarrSlide(path, scene)
    if path.is_dir() and path.suffix.lower() == ZARR_SUFFIX:
        raise SlideError(f"{path.name} lacks its zarr.json or .zgroup. Copy it again, with its hidden files.")
    if not path.is_file():
        raise SlideError(f"{path} is not a file. Check the path.")
    if not path.stat().st_size:
        raise SlideError(f"{path.name} is empty. Check that it was copied whole.")
    suffix = path.suffix.lower()
    container = container_of(path)
    if container == "czi":
        return CziSlide(path, scene)
    if path.name.lower().endswith(PACKED_ZARR):
        raise SlideError(f"{path.name} is a zipped OME-Zarr. Unpack it, and give the folder.")
    vendor = openslide.OpenSlide.detect_format(path)
    # A VSI file is itself a TIFF of the slide's overview, and a MIRAX file a JPEG of it.
    if suffix in UNSUPPORTED_SUFFIXES:
        raise SlideError(f"{path.name} is in a maker's format that dbx-edge does not read. {_CONVERT}")
    if container == "tiff" and vendor in _OPEN_TIFFS and (vendor or suffix not in SCANNER_SUFFIXES - {".svs"}):
        with ExitStack() as unless_taken, damage_explained(path):
            slide = _from_tiff(unless_taken.enter_context(open_tiff(path)), path, vendor, scene)
            unless_taken.pop_all()
            return slide
    scene_index(path, scene, 1)
    if vendor in _OTHER_TIFF_VENDORS:
        open_tiff(path).close()
    if vendor:
        return _READERS.get(vendor, PyramidSlide)(path)
    if suffix == ".mrxs":
        raise SlideError(f"{path.name} lacks its folder {path.stem}, or the Slidedat.ini in it. Copy that beside it.")
    if container == "dicom" and dicom_series(path) is None:
        raise SlideError(f"{path.name} is a DICOM object, but no whole-slide image. Give a file of the slide's series.")
    if suffix == ".czi":
        raise SlideError(f"{path.name} does not start as a CZI file does. Check that it was copied whole.")
    if suffix in SCANNER_SUFFIXES:
        raise SlideError(
            f"{path.name} is not a {suffix} file that OpenSlide knows. Check that it was copied or downloaded whole. "
            "If a viewer opens it, export it as OME-TIFF."
        )
    return FlatImage(path)


def _from_tiff(tiff: TiffFile, path: Path, vendor: str | None, number: int | None) -> Slide:
    scenes = scenes_of(tiff, path)
    scene = scenes[scene_index(path, number, len(scenes))]
    page = scene.page
    if not is_understood(page):
        tiff.close()
        if page.compression not in TIFF.DECOMPRESSORS and page.compression != COMPRESSION.OJPEG:
            raise SlideError(f"{path.name} is compressed with a codec that is unknown ({page.compression}). {_CONVERT}")
        if page.dtype is None or page.dtype.kind != "u" or page.dtype.itemsize > 2:
            raise SlideError(f"{path.name} has pixels of type {page.dtype}. Export it as 8-bit RGB.")
        return PyramidSlide(path) if vendor else FlatImage(path, scene.mpp)
    slide = TiffSlide(tiff, scene)
    return AperioSlide(path, slide) if vendor == "aperio" and is_as_aperio_writes(tiff, slide) else slide
