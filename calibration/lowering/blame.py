"""Measures how much of INT8's error each layer causes, by running a few layers at a time in INT8."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.calibration.gating.gate_run import REFERENCE, GateRun
from dbx_edge.calibration.lowering.int8_graph import write_int8
from dbx_edge.calibration.lowering.quantiser import QuantisedLayer
from dbx_edge.runtime.bundle import GateFigures, GateRecord
from dbx_edge.runtime.execution import centred_errors

GROUPS = 12
"""The most runs for each graph. Within a group of layers, each is blamed by its own rounding noise."""
_TILES = 32

LayerKey = tuple[str, str]
"""A graph's name and a layer's."""
Layers = Mapping[str, Mapping[str, QuantisedLayer]]
"""By the graph's name and then the layer's, in running order."""


def blame_layers(run: GateRun, layers: Layers, failed: GateRecord, scratch: Path) -> dict[LayerKey, float]:
    """Each layer's share of the error. It is measured on calibration tiles, so that the gate's choose no layer."""
    groups = list(_groups(layers))
    if not groups:
        return {}
    fp32 = run.bundle.graph_files("fp32")
    reference = run.on_calibration_tiles(REFERENCE, fp32, _TILES)
    path = failed.path.model_copy(update={"arithmetic": "fp32"})
    at_fault = _figures_at_fault(run, failed.figures)
    harms = []
    for graph, group in run.reporter.track("Finding the layers at fault", groups):
        file = scratch / fp32[graph].name
        write_int8(fp32[graph], group, (), file)
        harms.append(_harm(run, run.on_calibration_tiles(path, fp32 | {graph: file}, _TILES), reference, at_fault))
    # Independent errors add up as their squares. Each figure then has an equal say.
    powers = np.nan_to_num(harms, nan=1e3, posinf=1e3) ** 2
    shares = (powers / np.maximum(powers.sum(axis=0), 1e-30)).sum(axis=1)
    shares /= max(shares.sum(), 1e-30)
    blame: dict[LayerKey, float] = {}
    for (graph, group), share in zip(groups, shares.tolist(), strict=True):
        noise = sum(layer.noise for layer in group.values()) or 1
        blame |= {(graph, name): share * layer.noise / noise for name, layer in group.items()}
    return blame


def _groups(layers: Layers) -> Iterator[tuple[str, dict[str, QuantisedLayer]]]:
    for graph, members in layers.items():
        names = list(members)
        count = min(GROUPS, len(names))
        for number in range(count):
            own = names[number * len(names) // count : (number + 1) * len(names) // count]
            yield graph, {name: members[name] for name in own}


def _figures_at_fault(run: GateRun, figures: GateFigures) -> list[str]:
    """Those of the kinds' own figures, such as a class's Dice, without whose error a fault would go."""
    faults = run.kinds.faults(figures)
    flawless = run.kinds.differences(run.reference.answers, run.reference.answers)
    return [
        name for name, best in flawless.items() if run.kinds.faults(figures.model_copy(update={name: best})) != faults
    ]


def _harm(run: GateRun, candidate: Digest, reference: Digest, of_kinds: list[str]) -> list[float]:
    """How far each of some figures is from flawless."""
    fast = candidate.answers
    exact = reference.answers
    with np.errstate(invalid="ignore", over="ignore"):
        found = run.kinds.differences(fast, exact)
        flawless = run.kinds.differences(exact, exact)
        return [
            float(np.abs(fast.probabilities - exact.probabilities).mean()),
            sum(centred_errors(run.bundle.manifest, candidate.values, reference.values).values()),
            *(abs(found[name] - flawless[name]) for name in of_kinds),
        ]
