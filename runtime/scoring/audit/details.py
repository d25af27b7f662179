"""Keeps the labels and cells of the audit's sample, which are too large to keep for every tile."""

import heapq
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dbx_edge.runtime.arrays import Mask
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.scoring.audit.sampling import DECIDING_TILES, Values

_SIDE_PX = 64
"""A map is thinned to about this side. Its Dice over a sample of tiles hardly changes."""


class Details:
    """Of the tiles with the lowest keys, since the sample takes those first."""

    def __init__(self, keys: Values) -> None:
        self._keys = keys
        self._held: dict[int, Answers] = {}
        self._last_first: list[tuple[float, int]] = []

    def put(self, indices: Sequence[int], answers: Answers) -> None:
        for row, index in enumerate(indices):
            if index not in self._held and not self._make_room(index):
                continue
            labels = {}
            for name, maps in answers.labels.items():
                step = max(1, maps.shape[1] // _SIDE_PX)
                labels[name] = maps[row : row + 1, ::step, ::step].copy()
            cells = None if answers.cells is None else [answers.cells[row].copy()]
            self._held[index] = replace(answers.rows(np.array([row])), labels=labels, cells=cells)

    def shared_with(self, other: "Details", tiles: Mask) -> list[int]:
        return sorted(index for index in self._held.keys() & other._held.keys() if tiles[index])

    def of(self, indices: Sequence[int], numbers: Answers) -> Answers:
        """`numbers` are those tiles' answers without the details."""
        held = [self._held[index] for index in indices]
        labels = {name: np.concatenate([own.labels[name] for own in held]) for name in held[0].labels}
        cells = [own.cells[0] for own in held if own.cells is not None]
        return replace(numbers, labels=labels, cells=cells or None)

    def _make_room(self, index: int) -> bool:
        heapq.heappush(self._last_first, (-float(self._keys[index]), index))
        if len(self._last_first) <= DECIDING_TILES:
            return True
        _, dropped = heapq.heappop(self._last_first)
        self._held.pop(dropped, None)
        return dropped != index
