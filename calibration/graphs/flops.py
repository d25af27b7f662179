"""Counts a graph's floating-point operations."""

import math
from pathlib import Path
from typing import Any

from dbx_edge.runtime.execution import read_static
from dbx_edge.runtime.system import extras

ov = extras.load("openvino", "cpu")


def count_flops(file: Path) -> int:
    """The operations for one tile in matrix products and convolutions. A multiply-add is two."""
    model = read_static(ov.Core(), file)
    return sum(2 * _products(node) for node in model.get_ops())


def _products(node: Any) -> int:
    kind = node.get_type_name()
    if kind == "MatMul":
        terms = list(node.input(0).get_shape())[-2 if node.get_attributes()["transpose_a"] else -1]
        return int(terms * math.prod(node.shape))
    if kind in ("Convolution", "GroupConvolution"):
        return _at_each_place(node, node.shape)
    if kind in ("ConvolutionBackpropData", "GroupConvolutionBackpropData"):
        return _at_each_place(node, node.input(0).get_shape())
    return 0


def _at_each_place(convolution: Any, shape: Any) -> int:
    """It applies all its weights once for each place of a value of this shape."""
    batch, _, *sides = shape
    return int(math.prod(convolution.input(1).get_shape()) * batch * math.prod(sides))
