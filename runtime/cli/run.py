"""`dbx-run`."""

import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

import click

from dbx_edge.runtime.bundle import BackendName, Precision
from dbx_edge.runtime.cli import options
from dbx_edge.runtime.cli.check import check
from dbx_edge.runtime.cli.console import HELP_OPTIONS, command
from dbx_edge.runtime.cli.reporters import EventReporter, TextReporter, tell_of_cases
from dbx_edge.runtime.cohort import LOCAL, Cohort, LocalPool, Pool, RayPool, Settings, Watcher
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.patients import read_case_table
from dbx_edge.runtime.progress import timestamp
from dbx_edge.runtime.slides import find_slides
from dbx_edge.runtime.system import extras


@click.command(context_settings=HELP_OPTIONS)
@click.argument("slides", metavar="SLIDE_OR_FOLDER...", nargs=-1, type=click.Path(path_type=Path))
@options.models
@click.option("-o", "--out", type=click.Path(path_type=Path), help="Gets a folder for each slide, and slides.csv.")
@options.device
@options.backend
@options.precision
@options.threads
@options.screen
@click.option(
    "--no-audit", is_flag=True, help="Do not check a sample of each slide's tiles in the most exact precision."
)
@click.option(
    "--roi",
    type=click.Path(exists=True, path_type=Path),
    help="An outline with the tumour bed and any corrections. Or a folder of them, named as the slides are.",
)
@click.option(
    "--patients",
    metavar="TABLE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV that says whose each slide is. Writes cases.csv, with each patient's residual cancer burden.",
)
@click.option("--score-all", is_flag=True, help="With --roi, score beyond the outline too, so that it can grow later.")
@click.option("--embeddings", is_flag=True, help="Also write each tile's embedding, as TRIDENT and CLAM read them.")
@options.dicom
@click.option("--reference", metavar="TEXT", help="Your own name for the one slide. Results and events repeat it.")
@options.mpp
@options.override_mpp
@click.option("--watch", is_flag=True, help="Go on scoring slides as they arrive in the folders, until stopped.")
@options.settle
@click.option(
    "--ray",
    metavar="[ADDRESS]",
    is_flag=False,
    flag_value=LOCAL,
    help="Spread the slides over the Ray cluster at HOST:PORT, or over one started here.",
)
@click.option("--events", is_flag=True, help="Write JSON lines to standard output, for another program to read.")
@click.option("--check", "checking", is_flag=True, help="Score nothing: examine this machine and the model.")
@click.option("--json", "as_json", is_flag=True, help="With --check, write its findings as one JSON object.")
@click.version_option(package_name="dbx-edge")
def main(
    slides: tuple[Path, ...],
    models: tuple[Path | None, ...],
    out: Path | None,
    device: str,
    backend: BackendName | None,
    precision: Precision | None,
    threads: int | None,
    screen: Path | None,
    no_audit: bool,
    roi: Path | None,
    patients: Path | None,
    score_all: bool,
    embeddings: bool,
    dicom: bool,
    reference: str | None,
    mpp: float | None,
    override_mpp: bool,
    watch: bool,
    settle: float,
    ray: str | None,
    events: bool,
    checking: bool,
    as_json: bool,
) -> None:
    """Score slides, and write a report, a table and GeoJSON for each. A rerun does only what is missing."""
    request = Request(device, backend, precision, threads)
    if checking:
        if slides:
            raise click.UsageError("--check takes no slides. Give a bundle as --model.")
        sys.exit(0 if _check(request, models, screen, as_json or events) else 1)
    if as_json:
        raise click.UsageError("--json is for --check. For a run, pass --events.")
    if ray not in (None, LOCAL, "auto") and ":" not in str(ray):
        raise click.UsageError(f"--ray took {ray} as its address. Give HOST:PORT, or put --ray after the slides.")
    if ray and threads:
        raise click.UsageError("Ray shares out its own cores, so --ray takes no --threads. Leave out one.")
    if not slides or out is None:
        raise click.UsageError(f"Missing {'-o' if slides else 'a slide or folder'}.")
    if embeddings and screen and len(models) == 1:
        raise click.UsageError("With --screen the model sees few tiles, so it takes no --embeddings. Leave out one.")
    if override_mpp and mpp is None:
        raise click.UsageError("--override-mpp needs --mpp.")
    reporter = EventReporter(models, reference) if events else TextReporter()
    settings = Settings(models, request, mpp, override_mpp, screen, not no_audit, reference, dicom, embeddings)
    open_pool: Callable[[], Pool] = (
        partial(RayPool, ray, settings, reporter) if ray else partial(LocalPool, settings, reporter)
    )
    with _only_events(reporter), command():
        if dicom:
            extras.require("dicom")
        if reference and (watch or len(find_slides(slides)) > 1):
            raise click.UsageError("--reference names one slide, so it takes no --watch and no other slides.")
        if patients:
            settings.check_gives_a_bed()
        table = read_case_table(patients, reporter) if patients else None
        cohort = Cohort(
            slides, out, reporter, Watcher(slides, out, settle, reporter) if watch else None, roi, table, score_all
        )
        stopped = _run_until_stopped(cohort, open_pool)
    counts = {status: cohort.counts[status] for status in ("complete", "partial", "failed", "pending")}
    other_counts = {status: cohort.other_counts[status] for status in ("complete", "partial", "failed")}
    cases, cases_file = cohort.cases
    if cases and not stopped:
        tell_of_cases(cases, cases_file, reporter)
    if isinstance(reporter, EventReporter):
        more = {"other_models": other_counts} if len(models) > 1 else {}
        reporter.emit("finished", stopped=stopped, **counts, **more)
    else:
        reporter.close()
        others = f" Results of the other models: {_tally(other_counts)}." if len(models) > 1 else ""
        ending = (
            "Stopped; the same command carries on."
            if stopped
            else f"See {cohort.tables[0]} and {cohort.tables[1].name}."
        )
        reporter.note(f"Slides: {_tally(counts)}.{others} {ending}")
    lacks_slides = patients and any(slide.status != "complete" for case in cases for slide in case.slides)
    is_all_complete = all(own["complete"] == sum(own.values()) for own in (counts, other_counts))
    sys.exit(0 if is_all_complete and not lacks_slides else 1)


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items() if count) or "none"


