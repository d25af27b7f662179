"""The runtime's entry point: a loaded bundle that scores tiles and slides."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Floats, Pixels, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BackendError, BundleError, InputError
from dbx_edge.runtime.fusion import fuse
from dbx_edge.runtime.manifest import BackendName, Precision
from dbx_edge.runtime.overview import Overview
from dbx_edge.runtime.pipeline import infer, read_ahead
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.results import Provenance, SlideResult
from dbx_edge.runtime.selection import Request, load_fastest, standing
from dbx_edge.runtime.slides.cutter import Cut, TileCutter, resize

_MAX_READERS = 8


class Analyzer:
    """Runs a bundle on the fastest path that the gate allows. Calls from several threads take turns."""

    _accepts_untrained = False

    def __init__(
        self,
        bundle: Path | str,
        device: str = "auto",
        *,
        backend: BackendName | None = None,
        precision: Precision | None = None,
        reporter: Reporter = SILENT,
    ) -> None:
        started = time.perf_counter()
        opened = Bundle.open(bundle)
        self.manifest = opened.manifest
        if self.manifest.status == "untrained" and not self._accepts_untrained:
            raise BundleError(
                f"{bundle} has random weights, so its scores would mean nothing. Time it with dbx-bench; "
                "to score slides, export a trained checkpoint or `starter`."
            )
        path, self._backend = load_fastest(opened, Request(device, backend, precision), reporter)
        self.provenance = Provenance(
            path=path,
            gate=standing(self.manifest, path),
            hardware=self._backend.hardware,
            versions=self._backend.versions,
            load_seconds=time.perf_counter() - started,
        )
        self._reporter = reporter
        self._turn = threading.Lock()
        self._closed = False

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(tile_class.name for tile_class in self.manifest.classes)

    @property
    def batch_size(self) -> int:
        return self._backend.batch_size

    def predict(self, tiles: Tiles) -> Floats:
        """Probabilities [N,classes] for uint8 RGB tiles [N,H,W,3], each showing one tile's field of view."""
        tiles = np.asarray(tiles)
        if tiles.dtype != np.uint8 or tiles.ndim != 4 or tiles.shape[3] != 3 or 0 in tiles.shape[1:]:
            raise InputError(f"Tiles must be uint8 RGB of shape [N,H,W,3], not {tiles.dtype} {tiles.shape}.")
        resized = (resize(Image.fromarray(tile), self.manifest.tiling) for tile in tiles)
        with self._in_use():
            return self._score(enumerate(resized))[1]

    def analyze(self, slide: Path | str, *, mpp: float | None = None, override_mpp: bool = False) -> SlideResult:
        """Score a slide's tissue. `mpp` fills in a missing pixel size, or replaces any with `override_mpp`."""
        path = Path(slide)
        started = time.perf_counter()
        unreadable: list[int] = []
        with self._in_use(), TileCutter(path, self.manifest.tiling, mpp, override_mpp) as cutter:
            grid = cutter.grid
            overview = Overview(grid)

            def read(index: int) -> Cut:
                cut = cutter.cut(index)
                overview.paint(cut)
                return cut

            def tissue(cuts: Iterable[Cut]) -> Iterator[tuple[int, Pixels]]:
                for cut in cuts:
                    self._reporter.advance(path.name, cut.index, len(grid))
                    if cut.kind == "tissue":
                        yield cut.index, cut.pixels
                    elif cut.kind == "unreadable":
                        unreadable.append(cut.index)

            readers = min(_MAX_READERS, os.cpu_count() or 1)
            with closing(read_ahead(read, range(len(grid)), readers, 4 * self._backend.batch_size)) as cuts:
                scored, probabilities = self._score(tissue(cuts))
            self._reporter.advance(path.name, len(grid), len(grid))
        return SlideResult(
            slide=path.name,
            mpp=cutter.mpp,
            grid=grid,
            scored=tuple(scored),
            probabilities=probabilities,
            unreadable=tuple(unreadable),
            overview=overview.pixels,
            manifest=self.manifest,
            provenance=self.provenance,
            seconds=time.perf_counter() - started,
        )

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._turn:
            if self._closed:
                raise InputError("This Analyzer is closed. Make a new one.")
            yield

    def _score(self, tiles: Iterable[tuple[int, Pixels]]) -> tuple[list[int], Floats]:
        fusion = self.manifest.fusion
        scored: list[int] = []
        probabilities = [np.empty((0, len(self.classes)), np.float32)]
        with closing(infer(self._backend, tiles, fusion.graphs)) as batches:
            for keys, outputs in batches:
                if not all(np.isfinite(logits).all() for logits in outputs.values()):
                    raise BackendError(
                        f"{self.provenance.path} gave infinite or NaN values, so scoring was stopped. "
                        "Run again with --precision fp32."
                    )
                scored.extend(keys)
                probabilities.append(fuse(fusion, outputs))
        return scored, np.concatenate(probabilities)
