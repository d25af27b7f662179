"""A backend on the CPU that takes turns with the readers, so that together they keep to `--threads`."""

from collections.abc import Sequence
from concurrent.futures import Future

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.execution.backends.contract import Backend, Pending
from dbx_edge.runtime.system import Cores


class InTurns:
    def __init__(self, backend: Backend, cores: Cores) -> None:
        self.batch_size = backend.batch_size
        self.kernel_batches = backend.kernel_batches
        self.hardware = backend.hardware
        self.versions = backend.versions
        self._backend = backend
        self._cores = cores

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> Pending:
        """It returns only when the batch is done."""
        done: Future[Outputs] = Future()
        with self._cores.all():
            done.set_result(self._backend.submit(tiles, wanted).result())
        return done

    def close(self) -> None:
        self._backend.close()
