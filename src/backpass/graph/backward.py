"""Backpropagation: turning a graph into a larger one that also holds its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from backpass.graph.calls import PICK, Unreachable
from backpass.graph.graph import topological_order
from backpass.graph.primitive import constant
from backpass.graph.tensor import Tensor


def backpropagate(cost: Tensor, wanted: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of a scalar `cost` with respect to each wanted node."""
    return pull_back([(cost, constant(1, (), cost.dtype))], wanted)


def pull_back(
    seeds: Sequence[tuple[Tensor, Tensor]], wanted: Sequence[Tensor], stop: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The delta of each wanted node, given pairs of a node and its delta. None passes `stop`.

    Deltas flow only along paths that lead to a wanted node, and a node used twice gets the sum.
    """
    order = topological_order([node for node, _ in seeds], stop)
    on_path = set(wanted)
    for node in order:
        if _passes_deltas(node) and not on_path.isdisjoint(node.inputs):
            on_path.add(node)

    deltas: dict[Tensor, Any] = {}
    for node, delta in seeds:
        _accumulate(deltas, node, delta)
    for node in reversed(order):
        if node not in deltas or on_path.isdisjoint(node.inputs):
            continue
        if node.op is PICK:
            _accumulate(deltas.setdefault(node.inputs[0], {}), node.attrs["index"], deltas[node])
        elif node.op.derivative is not None:
            shares = node.op.derivative(deltas[node], node, *node.inputs, **node.attrs)
            for operand, share in zip(node.inputs, shares, strict=True):
                if share is not None and operand in on_path:
                    _accumulate(deltas, operand, share)
    return [deltas[x] if x in deltas else constant(0, x.shape, x.dtype) for x in wanted]


def reached_by_deltas(cost: Tensor) -> set[Tensor]:
    """The nodes from which a differentiable path leads to `cost`."""
    reached = {cost}
    for node in reversed(topological_order([cost])):
        if node in reached and _passes_deltas(node):
            reached.update(node.inputs)
    return reached


def _passes_deltas(node: Tensor) -> bool:
    return (node.op.derivative is not None or node.op is PICK) and node.dtype.kind in "fO"


def _accumulate(deltas: dict[Any, Any], key: Any, share: Any) -> None:
    if isinstance(share, Unreachable):
        raise share.error
    deltas[key] = deltas[key] + share if key in deltas else share
