"""A benchmark's figures, as `dbx-bench` prints them."""

from collections.abc import Sequence

from dbx_edge.benchmarks.reports.records import Figures, Report
from dbx_edge.calibration.gating.gate import show
from dbx_edge.runtime.execution import PaperFigures
from dbx_edge.runtime.results import DEMONSTRATION


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines whose first column is aligned left, and the others right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first_width), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def paper_line(paper: PaperFigures) -> str:
    figures = [f"{paper.ms_per_patch:g} ms/patch"]
    if paper.gpu_gb:
        figures.append(f"{paper.gpu_gb:g} GB of GPU memory")
    if paper.slide_seconds:
        figures.append(f"{paper.slide_seconds:g} s for its slide of 1,200 patches")
    return f"The paper reports for its model on this card (PyTorch FP16, batch 32): {', '.join(figures)}."


def render(report: Report) -> str:
    sections = [
        _heading(report),
        _times(report),
        _batches(report),
        _power(report),
        _share_of_peak(report),
        _stages(report),
        _agreement(report),
        _baselines(report),
        _baseline_agreement(report),
        list(report.notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _heading(report: Report) -> list[str]:
    scope = f"the whole pipeline on {report.slide} ({report.slide_patches} patches)" if report.slide else "the model"
    lines = [
        f"Measured on {report.hardware}, {report.cores} CPU cores: {scope}, in {report.rounds} rounds after warm-up.",
        f"Model {report.model} on {report.backend} {report.precision}, batch {report.batch_size}. Gate: {report.gate}.",
    ]
    if report.model_status == "demonstration":
        lines.append(DEMONSTRATION)
    return lines


def _times(report: Report) -> list[str]:
    rows = [[name, *_columns(branch).values()] for name, branch in report.branches.items()]
    total = _columns(report)
    rows.append(["whole slide" if report.slide else "total", *total.values()])
    return table([["", *total], *rows])


def _columns(figures: Figures) -> dict[str, str]:
    columns = {
        "ms/patch": f"{figures.ms_per_patch:,.2f}",
        "95th pct": f"{figures.p95_ms_per_patch:,.2f}",
        "patches/s": f"{figures.patches_per_second:,.2f}",
        "mm2/s": f"{figures.mm2_per_second:,.3g}",
        "s/15x15mm": f"{figures.seconds_per_section:,.0f}",
        "parameters": f"{figures.parameters:,}",
        "GFLOPs": f"{figures.gflops_per_patch:,.1f}",
        "host MB": f"{figures.peak_host_mb:,.0f}",
    }
    if figures.peak_gpu_mb is not None:
        columns["GPU MB"] = f"{figures.peak_gpu_mb:,.0f}"
    return columns


def _batches(report: Report) -> list[str]:
    if not report.batches:
        return []
    rows = [
        [str(timing.batch), f"{timing.ms_per_patch:,.2f}", f"{timing.compute_ms_per_patch:,.2f}"]
        for timing in report.batches
    ]
    return table([["batch", "ms/patch with copies", "without"], *rows])


def _power(report: Report) -> list[str]:
    if report.device == "cpu":
        return []
    limit = f" (the card is rated {report.power_limit_w:g} W)" if report.power_limit_w else ""
    power = "this card does not report it" if report.power_w is None else f"{report.power_w:.0f} W{limit}"
    lines = [f"Power: {power}."]
    if report.paper:
        lines.append(paper_line(report.paper))
    return lines


def _share_of_peak(report: Report) -> list[str]:
    if report.share_of_peak is None:
        return []
    peak = f"{report.peak_tflops:.3g} trillion operations a second"
    whose = "processor's measured matrix-multiply" if report.device == "cpu" else "card's"
    return [f"Share of the {whose} {report.precision} peak ({peak}): {report.share_of_peak:.0%}."]


def _stages(report: Report) -> list[str]:
    if not report.stages:
        return []
    rows = [[name, f"{ms:,.2f}"] for name, ms in report.stages.items()]
    return table([["stage", "CPU ms/patch"], *rows])


def _agreement(report: Report) -> list[str]:
    if not report.agreement:
        return []
    clear = next(iter(report.agreement.values())).clear_tiles
    rows = [["against FP32", "to the teacher", f"same class, {clear:,} clear", "all", "cellularity shift"]]
    for name, found in report.agreement.items():
        shares = (found.teacher_share, found.clear_agreement, found.agreement)
        rows.append([name, *(show(share, ".1%") for share in shares), show(found.cellularity_shift, "+.2f")])
    return table(rows)


def _baselines(report: Report) -> list[str]:
    if not report.baselines:
        return []
    rows = [[name, f"{ms:,.2f}", f"{ms / report.ms_per_patch:.2f}x"] for name, ms in report.baselines.items()]
    return table([["baseline", "ms/patch", "our speed-up"], *rows])


def _baseline_agreement(report: Report) -> list[str]:
    found = report.baseline_agreement
    if found is None or not found.lines:
        return []
    tiles = "tiles of the slide" if found.data == "slide" else "phantom tiles (--slide compares on tissue)"
    return [f"Against {found.baseline}, on {found.figures.tiles} {tiles}:", *(f"  {line}" for line in found.lines)]
