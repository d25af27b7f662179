"""Chooses the fastest path that the gate allows, loads it, and holds it to the self-test."""

import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from dbx_edge.runtime.bundle import (
    BackendName,
    Bundle,
    EngineSet,
    ExecutionPath,
    GateRecord,
    GateStatus,
    Graph,
    Manifest,
    Permission,
    Precision,
    permission,
)
from dbx_edge.runtime.errors import BackendError, BundleError, EngineBuildError, InputError
from dbx_edge.runtime.execution.backends import catalogue
from dbx_edge.runtime.execution.backends.contract import Backend
from dbx_edge.runtime.execution.gpu.devices import Gpu, best_gpu, check_device_name, find_gpu
from dbx_edge.runtime.execution.gpu.engine_fit import can_build_for, fitting_engines
from dbx_edge.runtime.execution.selftest import self_test
from dbx_edge.runtime.execution.tuning import UNTUNED, BackendSettings, Tuning, recall
from dbx_edge.runtime.progress import SILENT, Notice, Reporter
from dbx_edge.runtime.system import extras

_MOST_EXACT_FIRST: tuple[Precision, ...] = ("fp32", "fp16", "bf16", "int8")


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

    def on_the_same_device(self) -> "Request":
        """For a second model, which must not choose for itself."""
        return replace(self, device=self.gpu.address if self.gpu else "cpu")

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


@dataclass(frozen=True)
class Provenance:
    """What computed a result, and on what verdict it was allowed to."""

    path: ExecutionPath
    gate: GateStatus
    record: GateRecord | None
    hashes: tuple[str, ...]
    """Of the settings, graphs and engines that ran."""
    hardware: str
    versions: dict[str, str]
    load_seconds: float


def machine_paths(request: Request, manifest: Manifest | None = None) -> list[ExecutionPath]:
    """One backend's paths on this machine that fit the request, the fastest first."""
    if request.gpu is None:
        paths = catalogue.cpu_paths(request.backend or catalogue.cpu_backends()[0])
    else:
        installed = catalogue.gpu_backends() or ["tensorrt"]
        # A bundle that came with no engines is not kept waiting for a build, if ONNX Runtime can run it.
        built = {held.variant for held in manifest.engines} if manifest else {"fp16"}
        has_engines = bool(built) and (request.precision != "fp32" or "fp32" in built)
        # Asking loads TensorRT, so it comes last.
        backend = request.backend or (installed[0] if has_engines and can_build_for(request.gpu) else installed[-1])
        paths = catalogue.gpu_paths(backend, request.gpu, manifest)
    fitting = [path for path in paths if request.precision in (None, path.precision)]
    if not fitting:
        raise BackendError(
            f"{paths[0].backend} cannot compute in {request.precision} on {paths[0].device}. "
            f"Choose from {', '.join(dict.fromkeys(path.precision for path in paths))}, or another --device."
        )
    return fitting


def allowed_paths(bundle: Bundle, request: Request) -> list[ExecutionPath]:
    """The paths that fit the request and that the gate allows, the fastest first. Never empty."""
    paths = machine_paths(request, bundle.manifest)
    refusals = {path: permission_here(bundle, path, request).refusal for path in paths}
    allowed = [path for path in paths if refusals[path] is None]
    if not allowed:
        held = [path for path in paths if path.variant in bundle.manifest.variants]
        # A card's usual engines are the ones to ask for.
        held = [path for path in held if path.backend == "tensorrt" and path.variant == "fp16"] or held
        advice = " To run without the GPU, use --device cpu." if request.gpu and request.device == "auto" else ""
        raise BundleError(f"{refusals[(held or paths)[-1]]}{advice}")
    tuned = tuning_for(bundle.manifest, request)
    if tuned and _may_prefer(bundle, tuned.path, request):
        return list(dict.fromkeys([tuned.path, *allowed]))
    return allowed


def reference_request(bundle: Bundle, request: Request) -> Request:
    """For the most exact precision that the bundle can run on the same device and backend."""
    backend = allowed_paths(bundle, request)[0].backend
    here = replace(request.on_the_same_device(), backend=backend)
    for precision in _MOST_EXACT_FIRST:
        with suppress(BundleError, BackendError):
            exact = replace(here, precision=precision)
            allowed_paths(bundle, exact)
            return exact
    return here


def tuning_for(manifest: Manifest, request: Request) -> Tuning | None:
    """What `dbx-bench --tune` has found here, with all cores."""
    return None if request.threads else recall(manifest, request.gpu.card.kind if request.gpu else "cpu")


