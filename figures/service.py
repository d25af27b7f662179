"""A scan over HTTP beside the same scan through the Python API, and the service's memory over many scans.

python -m figures.service IMAGE

IMAGE is tissue at 0.5 µm a pixel. It is mirrored again and again to fill the scan.
"""

import json
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from dbx_edge.benchmarks.timing.rounds import alternate
from dbx_edge.runtime import Analyzer, ScanLimits
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from figures.served import Served

MPP = 0.5
_STRIP_PX = 256
_SMALL_PX = 1024


def mirrored_strips(tissue: Pixels, side_px: int) -> Iterator[tuple[Pixels, int]]:
    band = np.pad(tissue, ((0, len(tissue)), (0, max(0, side_px - tissue.shape[1])), (0, 0)), "symmetric")[:, :side_px]
    for y in range(0, side_px, _STRIP_PX):
        yield band.take(np.arange(y, min(y + _STRIP_PX, side_px)), axis=0, mode="wrap"), y


def _in_python(analyzer: Analyzer, tissue: Pixels, side_px: int, out: Path) -> Any:
    limits = ScanLimits(spool=out, spool_backlog=False)
    with analyzer.scan((side_px, side_px), MPP, on_scores=lambda _: None, limits=limits) as scan:
        for strip, y in mirrored_strips(tissue, side_px):
            scan.push(strip, 0, y)
    folder = Path(tempfile.mkdtemp(dir=out))
    scan.result.save(folder)
    return json.loads((folder / "summary.json").read_bytes())


def _over_http(served: Served, tissue: Pixels, side_px: int) -> Any:
    asked = json.dumps({"name": "scan", "size": [side_px, side_px], "mpp": MPP}).encode()
    scan = f"/scans/{served.call('POST', '/scans', asked)['id']}"

    def listen() -> None:
        with served.open("GET", f"{scan}/events") as lines:
            for line in lines:
                if line.startswith(b"data:"):
                    json.loads(line[5:])

    listener = threading.Thread(target=listen)
    listener.start()
    for strip, y in mirrored_strips(tissue, side_px):
        served.call(
            "PUT", f"{scan}/pixels?x=0&y={y}&width={side_px}&height={len(strip)}&format=rgb8", strip.data.cast("B")
        )
    summary = served.call("POST", f"{scan}/finish")
    listener.join()
    return summary


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("image", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--mm", type=click.FloatRange(0.2, 50), default=15.0, help="The scan's side.")
@click.option("--rounds", type=click.IntRange(1), default=2, help="After one of warm-up.")
@click.option("--scans", type=click.IntRange(0), default=200, help="Small ones, for the memory.")
@click.option("--device", default="cpu")
def main(image: Path, mm: float, rounds: int, scans: int, device: str) -> None:
    tissue = np.asarray(Image.open(image).convert("RGB"))
    side_px = round(mm * 1e3 / MPP)
    with (
        command() as reporter,
        tempfile.TemporaryDirectory() as scratch,
        Served("-o", Path(scratch, "out"), "--device", device) as served,
        Analyzer(device=device) as analyzer,
    ):
        for done in range(1, scans + 1):
            _over_http(served, tissue, _SMALL_PX)
            if done % 50 == 0 or done == 10:
                click.echo(f"After {done} scans: {served.holdings()}")
        summaries = []

        def timed(scan: Callable[[], Any]) -> list[float]:
            started = time.perf_counter()
            summaries.append(scan())
            return [time.perf_counter() - started]

        contenders = {
            "Python": partial(timed, lambda: _in_python(analyzer, tissue, side_px, Path(scratch))),
            "HTTP": partial(timed, lambda: _over_http(served, tissue, side_px)),
        }
        seconds = alternate(contenders, rounds, reporter, "Scans")
    for name, times in seconds.items():
        click.echo(f"{name}: {', '.join(f'{own:.1f}' for own in times)} s for {summaries[-1]['tiles']:,} tiles")
    ratio = statistics.mean(seconds["HTTP"]) / statistics.mean(seconds["Python"])
    results = {(own["files"]["tiles.csv"], own["files"]["cells.csv"], str(own["tumour_bed"])) for own in summaries}
    verdict = "are the same" if len(results) == 1 else "DIFFER"
    click.echo(f"HTTP takes {ratio:.2f} times as long. The results {verdict}.")


if __name__ == "__main__":
    main()
