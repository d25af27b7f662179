"""Whether a slide's stated pixel size is half or twice the true one.

The model is surest of nuclei that have their true size. So it is shown a few tiles again, enlarged and shrunk.
Each tile is compared with itself, which makes the kind of tissue and the stain matter little.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.scoring.scorer import Scorer
from dbx_edge.runtime.slides import averaged

_ROUND = 4
"""Tiles that are tried together. Shrunk, they fill one."""
_FEWEST_TILES = 2 * _ROUND
_MOST_TILES = 6 * _ROUND
_FEWEST_CELLS_IN_A_TILE = 15
_FEWEST_FINDS = 100
_SURE = 0.7
"""The mean score at the other size. Below it, the finds are as poor at one size as at the other."""

_GAIN_ENLARGED = 0.01
_GAIN_SHRUNK = 0.055
"""In the finds' mean score. Shrinking needs more, since it also sharpens a soft scan, and enlarging blurs."""
_CHANCE = 0.05
"""How far one round's gain may stray. If it falls further short, as on most sound slides, no more tiles are tried."""

_SCATTER = 2654435761
"""Knuth's multiplicative hash spreads the sample over the slide, in whatever order its tiles come."""


class _Sampled(NamedTuple):
    pixels: Pixels
    scores: Floats


class ScaleCheck:
    """For one slide, and one thread at a time."""

    def __init__(self) -> None:
        self._sample: dict[int, _Sampled] = {}

    def add(self, indices: Sequence[int], tiles: Sequence[Pixels], answers: Answers) -> None:
        """Of a tile that is added twice, the later pixels hold."""
        if answers.cells is None:
            return
        for index, pixels, cells in zip(indices, tiles, answers.cells, strict=True):
            key = int(index) * _SCATTER % 2**32
            self._sample.pop(key, None)
            if len(cells) >= _FEWEST_CELLS_IN_A_TILE:
                self._sample[key] = _Sampled(pixels, cells["score"])
        self._sample = dict(heapq.nsmallest(_MOST_TILES, self._sample.items()))

    def mpp_factor(self, scorer: Scorer) -> float:
        """The likely pixel size over the stated one: 0.5, 1 or 2. It is 1 if there are too few cells to tell."""
        if len(self._sample) < _FEWEST_TILES:
            return 1
        if self._is_surer(scorer, _enlarged, _GAIN_ENLARGED):
            return 2
        return 0.5 if self._is_surer(scorer, _shrunk, _GAIN_SHRUNK) else 1

    def _is_surer(self, scorer: Scorer, rescaled: Callable[[list[Pixels]], list[Pixels]], least_gain: float) -> bool:
        sample = list(self._sample.values())
        before: list[float] = []
        after: list[float] = []
        gain = 0.0
        for end in range(_ROUND, len(sample) + 1, _ROUND):
            tiles = sample[end - _ROUND : end]
            before += np.concatenate([tile.scores for tile in tiles]).tolist()
            for _, answers in scorer.batches(enumerate(rescaled([tile.pixels for tile in tiles]))):
                after += (score for cells in answers.cells or () for score in cells["score"].tolist())
            gain = float(np.mean(after) - np.mean(before)) if after else 0
            if gain < least_gain - _CHANCE * math.sqrt(_ROUND / end):
                return False
        return gain >= least_gain and len(after) >= _FEWEST_FINDS and float(np.mean(after)) >= _SURE


def _enlarged(tiles: list[Pixels]) -> list[Pixels]:
    """The middle of each, at twice the size."""
    side = len(tiles[0])
    middle = (side / 4, side / 4, 3 * side / 4, 3 * side / 4)
    return [np.asarray(Image.fromarray(own).resize((side, side), Image.Resampling.BICUBIC, middle)) for own in tiles]


def _shrunk(tiles: list[Pixels]) -> list[Pixels]:
    """Four as one."""
    return [averaged(np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]), len(tiles[0]))]
