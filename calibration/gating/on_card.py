"""Takes a bundle's faster paths through the gate on the card itself."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from dbx_edge.calibration.gating.advice import explain
from dbx_edge.calibration.gating.gate_run import GateRun
from dbx_edge.calibration.graphs.bundle_edit import editing
from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.runtime.bundle import BackendName, Bundle, ExecutionPath, GateRecord, Precision
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.execution import Gpu, engines_for, gpu_backends, gpu_paths, open_backend
from dbx_edge.runtime.progress import SILENT, Reporter


def gate_on_card(
    folder: Path,
    sample: Sample,
    gpu: Gpu,
    precisions: Collection[Precision] = ("fp16", "int8"),
    backends: Sequence[BackendName] = (),
    reporter: Reporter = SILENT,
) -> list[GateRecord]:
    """Judge the variants and engines that the bundle has, against FP32 on the CPU. It makes no new INT8."""
    with editing(folder) as editor:
        bundle = editor.bundle
        paths = _runnable_paths(bundle, gpu, precisions, backends, reporter)
        int8 = bundle.manifest.variants.get("int8")
        run = GateRun(bundle, sample.without(int8.calibration_tiles if int8 else ()), reporter)
        records = []
        for path in paths:
            records.append(run.gate(path, partial(open_backend, bundle, path, gpu, reporter=reporter)))
            editor.commit({}, records[-1:], engines_for(bundle, path, gpu))
            if records[-1].verdict == "failed" and bundle.manifest.status != "untrained":
                reporter.note(explain(run, records[-1]))
        return records


def _runnable_paths(
    bundle: Bundle, gpu: Gpu, precisions: Collection[Precision], backends: Sequence[BackendName], reporter: Reporter
) -> list[ExecutionPath]:
    paths = []
    obstacles = []
    for backend in backends or gpu_backends() or ["tensorrt"]:
        for path in gpu_paths(backend, gpu, bundle.manifest):
            # ONNX Runtime gains nothing from INT8 on a GPU, so that is judged only when the backend is named.
            pointless = path.variant == "int8" and backend == "onnxruntime" and not backends
            if pointless or path.precision not in precisions or path.variant not in bundle.manifest.variants:
                continue
            try:
                engines_for(bundle, path, gpu)
                paths.append(path)
            except BundleError as misfit:
                obstacles.append(str(misfit))
    if not paths:
        raise BundleError(
            obstacles[-1] if obstacles else f"{bundle.folder} has nothing but FP32 for the gate to judge."
        )
    for obstacle in obstacles:
        reporter.note(obstacle)
    return paths
