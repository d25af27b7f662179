"""What `dbx-serve --keep-scans` costs in time, memory and disk: `python -m figures.kept_scans IMAGE`.

IMAGE is tissue at 0.5 µm a pixel. It is mirrored again and again to fill the scan.
"""

import json
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.results import KEPT_SCANS
from figures.served import Served
from figures.service import MPP, mirrored_strips


def _scan(served: Served, tissue: Pixels, side_px: int, scan_s: float) -> str:
    asked = json.dumps({"name": "scan", "size": [side_px, side_px], "mpp": MPP}).encode()
    before_s = served.cpu_s()
    scan = f"/scans/{served.call('POST', '/scans', asked)['id']}"
    started = time.perf_counter()
    for strip, y in mirrored_strips(tissue, side_px):
        time.sleep(max(0, started + scan_s * y / side_px - time.perf_counter()))
        place = f"x=0&y={y}&width={side_px}&height={len(strip)}"
        served.call("PUT", f"{scan}/pixels?{place}&format=rgb8", strip.data.cast("B"))
    pushed = time.perf_counter()
    resident_mb = served.holdings().resident_mb
    while served.call("GET", f"{scan}/verdict")["verdict"] == "wait":
        pass
    verdict_s = time.perf_counter() - pushed
    served.call("POST", f"{scan}/finish")
    result_s = time.perf_counter() - pushed
    return (
        f"strips in {pushed - started:.1f} s; after the last, the verdict in {verdict_s:.2f} s and the result in "
        f"{result_s:.1f} s; {served.cpu_s() - before_s:.1f} s of CPU; {resident_mb:.0f} MB"
    )


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("image", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--mm", type=click.FloatRange(0.2, 50), default=15.0, help="The scan's side.")
@click.option("--scan-s", type=click.FloatRange(0), default=156.0, help="How long the scanner takes.")
@click.option("--device", default="cpu")
def main(image: Path, mm: float, scan_s: float, device: str) -> None:
    tissue = np.asarray(Image.open(image).convert("RGB"))
    side_px = round(mm * 1e3 / MPP)
    with command(), tempfile.TemporaryDirectory() as scratch:
        for title, options in (("Not kept", []), ("Kept", ["--keep-scans"])):
            with Served("-o", scratch, "--device", device, *options) as served:
                click.echo(f"{title}: {_scan(served, tissue, side_px, scan_s)}")
        size_mb = sum(file.stat().st_size for file in Path(scratch, KEPT_SCANS).iterdir()) / 1e6
        click.echo(f"The file has {size_mb:.0f} MB, or {size_mb / mm**2:.2f} MB a mm² of tissue")


if __name__ == "__main__":
    main()
