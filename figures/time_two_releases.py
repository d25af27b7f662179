"""Times `dbx-run` from start to exit, beside another release's: `python -m figures.time_two_releases OTHER INPUT...`.

OTHER is that release's `dbx-run`. The two take turns on each INPUT. It needs Linux.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import click

from dbx_edge.benchmarks.timing.rounds import alternate
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from figures.commands import Usage, usage_of


def run_once(program: Path, slides: Path, mpp: float) -> list[Usage]:
    with tempfile.TemporaryDirectory() as out:
        usage = usage_of((program, slides, "-o", out, "--mpp", mpp, "--device", "cpu"))
        if not any(Path(out).glob("*/summary.json")):
            raise click.ClickException(f"{program} gave no result for {slides}. Run it by hand to see why.")
    return [usage]


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("other", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--mpp", type=float, default=0.5, help="For inputs that state none.")
@click.option("--rounds", type=click.IntRange(1), default=2, help="After one of warm-up.")
def main(other: Path, inputs: tuple[Path, ...], mpp: float, rounds: int) -> None:
    programs = {"ours": Path(sys.executable).with_name("dbx-run"), "theirs": other.absolute()}
    with command() as reporter:
        for slides in inputs:
            contenders = {name: partial(run_once, program, slides, mpp) for name, program in programs.items()}
            runs = alternate(contenders, rounds, reporter, slides.name)
            ours = statistics.mean(run.seconds for run in runs["ours"])
            theirs = statistics.mean(run.seconds for run in runs["theirs"])
            peaks = " and ".join(f"{max(run.peak_mb for run in own):.0f}" for own in runs.values())
            click.echo(
                f"{slides.name}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f} times as fast; {peaks} MB"
            )


if __name__ == "__main__":
    main()
