"""`dbx-bench --estimate`: what arithmetic and the kernel plan say of a model on a card, and what this host allows."""

from dataclasses import dataclass, replace

from dbx_edge.benchmarks.contenders.host import host_ms_per_tile
from dbx_edge.benchmarks.counting.paper_architecture import NOMIC, PAPER_FLOPS, PAPER_PARAMETERS, VIRCHOW2
from dbx_edge.benchmarks.reports.records import SLIDE_PATCHES, area_rates
from dbx_edge.benchmarks.reports.text import paper_line
from dbx_edge.export.kernel_plan import plan_kernels
from dbx_edge.runtime.bundle import Bundle, Precision, Record, Tiling
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.execution import PaperFigures, Profile, installed_flavours
from dbx_edge.runtime.results import DEMONSTRATION
from dbx_edge.runtime.scoring import check_can_screen

BATCH = 32
TEACHER_SHARE = 0.08
"""Of a section's tiles, taken to go to the teacher of a screened pair."""
# Allowances, not measurements: CUDA's context with TensorRT's kernels, and Python with its libraries.
_CONTEXT_MB = 400
_PROCESS_MB = 500

_UNFUSED_SCRATCH_BYTES = BATCH * VIRCHOW2.live_values * 2


class Estimate(Record):
    measured: bool = False
    model: str
    model_status: str
    student: str | None
    device: str
    hardware: str
    backend: str = "tensorrt"
    precision: str
    batch_size: int = BATCH
    parameters: int
    gflops_per_patch: float
    traffic_mb_per_patch: float | None
    """None without TensorRT-RTX, which makes the plan."""
    peak_tflops: float
    compute_ms_per_patch: float
    traffic_ms_per_patch: float | None
    ms_per_patch: float
    """The longer of those two, as if they overlapped wholly."""
    ms_per_patch_without_overlap: float | None
    ms_per_patch_with_fp32_sums: float | None
    host_ms_per_patch: float | None = None
    """Measured on this machine, for a scan with a model that takes no time."""
    host_cores: int | None = None
    seconds_per_section_with_host: float | None = None
    """By the slower of the card and this host."""
    seconds_per_1200_patches: float
    mm2_per_second: float
    seconds_per_section: float
    peak_gpu_mb: float
    peak_host_mb: float
    baselines: dict[str, float]
    paper: PaperFigures | None


@dataclass(frozen=True)
class _Work:
    """A model's, or a screened pair's, for a tile."""

    flops: float
    traffic_bytes: float | None
    scratch_bytes: float
    parameters: tuple[int, ...]
    """Of each graph."""

    def screened_by(self, student: "_Work") -> "_Work":
        traffic = None
        if self.traffic_bytes and student.traffic_bytes:
            traffic = TEACHER_SHARE * self.traffic_bytes + student.traffic_bytes
        return _Work(
            flops=TEACHER_SHARE * self.flops + student.flops,
            traffic_bytes=traffic,
            scratch_bytes=self.scratch_bytes + student.scratch_bytes,
            parameters=self.parameters + student.parameters,
        )


def estimate(
    profile: Profile, precision: Precision | None = None, bundle: Bundle | None = None, student: Bundle | None = None
) -> Estimate:
    """For a bundle's model, or without one for the paper's architecture."""
    precision = precision or "fp16"
    peak = profile.peak_tflops(precision)
    if peak is None:
        raise InputError(f"There is no estimate for {precision}. Give fp16 or int8.")
    if student and precision != "fp16":
        raise InputError("A screened pair's teacher is the audit's reference, and runs in fp16. Leave out --precision.")
    if student and bundle:
        check_can_screen(student, bundle)
    work = _bundle_work(bundle, precision, profile) if bundle else _paper_work(precision)
    if student:
        work = work.screened_by(_bundle_work(student, precision, profile))
    compute_ms = work.flops / peak / 1e9
    traffic_mb = work.traffic_bytes and work.traffic_bytes / 1e6
    traffic_ms = traffic_mb and traffic_mb / profile.memory_gb_per_s
    floor = max(compute_ms, traffic_ms or 0)
    weight_bytes = 1 if precision == "int8" else 2
    slower_sums = precision == "fp16" and profile.fp16_tflops_with_fp32_sums < peak
    return Estimate(
        model=bundle.manifest.name if bundle else "paper-untrained",
        model_status=bundle.manifest.status if bundle else "untrained",
        student=student.manifest.name if student else None,
        device=profile.name,
        hardware=profile.title,
        precision=precision,
        parameters=sum(work.parameters),
        gflops_per_patch=work.flops / 1e9,
        traffic_mb_per_patch=traffic_mb,
        peak_tflops=peak,
        compute_ms_per_patch=compute_ms,
        traffic_ms_per_patch=traffic_ms,
        ms_per_patch=floor,
        ms_per_patch_without_overlap=traffic_ms and compute_ms + traffic_ms,
        ms_per_patch_with_fp32_sums=work.flops / profile.fp16_tflops_with_fp32_sums / 1e9 if slower_sums else None,
        seconds_per_1200_patches=floor * SLIDE_PATCHES / 1e3,
        **area_rates(floor, bundle.manifest.tiling if bundle else Tiling()),
        peak_gpu_mb=(sum(work.parameters) * weight_bytes + work.scratch_bytes) / 1e6 + _CONTEXT_MB,
        peak_host_mb=max(work.parameters) * weight_bytes / 1e6 + _PROCESS_MB,
        baselines={},
        paper=profile.paper,
    )


