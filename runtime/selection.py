"""Chooses the fastest path that the gate allows, loads it, and holds it to the self-test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from dbx_edge.runtime.backends.catalogue import cpu_backends, cpu_paths, open_on_cpu
from dbx_edge.runtime.backends.contract import Backend
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BackendError, BundleError, InputError
from dbx_edge.runtime.manifest import BackendName, ExecutionPath, Graph, Manifest, Precision, Verdict
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.selftest import self_test

Standing: TypeAlias = Verdict | Literal["reference", "ungated"]


@dataclass(frozen=True)
class Request:
    """What the caller asked for. None leaves the choice to the runtime."""

    device: str = "auto"
    backend: BackendName | None = None
    precision: Precision | None = None

    def __post_init__(self) -> None:
        for value, names in ((self.backend, get_args(BackendName)), (self.precision, get_args(Precision))):
            if value is not None and value not in names:
                raise InputError(f"{value!r} is not one of {', '.join(names)}.")


def standing(manifest: Manifest, path: ExecutionPath) -> Standing:
    if path.precision == "fp32":
        return "reference"
    record = manifest.record_for(path)
    return record.verdict if record else "ungated"


def machine_paths(request: Request) -> list[ExecutionPath]:
    """The paths of this machine that fit the request, the fastest first."""
    if request.device not in ("auto", "cpu"):
        raise BackendError(f"This version runs on the CPU only, not on {request.device}. Use --device cpu.")
    paths = cpu_paths(request.backend or cpu_backends()[0])
    fitting = [path for path in paths if request.precision in (None, path.precision)]
    if not fitting:
        raise BackendError(
            f"{paths[0].backend} cannot compute in {request.precision} on this hardware. Leave out --precision."
        )
    return fitting


def allowed_paths(bundle: Bundle, request: Request) -> list[ExecutionPath]:
    """The paths that fit the request and that the gate allows, the fastest first. Never empty."""
    refusals = {path: _refusal(bundle, path, request.precision is not None) for path in machine_paths(request)}
    allowed = [path for path, refusal in refusals.items() if refusal is None]
    if not allowed:
        held = [path for path in refusals if path.variant in bundle.manifest.variants]
        raise BundleError(refusals[(held or list(refusals))[-1]])
    return allowed


def open_backend(bundle: Bundle, path: ExecutionPath, graphs: Sequence[Graph] = ()) -> Backend:
    """Load a path, or only some of its graphs, with no regard for the gate or the self-test."""
    return open_on_cpu(graphs or bundle.manifest.graphs, bundle.graph_files(path.variant), path)


def load_fastest(bundle: Bundle, request: Request, reporter: Reporter) -> tuple[ExecutionPath, Backend]:
    refusals: list[str] = []
    for path in allowed_paths(bundle, request):
        if refusals:
            reporter.note(f"{refusals[-1]} Trying {path}.")
        backend = open_backend(bundle, path)
        try:
            faults = self_test(bundle, path, backend)
        except BaseException:
            backend.close()
            raise
        if not faults:
            return path, backend
        backend.close()
        refusals.append(f"{path} fails its self-test on this machine: {'; '.join(faults)}.")
    raise BackendError(f"{' '.join(refusals)} Choose another --precision or --backend.")


def _refusal(bundle: Bundle, path: ExecutionPath, named: bool) -> str | None:
    manifest = bundle.manifest
    calibrate = f"`dbx-calibrate {bundle.folder} --data SLIDES`"
    record = manifest.record_for(path)
    if manifest.status == "untrained" and path.variant in manifest.variants:
        return None
    if record and record.verdict == "failed":
        return f"{path} failed the gate: {'; '.join(record.reasons)}. Choose another --precision."
    if path.variant not in manifest.variants:
        remedy = f"Add them with {calibrate}" if path.variant == "int8" else "Use the bundle that it came from"
        return f"{bundle.folder} has no {path.variant} graphs. {remedy}."
    if standing(manifest, path) == "ungated":
        return f"{path} has not been through the gate with this bundle. Run {calibrate} on this machine."
    if record and record.verdict == "inconclusive" and path.variant == "int8" and not named:
        return f"The gate is inconclusive for {path}. Run {calibrate}, or name it with --precision int8."
    return None
