"""Which of a bundle's engines fit this machine."""

import platform

from dbx_edge.runtime.bundle import Bundle, EngineSet, VariantName
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.execution.gpu import trt
from dbx_edge.runtime.execution.gpu.building import MAX_BATCH, Target
from dbx_edge.runtime.execution.gpu.devices import Gpu


def rebuild_advice(bundle: Bundle, variant: VariantName, gpu: Gpu, force: bool = False) -> str:
    options = ""
    if variant != "fp16":
        options += f" --precision {variant}"
    if force:
        options += " --rebuild"
    if bundle.is_built_in:
        options += " -o BUNDLE"
    return f"Build them on this machine with `dbx-export {bundle.argument} --device {gpu.name}{options}`."


def fitting_engines(bundle: Bundle, variant: VariantName, gpu: Gpu) -> EngineSet:
    """The bundle's own. If none fits, FP16 gets a set without files, whose engines are built into the cache."""
    candidates = [engines for engines in bundle.manifest.engines if engines.variant == variant]
    misfits = []
    for engines in sorted(candidates, key=lambda engines: engines.flavour):
        misfit = _misfit(engines, gpu)
        if misfit is None:
            return engines
        misfits.append(misfit)
    buildable = _buildable(gpu) if variant == "fp16" else None
    if buildable:
        return buildable
    cause = f"that fit this machine: {'; '.join(misfits)}" if misfits else f"for {gpu.card}"
    raise BundleError(f"{bundle.folder} has no {variant} engines {cause}. {rebuild_advice(bundle, variant, gpu)}")


def can_build_for(gpu: Gpu) -> bool:
    """If no TensorRT here can, none can load an engine for that card either."""
    return _buildable(gpu) is not None


def _buildable(gpu: Gpu) -> EngineSet | None:
    for flavour in trt.installed_flavours():
        is_tied = flavour == "tensorrt"
        if Target(flavour, gpu.card.compute_capability).is_supported:
            return EngineSet(
                variant="fp16",
                flavour=flavour,
                version=trt.load(flavour).version,
                compute_capability=gpu.card.compute_capability,
                devices=(gpu.name,),
                system=platform.system() if is_tied else None,
                card=gpu.card.kind if is_tied else None,
                max_batch=MAX_BATCH,
                graphs={},
            )
    return None


def _misfit(engines: EngineSet, gpu: Gpu) -> str | None:
    if engines.flavour not in trt.installed_flavours():
        return f"they need {engines.flavour}, which is not installed"
    for what, built_for, here in (
        (f"{engines.flavour} ", engines.version, trt.load(engines.flavour).version),
        ("compute capability ", engines.compute_capability, gpu.card.compute_capability),
        ("", engines.system, platform.system()),
        ("", engines.card, gpu.card.kind),
    ):
        if built_for not in (None, here):
            return f"they are for {what}{built_for}, and this is {here}"
    return None
