"""Replays a slide file as a line scanner would deliver it, and scores it while it "scans".

python examples/replay_scan.py SLIDE BUNDLE OUT
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from dbx_edge.runtime import Analyzer, DbxError, Scan, ScanLimits, TileScores
from dbx_edge.runtime.measurements import TumourBed

LANE_PX = 2048
STRIP_PX = 400
OVERLAP_PX = 64
MOST_ROUNDS = 3


def grab(slide: openslide.OpenSlide, x: int, y: int, width: int, height: int) -> NDArray[np.uint8]:
    region = slide.read_region((x, y), 0, (width, height))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, "white"), region))[..., :3]


def camera(slide: openslide.OpenSlide) -> Iterator[tuple[NDArray[np.uint8], int, int]]:
    """Down one lane and up the next, with the lanes overlapping, into one buffer that is used again and again."""
    width, height = slide.dimensions
    buffer = np.empty((STRIP_PX, LANE_PX, 3), np.uint8)
    for lane, x in enumerate(range(0, width, LANE_PX - OVERLAP_PX)):
        for y in range(0, height, STRIP_PX)[:: -1 if lane % 2 else 1]:
            buffer[...] = grab(slide, x, y, LANE_PX, STRIP_PX)
            yield buffer, x, y


def show(scores: TileScores) -> None:
    """Called on the scan's own thread. A viewer would paint these tiles now."""
    x, y, _, _ = scores.boxes_px[0]
    click.echo(f"scored {len(scores.boxes_px)} tiles near ({x}, {y})")


def show_bed(bed: TumourBed | None) -> None:
    click.echo(f"the bed so far has {bed.area_mm2:.2f} mm2" if bed else "there is no bed any more")


def follow_the_verdict(scan: Scan, slide: openslide.OpenSlide) -> None:
    """While the slide is still on the stage. A scanner would refocus before it grabs a region again."""
    for _ in range(MOST_ROUNDS):
        while (found := scan.verdict()).verdict == "wait":
            continue
        click.echo(f"The verdict is {found.verdict}.")
        if found.verdict == "unload":
            return
        for region in found.regions:
            click.echo(f"Again: {region}")
            bottom = region.y + region.height
            for y in range(region.y, bottom, STRIP_PX):
                scan.push(grab(slide, region.x, y, region.width, min(STRIP_PX, bottom - y)), region.x, y, replace=True)


@click.command(help=__doc__)
@click.argument("slide_file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("bundle", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--device", default="auto")
def main(slide_file: Path, bundle: Path, out: Path, device: str) -> None:
    slide = openslide.OpenSlide(slide_file)
    if openslide.PROPERTY_NAME_MPP_X not in slide.properties:
        sys.exit(f"{slide_file} states no pixel size. Try a slide that does, such as a phantom.")
    mpp = float(slide.properties[openslide.PROPERTY_NAME_MPP_X])
    # With a spool, push never makes the camera wait.
    limits = ScanLimits(spool=out)
    with Analyzer(bundle, device) as analyzer:
        with analyzer.scan(
            slide.dimensions, mpp, name=slide_file.name, on_scores=show, on_bed=show_bed, limits=limits
        ) as scan:
            for strip, x, y in camera(slide):
                scan.push(strip, x, y)
            click.echo(f"The camera is done: {scan.backlog}")
            follow_the_verdict(scan, slide)
        scan.result.save(out)
    click.echo("\n".join(scan.result.summary()["notices"]))
    click.echo(f"{len(scan.result.scored)} tiles; the results are in {out}")


if __name__ == "__main__":
    try:
        main()
    except (DbxError, openslide.OpenSlideError) as error:
        sys.exit(f"Error: {error}")
