"""How soon the review page shows a view of a slide of 100,000 pixels with a million cells, in Chromium.

python -m figures.review FOLDER

The slide is made and scored in FOLDER, once. That takes minutes. It needs Playwright, and Chromium on the PATH.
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
from dbx_edge.runtime.system import extras
from figures.large_slide import write_large_slide
from figures.served import Served

_SIDE_PX = 100_000
_TISSUE_PX = 28_672
_UM_PER_SCREEN_PX = (0.25, 0.5, 1, 1.5, 4, 8, 16)
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_UNTIL_PAINTED = """async ([x, y, scale]) => {
  const started = performance.now();
  const painted = () => new Promise(requestAnimationFrame);
  show(x, y, fitted() / scale);
  while (frame.dataset.pixels !== "ready" || frame.dataset.cells !== "ready") await painted();
  await painted();
  await painted();
  return performance.now() - started;
}"""


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--rounds", type=click.IntRange(1), default=20, help="Each shows a new place at every magnification.")
def main(folder: Path, rounds: int) -> None:
    slides = folder / "slides"
    out = folder / "results"
    rng = np.random.default_rng(0)
    with command() as reporter, extras.load("playwright.sync_api", "dev").sync_playwright() as playwright:
        if not slides.is_dir():
            slides.mkdir(parents=True)
            write_large_slide(slides / "large.tif", _SIDE_PX, _TISSUE_PX, (1, 4, 16, 64))
        subprocess.run([sys.executable, "-m", "dbx_edge.runtime", slides, "-o", out], check=True)
        cells = sum(json.loads((out / "large.tif/summary.json").read_bytes())["cells"]["counts"].values())
        with Served("-o", out, "--slides", slides) as served:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
            page = browser.new_page(viewport={"width": 1600, "height": 1000})
            for what in ("Opening the slide", "Opening it again"):
                started = time.perf_counter()
                page.goto(served.ready["page"] + "large.tif/report.html")
                click.echo(f"{what}, with {cells:,} cells: {time.perf_counter() - started:.2f} s")
            times: dict[float, list[float]] = {scale: [] for scale in _UM_PER_SCREEN_PX}
            for done in reporter.track("Views", range(1, rounds + 1)):
                for scale, own in times.items():
                    x, y = rng.uniform(1000, _TISSUE_PX / 2 - 1000, 2)
                    own.append(page.evaluate(_UNTIL_PAINTED, [x, y, scale]))
                if done in (rounds // 2, rounds):
                    resident_mb = served.holdings().resident_mb
                    click.echo(f"After {done * len(times)} views the service has {resident_mb:.0f} MB.")
            for scale, own in times.items():
                click.echo(
                    f"{scale:g} µm a screen pixel: median {statistics.median(own):.0f} ms, slowest {max(own):.0f}"
                )
            stroke = {"tool": "healthy", "points": [[2000, 2000], [6000, 2500], [4000, 6000]]}
            started = time.perf_counter()
            step = served.call("POST", "/large.tif/edits", json.dumps({"stroke": stroke}).encode())["step"]
            click.echo(f"An edit's figures: {time.perf_counter() - started:.2f} s")
            served.call("POST", "/large.tif/edits", json.dumps({"take_back": step}).encode())


if __name__ == "__main__":
    main()
