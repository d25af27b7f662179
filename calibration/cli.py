"""`dbx-calibrate`."""

from pathlib import Path

import click

from dbx_edge.calibration import gate
from dbx_edge.calibration.sample import GATE_TILES, draw_sample, phantom_sample
from dbx_edge.runtime import extras, options
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.console import HELP_OPTIONS, command
from dbx_edge.runtime.errors import GateError
from dbx_edge.runtime.manifest import BackendName
from dbx_edge.runtime.results import DEMONSTRATION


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
    "--tiles",
    type=click.IntRange(gate.MIN_TILES, 20_000),
    default=GATE_TILES,
    show_default=True,
    help="The most tiles of --data to run the gate on.",
)
@click.option(
    "--backend",
    multiple=True,
    type=click.Choice(["openvino", "onnxruntime"]),
    help="The CPU backends to gate; may be repeated. Default: all that are installed.",
)
@click.version_option(package_name="dbx-edge")
def main(bundle: Path, data: tuple[Path, ...], mpp: float | None, tiles: int, backend: tuple[BackendName, ...]) -> None:
    """Add INT8 graphs to BUNDLE, and check that each faster path gives FP32's answers."""
    with command() as reporter:
        extras.require("calibrate")
        from dbx_edge.calibration.calibrate import calibrate

        manifest = Bundle.open(bundle).manifest
        sample = draw_sample(data, manifest.tiling, mpp, tiles, reporter) if data else phantom_sample(manifest.tiling)
        records = calibrate(bundle, sample, backends=backend, reporter=reporter)
        if manifest.status == "demonstration":
            click.echo(DEMONSTRATION)
        for record in records:
            click.echo(gate.describe(record))
        verdicts = {record.verdict for record in records if record.path.variant == "int8"}
        if verdicts == {"failed"} and manifest.status != "untrained":
            raise GateError(
                "INT8 failed the gate, so these graphs are not offered. Calibrate on more varied slides, "
                "or train the heads with label smoothing and a fitted temperature."
            )
        if "inconclusive" in verdicts:
            click.echo("Inconclusive INT8 runs only with --precision int8. To prove it, give --data more real tissue.")
