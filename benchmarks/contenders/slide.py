"""The whole pipeline as a contender, on one slide."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dbx_edge.benchmarks.contenders.model import Setup
from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import TileClass
from dbx_edge.runtime.cli import ConsoleReporter
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.slides import TileGrid, TileState


@dataclass(frozen=True, eq=False)
class Scores:
    """The part of a result that leaves the worker. Its maps lie in a file that only that process has open."""

    grid: TileGrid
    scored: Sequence[int]
    classes: tuple[TileClass, ...]
    probabilities: Floats
    student_share: float


class TimingAnalyzer(Analyzer):
    _accepts_untrained = True


class SlideContender:
    """The whole pipeline: opening the slide, finding tissue, reading, resizing, inference and fusion."""

    def __init__(
        self, folder: Path, request: Request, slide: Path, mpp: float | None, screen: Path | None = None
    ) -> None:
        self._analyzer = TimingAnalyzer(
            folder,
            request.device,
            backend=request.backend,
            precision=request.precision,
            screen=screen,
            threads=request.threads,
            reporter=_Notes(),
        )
        self._slide = slide
        self._mpp = mpp
        self._last: SlideResult | None = None
        self._cpu_seconds = 0.0

    def setup(self) -> Setup:
        ran = self._analyzer.provenance
        return Setup(ran.path, ran.hardware, ran.versions, self._analyzer.batch_size)

    def round(self) -> list[float]:
        """One sample of milliseconds a patch."""
        started = time.process_time()
        result = self._analyzer.analyze(self._slide, mpp=self._mpp)
        self._cpu_seconds = time.process_time() - started
        self._last = result
        if not result.scored or result.tiles_in(TileState.UNREADABLE):
            raise SlideError(f"{self._slide.name} has no tissue, or has unreadable tiles. Time another slide.")
        return [result.timing.seconds * 1e3 / len(result.scored)]

    def scores(self) -> Scores:
        result = self._result()
        student_share = float(result.by_student.mean())
        return Scores(result.grid, result.scored, result.manifest.classes, result.probabilities, student_share)

    def _result(self) -> SlideResult:
        """The last round's."""
        if self._last is None:
            self.round()
        assert self._last is not None
        return self._last

    def stages(self) -> dict[str, float]:
        """Processor milliseconds a patch in the last round, over all threads."""
        reading = self._result().timing.reading_seconds
        seconds = {**reading, "inference and the rest": self._cpu_seconds - sum(reading.values())}
        return {stage: spent * 1e3 / len(self._result().scored) for stage, spent in seconds.items()}

    def close(self) -> None:
        self._analyzer.close()


class _Notes(ConsoleReporter):
    def advance(self, stage: str, done: int, total: int) -> None:
        """The rounds have a bar of their own."""
