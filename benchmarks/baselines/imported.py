"""A baseline for an imported model. Its answers can be compared with ours, whatever their kind."""

import abc
import statistics
from collections.abc import Sequence

from dbx_edge.benchmarks.baselines.plain_loop import PlainLoop, Way, stacked
from dbx_edge.benchmarks.contenders.model import timing_tiles
from dbx_edge.benchmarks.timing.rounds import repeat, seconds_of
from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.kinds import Answers, Kinds

BATCHES = (1, 8, 32)
_TRIAL_SHARE = 0.3
"""Of a round."""


class ImportedLoop(PlainLoop):
    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._kinds = Kinds(bundle.manifest)

    @abc.abstractmethod
    def _outputs(self, way: Way, tiles: Tiles) -> Outputs:
        """What `_run` gives, in the bundle's terms."""

    def _answer(self, way: Way, tiles: Tiles) -> Answers:
        """By our own code for labels and peaks, so that the baseline loses no time there."""
        return self._kinds.read(self._outputs(way, tiles))

    def answers(self, way: Way, tiles: Tiles) -> Answers:
        return Digest.of(self._kinds, (self._outputs(way, part) for part in stacked(tiles, way.batch))).answers

    def answers_on_slide(self, way: Way, rows: Sequence[int]) -> Answers:
        """For some of the open slide's tiles, as the baseline itself reads them."""
        regions = self._regions
        assert regions is not None
        batches = stacked((regions.read(row) for row in rows), way.batch)
        return Digest.of(self._kinds, (self._outputs(way, part) for part in batches)).answers

    def _fastest(self, ways: Sequence[Way]) -> Way:
        """A short trial of each, so that no unlucky setting flatters dbx-edge."""
        return min(ways, key=self._trial_seconds) if len(ways) > 1 else ways[0]

    def _trial_seconds(self, way: Way) -> float:
        tiles = timing_tiles(way.batch, self._bundle.manifest.tiling)
        # TorchScript optimises on its second run.
        for _ in range(2):
            self._run(way, tiles)
        return statistics.median(repeat(lambda: seconds_of(lambda: self._run(way, tiles)), _TRIAL_SHARE)) / way.batch
