"""Turns what a scan finds into events."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.measurements import TumourBed
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.service.events import EventLog
from dbx_edge.runtime.service.metrics import Metrics
from dbx_edge.runtime.slides import TileGrid, TileState
from dbx_edge.runtime.stream import LeftOutTile, TileScores

_NO_SCORES = dict.fromkeys(("cellularity", "probabilities", "measures"))


class LiveResults:
    """For one thread at a time."""

    def __init__(self, events: EventLog, grid: TileGrid, classes: Sequence[str], metrics: Metrics) -> None:
        self._events = events
        self._grid = grid
        self._classes = classes
        self._metrics = metrics
        self._measures: list[str] = []
        self._told = np.zeros(len(grid), np.int64)
        """A hash of what each scored tile's latest event gave."""
        self._has_bed = False

    def tell_scores(self, scores: TileScores) -> None:
        self._measures = list(scores.measures)
        self._tell(scores, range(len(scores.boxes_px)))

    def tell_left_out(self, tile: LeftOutTile) -> None:
        self._metrics.tiles.labels(tile.state).inc()
        self._events.add("tile", [{**_place(tile.box_px), "state": tile.state, **_NO_SCORES}])

    def tell_bed(self, bed: TumourBed | None) -> None:
        self._has_bed = bed is not None
        fields = bed and {
            "area_mm2": bed.area_mm2,
            "diameters_mm": bed.diameters_mm,
            "mean_cellularity": bed.mean_cellularity,
            "outline": shapely.get_coordinates(bed.outline_px.convex_hull).round(1).tolist(),
        }
        self._events.add("bed", [{"bed": fields}])

    def tell_result(self, result: SlideResult) -> None:
        """So that the latest events agree with it: the audit may have changed scores, and seams share cells."""
        answers = replace(result.answers, measures={name: result.answers.measures[name] for name in self._measures})
        scores = TileScores.of(self._grid, np.array(result.scored, np.int64), answers, result.cells)
        self._tell(scores, np.flatnonzero(self._told[list(result.scored)] != _hashes(scores)).tolist())
        for index in result.tiles_in(TileState.UNSCANNED):
            self.tell_left_out(LeftOutTile(self._grid.box(index), TileState.UNSCANNED.word))
        if self._has_bed or result.tumour_bed:
            self.tell_bed(result.tumour_bed)

    def _tell(self, scores: TileScores, rows: Sequence[int]) -> None:
        boxes = scores.boxes_px.tolist()
        percents = None if scores.cellularity is None else _rounded(scores.cellularity, 3)
        probabilities = _rounded(scores.probabilities, 5)
        measures = {name: _rounded(values, 5) for name, values in scores.measures.items()}
        each = [
            {
                **_place(boxes[row]),
                "state": "scored",
                "cellularity": percents[row] if percents else None,
                "probabilities": dict(zip(self._classes, probabilities[row], strict=True)),
                "measures": {name: values[row] for name, values in measures.items()},
            }
            for row in rows
        ]
        self._events.add("tile", each, scores.cells and [scores.cells[row] for row in rows])
        self._metrics.tiles.labels("scored").inc(len(rows))
        self._told[self._grid.tiles_at(scores.boxes_px[:, :2])] = _hashes(scores)


def _place(box_px: Sequence[int]) -> dict[str, int]:
    return dict(zip(("x", "y", "width", "height"), box_px, strict=True))


def _rounded(values: Floats, decimals: int) -> list[Any]:
    return list(values.astype(float).round(decimals).tolist())


def _hashes(scores: TileScores) -> list[int]:
    numbers = np.column_stack([scores.probabilities, *scores.measures.values()]).astype(np.float32)
    cells = [own.tobytes() for own in scores.cells] if scores.cells else [b""] * len(numbers)
    return [hash((row.tobytes(), own)) for row, own in zip(numbers, cells, strict=True)]
