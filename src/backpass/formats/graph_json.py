"""A graph as plain JSON values. Reading one applies every shape rule again, and runs no code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from backpass.graph.graph import Graph
from backpass.graph.primitive import DTYPE_NAMES, PRIMITIVES, placeholder
from backpass.graph.tensor import Rows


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
    inputs = [
        placeholder(_decode(shape), np.dtype(dtype)) for shape, dtype in description["inputs"]
    ]
    nodes = list(inputs)
    for name, operands, attrs in description["nodes"]:
        decoded = {key: _decode(value) for key, value in attrs.items()}
        nodes.append(PRIMITIVES[name].node(*(nodes[number] for number in operands), **decoded))
    return Graph(inputs, [nodes[number] for number in description["outputs"]])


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
        case {"graph": graph}:
            return graph_from_json(graph)
        case {"float": text}:
            return float(text)
    return value
