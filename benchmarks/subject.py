"""Gets the bundle to be timed: the caller's, or the paper's architecture from the cache."""

from importlib.metadata import version
from pathlib import Path

from dbx_edge.benchmarks.worker import Worker
from dbx_edge.export.exporter import PAPER_UNTRAINED, gate_on_phantoms, make_bundle
from dbx_edge.runtime.bundle import Bundle, is_bundle
from dbx_edge.runtime.manifest import ExecutionPath
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.selection import Request, machine_paths, standing
from dbx_edge.runtime.storage import cache_folder


def paper_bundle(request: Request, reporter: Reporter) -> Bundle:
    """Export the paper's architecture once, and gate the path that is to be timed once."""
    path = machine_paths(request)[0]
    folder = cache_folder() / "bundles" / f"{PAPER_UNTRAINED}-{version('dbx-edge')}"
    if not is_bundle(folder) or standing(Bundle.open(folder).manifest, path) == "ungated":
        reporter.note(f"Preparing the paper's architecture in {folder}. This takes minutes, once.")
        # In a process of its own, which gives its gigabytes back before the timing starts.
        with Worker(_prepare, folder, path, type(reporter)):
            pass
    return Bundle.open(folder)


def _prepare(folder: Path, path: ExecutionPath, reporting: type[Reporter]) -> None:
    if not is_bundle(folder):
        make_bundle(PAPER_UNTRAINED, folder, (), reporting())
    gate_on_phantoms(folder, {path.precision} - {"fp32"}, reporting())
