"""What every baseline does: batches from memory or from a slide, through a network that its subclass runs."""

import abc
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from dbx_edge.benchmarks.baselines.regions import Regions
from dbx_edge.benchmarks.contenders.model import timing_tiles
from dbx_edge.benchmarks.timing.rounds import time_batches
from dbx_edge.runtime.arrays import Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.execution import read_ahead
from dbx_edge.runtime.slides import TileGrid

_READERS = min(8, os.cpu_count() or 1)
_READ_AHEAD = 64


@dataclass(frozen=True)
class Way:
    """One way to run a baseline."""

    name: str
    batch: int
    channels_last: bool = False
    """PyTorch's memory format."""


@dataclass(frozen=True)
class Offer:
    ways: Sequence[Way]
    versions: dict[str, str]
    notes: Sequence[str]
    """They say what is timed."""


class PlainLoop(abc.ABC):
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._regions: Regions | None = None

    @abc.abstractmethod
    def offer(self, our_batch: int, on_slide: bool) -> Offer: ...

    @abc.abstractmethod
    def _run(self, way: Way, tiles: Tiles) -> object:
        """From tiles on the host to outputs on the host, which waits for a card."""

    def _answer(self, way: Way, tiles: Tiles) -> object:
        """The same, and what a slide's results need of those outputs."""
        return self._run(way, tiles)

    def model_round(self, way: Way) -> list[float]:
        tiles = self._in_memory(timing_tiles(way.batch, self._bundle.manifest.tiling))
        return time_batches(lambda: self._run(way, tiles), way.batch)

    def open_slide(self, slide: Path, grid: TileGrid, indices: Sequence[int]) -> None:
        """The baseline is handed its tissue tiles, so finding them is not timed."""
        self._regions = Regions(slide, grid, indices, self._bundle.manifest.tiling)

    def slide_round(self, way: Way) -> list[float]:
        """Threads read ahead while the network runs. They share one handle, and so OpenSlide's cache."""
        regions = self._regions
        assert regions is not None
        started = time.perf_counter()
        for tiles in stacked(read_ahead(regions.read, range(len(regions)), _READERS, _READ_AHEAD), way.batch):
            self._answer(way, self._in_memory(tiles))
        return [(time.perf_counter() - started) * 1e3 / len(regions)]

    def _in_memory(self, tiles: Tiles) -> Tiles:
        """The tiles where the network takes them from fastest."""
        return tiles


def stacked(tiles: Iterable[Tiles], batch: int) -> Iterator[Tiles]:
    source = iter(tiles)
    while part := list(islice(source, batch)):
        yield np.stack(part)
