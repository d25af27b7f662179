"""Scores tiles that belong to no slide."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

import numpy as np

from dbx_edge.runtime.arrays import Floats, Pixels, Tiles
from dbx_edge.runtime.scoring.audit import Auditor, Score
from dbx_edge.runtime.scoring.fusion import Answers
from dbx_edge.runtime.scoring.lineup import Lineup
from dbx_edge.runtime.scoring.sampling import Indices, Values
from dbx_edge.runtime.slides import resize


def predict(lineup: Lineup, tiles: Tiles) -> Floats:
    """A student needs the audit's sample, so with one the tiles are audited as if they were a slide."""
    loose, auditor = _Loose(lineup, tiles), Auditor(lineup, len(tiles)) if lineup.screen else None
    with closing(loose.tiles(range(len(tiles)))) as source:
        loose.rescore(source, (auditor or lineup.fast.scorer).score)
    if auditor:
        auditor.conclude(loose, np.ones(len(tiles), bool))
    return loose.probabilities


class _Loose:
    """An `AuditedSlide` with no bed."""

    def __init__(self, lineup: Lineup, tiles: Tiles) -> None:
        self._tiles, self._tiling = tiles, lineup.manifest.tiling
        self.probabilities = np.empty((len(tiles), len(lineup.manifest.classes)), np.float32)

    def tiles(self, indices: Sequence[int]) -> Generator[tuple[int, Pixels], None, None]:
        return ((index, resize(self._tiles[index], self._tiling)) for index in indices)

    def rescore(self, tiles: Iterable[tuple[int, Pixels]], score: Score) -> None:
        score(tiles, lambda indices, answers: self.revise(np.array(indices), answers))

    def revise(self, indices: Indices, answers: Answers) -> None:
        self.probabilities[indices] = answers.probabilities

    def weights(self) -> tuple[Values, None, bool]:
        return np.full(len(self._tiles), 1 / len(self._tiles)), None, True
