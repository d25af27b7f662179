"""Times the writing of a large result: `python -m dbx_edge.benchmarks.outputs SLIDE --model BUNDLE`."""

import dataclasses
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image

from dbx_edge.runtime import Analyzer, SlideResult
from dbx_edge.runtime.cli import HELP_OPTIONS, command, options
from dbx_edge.runtime.scoring import Cells, Overview
from dbx_edge.runtime.slides import TileGrid, TileState


def repeated(result: SlideResult, count: int) -> SlideResult:
    """The result side by side with itself, until `count` tiles are scored."""
    small, times = result.grid, int(np.ceil(np.sqrt(count / len(result.scored))))
    width, height = small.tile_px
    grid = TileGrid((small.columns * times * width, small.rows * times * height), small.tile_px, small.mpp)
    rows = np.full(len(small), -1)
    rows[list(result.scored)] = np.arange(len(result.scored))
    rows = np.tile(rows.reshape(small.rows, small.columns), (times, times)).ravel()
    scored = np.flatnonzero(rows >= 0)[:count]
    high, wide, _ = Overview(grid).pixels.shape
    one = np.asarray(Image.fromarray(result.overview).resize((wide // times, high // times)))
    return dataclasses.replace(
        result,
        grid=grid,
        overview=np.tile(one, (times, times, 1)),
        states=np.isin(np.arange(len(grid)), scored).astype(np.uint8) * np.uint8(TileState.TISSUE),
        probabilities=result.probabilities[rows[scored]],
        cellularity=None if result.cellularity is None else result.cellularity[rows[scored]],
        malignancy=None if result.malignancy is None else result.malignancy[rows[scored]],
        doubtful=None if result.doubtful is None else result.doubtful[rows[scored]],
        cells=None if result.cells is None else _repeated_cells(result.cells, small, times),
    )


def _repeated_cells(cells: Cells, small: TileGrid, times: int) -> Cells:
    copies = np.tile(cells, (times, times, 1))
    copies["x"] += np.arange(times)[None, :, None] * small.columns * small.tile_px[0]
    copies["y"] += np.arange(times)[:, None, None] * small.rows * small.tile_px[1]
    return copies.ravel()


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.argument("slide", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", metavar="BUNDLE", default="cells", type=click.Path(path_type=Path))
@options.mpp
@click.option("--tiles", "count", type=click.IntRange(1, 1_000_000), default=50_000)
def main(slide: Path, model: Path, mpp: float | None, count: int) -> None:
    """Score SLIDE, repeat its result to a large one, and save that, with the finding of its tumour bed."""
    with command() as reporter, tempfile.TemporaryDirectory() as scratch:
        with Analyzer(model, reporter=reporter) as analyzer:
            result = analyzer.analyze(slide, mpp=mpp)
        if not result.scored:
            raise click.ClickException(f"{slide.name} has no tissue. Give another slide.")
        large, started = repeated(result, count), time.perf_counter()
        large.save(scratch)
        click.echo(f"{len(large.scored):,} tiles were written in {time.perf_counter() - started:.1f} s.")
        for file in sorted(Path(scratch).iterdir()):
            click.echo(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
