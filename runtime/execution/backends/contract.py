"""What the pipeline asks of a backend."""

from collections.abc import Sequence
from typing import Protocol

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import Graph

IN_FLIGHT = 2
"""How many batches a caller keeps submitted, so that the device never waits."""

_BATCH_BYTES = 128 << 20


class Pending(Protocol):
    def result(self) -> Outputs:
        """Wait for the batch. The arrays are the caller's to keep."""

    def cancel(self) -> object:
        """Say that the result is not wanted, so that what has not started can be dropped. It does not wait."""


class Backend(Protocol):
    """Runs a bundle's graphs on one device, for one thread at a time."""

    @property
    def batch_size(self) -> int:
        """The most tiles that one `submit` takes."""

    @property
    def kernel_batches(self) -> Sequence[int]:
        """The batch sizes that each have kernels of their own, all of which the self-test must run."""

    @property
    def hardware(self) -> str:
        """The processor's or the card's name."""

    @property
    def versions(self) -> dict[str, str]:
        """The libraries that compute, with their versions."""

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> Pending:
        """Start a batch and return at once, so that the next can be read meanwhile.

        `wanted` names the outputs that are to come back. Only their graphs run, and what those read.
        The caller may reuse `tiles` at once.
        """

    def close(self) -> None:
        """Wait for running work and free everything. Closing twice is harmless."""


def needed_for(graphs: Sequence[Graph], wanted: Sequence[str]) -> list[Graph]:
    """The graphs of the wanted outputs and those that feed them, in running order."""
    needed = set(wanted)
    for graph in reversed(graphs):
        if needed.intersection(graph.output_names):
            needed.add(graph.source)
    return [graph for graph in graphs if needed.intersection(graph.output_names)]


def fitting_batch(graphs: Sequence[Graph], usual: int) -> int:
    """The usual batch, halved for as long as its outputs would take too much memory, as large maps do."""
    tile_bytes = sum(4 * output.size for graph in graphs for output in graph.outputs)
    batch = usual
    while batch > 1 and batch * tile_bytes > _BATCH_BYTES:
        batch //= 2
    return batch
