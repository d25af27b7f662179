"""The model as a contender, on tiles that are already in memory."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dbx_edge.benchmarks.timing.rounds import time_batches
from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime.arrays import Tiles
from dbx_edge.runtime.bundle import Bundle, ExecutionPath, Tiling
from dbx_edge.runtime.cli import ConsoleReporter
from dbx_edge.runtime.execution import Gpu, Request, infer, open_backend, settings_for
from dbx_edge.runtime.kinds import Answers, Kinds

_DISTINCT_TILES = 8


@dataclass(frozen=True)
class Setup:
    """How a contender runs."""

    path: ExecutionPath
    hardware: str
    versions: dict[str, str]
    batch_size: int


@functools.cache
def timing_tiles(count: int, tiling: Tiling) -> Tiles:
    return phantom_tiles(_DISTINCT_TILES, tiling, 3)[0][np.arange(count) % _DISTINCT_TILES]


class ModelContender:
    """The whole model, or one branch of it."""

    def __init__(self, folder: Path, path: ExecutionPath, gpu: Gpu | None, branch: str | None) -> None:
        bundle = Bundle.open(folder)
        graphs = bundle.manifest.branch(branch) if branch else bundle.manifest.graphs
        # A card is timed by its own events, which do not see what follows on the CPU.
        graphs = tuple(graph for graph in graphs if not (gpu and graph.on_cpu))
        sources = {graph.source for graph in graphs}
        self._wanted = [name for graph in graphs for name in graph.output_names if name not in sources]
        settings = settings_for(bundle.manifest, path, Request(gpu.name if gpu else "cpu"))
        self._backend = open_backend(bundle, path, gpu, graphs, ConsoleReporter(), settings=settings)
        self._path = path
        self._kinds = Kinds(bundle.manifest)
        self._tiles = timing_tiles(self._backend.batch_size, bundle.manifest.tiling)

    def setup(self) -> Setup:
        return Setup(self._path, self._backend.hardware, self._backend.versions, self._backend.batch_size)

    def round(self) -> list[float]:
        """Samples of milliseconds a patch."""
        return time_batches(lambda: self._backend.submit(self._tiles, self._wanted).result(), len(self._tiles))

    def answers(self, tiles: Tiles) -> Answers:
        batches = infer(self._backend, enumerate(tiles), self._kinds.wanted())
        return Digest.of(self._kinds, (outputs for _, outputs in batches)).answers

    def close(self) -> None:
        self._backend.close()
