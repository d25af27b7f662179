"""Races TIAToolbox's segmentor on one slide with one U-Net: `python -m figures.segmentor --help`."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
import tifffile
import zarr

from dbx_edge.benchmarks.timing.rounds import alternate, seconds_of
from dbx_edge.runtime.arrays import Labels
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.kinds import UNSCORED

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def compare(ours: Labels, theirs: Labels, classes: Sequence[str]) -> str:
    """Where we scored. TIAToolbox gives the first class to what it has left out."""
    height, width = np.minimum(ours.shape, theirs.shape)
    is_scored = ours[:height, :width] != UNSCORED
    ours = ours[:height, :width][is_scored]
    theirs = theirs[:height, :width][is_scored]
    overlaps = []
    for label, name in enumerate(classes):
        shared = np.sum((ours == label) & (theirs == label))
        overlaps.append(f"{name} {2 * shared / (np.sum(ours == label) + np.sum(theirs == label)):.4f}")
    return f"Dice between the masks, on {len(ours):,} pixels: {', '.join(overlaps)}."


def _timed(words: Sequence[object], scratch: Path) -> list[tuple[float, Path]]:
    """The wall time, and the new folder that the command's `OUT` stood for."""
    out = Path(tempfile.mkdtemp(dir=scratch), "out")
    line = [str(out if word == "OUT" else word) for word in words]
    return [(seconds_of(partial(subprocess.run, line, check=True, capture_output=True)), out)]


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.argument("slide", type=_FILE)
@click.option("--python", required=True, type=_FILE, help="The one that has TIAToolbox.")
@click.option("--weights", required=True, type=_FILE, help="TorchScript that takes ImageNet's normalisation.")
@click.option("--model", required=True, type=click.Path(path_type=Path), help="The bundle exported from it.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="After one of warm-up.")
def main(slide: Path, python: Path, weights: Path, model: Path, rounds: int) -> None:
    """Run both on SLIDE in alternating rounds, from start to last file, and compare their times and their masks."""
    with command() as reporter, tempfile.TemporaryDirectory() as scratch:
        manifest = Bundle.open(model).manifest
        tiling = manifest.tiling
        peer = Path(__file__).with_name("segmentor_peer.py")
        commands = {
            "dbx-edge": [Path(sys.executable).with_name("dbx-run"), slide, "--model", model, "-o", "OUT"],
            "TIAToolbox": [python, "-P", peer, slide, weights, "OUT", tiling.input_px, tiling.margin_px, tiling.mpp],
        }
        contenders = {name: partial(_timed, words, Path(scratch)) for name, words in commands.items()}
        runs = alternate(contenders, rounds, reporter, "Racing")
        ours, theirs = (statistics.median(seconds for seconds, _ in runs[name]) for name in commands)
        click.echo(f"{ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f}x.")
        our_labels = tifffile.imread(next(runs["dbx-edge"][-1][1].glob("*/*.ome.tif")))
        stored = zarr.open_array(next(runs["TIAToolbox"][-1][1].glob("*.zarr")), path="predictions", mode="r")
        click.echo(compare(our_labels, np.asarray(stored[:], np.uint8), manifest.outputs_of("map")[0].classes))


if __name__ == "__main__":
    main()
