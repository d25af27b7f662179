"""The kind `value`: one number for each tile, in any unit, [N] or [N,1]. It is saved under the output's name.

It has galleries but no mark, since a mark would hide the tile's cellularity or class.
"""

import math

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.bundle import GateFigures
from dbx_edge.runtime.kinds.answers import Answers
from dbx_edge.runtime.kinds.contract import Kind, Ranks, Shading

CENTRED_ERROR = 0.15
"""A faster precision's error may be this share of the spread between the tiles. That keeps a correlation of 0.99."""

_TAKEN_PREFIXES = ("prob_", "share_", "corrected_", "malignancy")
_TAKEN_NAMES = (
    *("minx", "miny", "width", "height"),
    *("cellularity", "model_cellularity", "doubtful", "epithelium", "cells"),
    *("roi_share", "in_situ_share", "tissue_share", "scored_by", "by_student", "demonstration"),
)
"""The columns and measures of the writers and the other kinds. A value of such a name would replace them."""


class Value(Kind):
    def check(self) -> None:
        for output in self.outputs:
            is_taken = output.name in _TAKEN_NAMES or output.name.startswith(_TAKEN_PREFIXES)
            self.require(output.shape in ((), (1,)), "a value is one number a tile")
            self.require(not is_taken, f"the results keep the name {output.name} for a column of their own")

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        return answers.with_measures({name: outputs[name].reshape(-1) for name in self._names})

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        return {_figure_name(name): _centred_error(fast.measures[name], exact.measures[name]) for name in self._names}

    def faults(self, figures: GateFigures) -> list[str]:
        faults = []
        for name in self._names:
            error = figures.get(_figure_name(name))
            if error is None:
                faults.append(f"{name} is not finite, or differs from a reference of 0")
            elif error > CENTRED_ERROR:
                faults.append(f"{name} differs by {error:.1%} of its spread, above {CENTRED_ERROR:.0%}")
        return faults

    def described(self, figures: GateFigures) -> dict[str, str]:
        errors = {name: figures.get(_figure_name(name)) for name in self._names}
        return {f"Error of {name}": f"{error:.1%} of its spread" for name, error in errors.items() if error is not None}

    def columns(self, answers: Answers) -> dict[str, list[str]]:
        # Significant digits, since the unit is not known.
        return {name: [f"{value:.7g}" for value in answers.measures[name].tolist()] for name in self._names}

    def shading(self, answers: Answers) -> Shading | None:
        return Shading(self._names[0], answers.measures[self._names[0]])

    def ranks(self, answers: Answers, usual: Ranks) -> Ranks:
        ranks = dict(usual)
        for name in self._names:
            ranks[f"Highest {name}"] = -answers.measures[name]
            ranks[f"Lowest {name}"] = answers.measures[name]
        return ranks

    def caption(self, gallery: str, answers: Answers, row: int) -> list[str]:
        shown = [name for name in self._names if gallery in (f"Highest {name}", f"Lowest {name}")]
        return [f"{name} {answers.measures[name][row]:.3g}" for name in shown]

    @property
    def _names(self) -> list[str]:
        return [output.name for output in self.outputs]


def _figure_name(output_name: str) -> str:
    """With a prefix, so that a value called `tile` cannot replace the gate's own `tile_error`."""
    return f"value_error_{output_name}"


def _centred_error(fast: Floats, exact: Floats) -> float:
    """The root mean square of the error over the reference's standard deviation. No unit or offset changes it."""
    reference = exact.astype(np.float64)
    error = float(np.linalg.norm(fast - reference))
    if error == 0:
        return 0.0
    spread = float(np.linalg.norm(reference - reference.mean()))
    # An image that is taken whole is one tile, which has no spread. Its own size stands in.
    scale = spread or float(np.linalg.norm(reference))
    return error / scale if scale else math.inf
