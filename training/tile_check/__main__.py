"""Rebuilds `runtime/slides/tissue.npz`, or `second_look.npz` beside it."""

from collections import defaultdict
from pathlib import Path

import click
import numpy as np

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.system import new_file
from dbx_edge.training.cells.fields import split_fields
from dbx_edge.training.cells.reading import read_fields
from dbx_edge.training.data.reading import Source
from dbx_edge.training.tile_check.network import fit_tile_check
from dbx_edge.training.tile_check.scenes import FIRST_LOOK, SECOND_LOOK, Scenes
from dbx_edge.training.tile_check.second_look import fit_second_look

_PHANTOMS = 16
# Far from the seeds of the phantoms that the tests use.
_PHANTOM_SEED = 2_000_000


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--out", metavar="FILE.npz", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--tiles", type=click.IntRange(64), default=60_000, help="How many to draw.")
@click.option("--epochs", type=click.IntRange(1), help="By default 44, or 27 for the second look.")
@click.option("--second-look", is_flag=True, help="Train that. It fits only the first look that is installed now.")
def main(data: tuple[Path, ...], out: Path, tiles: int, epochs: int | None, second_look: bool) -> None:
    """Train the tile check on DATA, the folders that the cell model is trained on, without its test patients.

    Images that state no pixel size are taken to have 0.5 µm pixels.
    """
    with command() as reporter:
        sources: defaultdict[str, list[Pixels]] = defaultdict(list)
        for field in split_fields(read_fields(Source(data[0], mpp=0.5), data[1:], reporter), seed=0)[0]:
            sources[field.source].append(field.pixels)
        phantoms = [Phantom(_PHANTOM_SEED + n, even_cellularity=n % 4 * 30) for n in range(_PHANTOMS)]
        images = [*sources.values(), *sources.values(), [p.render((0, 0), (512, 512), 0.5) for p in phantoms]]
        scenes = Scenes(images, SECOND_LOOK if second_look else FIRST_LOOK)
        rng = np.random.default_rng(0)
        drawn = (scenes.draw(rng) for _ in reporter.track("Drawing tiles", range(tiles)))
        if second_look:
            weights = fit_second_look(drawn, epochs or 27, reporter)
        else:
            weights = fit_tile_check(drawn, epochs or 44, reporter).weights()
        with new_file(out) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **weights)


if __name__ == "__main__":
    main()