def settings_for(manifest: Manifest, path: ExecutionPath, request: Request) -> BackendSettings:
    tuned = tuning_for(manifest, request)
    return tuned.settings if tuned and tuned.path == path else UNTUNED


def _may_prefer(bundle: Bundle, path: ExecutionPath, request: Request) -> bool:
    """Tuning overrules neither the request nor the gate, and its backend may have been removed since."""
    installed = catalogue.gpu_backends() if request.gpu else catalogue.cpu_backends()
    if path.backend not in installed or request.backend not in (None, path.backend):
        return False
    offered = (
        catalogue.gpu_paths(path.backend, request.gpu, bundle.manifest)
        if request.gpu
        else catalogue.cpu_paths(path.backend)
    )
    return (
        path in offered
        and request.precision in (None, path.precision)
        and not permission_here(bundle, path, request).refusal
    )


def open_backend(
    bundle: Bundle,
    path: ExecutionPath,
    gpu: Gpu | None = None,
    graphs: Sequence[Graph] = (),
    reporter: Reporter = SILENT,
    threads: int | None = None,
    settings: BackendSettings = UNTUNED,
) -> Backend:
    """Load a path, or only some of its graphs, with no regard for the gate or the self-test."""
    graphs = graphs or bundle.manifest.graphs
    if gpu is not None:
        return catalogue.open_on_gpu(bundle, graphs, path, gpu, reporter, settings.batch)
    files = bundle.graph_files(path.variant)
    hashes = bundle.manifest.hashes(path.variant)
    return catalogue.open_on_cpu(graphs, files, path, threads, settings, "".join(hashes))


def load_fastest(
    bundle: Bundle, request: Request, reporter: Reporter, retest: bool = False
) -> tuple[Provenance, Backend]:
    """`retest` runs the self-test even if it has passed on this machine before."""
    try:
        return _load_first_sound(bundle, request, reporter, retest)
    except EngineBuildError as error:
        if request.backend or "onnxruntime" not in catalogue.gpu_backends():
            raise
        reporter.note(Notice("next-backend", f"{error} Taking ONNX Runtime on the same card."))
        return _load_first_sound(bundle, replace(request, backend="onnxruntime"), reporter, retest)


def _load_first_sound(bundle: Bundle, request: Request, reporter: Reporter, retest: bool) -> tuple[Provenance, Backend]:
    started = time.perf_counter()
    if not request.wants_cpu and not extras.is_installed("pynvml") and shutil.which("nvidia-smi"):
        text = f"This machine has an NVIDIA driver. To use its card, run {extras.install_line('rtx')}."
        reporter.note(Notice("gpu-not-installed", text))
    refusals: list[str] = []
    for path in allowed_paths(bundle, request):
        if refusals:
            reporter.note(Notice("self-test-failed", f"{refusals[-1]} Trying {path}."))
        settings = settings_for(bundle.manifest, path, request)
        with ExitStack() as unless_it_passes:
            backend = open_backend(bundle, path, request.gpu, (), reporter, request.threads, settings)
            unless_it_passes.callback(backend.close)
            faults = self_test(bundle, path, backend, settings, retest)
            if not faults:
                allowed = permission_here(bundle, path, request)
                engines = engines_for(bundle, path, request.gpu)
                facts = (bundle.manifest.hashes(path.variant, engines), backend.hardware, backend.versions)
                unless_it_passes.pop_all()
                return Provenance(path, allowed.status, allowed.record, *facts, time.perf_counter() - started), backend
        refusals.append(f"{path} fails its self-test on this machine: {'; '.join(faults)}.")
    raise BackendError(f"{' '.join(refusals)} Choose another --precision, --backend or --device.")


def engines_for(bundle: Bundle, path: ExecutionPath, gpu: Gpu | None) -> EngineSet | None:
    """Those that the path would run. Raises `BundleError` if it needs engines and none fit."""
    needs_engines = path.backend == "tensorrt" and path.variant in bundle.manifest.variants
    return fitting_engines(bundle, path.variant, gpu) if gpu and needs_engines else None


def permission_here(bundle: Bundle, path: ExecutionPath, request: Request) -> Permission:
    asked = (request.precision is not None, request.gpu.name if request.gpu else "cpu")
    try:
        return permission(bundle, path, engines_for(bundle, path, request.gpu), *asked)
    except BundleError as misfit:
        return Permission("ungated", None, str(misfit))
