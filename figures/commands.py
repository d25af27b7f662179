"""Runs a command from start to exit, and says what it took. It needs Linux."""

import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_s: float
    peak_mb: float


def usage_of(words: Sequence[object]) -> Usage:
    """Its output and its exit status are dropped, so the caller checks its files."""
    started = time.perf_counter()
    child = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    used = os.wait4(child.pid, 0)[2]
    return Usage(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
