"""`dbx-bench --estimate`: what arithmetic alone says of a model on a card. Nothing here is measured."""

from dataclasses import dataclass

from dbx_edge.benchmarks.report import SECTION_PATCHES, SLIDE_PATCHES, paper_line
from dbx_edge.runtime.bundle import Manifest, Precision, Record
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.execution import PaperFigures, Profile
from dbx_edge.runtime.results import DEMONSTRATION

BATCH = 32
# Allowances, not measurements: CUDA's context with TensorRT's kernels, and Python with its libraries.
_CONTEXT_MB, _PROCESS_MB = 400, 500


@dataclass(frozen=True)
class Transformer:
    """A ViT whose MLP is gated, and so has three matrices."""

    depth: int
    width: int
    hidden: int
    heads: int
    patch_px: int
    extra_tokens: int
    parameters: int

    @property
    def tokens(self) -> int:
        return (224 // self.patch_px) ** 2 + self.extra_tokens

    @property
    def flops(self) -> int:
        block = self.tokens * self.width * (4 * self.width + 3 * self.hidden + 2 * self.tokens)
        return 2 * (self.depth * block + 224 * 224 * 3 * self.width)

    @property
    def live_values(self) -> int:
        """A tile's values at a block's widest point, if nothing is fused: two of the stream, then either half."""
        attention = 3 * self.width + 2 * self.heads * self.tokens
        return self.tokens * (2 * self.width + max(attention, 3 * self.hidden))


VIRCHOW2 = Transformer(32, 1280, 3416, 16, patch_px=14, extra_tokens=5, parameters=631_239_424)
NOMIC = Transformer(12, 768, 2048, 12, patch_px=16, extra_tokens=1, parameters=92_946_688)
_SELECTOR_FLOPS = 2 * NOMIC.width * (NOMIC.tokens * (2 * NOMIC.width + 2) + 2 * NOMIC.width + 3 * NOMIC.hidden)
_HEAD_WEIGHTS = 2560 * 1024 + 1024 * 512 + 512 * 4 + 768 * 4
_HEAD_BIASES_AND_NORMS = 3 * (1024 + 512) + 4
PAPER_FLOPS = VIRCHOW2.flops + NOMIC.flops + _SELECTOR_FLOPS + 2 * _HEAD_WEIGHTS
PAPER_PARAMETERS = VIRCHOW2.parameters + NOMIC.parameters + _HEAD_WEIGHTS + _HEAD_BIASES_AND_NORMS


class Estimate(Record):
    measured: bool = False
    model: str
    model_status: str
    device: str
    hardware: str
    backend: str = "tensorrt"
    precision: str
    batch_size: int = BATCH
    parameters: int
    gflops_per_patch: float
    peak_tflops: float
    ms_per_patch: float
    """The compute floor: no engine can be faster."""
    ms_per_patch_with_fp32_sums: float | None
    seconds_per_1200_patches: float
    peak_gpu_mb: float
    peak_host_mb: float
    baselines: dict[str, float]
    paper: PaperFigures | None


def estimate(profile: Profile, precision: Precision | None = None, manifest: Manifest | None = None) -> Estimate:
    """For a bundle's model, or without one for the paper's architecture."""
    precision = precision or "fp16"
    peak = profile.peak_tflops(precision)
    if peak is None:
        raise InputError(f"There is no estimate for {precision}. Engines are fp16 or int8.")
    flops = sum(graph.flops for graph in manifest.graphs) if manifest else PAPER_FLOPS
    sizes = [graph.parameters for graph in manifest.graphs] if manifest else [VIRCHOW2.parameters]
    parameters = sum(sizes) if manifest else PAPER_PARAMETERS
    # INT8 graphs have one byte a weight, and keep their other values in FP32.
    weight_bytes, value_bytes = (1, 4) if precision == "int8" else (2, 2)
    floor = flops / peak / 1e9
    slower_sums = precision == "fp16" and profile.fp16_tflops_with_fp32_sums < peak
    return Estimate(
        model=manifest.name if manifest else "paper-untrained",
        model_status=manifest.status if manifest else "untrained",
        device=profile.name,
        hardware=profile.title,
        precision=precision,
        parameters=parameters,
        gflops_per_patch=flops / 1e9,
        peak_tflops=peak,
        ms_per_patch=floor,
        ms_per_patch_with_fp32_sums=flops / profile.fp16_tflops_with_fp32_sums / 1e9 if slower_sums else None,
        seconds_per_1200_patches=floor * SLIDE_PATCHES / 1e3,
        peak_gpu_mb=(parameters * weight_bytes + BATCH * VIRCHOW2.live_values * value_bytes) / 1e6 + _CONTEXT_MB,
        peak_host_mb=max(sizes) * weight_bytes / 1e6 + _PROCESS_MB,
        baselines={},
        paper=profile.paper,
    )


def render_estimate(found: Estimate) -> str:
    slower = found.ms_per_patch_with_fp32_sums
    lines = [
        f"ESTIMATE, not a measurement: model {found.model} in {found.precision} on an {found.hardware}.",
        *([DEMONSTRATION] if found.model_status == "demonstration" else []),
        "",
        f"Work           {found.gflops_per_patch:,.1f} GFLOPs a patch, {found.parameters:,} parameters",
        f"Compute floor  {found.ms_per_patch:.2f} ms/patch (estimate), at the card's peak of {found.peak_tflops:g} "
        "trillion operations a second",
        f"               {found.ms_per_patch * SECTION_PATCHES / 1e3:,.0f} s for a section of 15 x 15 mm (estimate)",
        *([f"               {slower:.2f} ms/patch (estimate) if the kernels sum in FP32"] if slower else []),
        f"GPU memory     {found.peak_gpu_mb:,.0f} MB at batch {found.batch_size} (estimate)",
        f"Host memory    {found.peak_host_mb:,.0f} MB while loading (estimate)",
        "",
        *([paper_line(found.paper)] if found.paper else []),
        "No engine reaches the floor. To measure, run without --estimate on that card.",
    ]
    return "\n".join(lines)
