"""The runtime's entry point: loaded bundles that score tiles, slides and live scans."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.bundle import BackendName, Bundle, Precision
from dbx_edge.runtime.errors import BundleError, DbxError, InputError
from dbx_edge.runtime.execution import Request, tuning_for
from dbx_edge.runtime.measurements import TumourBed
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.results import (
    FileRun,
    OtherResults,
    ScoringRun,
    SlideFile,
    SlideOptions,
    SlideResult,
    Task,
    cause_of,
    check_names_differ,
    failure_notice,
    model_name,
    outline_notices,
)
from dbx_edge.runtime.scoring import LoadedModels, check_can_embed, predict
from dbx_edge.runtime.slides import scan_grid
from dbx_edge.runtime.stream import Area, LeftOutTile, Listeners, Plan, Scan, ScanLimits, TileScores
from dbx_edge.runtime.system import Cores

MAX_READERS = 8


class Analyzer:
    """Runs each bundle on the fastest path that the gate allows. Calls from several threads take turns."""

    _accepts_untrained = False

    def __init__(
        self,
        bundle: Path | str | Sequence[Path | str | None] | None = None,
        device: str = "auto",
        *,
        backend: BackendName | None = None,
        precision: Precision | None = None,
        screen: Path | str | None = None,
        audit: bool = True,
        threads: int | None = None,
        reporter: Reporter = SILENT,
    ) -> None:
        """Load a model, or several.

        Args:
            bundle: A folder from `dbx-export`. The default is the built-in model, `cells`. Of several, the first
                gives each slide's result, and the others are in that result's `models`.
            device: `cpu`, `a2000`, `3060`, `cuda:N`, or `auto` for the best card, and else the CPU.
            backend: `openvino`, `onnxruntime` or `tensorrt`. The default is the fastest that is installed.
            precision: `fp32`, `bf16`, `fp16` or `int8`. The default is the fastest that the gate allows.
            screen: A student's bundle, or `cells`. It scores each tile first, and the first bundle only a few.
            audit: Whether a sample of each slide's tiles also goes to the most exact precision.
            threads: The most cores that reading, scoring and saving use together. The default is all.
            reporter: Receives notices and progress.
        """
        opened = _opened(bundle)
        for own in opened:
            if own.manifest.status == "untrained" and not self._accepts_untrained:
                raise BundleError(
                    f"{own.folder} has random weights, so its scores would mean nothing. Time it with dbx-bench; "
                    "to score slides, name a trained model, or none for the built-in one."
                )
        request = Request(device, backend, precision, threads)
        self.cores = Cores(threads)
        self.models: dict[str, LoadedModels] = {}
        """All of them by name, in the order given. The other attributes are of the first."""
        with ExitStack() as unless_all_load:
            for own in opened:
                student = Bundle.open(screen) if screen is not None and own is opened[0] else None
                # Random weights have no answers to keep.
                is_audited = audit and (own.manifest.status != "untrained" or student is not None)
                loaded = self._load(own, student, request, is_audited, reporter)
                unless_all_load.callback(loaded.close)
                self.models[model_name(own.manifest)] = loaded
            self._close_models = unless_all_load.pop_all().close
        self._first = next(iter(self.models.values()))
        self._reporter = reporter
        self._scorer = self._first.fast.scorer
        self.manifest = self._first.manifest
        self.provenance = self._first.fast.provenance
        self.reference = self._first.reference.provenance
        self.screen = self._first.student
        tuned = tuning_for(self.manifest, request)
        self._readers = (tuned and tuned.readers) or min(MAX_READERS, threads or os.cpu_count() or 1)
        self._scans: weakref.WeakSet[Scan] = weakref.WeakSet()
        self._several_at_once = threading.Lock()

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the columns of every array of probabilities."""
        return tuple(tile_class.name for tile_class in self.manifest.classes)

    @property
    def cell_classes(self) -> tuple[str, ...]:
        """The names for a cell's `class`. There are none if the model finds no cells."""
        return self._first.kinds.cell_classes

    @property
    def batch_size(self) -> int:
        return self._scorer.batch_size

    def embedders(self) -> list[str]:
        """The names of the models that can give each tile's embedding. Raises `InputError` if none can."""
        names = [name for name, own in self.models.items() if own.kinds.embedding_width and not own.student]
        if not names:
            check_can_embed(self.manifest, self.screen is not None)
        return names

    def predict(self, tiles: Tiles) -> Floats:
        """Probabilities [N,classes] for uint8 RGB `tiles` [N,H,W,3], each showing the model's field of view."""
        try:
            tiles = np.asarray(tiles)
        except ValueError as error:
            raise InputError("The tiles of one call must have one size. Give an array of shape [N,H,W,3].") from error
        if tiles.dtype != np.uint8 or tiles.ndim != 4 or tiles.shape[3] != 3 or 0 in tiles.shape[1:]:
            raise InputError(f"Tiles must be uint8 RGB of shape [N,H,W,3], not {tiles.dtype} {tiles.shape}.")
        return predict(self._first, tiles)

    def analyze(
        self,
        slide: Path | str,
        *,
        mpp: float | None = None,
        override_mpp: bool = False,
        roi: Path | str | None = None,
        scene: int | None = None,
        reference: str | None = None,
        embeddings: bool = False,
        score_all: bool = False,
    ) -> SlideResult:
        """Score a slide's tissue.

        Args:
            slide: A whole-slide file, or a colour image.
            mpp: Its µm per pixel, if it states none.
            override_mpp: Use `mpp` even if it states its own.
            roi: An annotation file, whose outline limits scoring and is taken as the tumour bed.
                It may also hold corrections.
            scene: Which scanned area to score, from 1, if the file holds several.
            reference: Your own name for the slide, such as its barcode. The result repeats it.
            embeddings: Keep each tile's embedding too, on disk, for each model that has them. `save` writes them.
            score_all: Score the tiles outside the outline too, so that `SlideResult.with_roi` can enlarge it.
        """
        file = SlideFile(Path(slide), scene, mpp, override_mpp)
        scored = self.do_tasks(file, self._tasks(roi, SlideOptions(reference, embeddings, score_all)), self._reporter)
        self._tell_of_failures(scored.failures)
        (_, result), *others = scored.items()
        return replace(result, models=OtherResults(dict(others), scored.failures))

    def do_tasks(self, file: SlideFile, tasks: Mapping[str, Task], reporter: Reporter) -> OtherResults[SlideResult]:
        """What `analyze` is built on: one read of a `file`, with `tasks` for some of `models`, by their names.

        The `reporter` hears of each tile, on this thread.
        """
        # Each model waits for the others' reading, so two such calls could each hold a model that the other needs.
        with self._several_at_once if len(tasks) > 1 else nullcontext():
            return FileRun(file, tasks, self._readers, reporter).score()

    def scan(
        self,
        size: tuple[int, int],
        mpp: float | tuple[float, float],
        *,
        name: str = "scan",
        reference: str | None = None,
        roi: Path | str | None = None,
        planned: Iterable[Area] | None = None,
        embeddings: bool = False,
        on_scores: Callable[[TileScores], object] | None = None,
        on_left_out: Callable[[LeftOutTile], object] | None = None,
        on_bed: Callable[[TumourBed | None], object] | None = None,
        cells: bool = False,
        limits: ScanLimits = ScanLimits(),  # noqa: B008 - it is frozen
    ) -> Scan:
        """Start scoring a slide whose strips are still to come.

        Args:
            size: The slide's width and height in pixels.
            mpp: µm per pixel, or a pair for x and y.
            name: What the result calls the slide.
            reference: Your own name for it, as for `analyze`.
            roi: An annotation file in the scan's own pixels, as for `analyze`.
            planned: The areas that will be pushed, each (x, y, width, height). Any that never come are not glass.
            embeddings: As for `analyze`.
            on_scores: Called on the scan's scorer thread with each batch that the first model has scored.
            on_left_out: Called with each tile that will not be scored, such as a blurred one.
            on_bed: Called with the tumour bed so far when it has changed, at most twice a second.
            cells: Give `on_scores` each tile's cells too.
            limits: How much memory the scan may take, and what happens beyond it.
        """
        self._scorer.check_open()
        runs = {}
        refusals = {}
        for model, task in self._tasks(roi, SlideOptions(reference, embeddings)).items():
            try:
                grid = scan_grid(name, size, mpp, task.models.manifest.tiling)
                runs[model] = ScoringRun(str(name), grid, task, (0, 0), time.perf_counter())
            except DbxError as error:
                if task.is_essential:
                    raise
                refusals[model] = error
        for notice in outline_notices(runs.values()):
            self._reporter.note(notice)
        self._tell_of_failures(refusals)
        plan = None if planned is None else Plan(planned, next(iter(runs.values())).collector.grid.slide_px)
        scan = Scan(runs, refusals, self._readers, limits, Listeners(on_scores, on_left_out, on_bed, cells), plan)
        self._scans.add(scan)
        return scan

    def close(self) -> None:
        """Cancel the scans that are still open, and free the models."""
        for scan in list(self._scans):
            scan.cancel()
        self._close_models()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(
        self, bundle: Bundle, student: Bundle | None, request: Request, audit: bool, reporter: Reporter
    ) -> LoadedModels:
        return LoadedModels.load(bundle, student, request, audit, self.cores, reporter)

    def _tasks(self, roi: Path | str | None, options: SlideOptions) -> dict[str, Task]:
        embedders = self.embedders() if options.embeddings else []
        outline = None if roi is None else Path(roi)
        return {
            name: Task(models, outline, replace(options, embeddings=name in embedders), models is self._first)
            for name, models in self.models.items()
        }

    def _tell_of_failures(self, failures: Mapping[str, Exception]) -> None:
        for name, error in failures.items():
            self._reporter.note(failure_notice(name, cause_of(error)))


def _opened(bundles: Path | str | Sequence[Path | str | None] | None) -> list[Bundle]:
    named = [bundles] if bundles is None or isinstance(bundles, str | os.PathLike) else bundles
    opened = [Bundle.built_in() if folder is None else Bundle.open(folder) for folder in named]
    if not opened:
        raise InputError("The list of bundles is empty. Name one or more, or give None for the built-in model.")
    check_names_differ(opened)
    return opened
