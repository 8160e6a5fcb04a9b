"""A graph as plain JSON values. Reading one checks every part of it, and runs no code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from backpass.formats.limits import check_extent
from backpass.formats.node_rules import check_attributes, checked_node, require
from backpass.graph.graph import Graph
from backpass.graph.primitive import DTYPE_NAMES, INPUT
from backpass.graph.tensor import Rows, Tensor


def graph_to_json(graph: Graph) -> dict[str, Any]:
    numbers = {node: index for index, node in enumerate((*graph.inputs, *graph.nodes))}
    return {
        "inputs": [[_encode(node.shape), DTYPE_NAMES[node.dtype]] for node in graph.inputs],
        "nodes": [
            [
                node.op.name,
                [numbers[operand] for operand in node.inputs],
                {key: _encode(value) for key, value in node.attrs.items() if key != "rule"},
            ]
            for node in graph.nodes
        ],
        "outputs": [numbers[node] for node in graph.outputs],
    }


def graph_from_json(description: dict[str, Any]) -> Graph:
    check_extent(description)
    return _build(description)


def _build(description: dict[str, Any]) -> Graph:
    inputs = [_input(shape=_decode(shape), dtype=dtype) for shape, dtype in description["inputs"]]
    nodes = list(inputs)
    for name, operands, attrs in description["nodes"]:
        decoded = {
            key: _build(value["graph"]) if key == "body" else _decode(value)
            for key, value in attrs.items()
        }
        nodes.append(checked_node(name, _earlier(nodes, operands), decoded))
    outputs = _earlier(nodes, description["outputs"])
    require(all(x.dtype != object for x in outputs), "an output is not an array")
    return Graph(inputs, outputs)


def _input(**attrs: Any) -> Tensor:
    check_attributes(attrs)
    return INPUT.node(**attrs)


def _earlier(nodes: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    require(
        all(type(number) is int and 0 <= number < len(nodes) for number in numbers),
        "a node refers to one that does not come before it",
    )
    return [nodes[number] for number in numbers]


def _encode(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Rows):
        return {"rows": value.factor}
    if isinstance(value, Graph):
        return {"graph": graph_to_json(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(_decode(item) for item in value)
        case {"rows": int(factor)}:
            return Rows(factor)
        case {"float": text}:
            return float(text)
    return value
