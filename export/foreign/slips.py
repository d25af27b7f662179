"""Refuses a model that would run, but is fed or read otherwise than in its training."""

from collections.abc import Sequence

import numpy as np

from dbx_edge.export.foreign.onnx_file import OnnxFile
from dbx_edge.export.foreign.outputs import Reading, are_probabilities
from dbx_edge.export.foreign.sources import Foreign
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import InputError, ModelError

_STD_FOR_BYTES = 0.01
"""Below it, the model gets numbers as large as a byte's."""
_WILD_LOGITS = 200
"""A trained classifier's classes lie some tens apart at most."""


def refuse_slips(model: Foreign, plain: OnnxFile, answers: Sequence[tuple[Reading, Floats]]) -> None:
    """`answers` are the probes', in our terms, so without a last softmax."""
    if any(reading.ending == "probabilities" and are_probabilities(own) for reading, own in answers):
        raise ModelError(
            f"{model.name} applies softmax twice, which flattens its answers. Export it with one, or none."
        )
    gets_bytes = max(model.std) < _STD_FOR_BYTES
    if not gets_bytes and plain.divides_by_255:
        raise InputError(
            f"{model.name} divides its input by 255, so it takes pixels from 0 to 255. "
            "Pass --mean 0 0 0 --std 0.00392157 0.00392157 0.00392157."
        )
    logits = [own for reading, own in answers if reading.output.kind in ("classes", "map")]
    gap = max((float(np.median(np.ptp(own, axis=1))) for own in logits), default=0)
    if gets_bytes and gap > _WILD_LOGITS:
        raise InputError(
            f"With pixels from 0 to 255, the logits of {model.name} lie {gap:,.0f} apart, so it seems to take them "
            "from 0 to 1. Pass the --mean and --std of its training, or 0 0 0 and 1 1 1."
        )
