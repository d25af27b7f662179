"""Keeps the pixels of a slide's most cellular, least certain and left-out tiles, while the rest stream past."""

import heapq
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Indices, Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.kinds import Answers, Kinds
from dbx_edge.runtime.slides import Tile, TileState, kept_part

SIZE = 8
LEFT_OUT = "Left out"

_CANDIDATES = 4 * SIZE
"""Where neighbours have the last word, so many tiles are kept by their own answers."""


@dataclass(frozen=True, eq=False)
class GalleryTile:
    index: int
    pixels: Pixels


class Gallery:
    """For one thread at a time."""

    def __init__(self, kinds: Kinds, tiling: Tiling) -> None:
        self._kinds = kinds
        self._tiling = tiling
        self._awaiting: dict[int, list[Pixels]] = {}
        """A list, since a tile may be scanned again before its first score has come."""
        self._best: dict[str, list[tuple[float, int, Pixels]]] = {}

    def watch(self, tiles: Iterable[tuple[int, Pixels]]) -> Iterator[tuple[int, Pixels]]:
        """Pass the tiles on, and hold each until its score comes."""
        for index, pixels in tiles:
            self._awaiting.setdefault(index, []).append(pixels)
            yield index, pixels

    def add(self, indices: Sequence[int], answers: Answers) -> list[Pixels]:
        """Returns the pixels that these answers are of."""
        pixels = [self._awaiting[index].pop(0) for index in indices]
        self._awaiting = {index: held for index, held in self._awaiting.items() if held}
        size = _CANDIDATES if self._kinds.needs_neighbours else SIZE
        for title, rank in self._kinds.ranks(answers).items():
            new = zip(rank.tolist(), indices, pixels, strict=True)
            latest = {entry[1]: entry for entry in (*self._best.get(title, ()), *new)}
            # No two have one index, so the pixels are never compared.
            self._best[title] = sorted(latest.values())[:size]
        return pixels

    def candidates(self, indices: Indices, answers: Answers) -> list[int]:
        """Those of the tiles that belong in a gallery."""
        return sorted({index for best in self._chosen(indices, answers).values() for index in best})

    def take_all(self) -> dict[int, Pixels]:
        held = self._held()
        self._best = {}
        return held

    def tiles(self, scored: Indices, answers: Answers) -> dict[str, tuple[GalleryTile, ...]]:
        """The best of those that were kept, by the final answers of the `scored` tiles. They have no margins."""
        held = {index: kept_part(pixels, self._tiling) for index, pixels in self._held().items()}
        is_held = np.isin(scored, list(held))
        chosen = self._chosen(scored[is_held], answers.rows(is_held))
        return {title: tuple(GalleryTile(index, held[index]) for index in best) for title, best in chosen.items()}

    def _held(self) -> dict[int, Pixels]:
        return {index: pixels for best in self._best.values() for _, index, pixels in best}

    def _chosen(self, indices: Indices, answers: Answers) -> dict[str, list[int]]:
        chosen = {}
        for title, rank in self._kinds.ranks(answers).items():
            best = rank.argsort(kind="stable")[:SIZE]
            chosen[title] = indices[best[np.isfinite(rank[best])]].tolist()
        return chosen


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
