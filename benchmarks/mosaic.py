"""Writes a large slide of real tissue by repeating images: `python -m dbx_edge.benchmarks.mosaic OUT IMAGE...`."""

import functools
from pathlib import Path

import click
import numpy as np
import tifffile
from PIL import Image

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.system import extras, new_file

_STORED_PX, _SOURCE_PX = 256, 1024


def write_mosaic(out: Path, images: list[Path], side_px: int, magnification: int = 40) -> None:
    """An SVS with a margin of glass. Each image, taken to have 0.5 µm pixels, is cropped to a square."""
    patch_px, small = _SOURCE_PX * magnification // 20, magnification // 5
    encode = extras.load("imagecodecs", "calibrate").jpeg_encode

    @functools.cache
    def patch(number: int | None, factor: int) -> Pixels:
        side = patch_px // factor
        if number is None:
            return np.full((side, side, 3), 243, np.uint8)
        with Image.open(images[number]) as image:
            square = image.convert("RGB").crop((0, 0, _SOURCE_PX, _SOURCE_PX))
            return np.asarray(square.resize((side, side), Image.Resampling.BICUBIC))

    @functools.cache
    def tile(number: int | None, factor: int, x: int, y: int) -> bytes:
        pixels = patch(number, factor)[y : y + _STORED_PX, x : x + _STORED_PX]
        return bytes(encode(np.ascontiguousarray(pixels), level=80, subsampling=(2, 2)))

    def at(factor: int, x: int, y: int) -> bytes:
        (column, left), (row, top) = (divmod(start, patch_px // factor) for start in (x, y))
        inside = min(column, row) > 0 and max(column, row) <= side_px // patch_px
        return tile((column + row) % len(images) if inside else None, factor, left, top)

    with new_file(out) as scratch, tifffile.TiffWriter(scratch) as tiff:
        for factor in (1, small):
            starts = range(0, (side_px // patch_px + 2) * patch_px // factor, _STORED_PX)
            tiff.write(
                (at(factor, x, y) for y in starts for x in starts),
                shape=(starts.stop, starts.stop, 3),
                dtype=np.uint8,
                tile=(_STORED_PX, _STORED_PX),
                compression="jpeg",
                description=f"Aperio format, mosaic|AppMag = {magnification}|MPP = {10 / magnification}",
                metadata=None,
            )


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("images", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--side-px", type=click.IntRange(2 * _SOURCE_PX, 100_000), default=24_576, help="Of the tissue.")
@click.option("--magnification", type=click.Choice([20, 40]), default=40)
def main(out: Path, images: tuple[Path, ...], side_px: int, magnification: int) -> None:
    """Write a slide for timing to OUT, from IMAGES of at least 1,024 pixels a side."""
    with command():
        if out.exists():
            raise OutputError(f"{out} already exists. Choose another name, or delete it first.")
        write_mosaic(out, list(images), side_px, magnification)


if __name__ == "__main__":
    main()
