"""The whole pipeline as a contender, on one slide."""

import time
from pathlib import Path

from dbx_edge.benchmarks.contenders.model import Setup
from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cli import ConsoleReporter
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.slides import TileState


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

    def result(self) -> SlideResult:
        """The last round's."""
        if self._last is None:
            self.round()
        assert self._last is not None
        return self._last

    def stages(self) -> dict[str, float]:
        """Processor milliseconds a patch in the last round, over all threads."""
        reading = self.result().timing.reading_seconds
        seconds = {**reading, "inference and the rest": self._cpu_seconds - sum(reading.values())}
        return {stage: spent * 1e3 / len(self.result().scored) for stage, spent in seconds.items()}

    def close(self) -> None:
        self._analyzer.close()


class _Notes(ConsoleReporter):
    def advance(self, stage: str, done: int, total: int) -> None:
        """The rounds have a bar of their own."""
