"""`dbx-bench --tune`: times the allowed paths, then the winner's settings, and leaves the fastest for the runtime."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from dbx_edge.benchmarks.contenders.model import timing_tiles
from dbx_edge.benchmarks.contenders.slide import SlideContender
from dbx_edge.benchmarks.reports.records import Duel
from dbx_edge.benchmarks.timing.rounds import ROUND_SECONDS, Round, alternate
from dbx_edge.runtime.analyzer import MAX_READERS
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import Bundle, ExecutionPath
from dbx_edge.runtime.errors import BackendError, BundleError
from dbx_edge.runtime.execution import (
    Backend,
    BackendSettings,
    Request,
    Tuning,
    allowed_paths,
    cpu_backends,
    forget,
    gpu_backends,
    infer,
    open_backend,
    remember,
    self_test,
)
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import Reporter

MIN_GAIN = 1.05
"""A challenger must win by more than the noise."""


def tune(
    bundle: Bundle, request: Request, rounds: int, slide: Path | None, mpp: float | None, reporter: Reporter
) -> tuple[Tuning, list[Duel]]:
    """Only two contenders are loaded at a time. Readers are tuned only with a slide."""
    forget(bundle.manifest, request.gpu.card.kind if request.gpu else "cpu")
    first, *others = _paths(bundle, request)
    best = Tuning(path=first)
    duels = []

    def winner(challenger: Tuning, speedup: float) -> Tuning:
        reporter.note(f"{describe(challenger)}: {speedup:.2f} times the speed of the best so far")
        duels.append(Duel(challenger=challenger, speedup=speedup))
        return challenger if speedup >= MIN_GAIN else best

    for path in others:
        challenger = Tuning(path=path)
        best = winner(challenger, _speedup(bundle, request, best, challenger, rounds, reporter))
    for settings in _settings_to_try(best.path):
        challenger = Tuning(path=best.path, settings=settings)
        best = winner(challenger, _speedup(bundle, request, best, challenger, rounds, reporter))
    if slide:
        for readers in _readers_to_try():
            challenger = best.model_copy(update={"readers": readers})
            speedup = _speedup_on_slide(bundle, request, best, challenger, rounds, slide, mpp, reporter)
            best = winner(challenger, speedup)
    remember(bundle.manifest, best)
    return best, duels


def describe(tuning: Tuning) -> str:
    settings = tuning.settings.model_dump() | {"readers": tuning.readers}
    return ", ".join([str(tuning.path), *(f"{name} {value}" for name, value in settings.items() if value)])


def _paths(bundle: Bundle, request: Request) -> list[ExecutionPath]:
    """The runtime's own choice first, then all that the gate allows on any backend."""
    paths = allowed_paths(bundle, request)
    if request.backend is None:
        for backend in gpu_backends() if request.gpu else cpu_backends():
            with contextlib.suppress(BackendError, BundleError):
                paths += allowed_paths(bundle, Request(request.device, backend, request.precision))
    # A CPU widens FP16 to FP32, so it cannot win.
    return list(dict.fromkeys([paths[0], *(path for path in paths if request.gpu or path.variant != "fp16")]))


def _settings_to_try(path: ExecutionPath) -> list[BackendSettings]:
    if path.backend != "openvino":
        return [BackendSettings(batch=size) for size in ((1, 4, 16) if path.device == "cpu" else (4, 8, 16))]
    cores = os.cpu_count() or 1
    streams = [BackendSettings(streams=count) for count in sorted({1, cores // 4, cores // 2, cores} - {0})]
    return [*(BackendSettings(batch=size) for size in (1, 2, 4)), *streams, BackendSettings(batch=8, streams=1)]


def _readers_to_try() -> list[int]:
    usual = min(MAX_READERS, os.cpu_count() or 1)
    return sorted({1, usual // 2, 2 * usual} - {0, usual})


def _speedup(
    bundle: Bundle, request: Request, best: Tuning, challenger: Tuning, rounds: int, reporter: Reporter
) -> float:
    """The challenger's speed over that of the best so far; 0 if it fails its self-test."""
    with (
        closing(open_backend(bundle, best.path, request.gpu, settings=best.settings)) as held,
        closing(open_backend(bundle, challenger.path, request.gpu, settings=challenger.settings)) as new,
    ):
        if self_test(bundle, challenger.path, new, challenger.settings):
            return 0
        return _race(partial(_round, bundle, held), partial(_round, bundle, new), rounds, reporter, "Tuning")


def _round(bundle: Bundle, backend: Backend) -> list[float]:
    """With the next batch always queued, as in the pipeline."""
    tiles = timing_tiles(backend.batch_size, bundle.manifest.tiling)
    started = time.perf_counter()

    def source() -> Iterator[tuple[int, Pixels]]:
        yield from enumerate(tiles)
        while time.perf_counter() - started < ROUND_SECONDS:
            yield from enumerate(tiles)

    count = sum(len(keys) for keys, _ in infer(backend, source(), Kinds(bundle.manifest).wanted()))
    return [(time.perf_counter() - started) * 1e3 / count]


def _speedup_on_slide(
    bundle: Bundle,
    request: Request,
    best: Tuning,
    challenger: Tuning,
    rounds: int,
    slide: Path,
    mpp: float | None,
    reporter: Reporter,
) -> float:
    def load(tuning: Tuning) -> closing[SlideContender]:
        # The runtime takes its readers from the stored tuning, when it loads.
        remember(bundle.manifest, tuning)
        return closing(SlideContender(bundle.folder, request, slide, mpp))

    with load(best) as held, load(challenger) as new:
        remember(bundle.manifest, best)
        return _race(held.round, new.round, rounds, reporter, "Tuning the readers")


def _race(held: Round[float], new: Round[float], rounds: int, reporter: Reporter, stage: str) -> float:
    """The new one's speed over the held one's."""
    times = alternate({"held": held, "new": new}, rounds, reporter, stage)
    return statistics.median(times["held"]) / statistics.median(times["new"])
