"""Keeps the pixels of a slide's most cellular, least certain and left-out tiles, while the rest stream past."""

import heapq
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.scoring.fusion import Answers, margins
from dbx_edge.runtime.slides import Tile, TileState

SIZE = 8
MOST_CELLULAR, LEAST_CERTAIN, LEFT_OUT = "Most cellular", "Least certain", "Left out"
DOUBTFUL = "Most doubtful"

_LEAST_SHOWN = 1.0
_CANDIDATES = 4 * SIZE
"""Where a judge has the last word, so many tiles are kept by their own scores. Their neighbours then decide."""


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
        size = SIZE if answers.glands is None else _CANDIDATES
        for title, rank in _ranks(answers).items():
            new = zip(rank.tolist(), indices, pixels, strict=True)
            latest = {entry[1]: entry for entry in (*self._best.get(title, ()), *new)}
            # No two have one index, so the pixels are never compared.
            self._best[title] = sorted(latest.values())[:size]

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

    def judged_tiles(
        self, scored: NDArray[np.int64], cellularity: Floats, suspicion: Floats
    ) -> dict[str, tuple[GalleryTile, ...]]:
        """The best of the candidates by their final values, which have a row for each of the `scored` tiles."""
        held = {index: pixels for best in self._best.values() for _, index, pixels in best}
        rows = np.flatnonzero(np.isin(scored, list(held)))
        galleries = {}
        for title, values in ((MOST_CELLULAR, cellularity), (DOUBTFUL, suspicion)):
            best = rows[np.argsort(-values[rows], kind="stable")[:SIZE]]
            shown = scored[best[values[best] >= _LEAST_SHOWN]].tolist()
            galleries[title] = tuple(GalleryTile(index, held[index]) for index in shown)
        return galleries


class LeftOutGallery:
    """Of each state, the tiles with the most tissue. Any thread may add them."""

    def __init__(self) -> None:
        self._held: dict[TileState, list[Tile]] = {TileState.BLURRED: [], TileState.OTHER_STAIN: [], TileState.INK: []}
        self._lock = threading.Lock()

    def add(self, tile: Tile) -> None:
        if tile.state in self._held and tile.pixels.size:
            with self._lock:
                others = [held for held in self._held[tile.state] if held.index != tile.index]
                self._held[tile.state] = heapq.nsmallest(SIZE, [*others, tile], lambda t: (-t.tissue_share, t.index))

    def tiles(self, states: NDArray[np.uint8]) -> dict[str, tuple[GalleryTile, ...]]:
        """The states take turns. A tile that has been scanned again may have another by now."""
        still = ([tile for tile in held if states[tile.index] == state] for state, held in self._held.items())
        shown = [GalleryTile(tile.index, tile.pixels) for turn in zip_longest(*still) for tile in turn if tile]
        return {LEFT_OUT: tuple(shown[:SIZE])} if shown else {}


def _ranks(answers: Answers) -> dict[str, Floats]:
    """The lowest are shown."""
    if answers.glands is not None:
        judged = answers.glands.alone()
        uncertainty = np.sqrt(judged.malignancy * (1 - judged.malignancy))
        return {MOST_CELLULAR: -judged.cellularity, DOUBTFUL: -judged.epithelium * uncertainty}
    ranks = {} if answers.cellularity is None else {MOST_CELLULAR: -answers.cellularity}
    return ranks | {LEAST_CERTAIN: margins(answers.probabilities)}
