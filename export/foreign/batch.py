"""Runs and frees a model that was traced at one batch size. The probes show whether its answers stay the same."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dbx_edge.export.foreign.nodes import add_constant, add_node
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import ModelError


def in_batches(run: Callable[[NDArray[Any]], Sequence[Floats]], inputs: NDArray[Any], batch: int) -> list[Floats]:
    """Each output for all the inputs. The last batch is filled up with the first inputs."""
    answers = []
    for start in range(0, len(inputs), batch):
        outputs = run(inputs.take(range(start, start + batch), axis=0, mode="wrap"))
        # A squeeze leaves a batch of one without its first axis.
        rows = [own if batch > 1 or own.shape[:1] == (1,) else own[None] for own in outputs]
        if any(own.shape[:1] != (batch,) for own in rows):
            raise ModelError("An output's first axis is not the batch. Export it with a row for each tile.")
        answers.append(rows)
    return [np.concatenate(parts)[: len(inputs)] for parts in zip(*answers, strict=True)]


def free_batch(graph: ir.Graph, batch: int) -> None:
    """The graph must be folded, with every shape inferred at that batch size."""
    varying = set(graph.inputs)
    for node in list(graph):
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        if node.op_type == "Reshape":
            _free_reshape(graph, node, batch)
        elif node.op_type == "Resize":
            _free_resize(graph, node)
        elif node.op_type == "Concat" and node.attributes.get_int("axis") != 0:
            _repeat_constants(graph, node, varying)
    graph.sort()


def _free_reshape(graph: ir.Graph, node: ir.Node, batch: int) -> None:
    """The first axis, which holds the batch, becomes the one whose size is left open."""
    target = node.inputs[1]
    shape = node.outputs[0].shape
    if target is None or target.const_value is None or not shape or not shape.is_static():
        return
    first, *rest = shape.numpy()
    if first % batch == 0:
        node.replace_input_with(1, add_constant(graph, np.array([-1, *rest], np.int64)))


def _free_resize(graph: ir.Graph, node: ir.Node) -> None:
    """Its sizes name the batch too. Whole factors can stand in for them, and suit every backend better."""
    source = node.inputs[0]
    sizes = node.inputs[3] if len(node.inputs) > 3 else None
    if source is None or sizes is None or sizes.const_value is None or "axes" in node.attributes:
        return
    wanted = sizes.const_value.numpy()
    if source.shape and source.shape.is_static() and not (wanted % source.shape.numpy()).any():
        node.replace_input_with(2, add_constant(graph, (wanted / source.shape.numpy()).astype(np.float32)))
        node.replace_input_with(3, None)
    else:
        count = add_node(graph, "Shape", source, end=1)
        node.replace_input_with(3, add_node(graph, "Concat", count, add_constant(graph, wanted[1:]), axis=0))


def _repeat_constants(graph: ir.Graph, node: ir.Node, varying: set[ir.Value]) -> None:
    """Such as a transformer's class token, of which each tile needs a copy."""
    of_tiles = next(part for part in node.inputs if part in varying)
    assert of_tiles is not None
    for position, part in enumerate(node.inputs):
        if part is None or part in varying:
            continue
        one = add_node(graph, "Gather", part, add_constant(graph, np.zeros(1, np.int64)))
        count = add_node(graph, "Shape", of_tiles, end=1)
        sizes = add_node(graph, "Concat", count, add_node(graph, "Shape", one, start=1), axis=0)
        node.replace_input_with(position, add_node(graph, "Expand", one, sizes))
