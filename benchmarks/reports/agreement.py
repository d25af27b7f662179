"""How near a faster way's probabilities lie to the exact ones, by the gate's own measures."""

from collections.abc import Sequence

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle import GateFigures, Record, TileClass
from dbx_edge.runtime.kinds import Answers, cellularity
from dbx_edge.runtime.scoring import agreement


class Agreement(Record):
    tiles: int
    clear_tiles: int
    clear_agreement: float | None
    agreement: float | None
    cellularity_shift: float | None


class ScreenAgreement(Agreement):
    """Of a screened pair, or one half of it, against the teacher's FP32."""

    teacher_share: float


class BaselineAgreement(Record):
    """Of the path that was timed, against an imported model's baseline."""

    baseline: str
    data: str
    """`phantom` or `slide`."""
    figures: GateFigures
    lines: Sequence[str]
    """The same for a reader."""


def measure_agreement(classes: Sequence[TileClass], probabilities: Floats, exact: Floats) -> Agreement:
    figures = agreement.compare(
        Answers(probabilities, cellularity(classes, probabilities)),
        Answers(exact, cellularity(classes, exact)),
    )
    return Agreement(**figures.model_dump(include=set(Agreement.model_fields)))