def with_host(found: Estimate, bundle: Bundle | None, cores: int) -> Estimate:
    """Without a bundle, the built-in model's host stands in for the paper's."""
    host_ms = host_ms_per_tile(bundle or Bundle.built_in(), cores)
    if host_ms is None:
        return found
    seconds = found.seconds_per_section * max(1, host_ms / found.ms_per_patch)
    figures = {"host_ms_per_patch": host_ms, "host_cores": cores, "seconds_per_section_with_host": seconds}
    return found.model_copy(update=figures)


def _paper_work(precision: Precision) -> _Work:
    return _Work(
        flops=PAPER_FLOPS,
        traffic_bytes=VIRCHOW2.traffic_bytes(precision) + NOMIC.traffic_bytes(precision),
        scratch_bytes=_UNFUSED_SCRATCH_BYTES,
        parameters=(VIRCHOW2.parameters, PAPER_PARAMETERS - VIRCHOW2.parameters),
    )


def _bundle_work(bundle: Bundle, precision: Precision, profile: Profile) -> _Work:
    graphs = bundle.manifest.graphs
    work = _Work(
        flops=sum(graph.flops for graph in graphs),
        traffic_bytes=None,
        scratch_bytes=_UNFUSED_SCRATCH_BYTES,
        parameters=tuple(graph.parameters for graph in graphs),
    )
    variant = next((name for name in bundle.manifest.variants if name == precision), None)
    if variant is None or "tensorrt-rtx" not in installed_flavours():
        return work
    files = bundle.graph_files(variant, for_cards=True)
    plans = [plan_kernels(files[graph.name], profile.compute_capability) for graph in graphs if not graph.on_cpu]
    return replace(
        work,
        traffic_bytes=sum(plan.traffic_bytes for plan in plans),
        scratch_bytes=max(plan.scratch_bytes for plan in plans),
    )


def _host_lines(found: Estimate) -> list[str]:
    if found.host_ms_per_patch is None:
        return []
    limit = "the host" if found.host_ms_per_patch > found.ms_per_patch else "the card"
    return [
        f"Host           {found.host_ms_per_patch:.2f} ms/patch, measured here with --threads {found.host_cores}, for "
        "a scan with a model that takes no time",
        f"With the host  {found.seconds_per_section_with_host:,.1f} s for 15 x 15 mm (estimate). The limit is {limit}.",
    ]


def render_estimate(found: Estimate) -> str:
    slower = found.ms_per_patch_with_fp32_sums
    in_turn = found.ms_per_patch_without_overlap
    screened = f", which gets {TEACHER_SHARE:.0%} of the tiles after {found.student}," if found.student else ""
    traffic = "not known: it takes TensorRT-RTX, and a bundle that has this precision"
    if found.traffic_ms_per_patch:
        traffic = f"{found.traffic_ms_per_patch:.2f} ms/patch (estimate), for {found.traffic_mb_per_patch:,.0f} MB"
    lines = [
        f"ESTIMATE, not a measurement: model {found.model}{screened} in {found.precision} on an {found.hardware}.",
        *([DEMONSTRATION] if found.model_status == "demonstration" else []),
        "",
        f"Work           {found.gflops_per_patch:,.1f} GFLOPs a patch, {found.parameters:,} parameters",
        f"Compute        {found.compute_ms_per_patch:.2f} ms/patch (estimate), at the card's peak of "
        f"{found.peak_tflops:g} trillion operations a second",
        *([f"               {slower:.2f} ms/patch (estimate) if the kernels sum in FP32"] if slower else []),
        f"Memory traffic {traffic}",
        f"Floor          {found.ms_per_patch:.2f} ms/patch, {found.mm2_per_second:,.3g} mm2/s, "
        f"{found.seconds_per_section:,.1f} s for 15 x 15 mm (estimate)",
        *([f"               {in_turn:.2f} ms/patch (estimate) if the two do not overlap"] if in_turn else []),
        *_host_lines(found),
        f"GPU memory     {found.peak_gpu_mb:,.0f} MB at batch {found.batch_size} (estimate)",
        f"Host memory    {found.peak_host_mb:,.0f} MB while loading (estimate)",
        "",
        *([paper_line(found.paper)] if found.paper else []),
        "No engine reaches the floor, and files must be decoded too. To measure, run without --estimate there.",
    ]
    return "\n".join(lines)
