"""Tells a scan's host of each tile, as soon as it is known."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Indices
from dbx_edge.runtime.kinds import Answers, Cells, place_cells
from dbx_edge.runtime.measurements import TumourBed
from dbx_edge.runtime.results import ScoringRun
from dbx_edge.runtime.slides import Tile, TileGrid, TileState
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
    measures: Mapping[str, Floats] = field(default_factory=dict)
    """The model's further numbers, such as `malignancy`, a map's `share_<class>` or a `value`."""
    cells: Sequence[Cells] | None = None
    """Each tile's, as in a result's `cells`. None unless the scan asked for them, and the model finds any."""

    @classmethod
    def of(cls, grid: TileGrid, indices: Indices, answers: Answers, cells: Cells | None = None) -> "TileScores":
        """`cells` are in pixels of the scan, and may be of other tiles too."""
        by_tile = None
        if cells is not None:
            tiles = grid.tiles_at(np.column_stack([cells["x"], cells["y"]]))
            order = np.argsort(tiles, kind="stable")
            starts, ends = (np.searchsorted(tiles[order], indices, side).tolist() for side in ("left", "right"))
            cells = cells[order]
            by_tile = [cells[start:end] for start, end in zip(starts, ends, strict=True)]
        return cls(grid.boxes(indices), answers.probabilities, answers.cellularity, answers.measures, by_tile)


@dataclass(frozen=True)
class LeftOutTile:
    """A tile that has all its pixels, and will not be scored."""

    box_px: tuple[int, int, int, int]
    """Its x, y, width and height."""
    state: str
    """`blurred`, `other_stain`, `ink`, `glass` or `outside`."""


@dataclass(frozen=True)
class Listeners:
    """What a scan's host wants to hear, as `Analyzer.scan` describes it."""

    on_scores: Callable[[TileScores], object] | None = None
    on_left_out: Callable[[LeftOutTile], object] | None = None
    on_bed: Callable[[TumourBed | None], object] | None = None
    cells: bool = False


class Callbacks:
    """They run one at a time. Any thread may report what is left out, and one at a time what is scored."""

    def __init__(self, run: ScoringRun, listeners: Listeners) -> None:
        self._collector = run.collector
        self._kinds = run.collector.kinds
        self._grid = run.collector.grid
        self._tile_um = run.models.manifest.tiling.step_um
        self._on_scores = listeners.on_scores
        self._on_left_out = listeners.on_left_out
        self._on_bed = listeners.on_bed
        self.wants_bed = listeners.on_bed is not None and self._kinds.example.cellularity is not None
        self._wants_cells = listeners.cells and self._kinds.example.cells is not None
        self._cells: dict[int, Cells] = {}
        self._live = LiveScores(self._grid)
        no_tiles = np.empty(0, np.int64)
        live = self._collector.answers(no_tiles)
        # Some measures are only a kind's own means to its answer, and are in no result.
        final = self._kinds.on_slide(live, no_tiles, self._grid)
        self._measures = [name for name in live.measures if name in final.measures]
        self._told = np.zeros((len(self._grid), self._figures(live).shape[1]), np.float32)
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
            self._live.add_scored(indices, self._kinds.is_provisional(answers))
            if self._wants_cells and answers.cells is not None:
                self._cells.update(zip(indices, answers.cells, strict=True))
            self._tell_scores(indices)

    def bed_changed(self, bed: TumourBed | None) -> None:
        if self._on_bed is not None:
            with self._turn():
                self._on_bed(bed)

    def ended(self) -> None:
        self._tell_scores((), has_ended=True)

    def _tell_scores(self, new: Sequence[int], has_ended: bool = False) -> None:
        """The new tiles, and the earlier ones whose neighbours have settled them at another score."""
        if self._on_scores is None:
            return
        candidates = dict.fromkeys([*new, *self._live.take_settled(has_ended).tolist()])
        indices = np.array([index for index in candidates if self._collector.is_outlined(index)], np.int64)
        answers = self._collector.answers(indices)
        figures = self._figures(answers)
        is_news = np.isin(indices, new) | (figures != self._told[indices]).any(axis=1)
        self._told[indices] = figures
        if not is_news.any():
            return
        news = answers.rows(is_news)
        cells = self._placed_cells(indices[is_news], news) if self._wants_cells else None
        news = replace(news, measures={name: news.measures[name] for name in self._measures})
        with self._turn():
            self._on_scores(TileScores.of(self._grid, indices[is_news], news, cells))

    def _figures(self, answers: Answers) -> Floats:
        """Those that a tile's neighbours may change, [tiles,figures]."""
        percents = np.zeros(len(answers.probabilities)) if answers.cellularity is None else answers.cellularity
        return np.column_stack([percents, *(answers.measures[name] for name in self._measures)]).astype(np.float32)

    def _placed_cells(self, indices: Indices, answers: Answers) -> Cells:
        """A nucleus on a seam stays with both tiles, since the other may be still to come. A student finds none."""
        assert self._kinds.example.cells is not None
        found = [self._cells.get(index, self._kinds.example.cells[0][:0]) for index in indices.tolist()]
        named = self._kinds.on_slide(replace(answers, cells=found), indices, self._grid).cells or found
        return place_cells(dict(zip(indices.tolist(), named, strict=True)), self._grid, self._tile_um, has_twins=False)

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
