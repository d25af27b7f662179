"""Feeds the file that a bundle was imported from, and reads its outputs, as the bundle's manifest says."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from dbx_edge.export.foreign.maps import Layout
from dbx_edge.export.foreign.outputs import Ending, Reading
from dbx_edge.runtime.arrays import Floats, Outputs, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.execution import CENTRED_ERROR_LIMIT, centred_errors

_FLOAT_TOLERANCE = 0.02
_TINY = np.float32(1e-30)


class Original:
    def __init__(self, bundle: Bundle, file: Path) -> None:
        origin = bundle.manifest.origin
        assert origin is not None
        self._bundle = bundle
        self._file = file
        self.offsets = 255 * np.array(origin.mean, np.float32)
        self.gains = 1 / (255 * np.array(origin.std, np.float32))
        self._readings = [
            Reading(own.position, output, cast(Ending, own.ending), cast(Layout | None, own.layout))
            for output, own in zip(bundle.manifest.outputs, origin.outputs, strict=True)
        ]

    def normalised(self, tiles: Tiles, channels_last: bool) -> Floats:
        # With the channels last, numpy's inner loop is three values long, and several times slower.
        images = np.ascontiguousarray(tiles.transpose(0, 3, 1, 2), np.float32)
        images -= self.offsets[:, None, None]
        images *= self.gains[:, None, None]
        return np.ascontiguousarray(images.transpose(0, 2, 3, 1)) if channels_last else images

    def in_our_terms(self, outputs: Sequence[Floats]) -> Outputs:
        return {own.output.name: _as_read(own, outputs[own.position]) for own in self._readings}

    def check(self, run: Callable[[Tiles], Sequence[Floats]]) -> None:
        """Refuse a file that does not give the bundle's probes their answers."""
        manifest = self._bundle.manifest
        tiles, expected = self._bundle.probes()
        refusal = f"{self._file} is not the model that {self._bundle.folder} was made from"
        remedy = "Name that file with --original, or leave the option out."
        try:
            outputs = run(tiles)
            actual = {}
            for reading in self._readings:
                name = reading.output.name
                actual[name] = reading.expected(outputs[reading.position], expected[name])
        except Exception as error:  # A stranger's model may raise anything.
            cause = str(error).strip().rpartition("\n")[2][:200]
            raise ModelError(f"{refusal}: it cannot be run as that one was ({cause}). {remedy}") from error
        if any(actual[name].shape != values.shape for name, values in expected.items()):
            raise ModelError(f"{refusal}: its outputs have other shapes. {remedy}")
        tolerance = CENTRED_ERROR_LIMIT["int8"] if manifest.has_own_int8 else _FLOAT_TOLERANCE
        if not max(centred_errors(manifest, actual, expected).values()) <= tolerance:
            raise ModelError(f"{refusal}: it gives other answers. {remedy}")


def _as_read(reading: Reading, values: Floats) -> Floats:
    """With nothing of ours to stand in for lost digits, which would hide a disagreement."""
    if reading.ending == "one probability":
        values = np.log(np.maximum(values, _TINY)) - np.log(np.maximum(1 - values, _TINY))
        reading = replace(reading, ending="one logit")
    elif reading.ending == "probabilities":
        values = np.log(np.maximum(values, _TINY))
        reading = replace(reading, ending="as it is")
    return reading.expected(values, values)
