"""Times the host's part of the work, with a model that takes no time: `python -m figures.host --help`."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click
import numpy as np
import psutil

from dbx_edge.benchmarks.contenders.host import HostOnly
from dbx_edge.benchmarks.timing.rounds import alternate
from dbx_edge.runtime.bundle import Bundle, ExecutionPath
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.execution import open_backend, run_graphs
from dbx_edge.runtime.slides import TileCutter, TileState

_BANDS = 4


def _on_cores(cores: list[int], run: Callable[[], float]) -> list[tuple[float, float]]:
    """Milliseconds a tile, and how many cores were busy. Threads that start meanwhile keep to the same cores."""
    psutil.Process().cpu_affinity(cores)
    started = time.perf_counter()
    spent = time.process_time()
    ms_per_tile = run()
    return [(ms_per_tile, (time.process_time() - spent) / (time.perf_counter() - started))]


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.argument("slide", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default="cells", type=click.Path(path_type=Path))
@click.option("--rounds", type=click.IntRange(1), default=3, help="After one of warm-up.")
def main(slide: Path, model: Path, rounds: int) -> None:
    """Score SLIDE as a file and as a scan of its middle rows, on one core and on two, saving included.

    The model's real outputs for some of its tiles are given for all.
    """
    with command() as reporter, ExitStack() as stack:
        bundle = Bundle.open(model)
        with TileCutter(slide, bundle.manifest.tiling) as cutter:
            grid = cutter.grid
            spread = cutter.cut_several(range(0, len(grid), max(1, len(grid) // 40)))
            tiles = np.stack([tile.pixels for tile in spread if tile.state is TileState.TISSUE])
            tops = (grid.tile_px[1] * (grid.rows // 2 + row) for row in range(_BANDS))
            strips = [cutter.slide.read((0, top), 0, (grid.slide_px[0], grid.tile_px[1])) for top in tops]
        with closing(open_backend(bundle, ExecutionPath(backend="openvino", variant="fp32"))) as backend:
            outputs = run_graphs(backend, tiles, [output.name for output in bundle.manifest.outputs])
        assert grid.mpp is not None
        allowed = psutil.Process().cpu_affinity()
        contenders = {}
        for count, cores in (("one core", 1), ("two cores", 2)):
            host = stack.enter_context(HostOnly(bundle.folder, cores, outputs))
            scan = partial(host.time_scan, strips, grid.rows, grid.mpp[0])
            contenders[f"A scan on {count}"] = partial(_on_cores, allowed[:cores], scan)
            contenders[f"A file on {count}"] = partial(_on_cores, allowed[:cores], partial(host.time_file, slide))
        for name, samples in alternate(contenders, rounds, reporter, "Timing").items():
            ms_per_tile, busy = map(statistics.median, zip(*samples, strict=True))
            click.echo(f"{name}: {1e3 / ms_per_tile:,.0f} tiles a second, with {busy:.2f} cores busy.")


if __name__ == "__main__":
    main()
