"""What embeddings add to the time of scoring a slide and saving its files.

python -m figures.embeddings SLIDE
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import click

from dbx_edge.benchmarks.timing.rounds import alternate, seconds_of
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.cli import HELP_OPTIONS, command, options


@click.command(context_settings=HELP_OPTIONS, help=__doc__)
@click.argument("slide", type=click.Path(exists=True, path_type=Path))
@click.option("--model", type=click.Path(path_type=Path), help="Default: cells, the built-in model.")
@options.device
@options.mpp
@click.option("--rounds", type=click.IntRange(1), default=6, show_default=True)
def main(slide: Path, model: Path | None, device: str, mpp: float | None, rounds: int) -> None:
    with command() as reporter, Analyzer(model, device) as analyzer:

        def timed(embeddings: bool) -> list[float]:
            with tempfile.TemporaryDirectory() as out:
                return [seconds_of(lambda: analyzer.analyze(slide, mpp=mpp, embeddings=embeddings).save(out))]

        times = alternate({"without": partial(timed, False), "with": partial(timed, True)}, rounds, reporter, "Rounds")
    ratios = [more / plain for plain, more in zip(times["without"], times["with"], strict=True)]
    click.echo(
        f"With embeddings: {statistics.median(ratios):.3f} times as long ({min(ratios):.3f} to {max(ratios):.3f})."
    )


if __name__ == "__main__":
    main()
