"""Who has answered each tile of a slide, and what."""

from collections.abc import Iterable, Sequence

import numpy as np

from dbx_edge.runtime.arrays import Floats, Mask, Pixels
from dbx_edge.runtime.bundle import GateFigures
from dbx_edge.runtime.kinds import Answers, AnswerSheet
from dbx_edge.runtime.scoring.agreement import answer_faults, compare, probability_faults
from dbx_edge.runtime.scoring.audit.details import Details
from dbx_edge.runtime.scoring.audit.sampling import first_size, tile_keys
from dbx_edge.runtime.scoring.loaded_models import LoadedModels
from dbx_edge.runtime.scoring.scorer import Deliver

_WORST_ERROR_OF_A_PRECISION = 40.0
"""In points. It is the same model, and has been through the gate. A student's may be as large as the scale."""


class Ledger:
    """Each array has a value for each tile of the grid."""

    def __init__(self, models: LoadedModels, tiles: int, embeds: bool) -> None:
        self.models = models
        self.embeds = embeds
        self.keys = tile_keys(tiles)
        self.is_estimated = np.zeros(tiles, bool)
        """Whether the slide got the tile's answer from the faster precision or the student."""
        self.is_known = np.zeros(tiles, bool)
        """Whether the reference has scored it too, or instead."""
        self.estimates = AnswerSheet(models.kinds.example, tiles)
        self.exact = AnswerSheet(models.kinds.example, tiles)
        self._has_details = any(output.classes for output in models.manifest.outputs)
        self._estimated_details = Details(self.keys)
        self._exact_details = Details(self.keys)
        self.student_features: dict[int, Floats] = {}
        self.faults: list[str] = []
        """Why the reference must take over."""
        self.seconds = 0.0

    @property
    def worst_error(self) -> float:
        """In points: what a tile of a kind that the sample has missed may be off by."""
        if self.models.student is None:
            return _WORST_ERROR_OF_A_PRECISION
        percents = [100 if own.cellularity is None else own.cellularity for own in self.models.manifest.classes]
        return max(*percents, _WORST_ERROR_OF_A_PRECISION)

    @property
    def is_checked(self) -> Mask:
        """The tiles that have both an estimate and the reference's answer."""
        return np.asarray(self.is_estimated & self.is_known)

    def first_sample_size(self, tiles: int) -> int:
        return first_size(tiles, self.worst_error)

    def add_estimates(self, indices: Sequence[int], answers: Answers) -> None:
        self.estimates.put(indices, answers)
        if self._has_details:
            self._estimated_details.put(indices, answers)
        self.is_estimated[list(indices)] = True
        self.is_known[list(indices)] = False

    def check(self, tiles: Iterable[tuple[int, Pixels]]) -> None:
        """Have the reference score these tiles, for comparison only."""
        self.models.reference.scorer.score(tiles, self._add_exact)

    def score_exactly(self, tiles: Iterable[tuple[int, Pixels]], deliver: Deliver) -> None:
        """Have the reference score these tiles for the slide."""

        def add_and_deliver(indices: Sequence[int], answers: Answers) -> None:
            self._add_exact(indices, answers)
            self.estimates.put(indices, answers)
            self.is_estimated[list(indices)] = False
            deliver(indices, answers)

        self.models.reference.scorer.score(tiles, add_and_deliver, self.embeds)

    def figures(self, tiles: Mask) -> GateFigures:
        kinds = self.models.kinds
        figures = compare(self.estimates.all.rows(tiles), self.exact.all.rows(tiles), kinds)
        detailed = self._exact_details.shared_with(self._estimated_details, tiles & self.is_estimated)
        if not detailed:
            return figures
        fast = self._estimated_details.of(detailed, self.estimates.all.rows(np.array(detailed)))
        exact = self._exact_details.of(detailed, self.exact.all.rows(np.array(detailed)))
        return GateFigures.model_validate(kinds.differences(fast, exact) | figures.model_dump())

    def broken_limits(self) -> list[str]:
        """Those of the gate, on the sample so far. A student is held to the intervals instead."""
        if self.models.student or not self.is_checked.any():
            return []
        figures = self.figures(self.is_checked)
        return answer_faults(self.models.kinds, figures) + probability_faults(figures)

    def _add_exact(self, indices: Sequence[int], answers: Answers) -> None:
        self.exact.put(indices, answers)
        if self._has_details:
            self._exact_details.put(indices, answers)
        self.is_known[list(indices)] = True
