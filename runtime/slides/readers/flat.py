"""Plain images, such as PNG and JPEG, decoded whole by Pillow."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import NotColourError, SlideError
from dbx_edge.runtime.slides.contract import GLASS, MAX_DECODED_PIXELS, on_glass

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "CMYK", "YCbCr")


class FlatImage:
    downsamples = (1.0,)
    objective_power = None
    is_phantom = False
    bounds_origin_px = (0, 0)

    def __init__(self, path: Path, stated_mpp: tuple[float, float] | None = None) -> None:
        """The densities of PNG and JPEG describe a printed page, so only a TIFF has a `stated_mpp`."""
        self.stated_mpp = stated_mpp
        too_large = SlideError(
            f"{path.name} has over {MAX_DECODED_PIXELS // 10**6} megapixels, the limit for a plain image. "
            "Save it as a tiled TIFF."
        )
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_DECODED_PIXELS:
                    raise too_large
                if image.mode == "LAB":
                    raise SlideError(f"{path.name} is in CIELAB colours, which are not read. Export it as RGB.")
                if image.mode not in _COLOUR_MODES:
                    raise NotColourError(
                        f"{path.name} has no colour: it is greyscale, or a mask. Give a brightfield RGB scan."
                    )
                clear = image.has_transparency_data
                self._image = on_glass(image.convert("RGBA")) if clear else image.convert("RGB")
        except Image.DecompressionBombError as error:
            raise too_large from error
        except UnidentifiedImageError as error:
            raise SlideError(
                f"{path.name} is not a slide or an image in a known format. Export it as OME-TIFF, PNG or JPEG."
            ) from error
        except (OSError, SyntaxError, ValueError) as error:
            raise SlideError(f"{path.name} cannot be decoded ({error}). Check that it was copied whole.") from error
        self.size_px = self._image.size

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        region = Image.new("RGB", size_px, GLASS)
        region.paste(self._image, (-origin_px[0], -origin_px[1]))
        return np.asarray(region)

    def close(self) -> None:
        self._image.close()
