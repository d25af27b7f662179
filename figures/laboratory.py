"""How soon dbx-serve answers five people, with 2,000 patients and a slide being scored.

python -m figures.laboratory SECTION FOLDER

Each person reviews a copy of SECTION. The other patients have three copies each of a phantom's result. All is made in
FOLDER, once. It needs Playwright, and Chromium on the PATH.
"""

import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.results import SCORES, SUMMARY
from dbx_edge.runtime.system import extras
from figures.served import QUIET_CHROMIUM, Served, signature_for

_PEOPLE = 5
_SLIDES_EACH = 3
_PAUSE_SECONDS = 1.0
"""Between one person's requests, on average."""


def _run(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "dbx_edge.runtime", *map(str, arguments)], check=True, capture_output=True)


def _make(section: Path, folder: Path, patients: int) -> None:
    (folder / "slides").mkdir(parents=True)
    rows = ["slide,patient,bed_diameter_1_mm,bed_diameter_2_mm,cellularity,positive_nodes"]
    for person in range(_PEOPLE):
        shutil.copyfile(section, folder / f"slides/own{person}{section.suffix}")
        rows.append(f"own{person},P0,,,,0")
    Image.fromarray(Phantom(1, even_cellularity=50).render((0, 0), (768, 768), 0.5)).save(folder / "phantom.png")
    _run(folder / "phantom.png", "--mpp", 0.5, "-o", folder / "results")
    _run(folder / "slides", "-o", folder / "results")
    result = folder / "results/phantom.png"
    summary = json.loads((result / SUMMARY).read_bytes())
    for patient, number in itertools.product(range(1, patients), range(_SLIDES_EACH)):
        copy = result.with_name(f"S{patient}-{number}.svs")
        shutil.copytree(result, copy, copy_function=os.link, ignore=shutil.ignore_patterns(SUMMARY))
        # Two patients with the same pixels would get no class, and cost less.
        own = {"source": summary["source"] | {"sha256": json_hash(copy.name), "location": copy.name}}
        own["files"] = summary["files"] | {SCORES: json_hash(copy.name)}
        (copy / SUMMARY).write_text(json.dumps(summary | own | {"slide": copy.name}), encoding="utf-8")
        rows.append(f"{copy.name},P{patient},20,15,30,0")
    (folder / "patients.csv").write_text("\n".join(rows), encoding="utf-8")


def _work(served: Served, suffix: str, patients: int, rounds: int, person: int) -> dict[str, list[float]]:
    rng = random.Random()
    seconds = defaultdict(list)

    def timed(what: str, path: str, body: Any = None) -> str:
        time.sleep(rng.uniform(0, 2 * _PAUSE_SECONDS))
        started = time.perf_counter()
        text = served.text("POST", path, json.dumps(body).encode()) if body else served.text("GET", path)
        seconds[what].append(time.perf_counter() - started)
        return text

    for patient in rng.sample(range(1 + person, patients, _PEOPLE), rounds):
        timed("The worklist", "/")
        timed("A slide's page", f"/own{person}{suffix}/report.html")
        for _ in range(3):
            x, y = rng.uniform(2000, 20_000), rng.uniform(2000, 20_000)
            stroke = {"tool": "healthy", "points": [[x, y], [x + 600, y], [x + 300, y + 600]]}
            timed("An edit", f"/own{person}{suffix}/edits", {"stroke": stroke})
        entry = {"patient": f"P{patient}", "column": "cellularity", "text": f"{rng.uniform(10, 90):.3f}"}
        timed("An entry", "/entries", entry)
        page = timed("A patient's page", f"/patients/P{patient}.html")
        timed("A signature", "/signatures", signature_for(page))
    return seconds


def _keep_scoring(section: Path, arriving: Path, stopped: threading.Event) -> None:
    """Two slides wait at all times."""
    while not stopped.wait(1):
        names = [file.name for file in arriving.iterdir()]
        if sum(not (arriving.parents[1] / "results" / name / SUMMARY).exists() for name in names) < 3:
            os.link(section, arriving / f"new{time.time_ns()}{section.suffix}")


def _open_in_chromium(served: Served, paths: dict[str, str]) -> dict[str, list[float]]:
    seconds = defaultdict(list)
    with extras.load("playwright.sync_api", "dev").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM).new_page()
        for what, path in list(paths.items()) * 5:
            started = time.perf_counter()
            page.goto(served.ready["page"] + path, wait_until="domcontentloaded")
            seconds[f"{what}, in Chromium"].append(time.perf_counter() - started)
            time.sleep(_PAUSE_SECONDS)
    return seconds


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("section", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--patients", type=click.IntRange(100), default=2000)
@click.option("--rounds", type=click.IntRange(1, 15), default=6, help="Each person's, of eight requests.")
def main(section: Path, folder: Path, patients: int, rounds: int) -> None:
    arriving = folder / "slides/arriving"
    with command():
        if not folder.exists():
            _make(section, folder, patients)
        shutil.rmtree(arriving, ignore_errors=True)
        arriving.mkdir()
        started = time.perf_counter()
        options = ["--slides", folder / "slides", "--watch", "--patients", folder / "patients.csv"]
        with Served("-o", folder / "results", *options) as served, ThreadPoolExecutor(_PEOPLE + 1) as threads:
            click.echo(f"Ready after {time.perf_counter() - started:.1f} s")
            stopped = threading.Event()
            threads.submit(_keep_scoring, folder / f"slides/own0{section.suffix}", arriving, stopped)
            try:
                time.sleep(10)
                work = threads.map(partial(_work, served, section.suffix, patients, rounds), range(_PEOPLE))
                pages = {"The worklist": "", "A patient's page": "patients/P1.html"}
                found = [_open_in_chromium(served, pages), *work]
            finally:
                stopped.set()
            scored = len(list((folder / "results").glob(f"new*/{SUMMARY}")))
            click.echo(f"{scored} sections have arrived and been scored. {served.holdings().resident_mb:.0f} MB.")
        for what in dict.fromkeys(what for own in found for what in own):
            times = sorted(seconds for own in found for seconds in own.get(what, ()))
            late = sum(seconds > 1 for seconds in times)
            figures = f"median {statistics.median(times):.2f} s, slowest {times[-1]:.2f} s"
            click.echo(f"{what}: {figures}; {late} of {len(times)} over a second")


if __name__ == "__main__":
    main()
