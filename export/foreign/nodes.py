"""Adds nodes and constants to a graph, which must be sorted afterwards."""

import re
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

OURS = "ours"


def add_node(graph: ir.Graph, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
    node = ir.node(op_type, inputs, attributes, name=OURS, outputs=[ir.Value(name=_free_name(graph))])
    graph.append(node)
    return node.outputs[0]


def add_constant(graph: ir.Graph, array: NDArray[Any]) -> ir.Value:
    value = ir.val(_free_name(graph), const_value=ir.tensor(array))
    graph.register_initializer(value)
    return value


def _free_name(graph: ir.Graph) -> str:
    """A copy of a graph has the names that were added to the first, but not its count."""
    if "added" not in graph.meta:
        names = (*graph.initializers, *(str(value.name) for node in graph for value in node.outputs))
        graph.meta["added"] = max((int(name[4:]) for name in names if re.fullmatch(r"dbx_\d+", name)), default=0)
    graph.meta["added"] += 1
    return f"dbx_{graph.meta['added']}"
