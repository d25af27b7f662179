"""A benchmark's figures, as its JSON holds them."""

from collections.abc import Sequence

import numpy as np

from dbx_edge.benchmarks.reports.agreement import BaselineAgreement, ScreenAgreement
from dbx_edge.runtime.bundle import Graph, Record, Status, Tiling
from dbx_edge.runtime.execution import PaperFigures, Tuning

SLIDE_PATCHES = 1200
"""The paper's "slide", which is under 20 mm²."""
SECTION_MM2 = 15 * 15
"""Scanners are rated on this much tissue."""


def area_rates(ms_per_patch: float, tiling: Tiling) -> dict[str, float]:
    rate = (tiling.step_um / 1e3) ** 2 / (ms_per_patch / 1e3)
    return {"mm2_per_second": rate, "seconds_per_section": SECTION_MM2 / rate}


class BatchTiming(Record):
    batch: int
    ms_per_patch: float
    """With the copies to and from the card."""
    compute_ms_per_patch: float


class CardUse(Record):
    peak_mb: float
    watts: float | None


class Duel(Record):
    challenger: Tuning
    speedup: float
    """Over the best so far, in alternating rounds."""


class Figures(Record):
    ms_per_patch: float
    """The median."""
    p95_ms_per_patch: float
    samples: int
    patches_per_second: float
    seconds_per_1200_patches: float
    mm2_per_second: float
    seconds_per_section: float
    parameters: int
    gflops_per_patch: float
    peak_host_mb: float
    peak_gpu_mb: float | None

    @classmethod
    def of(
        cls,
        samples: Sequence[float],
        graphs: Sequence[Graph],
        tiling: Tiling,
        peak_host_mb: float,
        use: CardUse | None = None,
    ) -> "Figures":
        median = float(np.median(samples))
        return cls(
            ms_per_patch=median,
            p95_ms_per_patch=float(np.percentile(samples, 95)),
            samples=len(samples),
            patches_per_second=1e3 / median,
            seconds_per_1200_patches=median * SLIDE_PATCHES / 1e3,
            **area_rates(median, tiling),
            parameters=sum(graph.parameters for graph in graphs),
            gflops_per_patch=sum(graph.flops for graph in graphs) / 1e9,
            peak_host_mb=peak_host_mb,
            peak_gpu_mb=use.peak_mb if use else None,
        )


class Report(Figures):
    """The whole model's figures, with its branches' and the baselines' beside them."""

    measured: bool = True
    model: str
    model_status: Status
    device: str
    hardware: str
    cores: int
    backend: str
    precision: str
    arithmetic: str
    gate: str
    batch_size: int
    rounds: int
    slide: str | None
    slide_patches: int | None
    stages: dict[str, float]
    """With a slide: processor milliseconds a patch, over all threads."""
    agreement: dict[str, ScreenAgreement]
    duels: tuple[Duel, ...]
    branches: dict[str, Figures]
    batches: tuple[BatchTiming, ...]
    power_w: float | None
    power_limit_w: float | None
    peak_tflops: float | None
    share_of_peak: float | None
    paper: PaperFigures | None
    baselines: dict[str, float]
    """Median milliseconds a patch."""
    baseline_agreement: BaselineAgreement | None
    versions: dict[str, str]
    notes: tuple[str, ...]
