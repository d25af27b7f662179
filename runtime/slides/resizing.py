"""Resizes a tile with Pillow's filters, several times faster than Pillow does."""

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Tiling

# Pillow's bicubic is Catmull-Rom. Both libraries widen the kernel when they shrink.
_FILTERS = {"bicubic": FilterType.catmull_rom, "bilinear": FilterType.bilinear, "box": FilterType.box}
_OPTIONS = {name: ResizeOptions(ResizeAlg.convolution(kind)) for name, kind in _FILTERS.items()}


def resize(pixels: Pixels, tiling: Tiling, trim_px: tuple[float, float] = (0, 0)) -> Pixels:
    """Bring a tile to the graphs' input size, less a part of a pixel at each end of its width and its height."""
    side = tiling.input_px
    height, width = pixels.shape[:2]
    resizer = Resizer()
    across = down = _OPTIONS[tiling.resize]
    if any(trim_px):
        left, top = trim_px
        across = ResizeOptions(across.resize_alg, crop_box=CropBox(left, 0, width - 2 * left, height))
        down = ResizeOptions(down.resize_alg, crop_box=CropBox(0, top, side, height - 2 * top))
    elif width == height == side:
        return np.ascontiguousarray(pixels)
    image = ImageData(width, height, PixelType.U8x3, pixels.tobytes())
    # Across first, as Pillow does. Left alone it goes down first, and a fifth of the values round the other way.
    for size, options in (((side, height), across), ((side, side), down)):
        source = image
        image = ImageData(*size, PixelType.U8x3)
        resizer.resize(source, image, options)
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(side, side, 3)


def mirrored(pixels: Pixels, size_px: tuple[int, int]) -> Pixels:
    """Fill out a tile that the slide's edge cuts with its own mirror image. Glass would lower its score."""
    below = size_px[1] - len(pixels)
    beside = size_px[0] - pixels.shape[1]
    return np.pad(pixels, ((0, below), (0, beside), (0, 0)), "symmetric") if below or beside else pixels


def averaged(pixels: Pixels, side: int) -> Pixels:
    """For pictures, not for a model."""
    source = ImageData(pixels.shape[1], len(pixels), PixelType.U8x3, pixels.tobytes())
    image = ImageData(side, side, PixelType.U8x3)
    Resizer().resize(source, image, _OPTIONS["box"])
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(side, side, 3)
