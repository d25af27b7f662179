"""Times two models on one read against two runs: `python -m figures.one_read FIRST SECOND SLIDE...`.

The three runs take turns on each SLIDE. For memory, give slides whose areas differ tenfold. It needs Linux.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import click

from dbx_edge.benchmarks.timing.rounds import alternate
from dbx_edge.runtime.cli import HELP_OPTIONS, command, options
from figures.commands import usage_of


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_s: float
    decoding_cpu_s: float
    reading_cpu_s: float
    """Decoding, resizing and the tile check."""
    peak_mb: float


def run_once(models: Sequence[str], slide: Path, device: str) -> list[Run]:
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", "dbx_edge.runtime", str(slide), "-o", out, "--device", device]
        words += [f"--model={model}" for model in models]
        usage = usage_of(words)
        summaries = [json.loads(file.read_bytes()) for file in Path(out).rglob("summary.json")]
    if len(summaries) != len(models):
        raise click.ClickException(f"A model of {', '.join(models)} gave no result for {slide}. Run it by hand.")
    # The models of one run share a clock, so the last to end has all of the reading.
    reading = max((summary["timings"]["reading_cpu_s"] for summary in summaries), key=lambda own: sum(own.values()))
    return [Run(usage.seconds, usage.cpu_s, reading["decoding"], sum(reading.values()), usage.peak_mb)]


def median_of(runs: Sequence[Run]) -> Run:
    return Run(*(statistics.median(getattr(run, field.name) for run in runs) for field in fields(Run)))


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("first")
@click.argument("second")
@click.argument("slides", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@options.device
@click.option("--rounds", type=click.IntRange(1), default=3, help="After one of warm-up.")
def main(first: str, second: str, slides: tuple[Path, ...], device: str, rounds: int) -> None:
    models = {"first": [first], "second": [second], "both": [first, second]}
    peaks_mb = []
    with command() as reporter:
        for slide in slides:
            contenders = {name: partial(run_once, own, slide, device) for name, own in models.items()}
            runs = {name: median_of(own) for name, own in alternate(contenders, rounds, reporter, slide.name).items()}
            for name, run in runs.items():
                click.echo(
                    f"{slide.name}, {name}: {run.seconds:.1f} s, {run.cpu_s:.1f} s of CPU, of which reading "
                    f"{run.reading_cpu_s:.2f} and decoding {run.decoding_cpu_s:.2f}; {run.peak_mb:.0f} MB"
                )
            one, other, both = runs.values()
            saved_s = one.seconds + other.seconds - both.seconds
            saved_cpu_s = one.cpu_s + other.cpu_s - both.cpu_s
            saved_decoding_s = one.decoding_cpu_s + other.decoding_cpu_s - both.decoding_cpu_s
            click.echo(
                f"{slide.name}: one read saves {saved_s:.1f} s, and {saved_cpu_s:.1f} s of CPU, which is "
                f"{saved_cpu_s / other.reading_cpu_s:.0%} of the second model's reading. "
                f"Of its decoding, {saved_decoding_s / other.decoding_cpu_s:.0%} is saved."
            )
            peaks_mb.append(both.peak_mb)
    if len(slides) > 1:
        click.echo(f"The most memory for both is {max(peaks_mb) / min(peaks_mb):.2f} times the least.")


if __name__ == "__main__":
    main()
