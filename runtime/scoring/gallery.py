"""Keeps the pixels of a slide's most cellular and least certain tiles, while the rest stream past."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.scoring.fusion import Answers, margins

SIZE = 8
MOST_CELLULAR, LEAST_CERTAIN = "Most cellular", "Least certain"


@dataclass(frozen=True, eq=False)
class GalleryTile:
    index: int
    pixels: Pixels


class Gallery:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._awaiting: dict[int, list[Pixels]] = {}
        """A list, since a tile may be scanned again before its first score has come."""
        self._best: dict[str, list[tuple[float, int, Pixels]]] = {}

    def watch(self, tiles: Iterable[tuple[int, Pixels]]) -> Iterator[tuple[int, Pixels]]:
        """Pass the tiles on, and hold each until its score comes."""
        for index, pixels in tiles:
            self._awaiting.setdefault(index, []).append(pixels)
            yield index, pixels

    def add(self, indices: Sequence[int], answers: Answers) -> None:
        pixels = [self._awaiting[index].pop(0) for index in indices]
        self._awaiting = {index: held for index, held in self._awaiting.items() if held}
        for title, rank in _ranks(answers).items():
            new = zip(rank.tolist(), indices, pixels, strict=True)
            latest = {entry[1]: entry for entry in (*self._best.get(title, ()), *new)}
            self._best[title] = heapq.nsmallest(SIZE, latest.values(), key=lambda entry: entry[:2])

    def candidates(self, indices: NDArray[np.int64], answers: Answers) -> list[int]:
        """Those of the tiles that belong in a gallery."""
        return sorted(
            {int(i) for rank in _ranks(answers).values() for i in indices[rank.argsort(kind="stable")[:SIZE]]}
        )

    def take_all(self) -> dict[int, Pixels]:
        held, self._best = self._best, {}
        return {index: pixels for best in held.values() for _, index, pixels in best}

    def tiles(self, scored: NDArray[np.bool_]) -> dict[str, tuple[GalleryTile, ...]]:
        return {
            title: tuple(GalleryTile(index, pixels) for _, index, pixels in best if scored[index])
            for title, best in self._best.items()
        }


def _ranks(answers: Answers) -> dict[str, Floats]:
    """The lowest are shown."""
    ranks = {} if answers.cellularity is None else {MOST_CELLULAR: -answers.cellularity}
    return ranks | {LEAST_CERTAIN: margins(answers.probabilities)}
