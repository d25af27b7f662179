"""`dbx-run`."""

import sys
from pathlib import Path

import click

from dbx_edge.runtime import options
from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.check import check
from dbx_edge.runtime.cohort import Job, plan_jobs, run_jobs
from dbx_edge.runtime.console import HELP_OPTIONS, command
from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.manifest import BackendName, Precision
from dbx_edge.runtime.results import SlideResult, cautions
from dbx_edge.runtime.selection import Request


@click.command(context_settings=HELP_OPTIONS)
@click.argument("slides", metavar="SLIDE_OR_FOLDER...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--model", metavar="BUNDLE", type=click.Path(path_type=Path), help="From dbx-export.")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="Gets a folder for each slide.")
@click.option("--device", type=options.DeviceName(), default="auto", help="Default: the best card, or else the CPU.")
@options.backend
@options.precision
@options.mpp
@click.option("--override-mpp", is_flag=True, help="Use --mpp even where a slide states its own.")
@click.option("--check", "checking", is_flag=True, help="Score nothing: examine this machine, and --model if given.")
@click.version_option(package_name="dbx-edge")
def main(
    slides: tuple[Path, ...],
    model: Path | None,
    out: Path | None,
    device: str,
    backend: BackendName | None,
    precision: Precision | None,
    mpp: float | None,
    override_mpp: bool,
    checking: bool,
) -> None:
    """Score slides, and write tiles.csv, summary.json and heatmap.png for each."""
    if checking:
        if slides:
            raise click.UsageError("--check scores nothing. Leave out the slides, and give a bundle as --model.")
        sys.exit(0 if _check(Request(device, backend, precision), model) else 1)
    if not slides or model is None or out is None:
        raise click.UsageError("Give at least one slide or folder, --model and -o.")
    if override_mpp and mpp is None:
        raise click.UsageError("--override-mpp needs --mpp.")
    whole = True
    with command() as reporter:
        jobs = plan_jobs(slides, out)
        with Analyzer(model, device, backend=backend, precision=precision, reporter=reporter) as analyzer:
            source = analyzer.provenance
            reporter.note(f"Running {source.path} ({source.hardware}). Gate: {source.gate}.")
            for caution in cautions(analyzer.manifest, source):
                reporter.note(caution)
            for job, outcome in run_jobs(analyzer, jobs, mpp, override_mpp):
                if isinstance(outcome, DbxError):
                    reporter.note(f"Error: {outcome}")
                else:
                    click.echo(_describe(job, outcome))
                whole = whole and isinstance(outcome, SlideResult) and not outcome.unreadable
    sys.exit(0 if whole else 1)


def _check(request: Request, model: Path | None) -> bool:
    sound = True
    with command() as reporter:
        for finding in check(request, model, reporter):
            click.echo(f"{finding.state:<8} {finding.subject:<13} {finding.text}")
            sound = sound and finding.state != "PROBLEM"
    return sound


def _describe(job: Job, result: SlideResult) -> str:
    parts = [f"{len(result.scored):,} tiles in {result.seconds:.1f} s" if result.scored else "no tissue found"]
    if result.mean_cellularity is not None:
        mark = " (demonstration model)" if result.manifest.status == "demonstration" else ""
        parts.append(f"mean cellularity {result.mean_cellularity:.1f}%{mark}")
    if result.unreadable:
        parts.append(f"PARTIAL: {len(result.unreadable):,} tiles are unreadable (copy or scan the slide again)")
    return click.format_filename(f"{job.slide}: {', '.join(parts)} -> {job.folder}")
