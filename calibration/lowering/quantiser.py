"""The arithmetic of INT8 for one layer: centring, SmoothQuant, rounding and bias correction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbx_edge.calibration.lowering.layers import Layer, Observed, positions, weight_of
from dbx_edge.runtime.arrays import Floats

SMOOTHING = 0.7
"""How much of each channel's range moves from the activations into the weights (SmoothQuant's alpha)."""


@dataclass(frozen=True)
class Hardware:
    """What INT8 is made for."""

    largest_weight: int
    smooths_convolutions: bool
    has_unsigned_inputs: bool
    """Whether a convolution after a ReLU may use all 255 levels above 0."""


# Without VNNI a processor adds two products in 16 bits, which saturates unless 2 × 255 × weight fits. Within this
# limit the integer arithmetic is exact on every processor, so a gate record made on one holds on another.
PROCESSOR = Hardware(largest_weight=64, smooths_convolutions=True, has_unsigned_inputs=True)
# With one gain for all channels, a shortcut can read the same INT8 as the convolution beside it.
CARD = Hardware(largest_weight=127, smooths_convolutions=False, has_unsigned_inputs=False)


@dataclass(frozen=True)
class QuantisedNode:
    weight: NDArray[np.int8]
    """[outputs,channels,taps]"""
    scale: Floats
    correction: Floats
    """To add to each output: it undoes the centring, and the mean error of the rounding."""


@dataclass(frozen=True)
class QuantisedLayer:
    """The input becomes round((x − centre) × gain), from −127 to 127, or from 0 to 255 if it is unsigned."""

    centre: Floats
    gain: Floats
    nodes: tuple[QuantisedNode, ...]
    noise: float
    """The power of the output's error, as a share of the output's variance."""
    flops: int
    is_unsigned: bool = False


def quantise(layer: Layer, observed: Observed, hardware: Hardware) -> QuantisedLayer:
    weights = [weight_of(node) for node in layer.nodes]
    # A convolution pads with zeros, so its input cannot be shifted.
    centre = np.zeros_like(observed.low) if layer.is_convolution else (observed.low + observed.high) / 2
    input_peaks = _input_peaks(observed, centre)
    if layer.is_convolution and not hardware.smooths_convolutions:
        smoothing = np.ones_like(input_peaks)
    else:
        smoothing = _smoothing(input_peaks, weights)
    is_unsigned = hardware.has_unsigned_inputs and layer.is_convolution and bool(observed.low.min() >= 0)
    top_level = 255 if is_unsigned else 127
    gain = (top_level / (input_peaks / smoothing).max() / smoothing).astype(np.float32)

    nodes = []
    error_power = 0.0
    signal_power = 0.0
    for weight, rows in zip(weights, observed.rows, strict=True):
        smoothed = weight / gain[:, None]
        scale = np.maximum(np.abs(smoothed).max(axis=(1, 2)), 1e-20) / hardware.largest_weight
        weight_levels = np.rint(smoothed / scale[:, None, None])
        input_levels = np.rint((rows - centre[:, None]) * gain[:, None])
        exact = _apply(rows, weight)
        error = exact - _apply(input_levels, weight_levels) * scale
        nodes.append(QuantisedNode(weight_levels.astype(np.int8), scale.astype(np.float32), error.mean(axis=0)))
        error_power += float(error.var(axis=0).sum())
        signal_power += float(exact.var(axis=0).sum())
    flops = sum(2 * weight.size * positions(node) for node, weight in zip(layer.nodes, weights, strict=True))
    return QuantisedLayer(centre, gain, tuple(nodes), error_power / max(signal_power, 1e-30), flops, is_unsigned)


def _input_peaks(observed: Observed, centre: Floats) -> Floats:
    """How far each channel gets from its centre."""
    peaks = np.maximum(observed.high - centre, centre - observed.low)
    # A channel that was silent on the calibration tiles may not be on others.
    least = max(0.1 * float(np.median(peaks)), 1e-3 * float(peaks.max()), 1e-12)
    return np.asarray(np.maximum(peaks, least))


def _smoothing(input_peaks: Floats, weights: list[Floats]) -> Floats:
    """What each channel's input is divided by, and its weights are multiplied by."""
    weight_peaks = np.max([np.abs(weight).max(axis=(0, 2)) for weight in weights], axis=0)
    least = max(1e-3 * float(weight_peaks.max()), 1e-12)
    smoothing: Floats = input_peaks**SMOOTHING / np.maximum(weight_peaks, least) ** (1 - SMOOTHING)
    return smoothing


def _apply(rows: Floats, weight: Floats) -> Floats:
    return rows.reshape(len(rows), -1) @ weight.reshape(len(weight), -1).T
