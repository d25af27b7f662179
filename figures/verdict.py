"""How soon a scan's verdict follows its last strip, and how far behind the model is then.

python -m figures.verdict IMAGE

IMAGE is tissue at 0.5 µm a pixel. It is mirrored again and again to fill the scan, which comes at a camera's pace.
"""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageFilter

from dbx_edge.runtime import Analyzer, ScanLimits
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.cli import HELP_OPTIONS, command

_MPP = 0.5
_STRIP_PX = 200
_FAULTS = ("none", "a blurred band", "a lost strip")


def _time_verdict(analyzer: Analyzer, tissue: Pixels, side_px: int, scan_s: float, fault: str) -> str:
    band = np.pad(tissue, ((0, len(tissue)), (0, max(0, side_px - tissue.shape[1])), (0, 0)), "symmetric")[:, :side_px]
    blurred = np.asarray(Image.fromarray(band).filter(ImageFilter.GaussianBlur(4)))
    tops = range(0, side_px, _STRIP_PX)
    middle = len(tops) // 2
    with (
        tempfile.TemporaryDirectory() as spool,
        analyzer.scan((side_px, side_px), _MPP, limits=ScanLimits(spool=spool)) as scan,
    ):
        started = time.perf_counter()
        for number, y in enumerate(tops):
            if fault == "a lost strip" and number == middle:
                continue
            pixels = blurred if fault == "a blurred band" and middle <= number < middle + 4 else band
            strip = pixels.take(np.arange(y, min(y + _STRIP_PX, side_px)), axis=0, mode="wrap")
            time.sleep(max(0, started + scan_s * (number + 1) / len(tops) - time.perf_counter()))
            last_strip_at = time.perf_counter()
            scan.push(strip, 0, y)
        while (found := scan.verdict()).verdict == "wait":
            continue
        delay_s = time.perf_counter() - last_strip_at
        behind = scan.backlog.waiting
        scan.cancel()
    return f"{found.verdict} with {len(found.regions)} regions after {delay_s:.2f} s, {behind:,} tiles before the model"


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.argument("image", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--mm", type=click.FloatRange(1, 50), default=15.0, help="The scan's side.")
@click.option("--scan-s", type=click.FloatRange(0), default=40.0, help="How long the camera takes.")
@click.option("--device", default="cpu")
def main(image: Path, mm: float, scan_s: float, device: str) -> None:
    tissue = np.asarray(Image.open(image).convert("RGB"))
    with command(), Analyzer(device=device) as analyzer:
        for fault in _FAULTS:
            click.echo(f"Fault: {fault}: {_time_verdict(analyzer, tissue, round(mm * 1e3 / _MPP), scan_s, fault)}")


if __name__ == "__main__":
    main()
