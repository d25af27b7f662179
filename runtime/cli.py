"""`dbx-run`."""

import sys
from pathlib import Path

import click

from dbx_edge.runtime import options
from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cohort import Job, plan_jobs, run_jobs
from dbx_edge.runtime.console import HELP_OPTIONS, command
from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.manifest import BackendName, Precision
from dbx_edge.runtime.results import SlideResult, cautions


@click.command(context_settings=HELP_OPTIONS)
@click.argument("slides", metavar="SLIDE_OR_FOLDER...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--model", metavar="BUNDLE", required=True, type=click.Path(path_type=Path), help="From dbx-export.")
@click.option("-o", "--out", required=True, type=click.Path(path_type=Path), help="Gets a folder for each slide.")
@click.option("--device", default="auto", show_default=True, help="auto or cpu.")
@options.backend
@options.precision
@options.mpp
@click.option("--override-mpp", is_flag=True, help="Use --mpp even where a slide states its own.")
@click.version_option(package_name="dbx-edge")
def main(
    slides: tuple[Path, ...],
    model: Path,
    out: Path,
    device: str,
    backend: BackendName | None,
    precision: Precision | None,
    mpp: float | None,
    override_mpp: bool,
) -> None:
    """Score slides, and write tiles.csv, summary.json and heatmap.png for each."""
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


def _describe(job: Job, result: SlideResult) -> str:
    parts = [f"{len(result.scored):,} tiles in {result.seconds:.1f} s" if result.scored else "no tissue found"]
    if result.mean_cellularity is not None:
        mark = " (demonstration model)" if result.manifest.status == "demonstration" else ""
        parts.append(f"mean cellularity {result.mean_cellularity:.1f}%{mark}")
    if result.unreadable:
        parts.append(f"PARTIAL: {len(result.unreadable):,} tiles are unreadable (copy or scan the slide again)")
    return click.format_filename(f"{job.slide}: {', '.join(parts)} -> {job.folder}")
