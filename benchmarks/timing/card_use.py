"""A card's memory and power while it works, as NVML reads them."""

import statistics
from collections.abc import Callable

from dbx_edge.benchmarks.reports.records import CardUse
from dbx_edge.benchmarks.timing.polling import polling
from dbx_edge.runtime.execution import Gpu, nvml

_POLL_SECONDS = 0.05


def used_bytes(gpu: Gpu) -> int:
    with nvml.meter(gpu.bus_id) as read:
        return read().used_bytes


def watch(gpu: Gpu, idle_bytes: int, work: Callable[[], object]) -> CardUse:
    """Do the work while reading the card. Memory counts from `idle_bytes`, its use before our process started."""
    with nvml.meter(gpu.bus_id) as read:
        readings = [read()]
        with polling(lambda: readings.append(read()), _POLL_SECONDS):
            work()
    # The driver averages power over about a second, so the first half still shows the idle card.
    watts = [reading.watts for reading in readings[len(readings) // 2 :] if reading.watts is not None]
    peak = max(reading.used_bytes for reading in readings) - idle_bytes
    return CardUse(peak_mb=max(0, peak) / 1e6, watts=statistics.mean(watts) if watts else None)
