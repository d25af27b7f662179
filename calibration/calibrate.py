"""Adds INT8 to a bundle, and takes its faster paths through the gate."""

from collections.abc import Collection, Sequence
from pathlib import Path

from dbx_edge.calibration.bundle_edit import BundleEditor, editing, merge_records, variant_in
from dbx_edge.calibration.sample import Sample
from dbx_edge.calibration.search import search_int8
from dbx_edge.calibration.trial import Trial
from dbx_edge.runtime.backends.catalogue import cpu_backends, cpu_paths
from dbx_edge.runtime.manifest import BackendName, ExecutionPath, GateRecord, Precision
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.slides.cutter import fingerprint

ALL_PRECISIONS: tuple[Precision, ...] = ("bf16", "fp16", "int8")


def calibrate(
    folder: Path,
    sample: Sample,
    precisions: Collection[Precision] = ALL_PRECISIONS,
    backends: Sequence[BackendName] = (),
    reporter: Reporter = SILENT,
) -> list[GateRecord]:
    """Gate this processor's paths at these precisions, making INT8 anew if it is among them.

    `backends` defaults to all that are installed. Returns this run's records, stored or not.
    """
    with editing(folder) as editor:
        paths = [p for b in backends or cpu_backends() for p in cpu_paths(b) if p.precision in precisions]
        floats = [p for p in paths if p.variant != "int8" and p.variant in editor.bundle.manifest.variants]
        integers = [path for path in paths if path.variant == "int8"]
        if not floats and not integers:
            return []
        trial = Trial(editor.bundle, sample, reporter)
        records = [trial.judge_files(path, editor.bundle.graph_files(path.variant)) for path in floats]
        editor.commit({"gate": merge_records(editor.bundle.manifest.gate, records)})
        if integers:
            records += _renew_int8(editor, trial, integers, _float_ms(trial, records))
        return records


def _float_ms(trial: Trial, records: Sequence[GateRecord]) -> float:
    usable = [r.ms_per_tile for r in records if r.path.precision == "bf16" and r.verdict != "failed"]
    return min([trial.reference_ms, *usable])


def _renew_int8(
    editor: BundleEditor, trial: Trial, paths: Sequence[ExecutionPath], float_ms: float
) -> list[GateRecord]:
    manifest, scratch = editor.bundle.manifest, editor.scratch("int8")
    found = search_int8(trial, paths[0], float_ms, scratch)
    usable = found.record.verdict != "failed" or manifest.status == "untrained"
    others = [record for record in manifest.gate if record.path.variant != "int8"]
    held = [manifest.record_for(record.path) for record in manifest.gate if record.path.variant == "int8"]
    proven = any(record and record.verdict == "passed" for record in held)
    if "int8" in manifest.variants and (not usable or (proven and found.record.verdict != "passed")):
        trial.reporter.note("The bundle keeps its earlier INT8 graphs, which did better at the gate.")
        return [found.record]
    if not usable:
        editor.commit({"gate": (*others, found.record)})
        return [found.record]
    records = [found.record, *(trial.judge_files(path, found.files) for path in paths[1:])]
    variant = variant_in(editor.bundle.folder, editor.adopt(scratch), found.files)
    engines = tuple(engines for engines in manifest.engines if engines.variant != "int8")
    if engines != manifest.engines:
        trial.reporter.note("The old INT8 engines are removed. Build new ones with dbx-export --precision int8.")
    recipe = {
        "float_layers": found.float_layers,
        "calibration_tiles": tuple(map(fingerprint, trial.sample.calibration)),
    }
    variants = manifest.variants | {"int8": variant.model_copy(update=recipe)}
    editor.commit({"variants": variants, "engines": engines, "gate": (*others, *records)})
    return records
