"""`dbx-bench`."""

import math
from pathlib import Path

import click

from dbx_edge.benchmarks.acceptance.records import USUAL_SCAN_S, Terms
from dbx_edge.benchmarks.acceptance.report import check_line, page_beside, verdict, write_report
from dbx_edge.benchmarks.acceptance.run import accept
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
@click.option("--device", type=options.DeviceName(), help="Required, but for --accept, whose default is auto.")
@click.option(
    "--model",
    metavar="BUNDLE",
    type=click.Path(path_type=Path),
    help="A bundle, or cells. Default: the paper's architecture with random weights, exported once into the cache. "
    "For --accept it is cells.",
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
@click.option(
    "--accept",
    "accepting",
    is_flag=True,
    help="The factory's test of a scanner, in about a minute. It writes --json (default: acceptance.json), and a page "
    "beside it. --mpp is then the scanner's pixel size.",
)
@click.option(
    "--scan-s",
    metavar="SECONDS",
    type=float,
    help=f"For --accept: the time in which the scanner scans 15 x 15 mm. Default: {USUAL_SCAN_S:g}.",
)
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path, readable=False),
    help="For --accept: the folder for the scanner's results, whose disk is checked. Default: the current one.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, show_default=True, help="After one of warm-up.")
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Write the figures here.")
@click.version_option(package_name="dbx-edge")
def main(
    device: str | None,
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
    accepting: bool,
    scan_s: float | None,
    out: Path | None,
    rounds: int,
    json_file: Path | None,
) -> None:
    """Measure a model's speed, work and memory on one device, or test a scanner with --accept."""
    if accepting:
        if slide or screen or tune or baseline or original or against or estimating or costs:
            raise click.UsageError(
                "--accept takes only --device, --model, --backend, --precision, --threads, --mpp, --scan-s, "
                "-o and --json."
            )
        request = Request(device or "auto", backend, precision, threads)
        terms = Terms(request, model, USUAL_SCAN_S if scan_s is None else scan_s, mpp, out or Path())
        _accept(terms, json_file or Path("acceptance.json"))
        return
    if scan_s is not None or out:
        raise click.UsageError("--scan-s and -o are for --accept.")
    if device is None:
        raise click.UsageError("Missing option '--device'. Name the one to measure, such as cpu.")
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


def _accept(terms: Terms, json_file: Path) -> None:
    if not 0 < terms.scan_s < math.inf:
        raise click.UsageError(f"--scan-s {terms.scan_s:g} is not a time. Give seconds, above 0.")
    page = page_beside(json_file)
    if json_file.suffix.lower() == page.suffix:
        raise click.UsageError("The page is written beside --json as .html, so give --json another ending.")
    with command():
        acceptance = accept(terms, lambda check: click.echo(check_line(check)))
        click.echo("\n".join([*acceptance.notes, f"{verdict(acceptance)}."]))
        write_report(acceptance, json_file)
        click.echo(f"Wrote {json_file}, and {page} to print.")
    if not acceptance.accepted:
        raise click.exceptions.Exit(1)
