"""`dbx-bench`."""

from pathlib import Path

import click

from dbx_edge.benchmarks.bench import Plan, bench
from dbx_edge.benchmarks.counting.costs import count_costs, render_costs
from dbx_edge.benchmarks.counting.estimate import estimate, render_estimate, with_host
from dbx_edge.benchmarks.reports.text import render
from dbx_edge.benchmarks.timing.isolation import kept_to
from dbx_edge.runtime.bundle import BackendName, Bundle, Precision, Record
from dbx_edge.runtime.cli import HELP_OPTIONS, command, options
from dbx_edge.runtime.execution import Request, profiles
from dbx_edge.runtime.system import write_text


@click.command(context_settings=HELP_OPTIONS)
@click.option("--device", type=options.DeviceName(), required=True)
@click.option(
    "--model",
    metavar="BUNDLE",
    type=click.Path(path_type=Path),
    help="A bundle, or cells. Default: the paper's architecture with random weights, exported once into the cache.",
)
@options.backend
@options.precision
@options.threads
@click.option(
    "--slide",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Time the whole pipeline on this slide.",
)
@options.mpp
@options.screen
@click.option(
    "--tune", is_flag=True, help="First find the fastest path and settings here, which the runtime then uses."
)
@click.option("--baseline", is_flag=True, help="Also time a plain loop of PyTorch or ONNX Runtime, in turns.")
@click.option(
    "--original",
    type=click.Path(exists=True, path_type=Path),
    help="For --baseline: the file or folder that --model was imported from. Default: the bundle's FP32 graph.",
)
@click.option("--against", metavar="BUNDLE", type=click.Path(path_type=Path), help="Also time this one on --slide.")
@click.option("--estimate", "estimating", is_flag=True, help="Without the card: its least time, and its memory.")
@click.option("--costs", is_flag=True, help="Time nothing: count the parameters, GFLOPs and megabytes of --model.")
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, show_default=True, help="After one of warm-up.")
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Write the figures here.")
@click.version_option(package_name="dbx-edge")
def main(
    device: str,
    model: Path | None,
    backend: BackendName | None,
    precision: Precision | None,
    threads: int | None,
    slide: Path | None,
    mpp: float | None,
    screen: Path | None,
    tune: bool,
    baseline: bool,
    original: Path | None,
    against: Path | None,
    estimating: bool,
    costs: bool,
    rounds: int,
    json_file: Path | None,
) -> None:
    """Measure a model's speed, work and memory on one device."""
    if original and model is None:
        raise click.UsageError("--original needs --model: the bundle that was imported from it.")
    baseline = baseline or original is not None
    if estimating and (device not in profiles() or slide or baseline or tune):
        raise click.UsageError(f"--estimate takes --device {' or '.join(profiles())}, and times nothing.")
    if screen and not (estimating or (slide and model)):
        raise click.UsageError("--screen needs --model and --slide: a cascade's speed depends on the tissue.")
    if against and not slide:
        raise click.UsageError("--against needs --slide: two models may cut different tiles.")
    if costs and (model is None or slide or baseline or tune or estimating):
        raise click.UsageError("--costs takes --model, and times nothing.")
    if tune and threads:
        raise click.UsageError("--tune is for all cores, and the runtime does not use it with --threads.")
    with command() as reporter, kept_to(threads) as cores:
        figures: Record
        if costs and model:
            figures = count_costs(Bundle.open(model))
            click.echo(render_costs(figures))
        elif estimating:
            bundle = Bundle.open(model) if model else None
            student = Bundle.open(screen) if screen else None
            on_card = estimate(profiles()[device], precision, bundle, student)
            figures = with_host(on_card, student or bundle, cores)
            click.echo(render_estimate(figures))
        else:
            plan = Plan(
                request=Request(device, backend, precision, threads),
                model=model,
                slide=slide,
                mpp=mpp,
                baseline=baseline,
                rounds=rounds,
                screen=screen,
                tune=tune,
                against=against,
                original=original,
            )
            figures = bench(plan, reporter)
            click.echo(render(figures))
        if json_file:
            write_text(json_file, figures.model_dump_json(indent=2) + "\n")
