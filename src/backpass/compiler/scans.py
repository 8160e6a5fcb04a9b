"""The graph pass that makes each loop inside a step run only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from backpass.graph.calls import PICK
from backpass.graph.graph import Graph, rebuilt
from backpass.graph.scan import SCAN, WHILE
from backpass.graph.tensor import Tensor


def is_loop(node: Tensor) -> bool:
    return node.op is SCAN or node.op is WHILE


def share_loops(graph: Graph) -> Graph:
    """Run each scan once, for just the outputs that are used.

    Backpropagation makes a second forward scan that also stacks what the way back needs.
    """

    def identity(loop: Tensor) -> tuple[Any, ...]:
        body, carries = loop.attrs["body"], loop.attrs["carries"]
        return (
            loop.attrs["reverse"],
            loop.attrs["length"],
            *map(id, (*loop.inputs, *body.inputs, *body.outputs[:carries])),
        )

    stacked: defaultdict[tuple[Any, ...], dict[Tensor, int]] = defaultdict(dict)
    for node in graph.nodes:
        if node.op is PICK and is_loop(loop := node.inputs[0]):
            outputs, index = stacked[identity(loop)], node.attrs["index"]
            if index >= loop.attrs["carries"]:
                outputs.setdefault(loop.attrs["body"].outputs[index], len(outputs))
    shared: dict[tuple[Any, ...], Tensor] = {}

    def visit(node: Tensor, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor:
        if is_loop(node):
            key = identity(node)
            if key not in shared:
                shared[key] = _with_outputs(node, operands, list(stacked[key]))
            return shared[key]
        if node.op is PICK and is_loop(loop := node.inputs[0]):
            index, carries = attrs["index"], loop.attrs["carries"]
            if index >= carries:
                attrs["index"] = (
                    carries + stacked[identity(loop)][loop.attrs["body"].outputs[index]]
                )
        return rebuilt(node, operands, attrs)

    return Graph(graph.inputs, graph.interpret(graph.inputs, visit)) if stacked else graph


def _with_outputs(loop: Tensor, operands: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
    """The loop with these stacked outputs, and without the inputs that it then does not read."""
    carries, sequences = loop.attrs["carries"], loop.attrs["sequences"]
    inputs = loop.attrs["body"].inputs
    body = share_loops(Graph(inputs, [*loop.attrs["body"].outputs[:carries], *outputs]))
    read = {*body.outputs, *(x for node in body.nodes for x in node.inputs)}
    kept = [position for position, x in enumerate(inputs) if position < carries or x in read]
    attrs = {
        **loop.attrs,
        "body": Graph([inputs[position] for position in kept], body.outputs),
        "sequences": sum(carries <= position < carries + sequences for position in kept),
    }
    return loop.op.node(*(operands[position] for position in kept), **attrs)
