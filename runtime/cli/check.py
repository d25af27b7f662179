"""`dbx-run --check`: what this machine has, whether a bundle runs on it, and what to do if not."""

import functools
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.errors import BackendError, DbxError
from dbx_edge.runtime.execution import (
    MIN_DRIVER,
    Request,
    cpu_backends,
    cpu_paths,
    cuda,
    gpu_backends,
    list_gpus,
    load_fastest,
    machine_paths,
    nvml,
    trt,
)
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.results import DEMONSTRATION
from dbx_edge.runtime.scoring import LoadedModels
from dbx_edge.runtime.system import Cores, extras


@dataclass(frozen=True)
class Finding:
    state: Literal["ok", "absent", "PROBLEM"]
    """What is `absent` is optional. If the request needs it, a later finding is a problem."""
    subject: str
    text: str


def check(
    request: Request, models: Sequence[Path | None] = (None,), reporter: Reporter = SILENT, screen: Path | None = None
) -> Iterator[Finding]:
    system = f"Python {platform.python_version()} on {platform.system()} {platform.release()}"
    yield Finding("ok", "dbx-edge", f"{version('dbx-edge')}, {system}")
    yield from _trying("Card", _cards)
    yield from _trying("TensorRT", _tensorrt)
    yield from _trying("OpenVINO", _openvino)
    yield from _trying("ONNX Runtime", _onnxruntime)
    if not any(models):
        yield from _trying("Device", lambda: _device(request))
    are_sound = True
    for number, model in enumerate(models):
        for finding in _model(model, None if number else screen, request, reporter):
            are_sound &= finding.state == "ok"
            yield finding
    if are_sound and len(models) > 1:
        yield from _trying("Models", lambda: _together(models, screen, request, reporter))


def _together(
    models: Sequence[Path | None], screen: Path | None, request: Request, reporter: Reporter
) -> Iterator[Finding]:
    """Their names may clash, or a card may have room for only some."""
    with Settings(tuple(models), request, screen=screen).load(reporter) as analyzer:
        yield Finding("ok", "Models", f"{', '.join(analyzer.models)} load together.")


def _model(model: Path | None, screen: Path | None, request: Request, reporter: Reporter) -> Iterator[Finding]:
    opened = functools.cache(lambda: Bundle.open(model) if model else Bundle.built_in())
    findings = list(_trying("Bundle", lambda: _bundle(opened())))
    yield from findings
    if all(finding.state == "ok" for finding in findings):
        yield from _trying("Self-test", lambda: _self_test(opened(), screen, request, reporter))


def _trying(subject: str, examine: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from examine()
    except DbxError as error:
        yield Finding("PROBLEM", subject, str(error))


def _cards() -> Iterator[Finding]:
    if not extras.is_installed("pynvml"):
        seen = "there is an NVIDIA driver, but " if shutil.which("nvidia-smi") else ""
        yield Finding("absent", "Card", f"{seen}GPU support is not installed. Run {extras.install_line('rtx')}.")
        return
    cards = nvml.list_cards()
    if not cards:
        driver = f"If there is one, install its driver, {MIN_DRIVER} or later."
        yield Finding("absent", "Card", f"no NVIDIA card with a driver was found. {driver}")
        return
    gpus = list_gpus()
    if not gpus:
        yield Finding("absent", "Card", f"CUDA_VISIBLE_DEVICES hides {', '.join(map(str, cards))}.")
        return
    for gpu in gpus:
        yield Finding(
            "ok", "Card", f"{gpu.card}, compute capability {gpu.card.compute_capability}: --device {gpu.name}"
        )
    major, minor = divmod(cuda.binding().driver_version() // 10, 100)
    yield Finding("ok", "Driver", f"{cards[0].driver}, CUDA {major}.{minor}, through {cuda.binding_name()}")


def _tensorrt() -> Iterator[Finding]:
    if not trt.installed_flavours():
        yield Finding("absent", "TensorRT", f"for engines, run {extras.install_line('rtx')}.")
    for flavour in trt.installed_flavours():
        yield Finding("ok", "TensorRT", f"{flavour} {trt.load(flavour).version}")


def _openvino() -> Iterator[Finding]:
    if not extras.is_installed("openvino"):
        yield Finding("absent", "OpenVINO", f"for the CPU, run {extras.install_line('cpu')}.")
        return
    precisions = ", ".join(dict.fromkeys(path.precision for path in cpu_paths("openvino")))
    yield Finding("ok", "OpenVINO", f"{version('openvino')}, with {precisions} on this processor")


def _onnxruntime() -> Iterator[Finding]:
    if not extras.is_installed("onnxruntime"):
        yield Finding("absent", "ONNX Runtime", "optional: [gpu] brings it for a card, or [onnxruntime] for the CPU.")
    elif extras.has_package("onnxruntime") and extras.has_package("onnxruntime-gpu"):
        clash = "onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, then install one."
        yield Finding("PROBLEM", "ONNX Runtime", clash)
    else:
        build = "CUDA and the CPU" if "onnxruntime" in gpu_backends() else "the CPU only"
        yield Finding("ok", "ONNX Runtime", f"{extras.load('onnxruntime', 'gpu').__version__}, built for {build}")


def _device(request: Request) -> Iterator[Finding]:
    if request.gpu is None and not request.wants_cpu and trt.installed_flavours():
        try:
            cpu_backends()
        except DbxError as error:
            raise BackendError(f"There is no card for TensorRT: install its driver. {error}") from error
    path = machine_paths(request)[0]
    yield Finding("ok", "Device", f"--device {request.device} runs {path.backend} on {path.device}")


def _bundle(bundle: Bundle) -> Iterator[Finding]:
    manifest = bundle.manifest
    bundle.verify(manifest.files)
    Kinds(manifest)
    day = f" of {manifest.date}" if manifest.date else ""
    mark = f". {DEMONSTRATION}" if manifest.status == "demonstration" else ""
    yield Finding(
        "ok",
        "Bundle",
        f"model {manifest.name}, version {manifest.version}{day}, all {len(manifest.files)} files whole{mark}",
    )
    if manifest.status == "untrained":
        yield Finding("PROBLEM", "Bundle", "it has random weights, and is for dbx-bench only. Export a trained model.")


def _self_test(bundle: Bundle, screen: Path | None, request: Request, reporter: Reporter) -> Iterator[Finding]:
    ran, backend = load_fastest(bundle, request, reporter, retest=True)
    backend.close()
    yield Finding("ok", "Self-test", f"{ran.path} passes, in batches of {backend.batch_size}. Gate: {ran.gate}.")
    if screen:
        yield from _trying("Student", lambda: _student(bundle, Bundle.open(screen), request, reporter))


def _student(teacher: Bundle, student: Bundle, request: Request, reporter: Reporter) -> Iterator[Finding]:
    models = LoadedModels.load(teacher, student, request, True, Cores(request.threads), reporter)
    models.close()
    assert models.student is not None
    yield Finding("ok", "Student", f"{student.manifest.name} loads on {models.student.path}.")
