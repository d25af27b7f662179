"""The kind `map` with named channels: a score for each class at each place, [N,C,H,W]. The highest gives the label.

The first such map also gives the tile's classes, as their shares, unless an output of the kind `classes` does.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices, Labels, Outputs
from dbx_edge.runtime.bundle import GateFigures, Output
from dbx_edge.runtime.kinds.answers import Answers
from dbx_edge.runtime.kinds.classes import cellularity
from dbx_edge.runtime.kinds.contract import MOST_MIXED, Kind, column_names
from dbx_edge.runtime.slides import TileGrid

UNSCORED = 255
"""The label of every place that the model did not see."""

DICE = 0.97
"""Each class of a faster precision's map must overlap the reference's by this much."""
SPARE_AREA = 0.05
"""In tiles. So much more may differ, since the Dice of a class that hardly occurs is mostly chance."""


class LabelMap(Kind):
    def check(self) -> None:
        for output in self.outputs:
            channels, *sides = output.shape
            self.require(len(sides) == 2 and sides[0] == sides[1] > 2 * output.rim_px, "a map must be square")
            self.require(channels == len(set(output.classes)), "a map needs a name of its own for each channel")
            self.require(2 <= channels <= UNSCORED, f"a map needs from 2 to {UNSCORED} classes")
        self.require(not self.manifest.tiling.whole, "a map needs a tile size")
        if self.gives_shares:
            names = tuple(tile_class.name for tile_class in self.manifest.classes)
            self.require(self.outputs[0].classes == names, "the first map's classes must be the model's")

    @property
    def gives_shares(self) -> bool:
        return not self.manifest.outputs_of("classes")

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        labels = {output.name: _highest(output.without_rim(outputs[output.name])) for output in self.outputs}
        shares = {output: _shares(labels[output.name], output) for output in self.outputs}
        return self._with_shares(replace(answers, labels=labels), shares)

    def on_grid(self, answers: Answers, indices: Indices, grid: TileGrid) -> Answers:
        """A tile at the slide's edge has the shares of its part on the slide."""
        coverage = grid.boxes(indices)[:, 2:] / grid.tile_px
        at_edge = np.flatnonzero((coverage < 1).any(axis=1))
        if not answers.labels or not len(at_edge):
            return answers
        shares = {}
        for output in self.outputs:
            shares[output] = np.column_stack([answers.measures[name] for name in self.share_names[output.name]])
            for row in at_edge.tolist():
                across, down = np.ceil(coverage[row] * output.kept_px).astype(int)
                shares[output][row] = _shares(answers.labels[output.name][row : row + 1, :down, :across], output)
        return self._with_shares(answers, shares)

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        figures = {}
        for output in self.outputs if fast.labels else ():
            count = len(output.classes)
            pairs = np.zeros(count * count, np.int64)
            for ours, theirs in zip(fast.labels[output.name], exact.labels[output.name], strict=True):
                pairs += np.bincount((ours.astype(np.uint16) * count + theirs).ravel(), minlength=len(pairs))
            table = pairs.reshape(count, count) / exact.labels[output.name][0].size
            areas = (table.sum(axis=0) + table.sum(axis=1)) / 2
            for name, shared, area in zip(output.classes, table.diagonal().tolist(), areas.tolist(), strict=True):
                figures[_figure("dice", output, name)] = shared / area if area else 1.0
                figures[_figure("area", output, name)] = area
        return figures

    def faults(self, figures: GateFigures) -> list[str]:
        return [
            f"the Dice of {name} in the map {output.name} is {dice:.3f}, below {DICE}"
            for output, name, dice, area in self._overlaps(figures)
            if (DICE - dice) * area > SPARE_AREA
        ]

    def described(self, figures: GateFigures) -> dict[str, str]:
        overlaps = self._overlaps(figures)
        return {f"Dice of {name} in {output.name}": f"{dice:.3f}" for output, name, dice, area in overlaps if area}

    def columns(self, answers: Answers) -> dict[str, list[str]]:
        names = (name for own in self.share_names.values() for name in own)
        return {name: [f"{share:.6f}" for share in answers.measures[name].tolist()] for name in names}

    def caption(self, gallery: str, answers: Answers, row: int) -> list[str]:
        if gallery != MOST_MIXED:
            return []
        shares = answers.probabilities[row]
        return [f"{shares[at]:.0%} {self.outputs[0].classes[at]}" for at in np.argsort(-shares)[:2]]

    @cached_property
    def share_names(self) -> dict[str, list[str]]:
        return column_names("share", self.outputs)

    def _with_shares(self, answers: Answers, shares: dict[Output, Floats]) -> Answers:
        for output, own in shares.items():
            answers = answers.with_measures(dict(zip(self.share_names[output.name], own.T, strict=True)))
        if not self.gives_shares:
            return answers
        first = shares[self.outputs[0]]
        return replace(answers, probabilities=first, cellularity=cellularity(self.manifest.classes, first))

    def _overlaps(self, figures: GateFigures) -> Iterator[tuple[Output, str, float, float]]:
        """Each class's Dice, and its area in tiles."""
        for output in self.outputs:
            for name in output.classes:
                dice = figures.get(_figure("dice", output, name))
                if dice is not None:
                    yield output, name, dice, figures.get(_figure("area", output, name)) or 0


def _figure(what: str, output: Output, class_name: str) -> str:
    return f"{what}_{output.name}_{class_name}"


def _highest(scores: Floats) -> Labels:
    """As `argmax(axis=1)`, without the copy that numpy makes for an axis that is not the last."""
    best = scores[:, 0]
    labels = np.zeros(best.shape, np.uint8)
    for channel in range(1, scores.shape[1]):
        np.maximum(labels, (scores[:, channel] > best) * np.uint8(channel), out=labels)
        if channel + 1 < scores.shape[1]:
            best = np.maximum(best, scores[:, channel])
    return labels


def _shares(labels: Labels, output: Output) -> Floats:
    counts = [[np.count_nonzero(tile == label) for label in range(len(output.classes))] for tile in labels]
    return np.asarray(np.divide(counts, labels[0].size), np.float32)
