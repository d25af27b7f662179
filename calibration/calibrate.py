"""Adds INT8 to a bundle, and takes its faster paths through the gate."""

from collections.abc import Collection, Sequence
from pathlib import Path

from dbx_edge.calibration.gating.advice import explain
from dbx_edge.calibration.gating.gate_run import GateRun
from dbx_edge.calibration.graphs.bundle_edit import BundleEditor, editing, variant_in
from dbx_edge.calibration.lowering.card_graph import write_card_int8
from dbx_edge.calibration.lowering.own_ranges import layers_for_cards
from dbx_edge.calibration.lowering.search import search_int8, write_for_cards
from dbx_edge.calibration.lowering.widening import widen_fp16
from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.runtime.bundle import (
    HALF_ARITHMETIC,
    BackendName,
    ExecutionPath,
    GateRecord,
    Precision,
    Variant,
    VariantName,
    gate_statuses,
)
from dbx_edge.runtime.execution import cpu_backends, cpu_paths
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import SILENT, Reporter, some
from dbx_edge.runtime.slides import fingerprint

ALL_PRECISIONS: tuple[Precision, ...] = ("bf16", "fp16", "int8")


def calibrate(
    folder: Path,
    sample: Sample,
    precisions: Collection[Precision] = ALL_PRECISIONS,
    backends: Sequence[BackendName] = (),
    reporter: Reporter = SILENT,
) -> list[GateRecord]:
    """Gate this processor's paths at these precisions, making INT8 anew unless the model brought its own.

    `backends` defaults to all that are installed. Returns this run's records, stored or not.
    """
    with editing(folder) as editor:
        paths = [p for b in backends or cpu_backends() for p in cpu_paths(b) if p.precision in precisions]
        if "fp16" in precisions and "fp16" in editor.bundle.manifest.variants:
            widen_fp16(editor, sample.calibration if len(sample.calibration) else sample.gate, reporter)
            paths.append(HALF_ARITHMETIC)
        floats = [p for p in paths if p.variant != "int8" and p.variant in editor.bundle.manifest.variants]
        integers = [path for path in paths if path.variant == "int8"]
        if not floats and not integers:
            return []
        run = GateRun(editor.bundle, sample, reporter)
        records = [run.gate_files(path, editor.bundle.graph_files(path.variant)) for path in floats]
        editor.commit({}, records)
        if integers and editor.bundle.manifest.has_own_int8:
            records += _gate_own_int8(editor, run, integers)
        elif integers:
            records += _renew_int8(editor, run, integers, _float_ms(run, records))
        return records


def _float_ms(run: GateRun, records: Sequence[GateRecord]) -> float:
    usable = [r.ms_per_tile for r in records if r.path.precision == "bf16" and r.verdict != "failed"]
    return min([run.reference_ms, *usable])


def _gate_own_int8(editor: BundleEditor, run: GateRun, paths: Sequence[ExecutionPath]) -> list[GateRecord]:
    bundle = editor.bundle
    manifest = bundle.manifest
    variants = dict(manifest.variants)
    if "fp16" in variants and not bundle.variant("int8").card_graphs:
        scratch = editor.scratch("int8-card")
        fp16 = bundle.graph_files("fp16")
        for graph, fp32 in bundle.graph_files("fp32").items():
            write_card_int8(fp32, fp16[graph], layers_for_cards(fp32), (), scratch / fp32.name)
        for_cards = _adopted(editor, scratch, fp16, "fp16")
        cards = {"card_graphs": for_cards.graphs, "card_weights": for_cards.weights}
        variants["int8"] = variants["int8"].model_copy(update=cards)
    records = [run.gate_files(path, bundle.graph_files("int8")) for path in paths]
    editor.commit({"variants": variants}, records)
    if all(record.verdict == "failed" for record in records):
        run.reporter.note(explain(run, records[0]))
    return records


def _renew_int8(
    editor: BundleEditor, run: GateRun, paths: Sequence[ExecutionPath], float_ms: float
) -> list[GateRecord]:
    manifest = editor.bundle.manifest
    scratch = editor.scratch("int8")
    found = search_int8(run, paths[0], float_ms, scratch)
    usable = found.record.verdict != "failed" or manifest.status == "untrained"
    if not usable:
        run.reporter.note(explain(run, found.record, found.blame))
    elif found.in_float:
        run.reporter.note(f"These layers stay in float, since they harm INT8 most: {some(found.float_layers)}.")
    proven = "passed" in gate_statuses(editor.bundle, "int8").values()
    if "int8" in manifest.variants and (not usable or (proven and found.record.verdict != "passed")):
        run.reporter.note(
            "New INT8 graphs do not pass here. The bundle keeps its earlier INT8, which is now judged too."
        )
        seen = manifest.variants["int8"].calibration_tiles
        if not set(seen).isdisjoint(map(fingerprint, run.sample.gate)):
            run = GateRun(editor.bundle, run.sample.without(seen), run.reporter)
        records = [run.gate_files(path, editor.bundle.graph_files("int8")) for path in paths]
        editor.commit({}, records)
        if usable and records[0].verdict == "failed":
            run.reporter.note(explain(run, records[0]))
        return records
    if not usable:
        editor.commit({}, [found.record])
        return [found.record]
    records = [found.record, *(run.gate_files(path, found.files) for path in paths[1:])]
    variant = _adopted(editor, scratch, found.files, "fp32")
    engines = tuple(engines for engines in manifest.engines if engines.variant != "int8")
    if engines != manifest.engines:
        run.reporter.note("The old INT8 engines are removed. Build new ones with dbx-export --precision int8.")
    recipe: dict[str, object] = {
        "float_layers": found.float_layers,
        "calibration_tiles": tuple(map(fingerprint, run.sample.calibration)),
    }
    if "fp16" in manifest.variants:
        scratch = editor.scratch("int8-card")
        write_for_cards(editor.bundle, found, scratch)
        for_cards = _adopted(editor, scratch, found.files, "fp16")
        recipe |= {"card_graphs": for_cards.graphs, "card_weights": for_cards.weights}
    variants = manifest.variants | {"int8": variant.model_copy(update=recipe)}
    editor.commit({"variants": variants, "engines": engines}, records)
    return records


def _adopted(editor: BundleEditor, scratch: Path, graphs: Collection[str], made_from: VariantName) -> Variant:
    """The files of a graph that stays in float are shared with the variant that they would be copies of."""
    manifest = editor.bundle.manifest
    original = manifest.variants[made_from]
    shared = {graph: original.graphs[graph] for graph in Kinds(manifest).float_graphs}
    for graph in shared:
        for file in scratch.glob(f"{graph}.onnx*"):
            file.unlink()
    own = variant_in(editor.bundle.folder, editor.adopt(scratch), graphs)
    weights = (name for name in original.weights if name.startswith(tuple(shared.values())))
    return Variant(graphs=own.graphs | shared, weights=(*own.weights, *weights))
