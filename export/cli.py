"""`dbx-export`."""

from pathlib import Path
from typing import Any, get_args

import click

from dbx_edge.export.exporter import export
from dbx_edge.export.foreign.sources import InputSettings
from dbx_edge.export.report import describe
from dbx_edge.runtime.bundle import Precision, VariantName
from dbx_edge.runtime.cli import HELP_OPTIONS, command, options
from dbx_edge.runtime.slides import PLAUSIBLE_MPP


def _names(_context: click.Context, _option: click.Parameter, value: str | None) -> tuple[str, ...] | None:
    return None if value is None else tuple(name.strip() for name in value.split(","))


def _numbers(_context: click.Context, _option: click.Parameter, value: str | None) -> tuple[float, ...] | None:
    return None if value is None else tuple(click.FloatRange(0, 100)(number) or 0.0 for number in value.split(","))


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
@click.option("--precision", type=click.Choice(["fp32", "fp16", "int8"]), help="Of the engines. Default: fp16.")
@click.option(
    "--only",
    type=click.Choice(get_args(Precision)),
    help="Copy a bundle to -o with just this precision (bf16 runs on the fp32 graphs).",
)
@click.option(
    "--data",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Also make INT8, and gate it on these slides, images or folders; may be repeated.",
)
@click.option("--rebuild", is_flag=True, help="Build the engines even if the bundle has ones that should fit.")
@click.option(
    "--any-stain", is_flag=True, help="The model knows stains other than H&E: leave out no tile for its stain."
)
@click.option("--bundle-version", metavar="TEXT", help="Your name for this release of the bundle. Default: a hash.")
@click.option("--classes", metavar="A,B,...", callback=_names, help="A foreign model's, in the order of its outputs.")
@click.option(
    "--output",
    "outputs",
    metavar="NAME=KIND",
    multiple=True,
    callback=lambda _context, _option, given: given or None,
    help="What one of its outputs is: classes:A,B, map:A,B, points:A, value or embedding. Default: by its shape.",
)
@click.option("--cellularity", metavar="X,Y,...", callback=_numbers, help="Each of those classes', in percent.")
@click.option(
    "--mpp",
    type=click.FloatRange(*PLAUSIBLE_MPP),
    help="The pixel size that its tiles are cut at, and that of any of --data that states none.",
)
@click.option("--tile-px", type=click.IntRange(8, 4096), help="Their side at that size. Default: its input's.")
@click.option("--input-px", type=click.IntRange(8, 2048), help="What they are resized to, if its files do not say.")
@click.option(
    "--margin-px",
    type=click.IntRange(0),
    help="The rim of its input that it sees and the result does not use, so that maps have no seams. Default: 0.",
)
@click.option("--resize", type=click.Choice(["bilinear", "bicubic"]), help="Pillow's filter for that.")
@click.option("--mean", type=float, nargs=3, help="Subtracted from red, green and blue, each from 0 to 1.")
@click.option("--std", type=float, nargs=3, help="What they are then divided by.")
@click.option("--name", help="What results call it. Default: its file's name.")
@click.option("--licence", help="Its weights', such as apache-2.0.")
@click.version_option(package_name="dbx-edge")
def main(
    source: str,
    out: Path | None,
    devices: tuple[str, ...],
    precision: VariantName | None,
    only: Precision | None,
    data: tuple[Path, ...],
    rebuild: bool,
    any_stain: bool,
    bundle_version: str | None,
    **settings: Any,
) -> None:
    """Make a bundle for dbx-run, or add engines to one.

    SOURCE is a checkpoint, a bundle, `cells` (the built-in model), `starter` (a demonstration model),
    `paper-untrained` (the paper's architecture with random weights, for timing), or a foreign model: an ONNX,
    TorchScript or .pt2 file, or a timm or WSInfer folder.
    """
    if only and out is None:
        raise click.UsageError("--only writes a copy: name it with -o.")
    if only and precision not in (None, only):
        raise click.UsageError(f"--only {only} would leave out --precision {precision}.")
    if only and data:
        raise click.UsageError("--only copies a bundle as it is. Run --data on the full bundle first.")
    if devices and only == "bf16":
        raise click.UsageError("bf16 is for processors, so --only bf16 takes no --device.")
    with command() as reporter:
        # bfloat16 is a way to run the FP32 graphs.
        variant = "fp32" if only == "bf16" else only
        about = InputSettings(**settings)
        bundle = export(
            source, out, devices, precision, variant, reporter, rebuild, about, any_stain, bundle_version, data
        )
        click.echo(describe(bundle))
