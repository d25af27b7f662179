"""What the pipeline asks of a backend."""

from collections.abc import Sequence
from typing import Protocol

from dbx_edge.runtime.arrays import Outputs, Tiles

IN_FLIGHT = 2
"""How many batches a caller may have submitted and not yet collected."""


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

        `wanted` names the graphs whose outputs are to come back. The caller may reuse `tiles` at once.
        """

    def close(self) -> None:
        """Wait for running work and free everything. Closing twice is harmless."""
