"""Runs a bundle's probes the first time that a path is loaded on a machine."""

import contextlib
import platform

import numpy as np

from dbx_edge.runtime.bundle import Bundle, ExecutionPath, json_hash
from dbx_edge.runtime.execution.backends.contract import Backend
from dbx_edge.runtime.execution.parity import graph_faults
from dbx_edge.runtime.execution.pipeline import run_graphs
from dbx_edge.runtime.execution.tuning import BackendSettings
from dbx_edge.runtime.system import cache_folder, write_text


def probe_faults(bundle: Bundle, path: ExecutionPath, backend: Backend) -> list[str]:
    tiles, reference = bundle.probes()
    for size in backend.kernel_batches or [0]:
        # Three batches of a size: a GPU runs the first, captures the second and replays the third.
        rows = np.arange(len(tiles) * max(1, -(-3 * size // len(tiles))))
        rows = (rows + rows // len(tiles)) % len(tiles)
        outputs = run_graphs(backend, tiles[rows], tuple(reference), batch_size=size)
        expected = {name: values[rows] for name, values in reference.items()}
        if faults := graph_faults(bundle.manifest, path.variant, outputs, expected):
            return [f"{fault} in batches of {size}" for fault in faults] if size else faults
    return []


def self_test(
    bundle: Bundle, path: ExecutionPath, backend: Backend, settings: BackendSettings, retest: bool = False
) -> list[str]:
    """What is wrong with the path; empty if it passes now, or has passed here before with these settings."""
    machine = [backend.versions, backend.hardware, backend.batch_size, platform.node()]
    facts = [bundle.manifest.files, path.model_dump(), settings.model_dump(), machine]
    stamp = cache_folder() / "self-tests" / json_hash(facts)
    with contextlib.suppress(OSError):
        if not retest and stamp.is_file():
            return []
    faults = probe_faults(bundle, path, backend)
    # Without a writable cache the test simply runs again next time.
    with contextlib.suppress(OSError):
        if faults:
            stamp.unlink(missing_ok=True)
        else:
            write_text(stamp, f"{path}\n")
    return faults
