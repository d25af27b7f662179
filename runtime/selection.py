"""Chooses the fastest path that the gate allows, loads it, and holds it to the self-test."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

from dbx_edge.runtime import extras
from dbx_edge.runtime.backends import catalogue
from dbx_edge.runtime.backends.contract import Backend
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BackendError, BundleError, InputError
from dbx_edge.runtime.gpu.devices import Gpu, best_gpu, check_device_name, find_gpu
from dbx_edge.runtime.gpu.engine_fit import fitting_engines
from dbx_edge.runtime.manifest import BackendName, ExecutionPath, GateRecord, Graph, Manifest, Precision, Verdict
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.selftest import self_test
from dbx_edge.runtime.tuning import UNTUNED, Knobs, Tuning, recall

Standing: TypeAlias = Verdict | Literal["reference", "ungated"]


@dataclass(frozen=True)
class Request:
    """What the caller asked for. None leaves the choice to the runtime."""

    device: str = "auto"
    backend: BackendName | None = None
    precision: Precision | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_device_name(self.device)
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads={self.threads} will not do. Give at least 1, or None for all cores.")
        for value, names in ((self.backend, get_args(BackendName)), (self.precision, get_args(Precision))):
            if value is not None and value not in names:
                raise InputError(f"{value!r} is not one of {', '.join(names)}.")

    @property
    def wants_cpu(self) -> bool:
        only_on_cpu = self.backend == "openvino" or self.precision == "bf16"
        return self.device == "cpu" or (self.device == "auto" and only_on_cpu)

    @cached_property
    def gpu(self) -> Gpu | None:
        """The card to run on, or None for the CPU."""
        if self.wants_cpu:
            return None
        if self.device != "auto":
            return find_gpu(self.device)
        try:
            return best_gpu() or (find_gpu("cuda:0") if self.backend == "tensorrt" else None)
        except BackendError as error:
            advice = "" if "--device cpu" in str(error) else " To run without the GPU, use --device cpu."
            raise BackendError(f"{error}{advice}") from error


def standing(manifest: Manifest, path: ExecutionPath) -> Standing:
    if path.precision == "fp32":
        return "reference"
    record = manifest.record_for(path)
    return record.verdict if record else "ungated"


def machine_paths(request: Request, has_engines: bool = True) -> list[ExecutionPath]:
    """One backend's paths on this machine that fit the request, the fastest first."""
    if request.gpu is None:
        paths = catalogue.cpu_paths(request.backend or catalogue.cpu_backends()[0])
    else:
        installed = catalogue.gpu_backends() or ["tensorrt"]
        # Engines that do not fit are refused, not passed over: only a bundle with none goes to ONNX Runtime.
        usual = installed[0] if has_engines and request.precision != "fp32" else installed[-1]
        paths = catalogue.gpu_paths(request.backend or usual, request.gpu)
    fitting = [path for path in paths if request.precision in (None, path.precision)]
    if not fitting:
        raise BackendError(
            f"{paths[0].backend} cannot compute in {request.precision} on {paths[0].device}. "
            f"Choose from {', '.join(dict.fromkeys(path.precision for path in paths))}, or another --device."
        )
    return fitting


def allowed_paths(bundle: Bundle, request: Request) -> list[ExecutionPath]:
    """The paths that fit the request and that the gate allows, the fastest first. Never empty."""
    paths = machine_paths(request, bool(bundle.manifest.engines))
    refusals = {path: _refusal(bundle, path, request) for path in paths}
    allowed = [path for path in paths if refusals[path] is None]
    if not allowed:
        held = [path for path in paths if path.variant in bundle.manifest.variants]
        advice = " To run without the GPU, use --device cpu." if request.gpu and request.device == "auto" else ""
        raise BundleError(f"{refusals[(held or paths)[-1]]}{advice}")
    if (tuned := tuning_for(bundle.manifest, request)) and _may_prefer(bundle, tuned.path, request):
        return list(dict.fromkeys([tuned.path, *allowed]))
    return allowed


def tuning_for(manifest: Manifest, request: Request) -> Tuning | None:
    """What `dbx-bench --tune` has found here, with all cores."""
    return None if request.threads else recall(manifest, request.gpu.card.kind if request.gpu else "cpu")


def _may_prefer(bundle: Bundle, path: ExecutionPath, request: Request) -> bool:
    """Tuning overrules neither the request nor the gate, and its backend may have been removed since."""
    installed = catalogue.gpu_backends() if request.gpu else catalogue.cpu_backends()
    if path.backend not in installed or request.backend not in (None, path.backend):
        return False
    offered = catalogue.gpu_paths(path.backend, request.gpu) if request.gpu else catalogue.cpu_paths(path.backend)
    return path in offered and request.precision in (None, path.precision) and not _refusal(bundle, path, request)


