"""The runtime's entry point: a loaded bundle that scores tiles, slides and live scans."""

import math
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Floats, Pixels, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BundleError, InputError, SlideError
from dbx_edge.runtime.manifest import BackendName, Precision
from dbx_edge.runtime.overview import Overview
from dbx_edge.runtime.pipeline import read_ahead
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.results import Provenance, SlideResult
from dbx_edge.runtime.scorer import Scorer, Scores
from dbx_edge.runtime.selection import Request, load_fastest, standing
from dbx_edge.runtime.slides.brightfield import check_brightfield
from dbx_edge.runtime.slides.cutter import Cut, TileCutter, resize
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.scale import check_fine_enough, grid_for, scan_mpp
from dbx_edge.runtime.stream.scan import Scan, ScanLimits, TileScores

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
        threads: int | None = None,
        reporter: Reporter = SILENT,
    ) -> None:
        """`threads` limits the cores that inference uses on the CPU, and the reader threads. The default is all."""
        started = time.perf_counter()
        opened = Bundle.open(bundle)
        self.manifest = opened.manifest
        if self.manifest.status == "untrained" and not self._accepts_untrained:
            raise BundleError(
                f"{bundle} has random weights, so its scores would mean nothing. Time it with dbx-bench; "
                "to score slides, export a trained checkpoint or `starter`."
            )
        path, loaded = load_fastest(opened, Request(device, backend, precision, threads), reporter)
        self.provenance = Provenance(
            path=path,
            gate=standing(self.manifest, path),
            hardware=loaded.hardware,
            versions=loaded.versions,
            load_seconds=time.perf_counter() - started,
        )
        self._scorer = Scorer(self.manifest, path, loaded)
        self._reporter = reporter
        self._readers = min(_MAX_READERS, threads or os.cpu_count() or 1)
        self._scans: weakref.WeakSet[Scan] = weakref.WeakSet()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(tile_class.name for tile_class in self.manifest.classes)

    @property
    def batch_size(self) -> int:
        return self._scorer.batch_size

    def predict(self, tiles: Tiles) -> Floats:
        """Probabilities [N,classes] for uint8 RGB tiles [N,H,W,3], each showing one tile's field of view."""
        try:
            tiles = np.asarray(tiles)
        except ValueError as error:
            raise InputError("The tiles of one call must have one size. Give an array of shape [N,H,W,3].") from error
        if tiles.dtype != np.uint8 or tiles.ndim != 4 or tiles.shape[3] != 3 or 0 in tiles.shape[1:]:
            raise InputError(f"Tiles must be uint8 RGB of shape [N,H,W,3], not {tiles.dtype} {tiles.shape}.")
        scores = Scores(len(self.classes))
        self._scorer.score(enumerate(resize(Image.fromarray(tile), self.manifest.tiling) for tile in tiles), scores.add)
        return scores.in_order()[1]

    def analyze(self, slide: Path | str, *, mpp: float | None = None, override_mpp: bool = False) -> SlideResult:
        """Score a slide's tissue. `mpp` fills in a missing pixel size, or replaces any with `override_mpp`."""
        path, started = Path(slide), time.perf_counter()
        scores = Scores(len(self.classes))
        unreadable: list[int] = []
        with TileCutter(path, self.manifest.tiling, mpp, override_mpp) as cutter:
            if mpp and cutter.mpp and not math.isclose(mpp, cutter.mpp[0], rel_tol=0.05):
                self._reporter.note(f"{path.name} states {cutter.mpp[0]:.3g} µm pixels, which wins over --mpp {mpp:g}.")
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

            with closing(read_ahead(read, range(len(grid)), self._readers, 4 * self.batch_size)) as cuts:
                self._scorer.score(tissue(cuts), scores.add)
            self._reporter.advance(path.name, len(grid), len(grid))
        if unreadable and not scores:
            raise SlideError(f"No tissue in {path.name} could be decoded. Check that it was copied whole.")
        return self._result(
            path.name, cutter.mpp, grid, started, scores, overview, tuple(unreadable), cutter.slide.bounds_origin_px
        )

    def scan(
        self,
        size: tuple[int, int],
        mpp: float | tuple[float, float],
        *,
        name: str = "scan",
        on_scores: Callable[[TileScores], object] | None = None,
        limits: ScanLimits = ScanLimits(),  # noqa: B008 - it is frozen
    ) -> Scan:
        """Start scoring a slide of this width and height in pixels, whose strips are still to come."""
        self._scorer.check_open()
        if self.manifest.tiling.whole:
            raise InputError("This model takes images whole, so it cannot score a scan. Give each image to predict().")
        tiling, mpp_xy = self.manifest.tiling, scan_mpp(mpp)
        check_fine_enough(name, mpp_xy, tiling)
        grid = grid_for(name, size, mpp_xy, tiling)
        conclude = partial(self._result, str(name), mpp_xy, grid, time.perf_counter())
        scan = Scan(self._scorer, self.manifest, grid, self._readers, limits, on_scores, conclude)
        self._scans.add(scan)
        return scan

    def close(self) -> None:
        """Cancel the scans that are still open, and free the model."""
        for scan in list(self._scans):
            scan.cancel()
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _result(
        self,
        name: str,
        mpp: tuple[float, float] | None,
        grid: TileGrid,
        started: float,
        scores: Scores,
        overview: Overview,
        unreadable: tuple[int, ...] = (),
        bounds_origin_px: tuple[int, int] = (0, 0),
        padded: Set[int] = frozenset(),
    ) -> SlideResult:
        check_brightfield(name, overview.pixels)
        scored, probabilities = scores.in_order()
        return SlideResult(
            slide=name,
            mpp=mpp,
            grid=grid,
            bounds_origin_px=bounds_origin_px,
            scored=scored,
            probabilities=probabilities,
            unreadable=unreadable,
            padded=tuple(index for index in scored if index in padded),
            overview=overview.pixels,
            manifest=self.manifest,
            provenance=self.provenance,
            seconds=time.perf_counter() - started,
        )
