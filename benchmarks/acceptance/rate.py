"""Times whole scans of solid tissue, from the first strip to the last file, against the scanner's own time."""

import itertools
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dbx_edge.benchmarks.acceptance.records import CheckFailedError
from dbx_edge.benchmarks.reports.records import SECTION_MM2
from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer, ScanLimits
from dbx_edge.runtime.arrays import Pixels

BUDGET_S = 40.0
_FIRST_SIDE = 4
"""In tiles."""
_MOST_GROWTH = 4
"""Of the side, from one scan to the next."""
_STRIP_PX = (4096, 1024)
_LEAST_SIZED_MM2 = 10


@dataclass(frozen=True)
class TimedScan:
    side: int
    """In tiles."""
    area_mm2: float
    """Of the tiles that were scored."""
    seconds: float
    processor_s: float
    saved_mb: float
    is_rescored: bool = False
    """Whether the audit had the reference take over."""

    @property
    def section_s(self) -> float:
        return self.seconds * SECTION_MM2 / self.area_mm2

    @property
    def section_mb(self) -> float | None:
        """None for a small scan, whose files are mostly the report's pictures."""
        return self.saved_mb * SECTION_MM2 / self.area_mm2 if self.area_mm2 >= _LEAST_SIZED_MM2 else None


def time_scans(analyzer: Analyzer, mpp: float, folder: Path) -> list[TimedScan]:
    width, height = _STRIP_PX
    tissue = Phantom(even_cellularity=50).render((0, 0), (height, height), mpp)
    strip = np.tile(tissue, (1, width // height, 1))
    section_side = math.ceil(math.sqrt(SECTION_MM2) * 1e3 / analyzer.manifest.tiling.step_um)
    return largest_scans(lambda side: _time_scan(analyzer, strip, mpp, side, folder), section_side)


def largest_scans(time_scan: Callable[[int], TimedScan], section_side: int) -> list[TimedScan]:
    """Scans grow to a whole section, or as far as the time allows. The smaller ones only find the pace."""
    scans = [time_scan(min(_FIRST_SIDE, section_side))]
    while True:
        last = scans[-1]
        left_s = max(0, BUDGET_S - sum(scan.seconds for scan in scans))
        side = min(section_side, _MOST_GROWTH * last.side, int(last.side * math.sqrt(left_s / last.seconds)))
        if side < last.side:
            return [scan for scan in scans if scan.side == last.side]
        scans.append(time_scan(side))


def check_rate(scans: Sequence[TimedScan], scan_s: float) -> str:
    slowest = max(scans, key=lambda scan: scan.section_s)
    which = f"the slowest of {len(scans)} scans" if len(scans) > 1 else "one scan"
    found = (
        f"15 × 15 mm of solid tissue takes {slowest.section_s:,.1f} s with saving, and the scanner takes {scan_s:g} s. "
        f"Measured on {which} of {slowest.area_mm2:.3g} mm², for {sum(scan.seconds for scan in scans):.0f} s, "
        f"with {slowest.processor_s / slowest.seconds:.1f} cores busy."
    )
    if slowest.is_rescored:
        found += " The audit had the most exact precision take over."
    if slowest.section_s > scan_s:
        raise CheckFailedError(f"{found} Close other programs, or use more cores, a card or a smaller model.")
    return found


def _time_scan(analyzer: Analyzer, strip: Pixels, mpp: float, side: int, folder: Path) -> TimedScan:
    tile_px = round(analyzer.manifest.tiling.step_um / mpp)
    side_px = side * tile_px
    height, width, _ = strip.shape
    started = time.perf_counter()
    processor_started = time.process_time()
    with analyzer.scan((side_px, side_px), mpp, limits=ScanLimits(timeout_s=None)) as scan:
        for y, x in itertools.product(range(0, side_px, height), range(0, side_px, width)):
            scan.push(strip[: side_px - y, : side_px - x], x, y)
    result = scan.result
    result.save(folder)
    seconds = time.perf_counter() - started
    processor_s = time.process_time() - processor_started
    saved_mb = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    shutil.rmtree(folder)
    if not result.scored:
        raise CheckFailedError(f"No synthetic tissue was scored at {mpp:g} µm a pixel. Check --mpp.")
    area_mm2 = len(result.scored) * (tile_px * mpp / 1e3) ** 2
    return TimedScan(side, area_mm2, seconds, processor_s, saved_mb, bool(result.audit and result.audit.faults))
