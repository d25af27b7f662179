"""Gives a bundle TensorRT engines for a variant's graphs, with either flavour."""

import platform
from collections.abc import Sequence
from pathlib import Path

from dbx_edge.calibration.graphs.bundle_edit import BundleEditor, editing
from dbx_edge.runtime.bundle import EngineSet, VariantName
from dbx_edge.runtime.errors import BackendError, MissingExtraError
from dbx_edge.runtime.execution import (
    MAX_BATCH,
    Target,
    TensorRt,
    check_device_name,
    compile_graph,
    find_gpu,
    installed_flavours,
    list_gpus,
    load,
    on_card,
    profiles,
)
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.system import extras


def plan_targets(devices: Sequence[str]) -> dict[Target, list[str]]:
    """The builds that serve these devices. One TensorRT-RTX build serves all cards of a compute capability."""
    targets: dict[Target, list[str]] = {}
    for device in dict.fromkeys(devices):
        targets.setdefault(_target(device), []).append(device)
    return targets


def add_engines(
    folder: Path,
    variant: VariantName,
    target: Target,
    devices: Sequence[str],
    reporter: Reporter,
    rebuild: bool = False,
) -> None:
    """Give the bundle engines for these devices, unless it has whole ones from this TensorRT already."""
    trt = load(target.flavour)
    system = platform.system() if target.gpu else None
    card = target.gpu.card.kind if target.gpu else None
    purpose = (variant, target.flavour, target.compute_capability, system, card)
    with editing(folder) as editor:
        bundle = editor.bundle
        by_purpose = {
            (built.variant, built.flavour, built.compute_capability, built.system, built.card): built
            for built in bundle.manifest.engines
        }
        old = by_purpose.get(purpose)
        if old and not rebuild and old.version == trt.version and bundle.is_whole(old.graphs.values()):
            graphs = old.graphs
        else:
            graphs = _build_engines(editor, variant, target, devices, reporter)
        earlier_devices = old.devices if old else ()
        by_purpose[purpose] = EngineSet(
            variant=variant,
            flavour=target.flavour,
            version=trt.version,
            compute_capability=target.compute_capability,
            devices=tuple(dict.fromkeys([*earlier_devices, *devices])),
            system=system,
            card=card,
            max_batch=MAX_BATCH,
            graphs=graphs,
        )
        editor.commit({"engines": tuple(by_purpose.values())})


def _build_engines(
    editor: BundleEditor, variant: VariantName, target: Target, devices: Sequence[str], reporter: Reporter
) -> dict[str, str]:
    """Returns each graph's engine, as a file's name within the bundle."""
    bundle = editor.bundle
    scratch = editor.scratch(f"{variant}-{target.flavour}-{target.architecture.lower()}")
    graphs = [graph.name for graph in bundle.manifest.graphs if not graph.on_cpu]
    files = bundle.graph_files(variant, for_cards=True)
    if variant == "int8" and not bundle.variant("int8").card_graphs:
        reporter.note("This INT8 was made for processors. Run dbx-calibrate again for far faster engines.")
    for graph in graphs:
        reporter.note(f"Building the {variant} {graph} engine for {' and '.join(devices)}")
        with on_card(target.gpu):
            build_engine(load(target.flavour), target, files[graph], scratch / f"{graph}.engine")
    folder = editor.adopt(scratch)
    return {graph: f"{folder}/{graph}.engine" for graph in graphs}


def build_engine(trt: TensorRt, target: Target, graph: Path, file: Path) -> None:
    file.write_bytes(compile_graph(trt, target, graph))


def _target(device: str) -> Target:
    check_device_name(device, others=())
    flavours = installed_flavours()
    if device in profiles():
        capability = profiles()[device].compute_capability
        present = [gpu for gpu in list_gpus() if gpu.card.kind == device] if "tensorrt" in flavours else []
    else:
        present = [find_gpu(device, instead=" or ".join(f"--device {name}" for name in profiles()))]
        capability = present[0].card.compute_capability
    if present and "tensorrt" in flavours:
        return Target("tensorrt", capability, present[0])
    if "tensorrt-rtx" not in flavours:
        raise MissingExtraError(
            f"Building engines for {device} here needs TensorRT-RTX. Run {extras.install_line('rtx')}."
        )
    target = Target("tensorrt-rtx", capability)
    if not target.is_supported:
        raise BackendError(
            f"TensorRT-RTX does not support compute capability {capability}. Run {extras.install_line('gpu')}."
        )
    return target
