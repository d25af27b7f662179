"""`dbx-export`."""

from pathlib import Path
from typing import Literal, get_args

import click

from dbx_edge.export.exporter import export
from dbx_edge.export.report import describe
from dbx_edge.runtime import options
from dbx_edge.runtime.console import HELP_OPTIONS, command
from dbx_edge.runtime.manifest import Precision


@click.command(context_settings=HELP_OPTIONS)
@click.argument("source")
@click.option(
    "-o",
    "--out",
    metavar="BUNDLE",
    type=click.Path(path_type=Path),
    help="Default: SOURCE-bundle in this folder, or SOURCE itself if it is a bundle.",
)
@click.option(
    "--device",
    "devices",
    multiple=True,
    type=options.DeviceName(others=()),
    help="Build TensorRT engines for this card; may be repeated.",
)
@click.option("--precision", type=click.Choice(["fp16", "int8"]), help="Of the engines. Default: fp16.")
@click.option(
    "--only",
    type=click.Choice(get_args(Precision)),
    help="Copy a bundle to -o with just this precision (bf16 runs on the fp32 graphs).",
)
@click.option("--rebuild", is_flag=True, help="Build the engines even if the bundle has ones that should fit.")
@click.version_option(package_name="dbx-edge")
def main(
    source: str,
    out: Path | None,
    devices: tuple[str, ...],
    precision: Literal["fp16", "int8"] | None,
    only: Precision | None,
    rebuild: bool,
) -> None:
    """Make a bundle for dbx-run, or add engines to one.

    SOURCE is a checkpoint, a bundle, `starter` (a demonstration model), or `paper-untrained` (the paper's
    architecture with random weights, for timing).
    """
    if only and out is None:
        raise click.UsageError("--only writes a copy: name it with -o.")
    if only and precision not in (None, only):
        raise click.UsageError(f"--only {only} would leave out --precision {precision}.")
    if devices and only in ("fp32", "bf16"):
        raise click.UsageError(f"Engines are fp16 or int8, so --only {only} takes no --device.")
    with command() as reporter:
        # bfloat16 is a way to run the FP32 graphs.
        click.echo(
            describe(export(source, out, devices, precision, "fp32" if only == "bf16" else only, reporter, rebuild))
        )
