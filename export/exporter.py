"""What `dbx-export` does: find the source, make or copy the bundle, and add what the devices need."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from dbx_edge.calibration.tiles.sample import draw_sample, phantom_sample
from dbx_edge.export.copies import copy_bundle
from dbx_edge.export.engines import add_engines, plan_targets
from dbx_edge.export.foreign.sources import FILE_KINDS, Foreign, InputSettings, is_foreign, open_foreign
from dbx_edge.models.checkpoint import Checkpoint, is_checkpoint
from dbx_edge.runtime.bundle import BUILT_IN, Bundle, Precision, VariantName, gate_statuses, is_bundle, permission
from dbx_edge.runtime.errors import GateError, InputError, OutputError
from dbx_edge.runtime.execution import find_gpu, profiles
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.system import extras, new_folder

STARTER, PAPER_UNTRAINED = "starter", "paper-untrained"
NO_SETTINGS = InputSettings()


def export(
    source: str,
    out: Path | None = None,
    devices: Sequence[str] = (),
    precision: VariantName | None = None,
    only: VariantName | None = None,
    reporter: Reporter = SILENT,
    rebuild: bool = False,
    settings: InputSettings = NO_SETTINGS,
    any_stain: bool = False,
    version: str | None = None,
    data: Sequence[Path] = (),
) -> Bundle:
    """Export a checkpoint, a foreign model, `starter` or `paper-untrained`, or add to a bundle.

    With `data`, INT8 is made and gated on those slides. `settings.mpp` then serves those that state no pixel size.
    """
    data_mpp = settings.mpp
    if data and not is_foreign(Path(source)):
        settings = replace(settings, mpp=None)
    if settings != NO_SETTINGS and not is_foreign(Path(source)) and Path(source).suffix not in FILE_KINDS:
        raise InputError(f"--classes, --mpp and the like describe a model from elsewhere; {source} is none.")
    targets = plan_targets(devices)
    variant: VariantName = only or precision or "fp16"
    if source not in (STARTER, PAPER_UNTRAINED) and is_bundle(Path(source)):
        given = Bundle.open(source)
        folder = out or (Path(f"{BUILT_IN}-bundle") if given.is_built_in else given.folder)
        if only:
            _check_offered(given, only)
        if given.is_built_in and not only and folder.is_dir() and _holds(folder, given):
            reporter.note(f"{folder} already holds this model, and is kept.")
        elif only or folder.resolve() != given.folder.resolve():
            copy_bundle(given, folder, only, devices)
    elif only:
        raise InputError(f"--only copies a bundle, and {source} is not one. Export it without --only first.")
    else:
        path = Path(source).resolve()
        folder = out or Path(f"{path.stem if path.is_file() else path.name}-bundle")
        make_bundle(source, folder, ("bf16", "fp16"), reporter, settings)
    if any_stain:
        manifest = Bundle.open(folder).manifest
        tiling = manifest.tiling.model_copy(update={"any_stain": True})
        Bundle.store(folder, manifest.model_copy(update={"tiling": tiling}))
    if version:
        Bundle.store(folder, Bundle.open(folder).manifest.model_copy(update={"given_version": version}))
    if data:
        _gate_on_data(folder, data, data_mpp, reporter)
    if variant == "int8" and "int8" not in Bundle.open(folder).manifest.variants:
        Bundle.open(folder).variant("fp32")
        reporter.note("Calibrating INT8 on phantom tiles. To prove it on real tissue, run dbx-calibrate --data.")
        gate_on_phantoms(folder, ["int8"], reporter)
    if targets or precision:
        _check_offered(Bundle.open(folder), variant)
    for target, served in targets.items():
        add_engines(folder, variant, target, served, reporter, rebuild)
    bundle = Bundle.open(folder)
    if variant == "int8":
        _say_where_int8_runs(bundle, devices, only is not None, reporter)
    return bundle


def make_bundle(
    source: str, out: Path, gated: Collection[Precision], reporter: Reporter, settings: InputSettings = NO_SETTINGS
) -> None:
    """Make a new bundle at `out`, unless this very model is already there."""
    if source not in (STARTER, PAPER_UNTRAINED) and not (is_checkpoint(Path(source)) or is_foreign(Path(source))):
        raise InputError(
            f"{source} is not a checkpoint or a bundle, nor an ONNX, TorchScript or .pt2 file, "
            f"nor a timm or WSInfer folder. Give one, `{BUILT_IN}`, `{STARTER}` or `{PAPER_UNTRAINED}`."
        )
    extras.require("import" if Path(source).suffix.lower() == ".onnx" else "export")
    with tempfile.TemporaryDirectory() as scratch:
        model = _open_model(source, settings, Path(scratch))
        if is_bundle(out):
            held = Bundle.open(out)
            if held.manifest.model_id != model.identity():
                raise OutputError(f"{out} holds another model. Choose another name with -o, or delete it first.")
            for variant in held.manifest.variants:
                held.graph_files(variant)
            reporter.note(f"{out} already holds this model, and is kept.")
            return
        with new_folder(out) as folder:
            if isinstance(model, Checkpoint):
                from dbx_edge.export.new_bundle import write_bundle

                write_bundle(model, folder, reporter)
            else:
                from dbx_edge.export.foreign.new_bundle import write_bundle as write_foreign

                write_foreign(model, folder, reporter)
            own: tuple[Precision, ...] = ("int8",) if Bundle.open(folder).manifest.has_own_int8 else ()
            gate_on_phantoms(folder, (*gated, *own), reporter)


def gate_on_phantoms(folder: Path, precisions: Collection[Precision], reporter: Reporter) -> None:
    extras.require("calibrate")
    from dbx_edge.calibration.calibrate import calibrate

    calibrate(folder, phantom_sample(Bundle.open(folder).manifest.tiling), precisions, reporter=reporter)


def _gate_on_data(folder: Path, data: Sequence[Path], mpp: float | None, reporter: Reporter) -> None:
    extras.require("calibrate")
    from dbx_edge.calibration.calibrate import calibrate

    sample = draw_sample(data, Bundle.open(folder).manifest.tiling, mpp, reporter=reporter)
    for record in calibrate(folder, sample, reporter=reporter):
        if record.path.variant == "int8" and record.verdict != "passed":
            reporter.note(f"The gate's verdict on {record.path} is {record.verdict}: {'; '.join(record.reasons)}.")


def _holds(folder: Path, model: Bundle) -> bool:
    return is_bundle(folder) and Bundle.open(folder).manifest.model_id == model.manifest.model_id


def _open_model(source: str, settings: InputSettings, scratch: Path) -> Checkpoint | Foreign:
    if source == PAPER_UNTRAINED:
        from dbx_edge.models.weights import save_paper_untrained

        return save_paper_untrained(scratch / source)
    if source == STARTER:
        return Checkpoint.starter()
    return Checkpoint.open(Path(source)) if is_checkpoint(Path(source)) else open_foreign(Path(source), settings)


def _check_offered(bundle: Bundle, variant: VariantName) -> None:
    statuses = gate_statuses(bundle, variant)
    if set(statuses.values()) == {"failed"} and bundle.manifest.status != "untrained":
        record = permission(bundle, next(iter(statuses))).record
        raise GateError(
            f"{variant} failed the gate ({'; '.join(record.reasons if record else ())}), so it is not offered. "
            f"{bundle.folder} still runs in FP32; `dbx-calibrate {bundle.argument} --data SLIDES` tries real tissue."
        )


def _say_where_int8_runs(bundle: Bundle, devices: Sequence[str], is_copy: bool, reporter: Reporter) -> None:
    proven = {path.device for path, status in gate_statuses(bundle, "int8").items() if status == "passed"}
    where = "the full bundle, and then copy that again" if is_copy else "this bundle"
    for device in devices:
        if (device if device in profiles() else find_gpu(device).card.kind) not in proven:
            reporter.note(
                f"INT8 runs on {device} only once `dbx-calibrate --device {device}` has passed it there, with {where}."
            )
    if is_copy:
        reporter.note("The copy has no more exact precision, so its slides will not be audited.")
    if is_copy and not proven:
        reporter.note("This INT8 has not passed the gate, so the copy runs only with --precision int8.")
