"""Takes a bundle's faster paths through the gate on the card itself."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from dbx_edge.calibration.bundle_edit import editing, merge_records
from dbx_edge.calibration.sample import Sample
from dbx_edge.calibration.trial import Trial
from dbx_edge.runtime.backends.catalogue import gpu_backends, gpu_paths
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.gpu.devices import Gpu
from dbx_edge.runtime.gpu.engine_fit import fitting_engines
from dbx_edge.runtime.manifest import BackendName, ExecutionPath, GateRecord, Precision
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.selection import open_backend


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
        trial = Trial(bundle, sample.without(int8.calibration_tiles if int8 else ()), reporter)
        records = []
        for path in paths:
            records.append(trial.judge(path, partial(open_backend, bundle, path, gpu, reporter=reporter)))
            editor.commit({"gate": merge_records(bundle.manifest.gate, records)})
        return records


def _runnable_paths(
    bundle: Bundle, gpu: Gpu, precisions: Collection[Precision], backends: Sequence[BackendName], reporter: Reporter
) -> list[ExecutionPath]:
    paths, obstacles = [], []
    for backend in backends or gpu_backends() or ["tensorrt"]:
        for path in gpu_paths(backend, gpu):
            # ONNX Runtime gains nothing from INT8 on a GPU, so that is judged only when the backend is named.
            pointless = path.variant == "int8" and backend == "onnxruntime" and not backends
            if pointless or path.precision not in precisions or path.variant not in bundle.manifest.variants:
                continue
            try:
                if backend == "tensorrt":
                    fitting_engines(bundle, path.variant, gpu)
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
