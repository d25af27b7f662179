"""Races WSInfer on one slide with one model: `python -m figures.wsinfer --help`."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from dbx_edge.benchmarks.timing.rounds import alternate
from dbx_edge.export.foreign.sources import TORCHSCRIPT
from dbx_edge.models.checkpoint import ENCODER_CONFIG
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.kinds import CLEAR_MARGIN, margins
from dbx_edge.runtime.results import SUMMARY, TILES_TABLE

Table = dict[tuple[int, int], list[float]]
"""Probabilities by a tile's corner."""

_LOOP_START = " Patch path:"
_LOOP_END = "-" * 40
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
"""They would hold PyTorch back, and not OpenVINO."""


@dataclass(frozen=True)
class Timed:
    wall_s: float
    cpu_s: float
    """With that of its workers."""
    lines: list[tuple[float, str]]
    """What it printed, and when."""


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    loop_s: float
    table: Table


def read_table(file: Path) -> Table:
    with file.open(encoding="utf-8", newline="") as rows:
        return {
            (int(row["minx"]), int(row["miny"])): [float(v) for key, v in row.items() if key.startswith("prob_")]
            for row in csv.DictReader(rows)
        }


def compare(ours: Table, theirs: Table) -> str:
    shared = sorted(ours.keys() & theirs.keys())
    if not shared:
        return "No tile has the same corner in both tables."
    fast = np.array([ours[corner] for corner in shared], np.float32)
    slow = np.array([theirs[corner] for corner in shared], np.float32)
    same = fast.argmax(axis=1) == slow.argmax(axis=1)
    clear = margins(slow) >= CLEAR_MARGIN
    return (
        f"{len(shared):,} tiles are in both ({len(ours):,} ours, {len(theirs):,} theirs). The same class on "
        f"{same.sum():,}, and on {same[clear].sum():,} of the {clear.sum():,} clear ones. Probabilities differ by "
        f"{np.abs(fast - slow).mean():.5f} on average, and by {np.abs(fast - slow).max():.5f} at most."
    )


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _timed(words: Sequence[object], environment: Mapping[str, str]) -> Timed:
    env = {name: value for name, value in os.environ.items() if name not in _THREAD_LIMITS}
    env |= {**environment, "PYTHONUNBUFFERED": "1"}
    cpu_before = _cpu_seconds_of_children()
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        lines = [(time.perf_counter(), line.decode(errors="replace")) for line in process.stdout or ()]
    if process.returncode:
        raise BackendError(f"{words[0]} failed. It ended: {''.join(line for _, line in lines[-5:])}")
    return Timed(time.perf_counter() - started, _cpu_seconds_of_children() - cpu_before, lines)


def run_theirs(program: Path, model: Path, slide: Path) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        slides = Path(scratch, "slides")
        out = Path(scratch, "out")
        slides.mkdir()
        (slides / slide.name).symlink_to(slide.resolve())
        # Offline, it starts only if its home folder has a registry of models.
        registry = Path(scratch, ".wsinfer-zoo")
        registry.mkdir()
        (registry / "wsinfer-zoo-registry.json").write_text('{"models": {}}')
        files = ("-c", model / ENCODER_CONFIG, "-p", model / TORCHSCRIPT)
        words = [program, "run", "-i", slides, "-o", out, *files, "--speedup"]
        timed = _timed(words, {"HOME": scratch, "USERPROFILE": scratch, "HF_HUB_OFFLINE": "1"})
        start = next(when for when, line in timed.lines if line.startswith(_LOOP_START))
        end = next(when for when, line in timed.lines if when > start and line.startswith(_LOOP_END))
        return Run(timed.wall_s, timed.cpu_s, end - start, read_table(next((out / "model-outputs-csv").iterdir())))


def run_ours(bundle: Path, slide: Path) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        timed = _timed([Path(sys.executable).with_name("dbx-run"), slide, "--model", bundle, "-o", scratch], {})
        summary = json.loads(Path(scratch, slide.name, SUMMARY).read_bytes())
        table = read_table(Path(scratch, slide.name, TILES_TABLE))
        return Run(timed.wall_s, timed.cpu_s, summary["timings"]["slide_s"], table)


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.argument("slide", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--wsinfer", required=True, type=click.Path(exists=True, path_type=Path), help="Its program.")
@click.option("--folder", required=True, type=click.Path(exists=True, path_type=Path), help="The WSInfer model.")
@click.option("--model", required=True, type=click.Path(path_type=Path), help="The bundle exported from that folder.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="After one of warm-up.")
def main(slide: Path, wsinfer: Path, folder: Path, model: Path, rounds: int) -> None:
    """Run both commands on SLIDE in alternating rounds, and compare their times and their tables."""
    contenders = {
        "dbx-edge": lambda: [run_ours(model, slide)],
        "WSInfer": lambda: [run_theirs(wsinfer, folder, slide)],
    }
    with command() as reporter:
        runs = alternate(contenders, rounds, reporter, "Racing")
    for title, figure in (("Wall", "wall_s"), ("Loop", "loop_s"), ("CPU", "cpu_s")):
        ours = statistics.median(getattr(run, figure) for run in runs["dbx-edge"])
        theirs = statistics.median(getattr(run, figure) for run in runs["WSInfer"])
        click.echo(f"{title} time: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f}x.")
    click.echo(compare(runs["dbx-edge"][-1].table, runs["WSInfer"][-1].table))


if __name__ == "__main__":
    main()
