"""What `dbx-export` does: find the source, make or copy the bundle, and add what the devices need."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from dbx_edge.calibration.sample import phantom_sample
from dbx_edge.export.copies import copy_bundle
from dbx_edge.export.engines import add_engines, plan_targets
from dbx_edge.models.checkpoint import Checkpoint, is_checkpoint
from dbx_edge.runtime import extras
from dbx_edge.runtime.bundle import Bundle, is_bundle
from dbx_edge.runtime.errors import GateError, InputError, OutputError
from dbx_edge.runtime.manifest import Precision, VariantName
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.storage import check_vacant, new_folder

STARTER, PAPER_UNTRAINED = "starter", "paper-untrained"


def export(
    source: str,
    out: Path | None = None,
    devices: Sequence[str] = (),
    precision: Literal["fp16", "int8"] | None = None,
    only: VariantName | None = None,
    reporter: Reporter = SILENT,
    rebuild: bool = False,
) -> Bundle:
    """Export a checkpoint, `starter` or `paper-untrained`, or add to a bundle. Engines are FP16 by default."""
    targets = plan_targets(devices)
    variant: VariantName = only or precision or "fp16"
    if source not in (STARTER, PAPER_UNTRAINED) and is_bundle(Path(source)):
        folder = out or Path(source)
        if only:
            _check_offered(Bundle.open(source), only)
        if only or folder.resolve() != Path(source).resolve():
            copy_bundle(Bundle.open(source), folder, only, devices)
    elif only:
        raise InputError(f"--only copies a bundle, and {source} is not one. Export it without --only first.")
    else:
        folder = out or Path(f"{Path(source).resolve().name}-bundle")
        make_bundle(source, folder, ("bf16", "fp16"), reporter)
    if variant == "int8" and "int8" not in Bundle.open(folder).manifest.variants:
        Bundle.open(folder).graph_files("fp32")
        reporter.note("Calibrating INT8 on phantom tiles. To prove it on real tissue, run dbx-calibrate --data.")
        gate_on_phantoms(folder, ["int8"], reporter)
    if targets or precision:
        _check_offered(Bundle.open(folder), variant)
    for target, served in targets.items():
        add_engines(folder, variant, target, served, reporter, rebuild)
    bundle = Bundle.open(folder)
    proven = {
        record.path.device
        for record in bundle.manifest.gate
        if record.path.variant == "int8" and record.verdict == "passed"
    }
    for device in devices if variant == "int8" else ():
        if device not in proven:
            where = "the full bundle, and then copy that again" if only else "this bundle"
            reporter.note(
                f"INT8 runs on {device} only once `dbx-calibrate --device {device}` has passed it there, with {where}."
            )
    if only == "int8" and not proven:
        reporter.note("This INT8 has not passed the gate, so the copy runs only with --precision int8.")
    return bundle


def make_bundle(source: str, out: Path, gated: Collection[Precision], reporter: Reporter) -> None:
    """Trace a new bundle at `out`, unless this very model is already there."""
    if source not in (STARTER, PAPER_UNTRAINED) and not is_checkpoint(Path(source)):
        raise InputError(f"{source} is not a checkpoint or a bundle. Give one, `{STARTER}` or `{PAPER_UNTRAINED}`.")
    extras.require("export")
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = _open_checkpoint(source, Path(scratch))
        if is_bundle(out):
            held = Bundle.open(out)
            if held.manifest.model_id != checkpoint.identity():
                raise OutputError(f"{out} holds another model. Choose another name with -o, or delete it first.")
            for variant in held.manifest.variants:
                held.graph_files(variant)
            reporter.note(f"{out} already holds this model, and is kept.")
            return
        check_vacant(out)
        from dbx_edge.export.new_bundle import write_bundle

        with new_folder(out) as folder:
            write_bundle(checkpoint, folder, reporter)
            gate_on_phantoms(folder, gated, reporter)


def gate_on_phantoms(folder: Path, precisions: Collection[Precision], reporter: Reporter) -> None:
    extras.require("calibrate")
    from dbx_edge.calibration.calibrate import calibrate

    calibrate(folder, phantom_sample(Bundle.open(folder).manifest.tiling), precisions, reporter=reporter)


def _open_checkpoint(source: str, scratch: Path) -> Checkpoint:
    if source == PAPER_UNTRAINED:
        from dbx_edge.models.weights import save_paper_untrained

        return save_paper_untrained(scratch / source)
    return Checkpoint.starter() if source == STARTER else Checkpoint.open(Path(source))


def _check_offered(bundle: Bundle, variant: VariantName) -> None:
    manifest = bundle.manifest
    records = [record for record in manifest.gate if record.path.precision == variant]
    if records and all(record.verdict == "failed" for record in records) and manifest.status != "untrained":
        raise GateError(
            f"{variant} failed the gate ({'; '.join(records[0].reasons)}), so it is not offered. "
            f"{bundle.folder} still runs in FP32; `dbx-calibrate {bundle.argument} --data SLIDES` tries real tissue."
        )
