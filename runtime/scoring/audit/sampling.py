"""The audit's statistics: a random sample of tiles, the interval that it gives, and how far it must grow.

It is survey sampling's difference estimator, in strata. Each tile has a random key. A stratum's sample is its tiles
in the order of their keys, up to the first that the reference has not scored. So it is the same for a file and a scan,
and a tile that was chosen for any other reason is never part of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Indices

Values = NDArray[np.float64]

HALF_WIDTH = 1.0
"""In points of percent. The sample grows until each interval is within this."""

DECIDING_TILES = 400
"""A sample that seems to break the gate's limits grows to this before it is believed."""

_AIM = 0.93
_FEWEST = 16
_UNSEEN = 3
"""A kind of tile that a sample of n lacks is, with 95% confidence, under 3 in n of the rest."""


def tile_keys(count: int) -> Values:
    return np.random.default_rng(count).random(count)


def first_size(tiles: int, worst: float) -> int:
    """The sample that ±1 point takes even if it shows no error at all."""
    needed = _UNSEEN * worst / (_AIM * HALF_WIDTH)
    return min(tiles, max(_FEWEST, math.ceil(tiles * needed / (tiles + needed))))


@dataclass(frozen=True, eq=False)
class Stratum:
    sample: Indices
    unknown: Indices
    """Those that the reference has not scored, in the order of their keys."""

    @classmethod
    def of(cls, members: Indices, keys: Values, known: NDArray[np.bool_]) -> "Stratum":
        members = members[np.argsort(keys[members])]
        return cls(members[np.logical_and.accumulate(known[members])], members[~known[members]])


@dataclass(frozen=True, eq=False)
class SampledErrors:
    """What the sample says of one figure's error in the other tiles. Arrays have a value for each tile of the grid."""

    strata: Sequence[Stratum]
    errors: Values
    """The reference's percentage less the estimate, where it is known. No estimate was fitted to its own tile."""
    remaining: Values
    """The same less the result's percentage, which is 0 where the result has the reference's own answer."""
    worst: float
    """The error that is allowed for, in tiles of a kind that the sample has missed."""

    def interval(self, figure: float, weights: Values) -> tuple[float, float]:
        """95%, for what the reference would give in place of `figure`, which is the tiles' sum by these weights."""
        centre = figure + float(weights @ self.remaining)
        parts = [Stratum(s.sample[weights[s.sample] > 0], s.unknown[weights[s.unknown] > 0]) for s in self.strata]
        for stratum in (stratum for stratum in parts if len(stratum.sample)):
            centre += len(stratum.unknown) * float(np.mean(weights[stratum.sample] * self.errors[stratum.sample]))
        half = math.sqrt(
            sum(self._spread_of_part(*pair, weights).squared(0) for pair in zip(parts, self.strata, strict=True))
        )
        # It holds the figure too, which readers expect of it.
        low = min(figure, centre - half)
        high = max(figure, centre + half)
        return max(0.0, math.floor(100 * low) / 100), min(100.0, math.ceil(100 * high) / 100)

    def wanted(self, weightings: Sequence[Values]) -> Indices:
        """The tiles to add, if the errors go on as they have, for each weighting's interval to be narrow enough."""
        added = [0] * len(self.strata)
        for weights in weightings:
            spreads = [self._spread(stratum, weights) for stratum in self.strata]
            limit = HALF_WIDTH * (_AIM + 1) / 2
            while sum(spread.squared(more) for spread, more in zip(spreads, added, strict=True)) > limit**2:
                steps = [max(4, (spread.size + more) // 50) for spread, more in zip(spreads, added, strict=True)]
                gains = [
                    (s.squared(n) - s.squared(n + step)) / step
                    for s, n, step in zip(spreads, added, steps, strict=True)
                ]
                best = int(np.argmax(gains))
                added[best] += steps[best]
                limit = HALF_WIDTH * _AIM
        # A small sample's spread is itself unsure, so it is looked at again before it has much more than doubled.
        parts = (
            s.unknown[: min(more, max(4 * _FEWEST, len(s.sample)))] for s, more in zip(self.strata, added, strict=True)
        )
        return np.concatenate([np.empty(0, np.int64), *parts])

    def _spread_of_part(self, part: Stratum, whole: Stratum, weights: Values) -> "_Spread":
        """An outline that is drawn later takes a part of a stratum, whose sample is the whole's that lies in it.

        Tiles of a kind that the sample has missed are taken to be no commoner there. If too few of the sample lie in
        it, each of its tiles is allowed the largest error that was seen.
        """
        spread = self._spread(part, weights)
        size = len(whole.sample)
        if size < _FEWEST:
            return spread
        largest = float(np.abs(self.errors[whole.sample]).max()) / self.worst + _UNSEEN / size
        return replace(spread, most=spread.most * (spread.size / size if spread.size >= _FEWEST else min(1, largest)))

    def _spread(self, stratum: Stratum, weights: Values) -> "_Spread":
        terms = weights[stratum.sample] * self.errors[stratum.sample]
        variance = float(terms.var(ddof=1)) if len(terms) > 1 else 0
        return _Spread(len(terms), len(stratum.unknown), variance, self.worst * float(weights[stratum.unknown].sum()))


@dataclass(frozen=True)
class _Spread:
    size: int
    unknown: int
    variance: float
    most: float
    """How far the figure would move if every unknown tile had the worst error."""

    def squared(self, added: int) -> float:
        """A stratum's part of the interval's half width, squared, once so many more tiles are known."""
        size = self.size + added
        unknown = self.unknown - added
        if unknown <= 0:
            return 0
        if size < _FEWEST:
            return (self.most * unknown / self.unknown) ** 2
        # Student's t, and a little more since the sample stops when its spread happens to look small.
        seen = (2.05 + 2.5 / size) ** 2 * self.variance * unknown * (1 + unknown / size)
        # Errors that are rare and large would otherwise pass for none.
        return seen + (self.most * unknown / self.unknown * _UNSEEN / size) ** 2
