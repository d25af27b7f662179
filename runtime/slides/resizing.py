"""Resizes a tile with Pillow's filters, several times faster than Pillow does."""

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from dbx_edge.runtime.arrays import Pixels, Tiles
from dbx_edge.runtime.bundle import Tiling

# Pillow's bicubic is Catmull-Rom. Both libraries widen the kernel when they shrink.
_FILTERS = {"bicubic": FilterType.catmull_rom, "bilinear": FilterType.bilinear, "box": FilterType.box}
_OPTIONS = {name: ResizeOptions(ResizeAlg.convolution(kind)) for name, kind in _FILTERS.items()}


def resize(pixels: Pixels, tiling: Tiling, trim_px: tuple[float, float] = (0, 0)) -> Pixels:
    """Bring a tile to the graphs' input size, less a part of a pixel at each end of its width and its height."""
    return _pixels_of(_at_input_size(_image_of(pixels), tiling, trim_px))


def resize_with_view(pixels: Pixels, tiling: Tiling, view_px: int) -> tuple[Pixels, Pixels]:
    """What `resize` gives, and that `averaged`. Together they take fewer copies."""
    image = _at_input_size(_image_of(pixels), tiling, (0, 0))
    view = _scaled(image, (view_px, view_px), _OPTIONS["box"])
    return _pixels_of(image), _pixels_of(view)


def mirrored(pixels: Pixels, size_px: tuple[int, int]) -> Pixels:
    """Fill out a tile that the slide's edge cuts with its own mirror image. Glass would lower its score."""
    below = size_px[1] - len(pixels)
    beside = size_px[0] - pixels.shape[1]
    return np.pad(pixels, ((0, below), (0, beside), (0, 0)), "symmetric") if below or beside else pixels


def averaged(pixels: Pixels, side: int) -> Pixels:
    """For pictures, not for a model."""
    return np.asarray(averaged_together(pixels[None], side)[0])


def averaged_together(tiles: Tiles, side: int) -> Tiles:
    """One above the other, as one image. No box of the filter reaches into the next tile."""
    column = _image_of(tiles.reshape(-1, *tiles.shape[2:]))
    shrunk = _scaled(column, (side, len(tiles) * side), _OPTIONS["box"])
    return _pixels_of(shrunk).reshape(len(tiles), side, side, 3)


def _at_input_size(image: ImageData, tiling: Tiling, trim_px: tuple[float, float]) -> ImageData:
    side = tiling.input_px
    width, height = image.width, image.height
    across = down = _OPTIONS[tiling.resize]
    if any(trim_px):
        left, top = trim_px
        across = ResizeOptions(across.resize_alg, crop_box=CropBox(left, 0, width - 2 * left, height))
        down = ResizeOptions(down.resize_alg, crop_box=CropBox(0, top, side, height - 2 * top))
    elif width == height == side:
        return image
    # Across first, as Pillow does. Left alone it goes down first, and a fifth of the values round the other way.
    narrowed = _scaled(image, (side, height), across)
    return _scaled(narrowed, (side, side), down)


def _scaled(source: ImageData, size_px: tuple[int, int], options: ResizeOptions) -> ImageData:
    image = ImageData(*size_px, PixelType.U8x3)
    Resizer().resize(source, image, options)
    return image


def _image_of(pixels: Pixels) -> ImageData:
    return ImageData(pixels.shape[1], len(pixels), PixelType.U8x3, np.ascontiguousarray(pixels).tobytes())


def _pixels_of(image: ImageData) -> Pixels:
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(image.height, image.width, 3)
