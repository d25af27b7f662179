"""The runtime's entry point: a loaded bundle that scores tiles, slides and live scans."""

import math
import os
import time
import weakref
from collections.abc import Callable, Generator, Sequence, Set
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from dbx_edge.runtime.arrays import Floats, Pixels, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cascade import Cascade
from dbx_edge.runtime.errors import BundleError, InputError, SlideError
from dbx_edge.runtime.fusion import Answers
from dbx_edge.runtime.gallery import Gallery
from dbx_edge.runtime.manifest import BackendName, Precision
from dbx_edge.runtime.overview import Overview
from dbx_edge.runtime.pipeline import read_ahead
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.results import Provenance, SlideResult
from dbx_edge.runtime.scorer import Scorer, Scores
from dbx_edge.runtime.screens import load_screen
from dbx_edge.runtime.seams import place_cells
from dbx_edge.runtime.selection import Request, load_fastest, standing, tuning_for
from dbx_edge.runtime.slides.brightfield import check_brightfield
from dbx_edge.runtime.slides.cutter import Cut, TileCutter
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import resize
from dbx_edge.runtime.slides.scale import check_fine_enough, grid_for, scan_mpp
from dbx_edge.runtime.stream.scan import Scan, ScanLimits, TileScores
from dbx_edge.runtime.tumour.cells import cells_inside
from dbx_edge.runtime.tumour.roi import Roi, read_roi

MAX_READERS = 8

_TileSource = Callable[[Sequence[int]], Generator[tuple[int, Pixels], None, None]]


