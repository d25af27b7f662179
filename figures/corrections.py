"""How long an edit takes on a slide that already has many corrections.

python -m figures.corrections FOLDER

The slide is made and scored in FOLDER, once.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np

from dbx_edge.runtime.cli import HELP_OPTIONS, command
from figures.large_slide import write_large_slide
from figures.served import Served

_LABELS = ("healthy", "30%", "70%", "in situ", "exclude")
_CORNERS = 12


def _area(rng: np.random.Generator, side_px: int) -> list[list[float]]:
    turns = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
    ring = rng.uniform(100, side_px - 100, 2) + rng.uniform(20, 60) * np.column_stack([np.cos(turns), np.sin(turns)])
    return list(ring.round(1).tolist())


def _corrections(rng: np.random.Generator, side_px: int, count: int) -> str:
    features = []
    for number in range(count):
        ring = _area(rng, side_px)
        properties = {"classification": {"name": _LABELS[number % len(_LABELS)]}}
        geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return json.dumps({"type": "FeatureCollection", "features": features})


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--corrections", "count", type=click.IntRange(1), default=5000)
@click.option("--side-px", type=click.IntRange(2048), default=12_288, help="Of the tissue.")
@click.option("--edits", type=click.IntRange(1), default=5)
def main(folder: Path, count: int, side_px: int, edits: int) -> None:
    slides = folder / "slides"
    scored = folder / "scored"
    out = folder / "reviewed"
    rng = np.random.default_rng(0)
    with command():
        if not slides.is_dir():
            slides.mkdir(parents=True)
            write_large_slide(slides / "a.tif", side_px, side_px, (1, 4, 16))
        subprocess.run([sys.executable, "-m", "dbx_edge.runtime", slides, "-o", scored], check=True)
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(scored, out)
        (out / "corrections").mkdir()
        (out / "corrections/a.tif.geojson").write_text(_corrections(rng, side_px, count))
        seconds = []
        with Served("-o", out, "--slides", slides) as served:
            served.open("GET", "/a.tif/report.html").read()
            for _ in range(edits):
                edit = json.dumps({"stroke": {"tool": "healthy", "points": _area(rng, side_px)}}).encode()
                started = time.perf_counter()
                served.call("POST", "/a.tif/edits", edit)
                seconds.append(time.perf_counter() - started)
    click.echo(f"With {count:,} corrections: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
