"""What OpenSlide does not say about a TIFF: whether it is whole, whether it is colour, and its OME pixel size."""

import logging
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from dbx_edge.runtime.errors import NotColourError, SlideError

VENDORS = frozenset({"aperio", "generic-tiff", "leica", "philips", "trestle", "ventana"})
_UM_PER_UNIT = {"µm": 1.0, "μm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}

# Without a handler of its own, tifffile's complaints about a damaged file would be printed.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def check_tiff(path: Path) -> None:
    """A file cut off after its directories opens well, and would look like one with many unreadable tiles."""
    try:
        with tifffile.TiffFile(path) as tiff:
            first = tiff.pages.first
            pages = [page for page in tiff.pages if page.dataoffsets]
            end = max((int(np.add(page.dataoffsets, page.databytecounts).max()) for page in pages), default=0)
            size, kind = tiff.filehandle.size, first.photometric
    except (ValueError, IndexError) as error:
        raise SlideError(f"{path.name} is a damaged TIFF ({error}). Check that it was copied whole.") from error
    if end > size:
        raise SlideError(f"{path.name} ends at {size:,} of its {end:,} bytes. Check that it was copied whole.")
    if kind in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE):
        raise NotColourError(f"{path.name} is greyscale or fluorescence. Give a brightfield colour scan.")


def ome_mpp(description: str) -> tuple[float, float] | None:
    """The pixel size in an OME-TIFF's description, if it is one and has one."""
    if "PhysicalSizeX" not in description or "<!DOCTYPE" in description:
        return None
    try:
        found = ElementTree.fromstring(description.encode()).find(".//{*}Pixels")
        sizes = {} if found is None else found.attrib
        x, y = (float(sizes[f"PhysicalSize{a}"]) * _UM_PER_UNIT[sizes.get(f"PhysicalSize{a}Unit", "µm")] for a in "XY")
    except (ElementTree.ParseError, KeyError, ValueError):
        return None
    return x, y