def open_backend(
    bundle: Bundle,
    path: ExecutionPath,
    gpu: Gpu | None = None,
    graphs: Sequence[Graph] = (),
    reporter: Reporter = SILENT,
    threads: int | None = None,
    knobs: Knobs = UNTUNED,
) -> Backend:
    """Load a path, or only some of its graphs, with no regard for the gate or the self-test."""
    graphs = graphs or bundle.manifest.graphs
    if gpu is not None:
        return catalogue.open_on_gpu(bundle, graphs, path, gpu, reporter, knobs.batch)
    files = bundle.graph_files(path.variant)
    hashes = [bundle.manifest.files[name] for name in bundle.variant(path.variant).files]
    return catalogue.open_on_cpu(graphs, files, path, threads, knobs, "".join(hashes))


def load_fastest(
    bundle: Bundle, request: Request, reporter: Reporter, retest: bool = False
) -> tuple[ExecutionPath, Backend]:
    """`retest` runs the self-test even if it has passed on this machine before."""
    if not request.wants_cpu and not extras.is_installed("pynvml") and shutil.which("nvidia-smi"):
        reporter.note(f"This machine has an NVIDIA driver. To use its card, run {extras.install_line('rtx')}.")
    refusals: list[str] = []
    tuned = tuning_for(bundle.manifest, request)
    for path in allowed_paths(bundle, request):
        if refusals:
            reporter.note(f"{refusals[-1]} Trying {path}.")
        knobs = tuned.knobs if tuned and tuned.path == path else UNTUNED
        backend = open_backend(bundle, path, request.gpu, (), reporter, request.threads, knobs)
        try:
            faults = self_test(bundle, path, backend, retest)
        except BaseException:
            backend.close()
            raise
        if not faults:
            return path, backend
        backend.close()
        refusals.append(f"{path} fails its self-test on this machine: {'; '.join(faults)}.")
    raise BackendError(f"{' '.join(refusals)} Choose another --precision, --backend or --device.")


def _refusal(bundle: Bundle, path: ExecutionPath, request: Request) -> str | None:
    manifest, gpu = bundle.manifest, request.gpu
    # A copy with one variant has no reference to be judged against.
    calibrate = f"dbx-calibrate {bundle.argument if 'fp32' in manifest.variants else 'FULL_BUNDLE'} --data SLIDES"
    failure = None if manifest.status == "untrained" else _failure(manifest, path)
    if failure:
        return f"{failure.path} failed the gate: {'; '.join(failure.reasons)}. Choose another --precision or --device."
    if path.variant not in manifest.variants:
        remedy = f"Add them with `{calibrate}`" if path.variant == "int8" else "Use the bundle that it came from"
        return f"{bundle.folder} has no {path.variant} graphs. {remedy}."
    if gpu and path.backend == "tensorrt":
        try:
            fitting_engines(bundle, path.variant, gpu)
        except BundleError as misfit:
            return str(misfit)
    verdict, named = standing(manifest, path), request.precision is not None
    if gpu:
        if not named and path.variant == "int8" and _fp16_is_faster(manifest, path):
            return f"{path} was slower than FP16 at the gate. Name it with --precision int8."
        if path.variant != "int8" or verdict == "passed" or (named and manifest.status == "untrained"):
            return None
        return f"INT8 has not passed the gate on {gpu.card}. Run `{calibrate} --device {gpu.name}`."
    if manifest.status == "untrained":
        return None
    if verdict == "ungated":
        return f"{path} has not been through the gate with this bundle. Run `{calibrate}` on this machine."
    if verdict == "inconclusive" and path.variant == "int8" and not named:
        return f"The gate is inconclusive for {path}. Run `{calibrate}`, or name it with --precision int8."
    return None


def _fp16_is_faster(manifest: Manifest, int8: ExecutionPath) -> bool:
    """TensorRT-RTX may keep only the weights in INT8, and compute in FP32."""
    ours = manifest.record_for(int8)
    fp16 = manifest.record_for(int8.model_copy(update={"variant": "fp16", "arithmetic": "fp16"}))
    return bool(ours and fp16 and fp16.verdict != "failed" and fp16.ms_per_tile < ours.ms_per_tile)


def _failure(manifest: Manifest, path: ExecutionPath) -> GateRecord | None:
    """The record that rules a path out. Until a card has judged FP16 itself, the CPU's verdict stands for it."""
    record = manifest.record_for(path)
    if record is None and path.variant == "fp16":
        record = manifest.record_for(ExecutionPath(backend="openvino", variant="fp16"))
    if record is None and path.variant not in manifest.variants:
        # Graphs that fail on one path are not kept, and so never get a record on the others.
        record = next((held for held in manifest.gate if held.path.variant == path.variant), None)
    return record if record and record.verdict == "failed" else None
