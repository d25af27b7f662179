"""Tells a scan's host of each tile, as soon as it is known."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.scoring import Collector
from dbx_edge.runtime.slides import Tile, TileState
from dbx_edge.runtime.stream.live_scores import LiveScores


@dataclass(frozen=True)
class TileScores:
    """One batch of scored tiles."""

    boxes_px: NDArray[np.int64]
    """Each tile's x, y, width and height."""
    probabilities: Floats
    """[tiles,classes], in the order of `Analyzer.classes`."""
    cellularity: Floats | None
    """In percent. None if the model's classes have none."""


@dataclass(frozen=True)
class LeftOutTile:
    """A tile that has all its pixels, and will not be scored."""

    box_px: tuple[int, int, int, int]
    """Its x, y, width and height."""
    state: str
    """`blurred`, `other_stain`, `ink`, `glass` or `outside`."""


class Callbacks:
    """They run one at a time. Any thread may report what is left out, and one at a time what is scored."""

    def __init__(
        self,
        collector: Collector,
        on_scores: Callable[[TileScores], object] | None = None,
        on_left_out: Callable[[LeftOutTile], object] | None = None,
    ) -> None:
        self._collector = collector
        self._grid = collector.grid
        self._on_scores = on_scores
        self._on_left_out = on_left_out
        self._live = LiveScores(self._grid)
        self._told_percents = np.zeros(len(self._grid), np.float32)
        self._calling = threading.Lock()
        self._left_out: deque[LeftOutTile] = deque()

    @property
    def untold(self) -> int:
        """The tiles that are left out, and wait for another callback to return."""
        return len(self._left_out)

    def examined(self, tile: Tile) -> None:
        """A tile beside the outline may be scored for its neighbours' sake. It is still outside."""
        if tile.state is not TileState.TISSUE:
            self._live.add_left_out(tile.index)
        state = tile.state if self._collector.is_outlined(tile.index) else TileState.OUTSIDE
        if state is not TileState.TISSUE and self._on_left_out is not None:
            self._left_out.append(LeftOutTile(self._grid.box(tile.index), state.word))
            self._tell_left_out_unless_busy()

    def scored(self, indices: Sequence[int], answers: Answers) -> None:
        if self._on_scores is not None:
            self._live.add_scored(indices, self._collector.kinds.is_provisional(answers))
            self._tell_scores(indices)

    def ended(self) -> None:
        self._tell_scores((), has_ended=True)

    def _tell_scores(self, new: Sequence[int], has_ended: bool = False) -> None:
        """The new tiles, and the earlier ones whose neighbours have settled them at another score."""
        if self._on_scores is None:
            return
        candidates = dict.fromkeys([*new, *self._live.take_settled(has_ended).tolist()])
        indices = np.array([index for index in candidates if self._collector.is_outlined(index)], np.int64)
        answers = self._collector.answers(indices)
        is_news = np.isin(indices, new)
        if answers.cellularity is not None:
            is_news |= answers.cellularity != self._told_percents[indices]
            self._told_percents[indices] = answers.cellularity
        if is_news.any():
            news = answers.rows(is_news)
            with self._turn():
                self._on_scores(TileScores(self._grid.boxes(indices[is_news]), news.probabilities, news.cellularity))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._calling:
            self._tell_left_out()
            yield
        self._tell_left_out_unless_busy()

    def _tell_left_out_unless_busy(self) -> None:
        """A reader must not wait for the scorer's callback. Whoever has the turn comes here after it."""
        while self._left_out and self._calling.acquire(blocking=False):
            try:
                self._tell_left_out()
            finally:
                self._calling.release()

    def _tell_left_out(self) -> None:
        while self._left_out and self._on_left_out is not None:
            try:
                self._on_left_out(self._left_out[0])
            finally:
                self._left_out.popleft()