class Analyzer:
    """Runs a bundle on the fastest path that the gate allows. Calls from several threads take turns."""

    _accepts_untrained = False

    def __init__(
        self,
        bundle: Path | str | None = None,
        device: str = "auto",
        *,
        backend: BackendName | None = None,
        precision: Precision | None = None,
        screen: Path | str | None = None,
        threads: int | None = None,
        reporter: Reporter = SILENT,
    ) -> None:
        """`bundle` defaults to the built-in model, `cells`.

        `screen` is a student's bundle, which scores each tile first.
        `threads` limits the cores that inference uses on the CPU, and the reader threads. The default is all.
        """
        started = time.perf_counter()
        opened = Bundle.built_in() if bundle is None else Bundle.open(bundle)
        self.manifest = opened.manifest
        if self.manifest.status == "untrained" and not self._accepts_untrained:
            raise BundleError(
                f"{bundle} has random weights, so its scores would mean nothing. Time it with dbx-bench; "
                "to score slides, export a trained checkpoint or `starter`."
            )
        request = Request(device, backend, precision, threads)
        self.screen = None if screen is None else load_screen(screen, opened, request, reporter)
        """None also where the student cannot help."""
        try:
            path, loaded = load_fastest(opened, request, reporter)
        except BaseException:
            self._close_screen()
            raise
        self.provenance = Provenance(
            path=path,
            gate=standing(self.manifest, path),
            hardware=loaded.hardware,
            versions=loaded.versions,
            load_seconds=time.perf_counter() - started,
        )
        self._scorer = Scorer(self.manifest, path, loaded)
        self._reporter = reporter
        tuned = tuning_for(self.manifest, request)
        self._readers = (tuned and tuned.readers) or min(MAX_READERS, threads or os.cpu_count() or 1)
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
        scores = Scores(self.manifest.classes)
        self._score(
            lambda chosen: ((i, resize(tiles[i], self.manifest.tiling)) for i in chosen),
            len(tiles),
            scores,
            Gallery(),
        )
        return scores.in_order()[1].probabilities

    def analyze(
        self, slide: Path | str, *, mpp: float | None = None, override_mpp: bool = False, roi: Path | str | None = None
    ) -> SlideResult:
        """Score a slide's tissue. `mpp` fills in a missing pixel size, or replaces any with `override_mpp`.

        `roi` is an annotation file, whose outline limits scoring and is taken as the tumour bed.
        """
        path, started = Path(slide), time.perf_counter()
        scores, gallery = Scores(self.manifest.classes), Gallery()
        unreadable: set[int] = set()
        with TileCutter(path, self.manifest.tiling, mpp, override_mpp) as cutter:
            if mpp and cutter.mpp and not math.isclose(mpp, cutter.mpp[0], rel_tol=0.05):
                self._reporter.note(f"{path.name} states {cutter.mpp[0]:.3g} µm pixels, which wins over --mpp {mpp:g}.")
            grid = cutter.grid
            overview = Overview(grid, self.manifest.tiling.input_px) if self.manifest.tiling.whole else Overview(grid)
            outline = self._read_roi(roi, path.name, grid, cutter.slide.bounds_origin_px)

            def read(index: int) -> Cut:
                cut = cutter.glance(index) if outline and not outline.shares[index] else cutter.cut(index)
                overview.paint(cut)
                return cut

            def tissue(chosen: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
                with closing(read_ahead(read, chosen, self._readers, 4 * self.batch_size)) as cuts:
                    for done, cut in enumerate(cuts):
                        self._reporter.advance(path.name, done, len(chosen))
                        if cut.kind == "tissue":
                            yield cut.index, cut.pixels
                        elif cut.kind == "unreadable":
                            unreadable.add(cut.index)
                self._reporter.advance(path.name, len(chosen), len(chosen))

            cascade = self._score(tissue, len(grid), scores, gallery)
        if unreadable and not scores:
            raise SlideError(f"No tissue in {path.name} could be decoded. Check that it was copied whole.")
        return replace(
            self._result(path.name, cutter.mpp, grid, started, cascade, outline, scores, overview, gallery),
            unreadable=tuple(sorted(unreadable)),
            bounds_origin_px=cutter.slide.bounds_origin_px,
            reading_seconds=cutter.clock.seconds,
        )

    def scan(
        self,
        size: tuple[int, int],
        mpp: float | tuple[float, float],
        *,
        name: str = "scan",
        roi: Path | str | None = None,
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
        cascade, outline = self._cascade(), self._read_roi(roi, str(name), grid, (0, 0))
        conclude = partial(self._result, str(name), mpp_xy, grid, time.perf_counter(), cascade, outline)
        scan = Scan(cascade or self._scorer, self.manifest, grid, outline, self._readers, limits, on_scores, conclude)
        self._scans.add(scan)
        return scan

    def close(self) -> None:
        """Cancel the scans that are still open, and free the model."""
        for scan in list(self._scans):
            scan.cancel()
        self._scorer.close()
        self._close_screen()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_screen(self) -> None:
        if self.screen:
            self.screen.scorer.close()

    def _read_roi(self, file: Path | str | None, slide: str, grid: TileGrid, origin_px: tuple[int, int]) -> Roi | None:
        if file is None:
            return None
        if self.manifest.tiling.whole:
            raise InputError("This model takes images whole, so it cannot score an outline. Leave out --roi.")
        roi = read_roi(Path(file), slide, grid, origin_px)
        for notice in roi.notices:
            self._reporter.note(notice)
        return roi

    def _cascade(self) -> Cascade | None:
        return Cascade(self._scorer, self.screen) if self.screen else None

    def _score(self, tiles: _TileSource, count: int, scores: Scores, gallery: Gallery) -> Cascade | None:
        """Score tiles that can be read again, as they are if the student turns out not to suit them."""

        def deliver(indices: Sequence[int], answers: Answers) -> None:
            scores.add(indices, answers)
            gallery.add(indices, answers)

        cascade = self._cascade()
        with closing(tiles(range(count))) as source:
            (cascade or self._scorer).score(gallery.watch(source), deliver)
        if cascade and (withdrawn := cascade.withdraw()):
            self._reporter.note("The student disagrees with its teacher too often here, so the teacher scores all.")
            with closing(tiles(withdrawn)) as source:
                self._scorer.score(gallery.watch(source), deliver)
        return cascade

    def _result(
        self,
        name: str,
        mpp: tuple[float, float] | None,
        grid: TileGrid,
        started: float,
        cascade: Cascade | None,
        roi: Roi | None,
        scores: Scores,
        overview: Overview,
        gallery: Gallery,
        padded: Set[int] = frozenset(),
    ) -> SlideResult:
        check_brightfield(name, overview.pixels)
        scored, answers = scores.in_order()
        cells = place_cells(scores.cells, grid, self.manifest.tiling.size_um) if self.manifest.finds_cells else None
        return SlideResult(
            slide=name,
            mpp=mpp,
            grid=grid,
            scored=scored,
            probabilities=answers.probabilities,
            cellularity=answers.cellularity,
            cells=cells_inside(cells, roi.outline_px) if roi and cells is not None else cells,
            screening=cascade.screening() if cascade else None,
            roi=roi,
            pen=tuple(sorted(overview.pen)),
            tissue_outside=tuple(sorted(overview.tissue_outside)),
            galleries=gallery.exhibits(),
            padded=tuple(index for index in scored if index in padded),
            overview=overview.pixels,
            manifest=self.manifest,
            provenance=self.provenance,
            seconds=time.perf_counter() - started,
        )
