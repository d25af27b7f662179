"""Plain images, such as PNG and JPEG, decoded whole."""

import struct
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, ImageOps, UnidentifiedImageError

from dbx_edge.runtime.arrays import Mask, Pixels
from dbx_edge.runtime.errors import NotColourError, SlideError
from dbx_edge.runtime.slides.contract import GLASS, MAX_DECODED_PIXELS, on_glass
from dbx_edge.runtime.slides.readers.bit_depth import to_8_bits, used_bits
from dbx_edge.runtime.slides.readers.jpeg import decode_jpeg_file
from dbx_edge.runtime.slides.readers.zero_tail import check_no_zero_tail

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "CMYK", "YCbCr")
_PNG_DEPTH_AT = 24
_SAMPLED_PX = 1000


class FlatImage:
    downsamples = (1.0,)
    stored_tiles_px = (None,)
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
            # Given a name, Pillow maps some TIFFs into memory, and garbles those with an Orientation tag.
            with (
                warnings.catch_warnings(action="ignore"),
                path.open("rb") as file,
                Image.open(file, formats=_FORMATS) as image,
            ):
                if image.width * image.height > MAX_DECODED_PIXELS:
                    raise too_large
                if image.mode == "LAB":
                    raise SlideError(f"{path.name} is in CIELAB colours, which are not read. Export it as RGB.")
                if image.mode not in _COLOUR_MODES:
                    raise NotColourError(
                        f"{path.name} has no colour: it is greyscale, or a mask. Give a brightfield RGB scan."
                    )
                self._image = _as_viewed(image, path)
        except Image.DecompressionBombError as error:
            raise too_large from error
        except UnidentifiedImageError as error:
            raise SlideError(
                f"{path.name} is not a slide or an image in a format that dbx-edge reads. "
                "Export it as OME-TIFF, PNG or 8-bit JPEG."
            ) from error
        except (OSError, SyntaxError, ValueError, imagecodecs.PngError) as error:
            raise SlideError(f"{path.name} cannot be decoded ({error}). Check that it was copied whole.") from error
        self.size_px = self._image.size

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        region = Image.new("RGB", size_px, GLASS)
        region.paste(self._image, (-origin_px[0], -origin_px[1]))
        return np.asarray(region)

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        return None

    def close(self) -> None:
        self._image.close()


def _as_viewed(image: Image.Image, path: Path) -> Image.Image:
    """In RGB. Photo viewers apply the EXIF orientation of a JPEG or PNG, but slide viewers ignore that of a TIFF."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):
        orientation = 1  # Viewers pass over damaged EXIF data too.
    is_tiff = image.format == "TIFF"
    rgb = _decoded(image, path)
    # Pillow has turned a TIFF as it loaded it. Only quarter turns do not undo themselves.
    turn = {6: 8, 8: 6}.get(orientation, orientation) if is_tiff else orientation
    rgb.info.clear()
    rgb.getexif()[ExifTags.Base.Orientation] = turn
    ImageOps.exif_transpose(rgb, in_place=True)
    return rgb


def _decoded(image: Image.Image, path: Path) -> Image.Image:
    if image.format in ("JPEG", "MPO") and image.mode == "RGB":
        # Pillow garbles what follows any damage, and says nothing.
        decoded = decode_jpeg_file(path.read_bytes())
        if decoded is not None:
            return Image.fromarray(decoded)
    if isinstance(image, BmpImagePlugin.BmpImageFile) and image.mode == "RGB" and image.tile[0].codec_name == "raw":
        stored = image.tile[0]
        assert isinstance(stored.args, tuple)
        check_no_zero_tail(path, stored.offset, stored.args[1], image.height)
    if image.format == "PNG" and _has_16_bits(path):
        # Pillow keeps only the upper byte, which is dark if the camera filled few of the bits.
        samples = imagecodecs.png_decode(path.read_bytes())
        step = -(-max(samples.shape) // _SAMPLED_PX)
        image = Image.fromarray(to_8_bits(samples, used_bits([samples[::step, ::step]])))
    return on_glass(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")


def _has_16_bits(png: Path) -> bool:
    with png.open("rb") as file:
        return file.read(_PNG_DEPTH_AT + 1)[_PNG_DEPTH_AT] == 16
