"""`dbx-calibrate`."""

from pathlib import Path

import click

from dbx_edge.calibration.gating import gate
from dbx_edge.calibration.graphs.bundle_edit import check_editable
from dbx_edge.calibration.tiles.sample import (
    CALIBRATION_TILES,
    GATE_TILES,
    MOST_CALIBRATION_TILES,
    draw_sample,
    phantom_sample,
)
from dbx_edge.runtime.bundle import BackendName, Bundle, GateRecord, permission
from dbx_edge.runtime.cli import HELP_OPTIONS, command, options
from dbx_edge.runtime.errors import GateError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.results import DEMONSTRATION
from dbx_edge.runtime.system import extras


@click.command(context_settings=HELP_OPTIONS)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option(
    "--data",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Slides, images or folders of them; may be repeated. Without it, phantom tiles are used.",
)
@options.mpp
@click.option(
    "--device",
    type=options.DeviceName(),
    default="cpu",
    show_default=True,
    help="On the CPU, make INT8 and gate it. On a card, gate the graphs and engines that BUNDLE has.",
)
@click.option(
    "--tiles",
    type=click.IntRange(gate.MIN_TILES, 20_000),
    default=GATE_TILES,
    show_default=True,
    help="The most tiles of --data to judge on.",
)
@click.option(
    "--calibration-tiles",
    type=click.IntRange(8, MOST_CALIBRATION_TILES),
    default=CALIBRATION_TILES,
    show_default=True,
    help="The most tiles of --data to set INT8's ranges on. The gate judges on others.",
)
@click.option(
    "--backend",
    multiple=True,
    type=click.Choice(["openvino", "onnxruntime", "tensorrt"]),
    help="The backends to gate; may be repeated. Default: all that are installed.",
)
@click.version_option(package_name="dbx-edge")
def main(
    bundle: Path,
    data: tuple[Path, ...],
    mpp: float | None,
    device: str,
    tiles: int,
    calibration_tiles: int,
    backend: tuple[BackendName, ...],
) -> None:
    """Add INT8 graphs to BUNDLE, and check that each faster path gives FP32's answers."""
    with command() as reporter:
        gpu = Request(device).gpu
        extras.require("cpu" if gpu else "calibrate")
        opened = Bundle.open(bundle)
        check_editable(opened)
        opened.variant("fp32")
        manifest = opened.manifest
        if data:
            sample = draw_sample(data, manifest.tiling, mpp, tiles, reporter, calibration_tiles)
        else:
            sample = phantom_sample(manifest.tiling)
        if gpu:
            from dbx_edge.calibration.gating.on_card import gate_on_card

            records = gate_on_card(bundle, sample, gpu, backends=backend, reporter=reporter)
        else:
            from dbx_edge.calibration.calibrate import calibrate

            records = calibrate(bundle, sample, backends=backend, reporter=reporter)
        if manifest.status == "demonstration":
            click.echo(DEMONSTRATION)
        for record in records:
            click.echo(gate.describe(record, manifest))
        if manifest.status != "untrained":
            _conclude(Bundle.open(bundle), records, on_card=gpu is not None)


def _conclude(bundle: Bundle, records: list[GateRecord], on_card: bool) -> None:
    """Say what the runtime will now do. Earlier evidence may outweigh this run's."""
    statuses = {record.path: permission(bundle, record.path).status for record in records}
    int8 = {status for path, status in statuses.items() if path.variant == "int8"}
    if int8 == {"failed"}:
        raise GateError("INT8 failed the gate, so it is not offered. What to try is listed above.")
    if not int8 and set(statuses.values()) == {"failed"}:
        raise GateError(
            "FP16 failed the gate on this card, so it is not offered. Use --device cpu, or FP32 through [gpu]."
        )
    if "inconclusive" in int8:
        use = "does not run on a GPU" if on_card else "runs only with --precision int8"
        click.echo(f"Inconclusive INT8 {use}. To prove it, give --data more real tissue.")
    elif any(statuses[record.path] != record.verdict for record in records):
        click.echo("These tiles prove less than the earlier ones did, so the earlier verdicts stand.")
