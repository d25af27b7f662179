"""Plain images (PNG, JPEG, untiled TIFF), decoded whole by Pillow."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, TiffImagePlugin

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import NotColourError, SlideError
from dbx_edge.runtime.slides.contract import GLASS, on_glass
from dbx_edge.runtime.slides.tiff import ome_mpp

MAX_PIXELS = 170_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "CMYK", "YCbCr")
_UM_PER_INCH = 25_400


class FlatImage:
    downsamples = (1.0,)
    objective_power = None
    is_phantom = False
    bounds_origin_px = (0, 0)

    def __init__(self, path: Path) -> None:
        too_large = SlideError(
            f"{path.name} has over {MAX_PIXELS // 10**6} megapixels, the limit for a plain image. "
            "Save it as a tiled TIFF."
        )
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                if image.mode not in _COLOUR_MODES:
                    raise NotColourError(
                        f"{path.name} has no colour: it is greyscale, or a mask. Give a brightfield RGB scan."
                    )
                self.stated_mpp = _tiff_mpp(image)
                clear = image.has_transparency_data
                self._image = on_glass(image.convert("RGBA")) if clear else image.convert("RGB")
        except Image.DecompressionBombError as error:
            raise too_large from error
        except (OSError, SyntaxError, ValueError) as error:
            raise SlideError(
                f"{path.name} cannot be read as a slide or an image ({error}). "
                "Check that it was copied whole, and that it is 8- or 16-bit RGB in a known format."
            ) from error
        self.size_px = self._image.size

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        region = Image.new("RGB", size_px, GLASS)
        region.paste(self._image, (-origin_px[0], -origin_px[1]))
        return np.asarray(region)

    def close(self) -> None:
        self._image.close()


def _tiff_mpp(image: Image.Image) -> tuple[float, float] | None:
    """PNG and JPEG densities describe a printed page, so only a TIFF's resolution is believed."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    # Pillow decodes the description as Latin-1, and OME-XML is UTF-8.
    description = str(image.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION, "")).encode("latin-1", "replace")
    if stated := ome_mpp(description.decode(errors="replace")):
        return stated
    x, y = (float(dots) for dots in image.info.get("dpi", (0, 0)))
    return (_UM_PER_INCH / x, _UM_PER_INCH / y) if x > 0 and y > 0 else None
