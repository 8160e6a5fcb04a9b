"""The most that a saved graph may ask for, so that a small file cannot swamp the machine."""

from __future__ import annotations

import math
from typing import Any

from backpass.compiler.limits import MOST_NODES
from backpass.formats.node_rules import require
from backpass.graph.graph import Graph
from backpass.graph.tensor import Rows, Tensor, resolve

MOST_NESTING = 12
MOST_ELEMENTS_A_ROW = 2**26
MOST_OPERATIONS_A_ROW = 2**35
_MOST_SAMPLE_AXES = 2
_LEAST_COST = 64
"""However small a node is, running it takes about as long as this much arithmetic."""
_VIEWS = {"constant", "iota", "broadcast", "reshape", "transpose", "slice", "windows"}


def check_extent(description: Any) -> None:
    """Count the parts of a graph's JSON before any is built."""
    graphs, nodes, links = [(description, 1)], 0, 0
    for graph, depth in graphs:
        require(depth <= MOST_NESTING, f"its loops and calls nest more than {MOST_NESTING} deep")
        nodes += len(graph["nodes"])
        links += len(graph["inputs"]) + len(graph["outputs"])
        for _, operands, attrs in graph["nodes"]:
            links += len(operands)
            graphs += [(attrs["body"]["graph"], depth + 1)] if "body" in attrs else []
    require(
        nodes <= MOST_NODES and links <= 4 * MOST_NODES,
        f"its graph is over the limit of {MOST_NODES:,} operations",
    )


def check_demands(graph: Graph, largest_stored: int) -> None:
    """Refuse a graph that needs too much memory or time for a single row."""
    most = max(MOST_ELEMENTS_A_ROW, largest_stored)
    require(
        sum(map(_size, graph.outputs)) <= most and max(map(_size, graph.inputs)) <= most,
        f"one row of its input or output is over the limit of {most:,} numbers",
    )
    require(
        _operations(graph, most) <= MOST_OPERATIONS_A_ROW,
        f"one row takes more than the limit of {MOST_OPERATIONS_A_ROW:,} operations",
    )


def _size(node: Tensor) -> int:
    """An empty axis counts as 1, since the loops around it may still run."""
    return math.prod(max(dim, 1) for dim in resolve(node.shape, 1))


def _operations(graph: Graph, most_elements: int) -> int:
    total = 0
    for node in graph.nodes:
        require(
            sum(isinstance(dim, Rows) for dim in node.shape) <= _MOST_SAMPLE_AXES,
            f"an array of shape {node.shape} grows too fast with the number of rows",
        )
        require(
            node.op.name in _VIEWS or _size(node) <= most_elements,
            f"an array of shape {node.shape} is over the limit of {most_elements:,} numbers a row",
        )
        if "body" in node.attrs:
            body = node.attrs["body"]
            once = _operations(body, most_elements) + sum(map(_size, body.outputs)) + _LEAST_COST
            total += node.attrs.get("length", 1) * once
        elif node.op.name == "contract":
            labels = node.attrs["subscripts"].replace(",", "")
            lengths = dict(zip(labels, node.inputs[0].shape + node.inputs[1].shape, strict=False))
            total += max(math.prod(resolve(tuple(lengths.values()), 1)), _LEAST_COST)
        elif node.op.name not in _VIEWS:
            total += max(_LEAST_COST, _size(node), *map(_size, node.inputs))
    return total
