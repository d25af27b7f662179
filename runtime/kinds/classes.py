"""The kind `classes`: a logit for each class, [N,C]. Several such outputs are fused into one answer.

One that names its own classes is a further question about the tile, and gets columns of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs, softmax
from dbx_edge.runtime.bundle import GateFigures, TileClass
from dbx_edge.runtime.kinds.answers import Answers
from dbx_edge.runtime.kinds.contract import Kind, column_names

CLEAR_MARGIN = 0.1
"""A tile is clear if its top two probabilities differ by this much."""
PROBABILITY_DIFFERENCE = 0.02
"""A faster precision's probabilities may differ from the reference's by this much on average."""


class Classes(Kind):
    def check(self) -> None:
        for output in self.outputs:
            names = output.classes or self.manifest.classes
            self.require(output.shape == (len(names),), "it needs one logit for each class")

    @property
    def allows_student(self) -> bool:
        return not self._further

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        fusion = self.manifest.fusion
        members = [outputs[output.name] for output in self.outputs if not output.classes]
        if fusion.rule == "mean_probabilities":
            logits = np.log(np.mean([softmax(member) for member in members], axis=0) + np.finfo(np.float32).tiny)
        else:
            logits = np.sum(members, axis=0)
        probabilities = softmax(logits / fusion.temperature)
        percents = cellularity(self.manifest.classes, probabilities)
        for name, columns in self._further.items():
            answers = answers.with_measures(dict(zip(columns, softmax(outputs[name]).T, strict=True)))
        return replace(answers, probabilities=probabilities, cellularity=percents)

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        return {
            f"probability_difference_{name}": float(np.mean([abs(fast.measures[c] - exact.measures[c]) for c in own]))
            for name, own in self._further.items()
        }

    def faults(self, figures: GateFigures) -> list[str]:
        differences = {name: figures.get(f"probability_difference_{name}") or 0 for name in self._further}
        return [
            f"the probabilities of {name} differ by {difference:.3f}, above {PROBABILITY_DIFFERENCE}"
            for name, difference in differences.items()
            if difference > PROBABILITY_DIFFERENCE
        ]

    def columns(self, answers: Answers) -> dict[str, list[str]]:
        names = (name for own in self._further.values() for name in own)
        return {name: [f"{value:.7f}" for value in answers.measures[name].tolist()] for name in names}

    def student_features(self, outputs: Outputs, answers: Answers) -> list[Floats]:
        return [np.log(answers.probabilities + 1e-3)]

    @cached_property
    def _further(self) -> dict[str, list[str]]:
        """The columns of each output that names its own classes."""
        named = (output for output in self.outputs if output.classes)
        return column_names("prob", named, [tile_class.name for tile_class in self.manifest.classes])


def margins(probabilities: Floats) -> Floats:
    """The gap between each tile's top two probabilities."""
    if probabilities.shape[1] == 1:
        return probabilities[:, 0]
    ranked = np.sort(probabilities, axis=1)
    return np.asarray(ranked[:, -1] - ranked[:, -2])


def cellularity(classes: Sequence[TileClass], probabilities: Floats) -> Floats | None:
    """The mean of the classes' percentages by each tile's probabilities, or None if the classes have none."""
    values = [tile_class.cellularity for tile_class in classes]
    return None if None in values else probabilities @ np.array(values, np.float32)
