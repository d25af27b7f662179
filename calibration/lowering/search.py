"""Searches for an INT8 variant that the gate accepts, leaving the most sensitive layers in float."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dbx_edge.calibration.gating.gate_run import GateRun
from dbx_edge.calibration.lowering.blame import LayerKey, Layers, blame_layers
from dbx_edge.calibration.lowering.card_graph import write_card_int8
from dbx_edge.calibration.lowering.int8_graph import UNQUANTISED, QuantisedGraph, quantise_graph, write_int8
from dbx_edge.calibration.lowering.quantiser import PROCESSOR
from dbx_edge.runtime.bundle import Bundle, ExecutionPath, GateRecord

FLOAT_SHARES = (0.04, 0.1, 0.2, 0.35, 0.55, 0.8)
"""The share of the quantisable work that each step leaves in float."""

MIN_SPEEDUP = 1.05


@dataclass(frozen=True)
class Int8Result:
    record: GateRecord
    files: dict[str, Path]
    layers: Mapping[str, QuantisedGraph]
    in_float: list[LayerKey]
    blame: Mapping[str, float]
    """Each layer's share of the error. It is measured only if INT8 fails in all of them."""

    @property
    def float_layers(self) -> tuple[str, ...]:
        return tuple(":".join(key) for key in self.in_float)


def search_int8(run: GateRun, path: ExecutionPath, float_ms: float, folder: Path) -> Int8Result:
    """Write INT8 graphs to `folder`, stepping back until the gate accepts them or they gain no speed.

    `float_ms` is a tile's time on the fastest float path.
    """
    manifest = run.bundle.manifest
    sources = run.bundle.graph_files("fp32")
    files = {graph: folder / source.name for graph, source in sources.items()}
    quantised = set(manifest.encoder_graphs) - run.kinds.float_graphs
    # Without FP16 graphs to make their own from, cards run these too, and they take only signed levels.
    processor = replace(PROCESSOR, has_unsigned_inputs="fp16" in manifest.variants)
    layers = dict.fromkeys(sources, UNQUANTISED)
    for graph, source in sources.items():
        if graph in quantised:
            layers[graph] = quantise_graph(source, run.sample.calibration, run.reporter, processor)

    def attempt(in_float: list[LayerKey], blame: Mapping[LayerKey, float]) -> Int8Result:
        for graph, source in sources.items():
            write_int8(source, layers[graph].for_processors, _names_in(graph, in_float), files[graph])
        by_name = {":".join(key): share for key, share in blame.items()}
        return Int8Result(run.gate_files(path, files), files, layers, in_float, by_name)

    result = attempt([], {})
    if result.record.verdict != "failed" or manifest.status == "untrained":
        return result
    for_processors = {graph: quantised.for_processors for graph, quantised in layers.items()}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        blame = blame_layers(run, for_processors, result.record, Path(scratch))
    for in_float in _float_layer_steps(for_processors, blame):
        run.reporter.note(f"INT8 failed: {'; '.join(result.record.reasons)}. Leaving {len(in_float)} layers in float.")
        result = attempt(in_float, blame)
        if not gains_speed(result.record.ms_per_tile, float_ms):
            return _failed_for_speed(result)
        if result.record.verdict != "failed":
            break
    return result


def write_for_cards(bundle: Bundle, found: Int8Result, folder: Path) -> None:
    fp16 = bundle.graph_files("fp16")
    for graph, fp32 in bundle.graph_files("fp32").items():
        in_float = _names_in(graph, found.in_float)
        write_card_int8(fp32, fp16[graph], found.layers[graph].for_cards, in_float, folder / fp32.name)


def gains_speed(ms: float, float_ms: float) -> bool:
    return ms * MIN_SPEEDUP <= float_ms


def _names_in(graph: str, keys: list[LayerKey]) -> set[str]:
    return {name for owner, name in keys if owner == graph}


def _failed_for_speed(result: Int8Result) -> Int8Result:
    faults = result.record.reasons if result.record.verdict == "failed" else ()
    reasons = (*faults, f"with {len(result.in_float)} layers left in float, INT8 is no faster than float")
    return replace(result, record=result.record.model_copy(update={"verdict": "failed", "reasons": reasons}))


def _float_layer_steps(layers: Layers, blame: Mapping[LayerKey, float]) -> Iterator[list[LayerKey]]:
    """Ever longer lists of layers to leave in float, those first that remove the most error for their cost."""
    flops = {(graph, name): layers[graph][name].flops for graph, name in blame}
    ranked = sorted(blame, key=lambda key: blame[key] / flops[key], reverse=True)
    work_in_float = np.cumsum([flops[key] for key in ranked]) / max(1, sum(flops.values()))
    counts = {int(np.searchsorted(work_in_float, share)) + 1 for share in FLOAT_SHARES}
    for count in sorted(counts):
        if count < len(ranked):
            yield ranked[:count]
