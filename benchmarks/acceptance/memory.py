"""Watches the memory while scans run, and checks that enough is left for the scanner's own software."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from dbx_edge.benchmarks.acceptance.records import CheckFailedError
from dbx_edge.benchmarks.timing import card_use
from dbx_edge.benchmarks.timing.polling import polling
from dbx_edge.runtime.execution import Gpu

SPARE_HOST_MB = 1000
SPARE_CARD_MB = 500
_POLL_SECONDS = 0.25


@dataclass
class MemoryUse:
    peak_mb: float = 0
    least_host_free_mb: float = math.inf
    least_card_free_mb: float = math.inf

    def read(self, gpu: Gpu | None) -> None:
        self.peak_mb = max(self.peak_mb, psutil.Process().memory_info().rss / 1e6)
        self.least_host_free_mb = min(self.least_host_free_mb, psutil.virtual_memory().available / 1e6)
        if gpu:
            free_mb = (gpu.card.memory_bytes - card_use.used_bytes(gpu)) / 1e6
            self.least_card_free_mb = min(self.least_card_free_mb, free_mb)


@contextmanager
def watching(gpu: Gpu | None) -> Iterator[MemoryUse]:
    use = MemoryUse()
    with polling(lambda: use.read(gpu), _POLL_SECONDS):
        yield use
    use.read(gpu)


def check_memory(use: MemoryUse) -> str:
    found = (
        f"The scans took up to {use.peak_mb:,.0f} MB. "
        f"The machine kept {use.least_host_free_mb:,.0f} MB free, and must keep {SPARE_HOST_MB:,}."
    )
    if math.isfinite(use.least_card_free_mb):
        found += f" The card kept {use.least_card_free_mb:,.0f} MB free, and must keep {SPARE_CARD_MB:,}."
    if use.least_host_free_mb < SPARE_HOST_MB or use.least_card_free_mb < SPARE_CARD_MB:
        raise CheckFailedError(f"{found} Close other programs, or add memory.")
    return found
