"""Finds the layers of an ONNX graph that can run in INT8, and records what flows into them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dbx_edge.calibration.lowering.activations import watch
from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.progress import Reporter

_KEPT_ROWS = 512
_MIN_CHANNELS = 16
_CONVOLUTIONS = ("Conv", "ConvTranspose")


@dataclass(frozen=True)
class Layer:
    """Linear layers or convolutions that read one tensor, and so share its quantiser."""

    source: ir.Value
    nodes: tuple[ir.Node, ...]

    @property
    def name(self) -> str:
        return str(self.nodes[0].name)

    @property
    def is_convolution(self) -> bool:
        return self.nodes[0].op_type in _CONVOLUTIONS


@dataclass(frozen=True)
class Observed:
    """A layer's input over the calibration tiles."""

    low: Floats
    high: Floats
    """The extremes of each channel."""
    rows: list[Floats]
    """For each of the layer's nodes, a sample of what one output position reads: [rows,channels,taps]."""


def constant(value: ir.Value | None) -> Floats:
    assert value is not None and value.const_value is not None
    return np.asarray(value.const_value.numpy(), np.float32)


def weight_of(node: ir.Node) -> Floats:
    """A node's weights as [outputs,channels,taps]. A linear layer has one tap."""
    weight = np.moveaxis(constant(node.inputs[1]), output_axis(node), 0)
    return weight.reshape(*weight.shape[:2], -1)


def as_stored(node: ir.Node, levels: NDArray[np.int8]) -> NDArray[np.int8]:
    """The reverse of `weight_of`, for the same weights in INT8."""
    stored = np.moveaxis(levels, 0, output_axis(node))
    return np.ascontiguousarray(stored.reshape(constant(node.inputs[1]).shape))


def output_axis(node: ir.Node) -> int:
    """Of its weights."""
    return 0 if node.op_type == "Conv" else 1


def quantisable_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Left in float: the convolution that reads pixels, depthwise ones, attention products and the heads."""
    return [node for node in graph if node.op_type in ("MatMul", *_CONVOLUTIONS) and _is_quantisable(node)]


def find_layers(graph: ir.Graph) -> list[Layer]:
    readers: dict[tuple[ir.Value, bool], list[ir.Node]] = {}
    for node in quantisable_nodes(graph):
        source = node.inputs[0]
        if source is not None:
            readers.setdefault((source, node.op_type in _CONVOLUTIONS), []).append(node)
    return [Layer(source, tuple(nodes)) for (source, _), nodes in readers.items()]


def observe(file: Path, layers: Sequence[Layer], tiles: Tiles, reporter: Reporter) -> list[Observed]:
    rng = np.random.default_rng(0)
    rows_per_tile = math.ceil(_KEPT_ROWS / len(tiles))
    observers = [_Observer(layer, rows_per_tile, rng) for layer in layers]
    sources = [str(layer.source.name) for layer in layers]
    for done, values in enumerate(watch(file, sources, tiles), 1):
        for observer, value in zip(observers, values, strict=True):
            observer.add(value)
        reporter.advance(f"Observing {file.stem}", done, len(tiles))
    return [observer.finish() for observer in observers]


class _Observer:
    """Gathers one layer's input, a tile at a time."""

    def __init__(self, layer: Layer, rows_per_tile: int, rng: np.random.Generator) -> None:
        self._layer = layer
        self._rows_per_tile = rows_per_tile
        self._rng = rng
        self._extremes: list[Floats] = []
        self._rows: list[list[Floats]] = []

    def add(self, value: Floats) -> None:
        channels_last = np.moveaxis(value, 1, -1) if self._layer.is_convolution else value
        flat = channels_last.reshape(-1, channels_last.shape[-1])
        self._extremes += [flat.min(axis=0), flat.max(axis=0)]
        if self._layer.is_convolution:
            rows = [_windows(node, value[0], self._rows_per_tile, self._rng) for node in self._layer.nodes]
        else:
            rows = [flat[self._rng.integers(len(flat), size=self._rows_per_tile), :, None]]
        self._rows.append(rows)

    def finish(self) -> Observed:
        rows = [np.concatenate(of_one_node) for of_one_node in zip(*self._rows, strict=True)]
        self._rows.clear()
        if not self._layer.is_convolution:
            # Linear layers with one source all read the same rows.
            rows *= len(self._layer.nodes)
        return Observed(np.min(self._extremes, axis=0), np.max(self._extremes, axis=0), rows)


def positions(node: ir.Node) -> int:
    """How many times a node applies all its weights to one tile. The batch, being symbolic, counts as one."""
    value = node.inputs[0] if node.op_type == "ConvTranspose" else node.outputs[0]
    shape = list(value.shape or []) if value is not None else []
    sizes = shape[2:] if node.op_type in _CONVOLUTIONS else shape[:-1]
    return int(np.prod([size for size in sizes if isinstance(size, int)]))


def _is_quantisable(node: ir.Node) -> bool:
    weight = node.inputs[1]
    if weight is None or weight.const_value is None or positions(node) == 1:
        return False
    shape = weight.const_value.shape.numpy()
    if len(shape) != (2 if node.op_type == "MatMul" else 4) or node.attributes.get_int("group", 1) != 1:
        return False
    return shape[1 - output_axis(node)] >= _MIN_CHANNELS


def _windows(node: ir.Node, image: Floats, count: int, rng: np.random.Generator) -> Floats:
    """What some of a convolution's outputs read, as [count,channels,taps]. Beyond the image that is 0."""
    kernel = constant(node.inputs[1]).shape[2:]
    pads = node.attributes.get_ints("pads", (0, 0))
    dilations = node.attributes.get_ints("dilations", (1, 1))
    strides = node.attributes.get_ints("strides", (1, 1))
    places = []
    are_read = []
    for side, size, pad, dilation, stride in zip(image.shape[1:], kernel, pads, dilations, strides, strict=False):
        taps = np.arange(size) * dilation - pad
        if node.op_type == "Conv":
            place = rng.integers(max(1, side + 2 * pad - (size - 1) * dilation), size=(count, 1)) + taps
            is_whole = np.ones_like(place, bool)
        else:
            # Each output of a transposed convolution is reached by only some of the taps.
            place, remainder = np.divmod(rng.integers(side * stride, size=(count, 1)) - taps, stride)
            is_whole = remainder == 0
        places.append(place.clip(0, side - 1))
        are_read.append(is_whole & (place >= 0) & (place < side))
    windows = image[:, places[0][:, :, None], places[1][:, None]] * (are_read[0][:, :, None] & are_read[1][:, None])
    return np.asarray(np.moveaxis(windows, 0, 1).reshape(count, len(image), -1))