def _run_until_stopped(cohort: Cohort, open_pool: Callable[[], Pool]) -> bool:
    """A service manager's SIGTERM counts as Ctrl-C."""

    def open_and_listen() -> Pool:
        pool = open_pool()
        # After the pool is open, since Ray sets a handler of its own.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        return pool

    before = signal.getsignal(signal.SIGTERM)
    try:
        cohort.run(open_and_listen)
    except KeyboardInterrupt:
        return True
    finally:
        signal.signal(signal.SIGTERM, before)
    return False


@contextmanager
def _only_events(reporter: EventReporter | TextReporter) -> Iterator[None]:
    """With --events, standard output carries the fatal error too, and nothing that a library prints."""
    if not isinstance(reporter, EventReporter):
        yield
        return
    try:
        with redirect_stdout(sys.stderr):
            yield
    except click.ClickException as error:
        reporter.emit("error", message=error.message)
        raise


def _check(request: Request, models: Sequence[Path | None], screen: Path | None, as_json: bool) -> bool:
    findings = []
    with command() as reporter:
        for finding in check(request, models, reporter, screen):
            findings.append(vars(finding) | {"state": finding.state.lower()})
            if not as_json:
                click.echo(f"{finding.state:<8} {finding.subject:<13} {finding.text}")
    sound = all(finding["state"] != "problem" for finding in findings)
    if as_json:
        click.echo(json.dumps({"ok": sound, "time": timestamp(), "findings": findings}))
    return sound
