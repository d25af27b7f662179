"""A benchmark's figures, as JSON and as a table."""

from collections.abc import Sequence

import numpy as np

from dbx_edge.runtime.manifest import Graph
from dbx_edge.runtime.results import DEMONSTRATION
from dbx_edge.runtime.schema import Record, Status

SLIDE_PATCHES = 1200


class Figures(Record):
    ms_per_patch: float
    """The median."""
    p95_ms_per_patch: float
    samples: int
    patches_per_second: float
    seconds_per_1200_patches: float
    parameters: int
    gflops_per_patch: float
    peak_host_mb: float
    peak_gpu_mb: float | None = None

    @classmethod
    def of(cls, samples: Sequence[float], graphs: Sequence[Graph], peak_host_mb: float) -> "Figures":
        median = float(np.median(samples))
        return cls(
            ms_per_patch=median,
            p95_ms_per_patch=float(np.percentile(samples, 95)),
            samples=len(samples),
            patches_per_second=1e3 / median,
            seconds_per_1200_patches=median * SLIDE_PATCHES / 1e3,
            parameters=sum(graph.parameters for graph in graphs),
            gflops_per_patch=sum(graph.flops for graph in graphs) / 1e9,
            peak_host_mb=peak_host_mb,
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
    branches: dict[str, Figures]
    baselines: dict[str, float]
    """Median milliseconds a patch."""
    versions: dict[str, str]
    notes: tuple[str, ...]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *(c.rjust(w) for c, w in zip(row[1:], widths[1:], strict=True))])
        for row in rows
    ]


def render(report: Report) -> str:
    scope = f"the whole pipeline on {report.slide} ({report.slide_patches} patches)" if report.slide else "the model"
    lines = [
        f"Measured on {report.hardware}, {report.cores} cores: {scope}, in {report.rounds} rounds after warm-up.",
        f"Model {report.model} on {report.backend} {report.precision}, batch {report.batch_size}. Gate: {report.gate}.",
        *([DEMONSTRATION] if report.model_status == "demonstration" else []),
        "",
    ]
    rows = [["", "ms/patch", "95th pct", "patches/s", "s/1,200", "parameters", "GFLOPs", "peak MB"]]
    for name, figures in [*report.branches.items(), ("whole slide" if report.slide else "total", report)]:
        rows.append(
            [
                name,
                f"{figures.ms_per_patch:,.2f}",
                f"{figures.p95_ms_per_patch:,.2f}",
                f"{figures.patches_per_second:,.2f}",
                f"{figures.seconds_per_1200_patches:,.1f}",
                f"{figures.parameters:,}",
                f"{figures.gflops_per_patch:,.1f}",
                f"{figures.peak_host_mb:,.0f}",
            ]
        )
    lines += table(rows)
    if report.baselines:
        compared = [[n, f"{ms:,.2f}", f"{ms / report.ms_per_patch:.2f}x"] for n, ms in report.baselines.items()]
        lines += ["", *table([["baseline", "ms/patch", "our speed-up"], *compared])]
    return "\n".join([*lines, *([""] if report.notes else []), *report.notes])
