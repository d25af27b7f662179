"""Counts how often the pixel size is doubted: `python -m figures.pixel_sizes FOLDER... --mpp 0.5`.

Each image is stated to have several multiples of its true size. A size that is too coarse for the model is refused.
"""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import tifffile

from dbx_edge.runtime import Analyzer, SlideError
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.slides import SLIDE_SUFFIXES, is_mask, open_slide

FACTORS = (0.5, 0.8, 1, 1.25, 2)


def pixels_of(path: Path) -> Pixels:
    slide = open_slide(path)
    try:
        return slide.read((0, 0), 0, slide.size_px)
    finally:
        slide.close()


def outcome(analyzer: Analyzer, file: Path, mpp: float) -> str:
    try:
        factor = analyzer.analyze(file, mpp=mpp).arrival.mpp_factor
    except SlideError:
        return "refused"
    return {0.5: "called too large", 1: "passed", 2: "called too small"}[factor]


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--mpp", type=float, required=True, help="The true size.")
def main(folders: tuple[Path, ...], mpp: float) -> None:
    with Analyzer(device="cpu", audit=False) as analyzer, TemporaryDirectory() as scratch:
        # A copy states no size of its own.
        copy = Path(scratch, "copy.tif")
        for folder in folders:
            counts = {factor: Counter[str]() for factor in FACTORS}
            for image in sorted(path for path in folder.rglob("*") if is_image(path)):
                tifffile.imwrite(copy, pixels_of(image), tile=(256, 256))
                for factor in FACTORS:
                    counts[factor][outcome(analyzer, copy, factor * mpp)] += 1
            for factor, own in counts.items():
                click.echo(f"{folder.name} at {factor:g}×: {', '.join(f'{n} {word}' for word, n in own.most_common())}")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SLIDE_SUFFIXES and not is_mask(path)


if __name__ == "__main__":
    main()
