"""The host's part of the work: the whole pipeline with a model that takes no time. No card can be faster than this."""

import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from dbx_edge.benchmarks.contenders.slide import TimingAnalyzer
from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.arrays import Outputs, Pixels, Tiles
from dbx_edge.runtime.bundle import Bundle, ExecutionPath
from dbx_edge.runtime.execution import Pending, Provenance, Request
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.scoring import Loaded, LoadedModels, Scorer

_CARD_BATCH = 32
_PATH = ExecutionPath(backend="openvino", variant="fp32")
_PHANTOM_PX = 1024
_SAMPLE_TILES = 32
"""Along each side of the scan that `host_ms_per_tile` times."""


class _Replay:
    """A backend that answers every batch with stored outputs."""

    batch_size = _CARD_BATCH
    kernel_batches = ()
    hardware = "no model"

    def __init__(self, outputs: Outputs) -> None:
        self.versions: dict[str, str] = {}
        self._outputs = outputs

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> Pending:
        # A card's backend copies the tiles in and the outputs out, so this does too.
        tiles.copy()
        done: Future[Outputs] = Future()
        done.set_result({name: self._outputs[name].take(range(len(tiles)), axis=0, mode="wrap") for name in wanted})
        return done

    def close(self) -> None:
        self._outputs = {}


class HostOnly(TimingAnalyzer):
    """Its results mean nothing, and it has no audit."""

    def __init__(self, folder: Path, threads: int | None = None, outputs: Outputs | None = None) -> None:
        """`outputs` are the model's for some tiles. The default is those of its probes."""
        self._outputs = outputs
        super().__init__(folder, "cpu", threads=threads)

    def _load(
        self, bundle: Bundle, student: Bundle | None, request: Request, audit: bool, reporter: Reporter
    ) -> LoadedModels:
        backend = _Replay(self._outputs or bundle.probes()[1])
        ran = Provenance(_PATH, "reference", None, (), backend.hardware, backend.versions, 0)
        loaded = Loaded(ran, Scorer(bundle, _PATH, backend))
        return LoadedModels(bundle.manifest, Kinds(bundle.manifest), loaded, loaded, None, self.cores)

    def time_scan(self, strips: Sequence[Pixels], rows: int, mpp: float) -> float:
        """Milliseconds a tile for a scan of so many strips, taken in turn, from the first to the last file."""
        started = time.perf_counter()
        height, width, _ = strips[0].shape
        with self.scan((width, rows * height), mpp) as scan:
            for row in range(rows):
                scan.push(strips[row % len(strips)], 0, row * height)
        return _saved_ms(scan.result, started)

    def time_file(self, slide: Path) -> float:
        started = time.perf_counter()
        return _saved_ms(self.analyze(slide), started)


def host_ms_per_tile(bundle: Bundle, threads: int | None = None) -> float | None:
    """Measured here, on a scan of phantom tissue at the model's pixel size. None if it takes images whole."""
    tiling = bundle.manifest.tiling
    if tiling.whole:
        return None
    side_px = round(tiling.step_um / tiling.mpp)
    tissue = Phantom(even_cellularity=50).render((0, 0), (_PHANTOM_PX, side_px), tiling.mpp)
    strip = np.ascontiguousarray(tissue.take(range(_SAMPLE_TILES * side_px), axis=1, mode="wrap"))
    with HostOnly(bundle.folder, threads) as host:
        # The first also loads the writers.
        host.time_scan([strip], 1, tiling.mpp)
        return host.time_scan([strip], _SAMPLE_TILES, tiling.mpp)


def _saved_ms(result: SlideResult, started: float) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        result.save(scratch)
        return (time.perf_counter() - started) * 1e3 / max(1, len(result.scored))
