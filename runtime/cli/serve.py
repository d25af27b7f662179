"""`dbx-serve`."""

import json
from pathlib import Path

import click

from dbx_edge.runtime.bundle import BackendName, Precision
from dbx_edge.runtime.cli import options
from dbx_edge.runtime.cli.console import HELP_OPTIONS, command
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.service import ServiceLimits, read_token, serve

_USUAL = ServiceLimits()


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.option("-o", "--out", required=True, type=click.Path(path_type=Path), help="Gets a folder for each scan.")
@options.models
@options.screen
@options.device
@options.backend
@options.precision
@options.threads
@click.option(
    "--slides",
    metavar="FOLDER",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Review the slides here that have results in -o. May be repeated.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8470, help="On 127.0.0.1. 0 takes a free one.")
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keeps the token from one start to the next. It is made if it is not there.",
)
@click.option("--max-scans", type=click.IntRange(1, 16), default=_USUAL.open_scans, help="How many may be open.")
@click.option(
    "--idle-timeout",
    metavar="SECONDS",
    type=click.FloatRange(1),
    default=_USUAL.idle_s,
    help="A scan that gets no request for this long is ended, with no result.",
)
@click.option(
    "--backlog-mb", type=click.FloatRange(1), default=_USUAL.backlog_mb, help="For each scan's waiting tiles."
)
@click.version_option(package_name="dbx-edge")
def main(
    out: Path,
    models: tuple[Path | None, ...],
    screen: Path | None,
    device: str,
    backend: BackendName | None,
    precision: Precision | None,
    threads: int | None,
    slides: tuple[Path, ...],
    port: int,
    token_file: Path | None,
    max_scans: int,
    idle_timeout: float,
    backlog_mb: float,
) -> None:
    """Score scans that a program on this machine sends over HTTP, and show the results in a browser.

    When it is ready, it prints one line of JSON with its `url`, its `token`, and the `page` to open.
    """
    settings = Settings(models, Request(device, backend, precision, threads), screen=screen)
    limits = ServiceLimits(max_scans, idle_timeout, backlog_mb)
    with command() as reporter:
        serve(
            settings,
            out,
            slides,
            port,
            read_token(token_file),
            limits,
            reporter,
            lambda ready: click.echo(json.dumps(ready)),
        )
