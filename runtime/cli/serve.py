"""`dbx-serve`."""

import json
from pathlib import Path

import click

from dbx_edge.runtime.bundle import BackendName, Precision
from dbx_edge.runtime.cli import options
from dbx_edge.runtime.cli.console import HELP_OPTIONS, command
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.service import LOOPBACK, Intake, ServiceLimits, UsersFile, read_access, serve

_USUAL = ServiceLimits()
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(context_settings=HELP_OPTIONS | {"show_default": True})
@click.option("-o", "--out", type=click.Path(path_type=Path), help="Gets a folder for each slide. Needed to serve.")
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
@click.option(
    "--watch", is_flag=True, help="Score the slides under --slides that have no result, and those that arrive."
)
@options.settle
@options.mpp
@options.override_mpp
@options.dicom
@click.option(
    "--patients",
    metavar="TABLE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table that says whose each slide is. It is read again whenever it is saved.",
)
@click.option("--keep-scans", is_flag=True, help="Store each scan as a slide in -o, so that it can be reviewed.")
@click.option(
    "--host",
    metavar="ADDRESS",
    default=LOOPBACK,
    help="Where to listen. Any but loopback needs --certificate, --key and --users.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8470, help="0 takes a free one.")
@click.option("--certificate", type=_FILE, help="For TLS, as PEM: this machine's certificate, then its issuers'.")
@click.option("--key", type=_FILE, help="The certificate's private key, as PEM with no password.")
@click.option(
    "--token-file",
    type=_FILE,
    help="Keeps the scanner's token from one start to the next. It is made if it is not there.",
)
@click.option("--users", type=_FILE, help="The people who may log in. They edit and sign under their own names.")
@click.option("--add-user", metavar="NAME", help="Add a person to --users, print their token, and exit.")
@click.option("--remove-user", metavar="NAME", help="Withdraw a person's token from --users, and exit.")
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
    out: Path | None,
    models: tuple[Path | None, ...],
    screen: Path | None,
    device: str,
    backend: BackendName | None,
    precision: Precision | None,
    threads: int | None,
    slides: tuple[Path, ...],
    watch: bool,
    settle: float,
    mpp: float | None,
    override_mpp: bool,
    dicom: bool,
    patients: Path | None,
    keep_scans: bool,
    host: str,
    port: int,
    certificate: Path | None,
    key: Path | None,
    token_file: Path | None,
    users: Path | None,
    add_user: str | None,
    remove_user: str | None,
    max_scans: int,
    idle_timeout: float,
    backlog_mb: float,
) -> None:
    """Score scans that a program sends over HTTP, and show the results in a browser.

    When it is ready, it prints one line of JSON with its `url`, its `token`, and the `page` to open.
    """
    if add_user is not None or remove_user is not None:
        _change_users(users, add_user, remove_user)
        return
    if out is None:
        raise click.UsageError("Missing option '-o' / '--out'.")
    if watch and not slides:
        raise click.UsageError("--watch needs --slides FOLDER.")
    if dicom and not watch:
        raise click.UsageError("--dicom is for the files that --watch scores.")
    if override_mpp and mpp is None:
        raise click.UsageError("--override-mpp needs --mpp.")
    settings = Settings(models, Request(device, backend, precision, threads), mpp, override_mpp, screen, dicom=dicom)
    intake = Intake(slides, watch, settle, patients, keep_scans)
    limits = ServiceLimits(max_scans, idle_timeout, backlog_mb)
    with command() as reporter:
        access = read_access(host=host, port=port, certificate=certificate, key=key, token_file=token_file, users=users)
        serve(
            settings,
            out,
            intake,
            access,
            limits,
            reporter,
            lambda ready: click.echo(json.dumps(ready)),
        )


def _change_users(file: Path | None, to_add: str | None, to_remove: str | None) -> None:
    if file is None:
        raise click.UsageError("--add-user and --remove-user need --users FILE.")
    users = UsersFile(file)
    with command() as reporter:
        if to_remove is not None:
            users.remove(to_remove)
            reporter.note(f"The token of {to_remove} is withdrawn.")
        if to_add is not None:
            click.echo(users.add(to_add))
            reporter.note(f"Give this token to {to_add} alone. It cannot be shown again.")
