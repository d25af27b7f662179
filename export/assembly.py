"""Turns graphs that have been written into a bundle, and holds them to the model that they came from."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from dbx_edge.calibration.graphs.bundle_edit import variant_in, write_manifest
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime.arrays import Tiles
from dbx_edge.runtime.bundle import BUNDLE_FORMAT, Bundle, ExecutionPath, Graph, Manifest, Tiling, VariantName
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.execution import centred_errors, open_backend, run_graphs
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import Reporter

PROBES = 8
PROBABILITY_TOLERANCE = 1e-4
_SHARE_TOLERANCE = 0.005
"""Where two classes of a map tie, the last digit moves a whole pixel."""
_CENTRED_TOLERANCE = 5e-3
_PROBES_FILE = "probes.npz"


def probe_tiles(tiling: Tiling) -> Tiles:
    return phantom_tiles(PROBES, tiling, 0)[0]


def assemble(
    folder: Path,
    facts: Mapping[str, object],
    graphs: Sequence[Graph],
    probes: Mapping[str, NDArray[Any]],
    original: str,
    reporter: Reporter,
) -> Bundle:
    """`facts` are the manifest's fields about the model. `probes` has the tiles, and what `original` made of them."""
    np.savez_compressed(folder / _PROBES_FILE, allow_pickle=False, **probes)
    written = (name for name in get_args(VariantName) if (folder / name).is_dir())
    variants = {name: variant_in(folder, name, [graph.name for graph in graphs]) for name in written}
    parts = {"format": BUNDLE_FORMAT, "graphs": graphs, "probes": _PROBES_FILE, "variants": variants}
    bundle = write_manifest(folder, Manifest.model_validate({**parts, **facts}))
    kinds = Kinds(bundle.manifest)
    tiles, expected = bundle.probes()
    with closing(open_backend(bundle, ExecutionPath(backend="openvino", variant="fp32"))) as backend:
        actual = run_graphs(backend, tiles, tuple(expected))
    difference = float(np.abs(kinds.read(actual).probabilities - kinds.read(expected).probabilities).max())
    error = max(centred_errors(bundle.manifest, actual, expected).values())
    tolerance = _SHARE_TOLERANCE if kinds.gives_shares else PROBABILITY_TOLERANCE
    if not (difference <= tolerance and error <= _CENTRED_TOLERANCE):
        raise ModelError(
            f"The FP32 graphs do not match {original} (probabilities differ by {difference:.1e}, centred error "
            f"{error:.1e}), so no bundle was written. Check the model's weights, or choose another encoder."
        )
    if kinds.probability_columns(kinds.example):
        reporter.note(f"FP32 probabilities are within {difference:.0e} of those from {original}.")
    else:
        reporter.note(f"FP32 differs from {original} by {error:.0e} of the spread between the probes.")
    return bundle
