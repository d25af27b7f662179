"""The kind `map` without names: how much of each place in the tile is tumour, from 0 to 1, [N,1,H,W].

Its mean is the tile's cellularity, and the tile's classes follow from that.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.bundle import GateFigures
from dbx_edge.runtime.kinds.answers import Answers
from dbx_edge.runtime.kinds.contract import Kind

TILE_ERROR = 1.0
"""In points. A faster precision's cellularity may differ from the reference's by this much in the average tile."""
FAR_TILE = 5.0
FAR_TILES = 0.01
"""It may differ by over `FAR_TILE` points in this share of the tiles."""


class AreaMap(Kind):
    def check(self) -> None:
        shape = self.outputs[0].shape
        manifest = self.manifest
        has_cutoffs = len(manifest.cutoffs or ()) == len(manifest.classes) - 1
        self.require(len(self.outputs) == 1 and len(shape) == 3 and shape[0] == 1, "it needs one map, of one channel")
        self.require(has_cutoffs and manifest.has_cellularity, "a map needs a cut-off between each two classes")
        self.require(not manifest.tiling.whole, "a map needs a tile size")

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        percents = tumour_percents(outputs[self.outputs[0].name])
        probabilities = by_cellularity(percents, self.manifest.cutoffs or (), self.manifest.fusion.temperature)
        return replace(answers, probabilities=probabilities, cellularity=percents)

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        assert fast.cellularity is not None and exact.cellularity is not None
        distances = np.abs(fast.cellularity - exact.cellularity)
        return {"tile_error": float(distances.mean()), "far_tiles": float(np.mean(distances > FAR_TILE))}

    def faults(self, figures: GateFigures) -> list[str]:
        faults = []
        if (figures.tile_error or 0) > TILE_ERROR:
            faults.append(
                f"a tile's cellularity differs by {figures.tile_error:.2f} points on average, above {TILE_ERROR:g}"
            )
        if (figures.far_tiles or 0) > FAR_TILES:
            faults.append(f"{figures.far_tiles:.1%} of tiles differ by over {FAR_TILE:g} points, above {FAR_TILES:.0%}")
        return faults


def tumour_percents(maps: Floats) -> Floats:
    return np.asarray(100 * maps[:, 0].mean(axis=(1, 2)), np.float32)


def by_cellularity(percents: Floats, cutoffs: Sequence[float], temperature: float) -> Floats:
    """The chance that each tile's true cellularity lies in each class, given its estimate.

    The error is taken as logistic, with `temperature` as its scale, in the arcsine of the root of the share.
    That narrows it near 0 and 100%, as a share's error does.
    """
    estimates, limits = (np.arcsin(np.sqrt(np.clip(np.divide(v, 100), 0, 1))) for v in (percents, cutoffs))
    below = (1 + np.tanh((limits - estimates[:, None]) / (2 * temperature))) / 2
    return np.asarray(np.diff(below, axis=1, prepend=0, append=1), np.float32)
