"""What `dbx-serve --watch` costs on a folder of many scored slides: `python -m figures.restart`.

Each slide is a copy of one small phantom, and each result a copy of its result.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import tifffile

from dbx_edge.benchmarks.timing.rounds import seconds_of
from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.results import SUMMARY
from dbx_edge.runtime.slides import SlideFiles
from figures.served import Served

_SLIDES_A_FOLDER = 3


def _make(root: Path, count: int) -> None:
    first = root / "first.tif"
    pixels = Phantom(1, even_cellularity=50).render((0, 0), (256, 256), 0.5)
    tifffile.imwrite(first, pixels, tile=(256, 256), compression="jpeg", resolution=(2e4, 2e4), resolutionunit=3)
    run = [sys.executable, "-m", "dbx_edge.runtime", str(first), "--device", "cpu", "-o", str(root / "results")]
    subprocess.run(run, check=True, capture_output=True)
    result = root / "results" / first.name
    summary = json.loads((result / SUMMARY).read_bytes())
    for number in range(count):
        file = root / f"slides/case{number // _SLIDES_A_FOLDER}/{number}.tif"
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(first, file)
        slide = SlideFiles(file, (file,))
        copy = result.with_name(file.name)
        shutil.copytree(result, copy, copy_function=os.link, ignore=shutil.ignore_patterns(SUMMARY))
        source = summary["source"] | {"location": slide.location(), "stamp": slide.stamp()}
        (copy / SUMMARY).write_text(json.dumps(summary | {"slide": file.name, "source": source}), encoding="utf-8")


def _slowest_answer_until(served: Served, is_done: Callable[[], bool]) -> float:
    slowest_s = 0.0
    while not is_done():
        slowest_s = max(slowest_s, seconds_of(lambda: served.open("GET", "/0.tif/thumbnail.jpg").read()))
        time.sleep(0.5)
    return slowest_s


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.option("--slides", type=click.IntRange(1, 60_000), default=6000)
@click.option("--idle", "idle_s", type=click.FloatRange(1), default=300, help="Seconds.")
def main(slides: int, idle_s: float) -> None:
    with command(), tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        _make(root, slides)
        options = ["-o", root / "results", "--device", "cpu"]
        # The first start catalogues the copies.
        with Served(*options):
            pass
        started = time.perf_counter()
        with Served(*options, "--slides", root / "slides", "--watch") as served:
            click.echo(f"Ready after {time.perf_counter() - started:.1f} s, with {served.cpu_s():.1f} s of CPU")
            slowest_s = _slowest_answer_until(served, lambda: not served.call("GET", "/queue")["files"]["is_starting"])
            waiting = served.call("GET", "/queue")["files"]["waiting"]["count"]
            click.echo(
                f"Looked through after {time.perf_counter() - started:.1f} s, with {served.cpu_s():.1f} s of CPU. "
                f"{waiting} are waiting. The slowest answer took {slowest_s:.2f} s."
            )
            before_s = served.cpu_s()
            end = time.perf_counter() + idle_s
            slowest_s = _slowest_answer_until(served, lambda: time.perf_counter() > end)
            share = (served.cpu_s() - before_s) / idle_s
            click.echo(f"Idle: {share:.1%} of a core. The slowest answer took {slowest_s:.2f} s.")
            started = time.perf_counter()
            shutil.copyfile(root / "first.tif", root / "slides/case0/new.tif")
            _slowest_answer_until(served, (root / "results/new.tif" / SUMMARY).exists)
            click.echo(f"A new slide had its result after {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
