"""A graph: the nodes between some inputs and some outputs, and the NumPy evaluator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from backpass.graph.primitive import placeholder
from backpass.graph.tensor import ROWS, Dim, NDArray, Rows, Tensor, resolve


def topological_order(outputs: Iterable[Tensor], stop: Iterable[Tensor] = ()) -> list[Tensor]:
    """Every node that `outputs` depend on, inputs first, without `stop` or what lies behind it."""
    seen = set(stop)
    order: list[Tensor] = []
    pending = [(node, False) for node in reversed(list(outputs))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending.extend([(operand, False) for operand in reversed(node.inputs)])
    return order


def depending_on(sources: Iterable[Tensor], nodes: Iterable[Tensor]) -> set[Tensor]:
    """`sources`, and those of `nodes` that use them. The nodes must be in topological order."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def rebuilt(node: Tensor, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
    """`node` on other operands of the same shapes, for passes that need no shape rule run again."""
    return Tensor(node.op, tuple(operands), attrs, node.shape, node.dtype)


class Graph:
    """A pure function from `inputs` to `outputs`."""

    def __init__(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)

    @cached_property
    def nodes(self) -> list[Tensor]:
        return topological_order(self.outputs, self.inputs)

    @cached_property
    def _last_users(self) -> dict[Tensor, Tensor | None]:
        users = {operand: node for node in self.nodes for operand in node.inputs}
        return users | dict.fromkeys(self.outputs)

    def evaluate(self, arrays: Sequence[Any]) -> list[NDArray]:
        """Compute the outputs with NumPy. This is the oracle that compiled code must match."""

        def compute(node: Tensor, operands: list[Any], attrs: dict[str, Any]) -> Any:
            value = node.op.reference(*operands, **attrs)
            return value if node.dtype == object else np.asarray(value, node.dtype)

        with np.errstate(all="ignore"):
            return self.interpret([np.asarray(array) for array in arrays], compute)

    def replay(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Build the same nodes again on other inputs."""
        return self.interpret(tensors, lambda node, inputs, attrs: node.op.node(*inputs, **attrs))

    def renewed(self, rows: Dim = ROWS) -> Graph:
        """A copy with inputs of its own, and this sample count."""
        inputs = [placeholder(resolve(node.shape, rows), node.dtype) for node in self.inputs]
        return Graph(inputs, self.replay(inputs))

    def interpret(
        self,
        arguments: Sequence[Any],
        visit: Callable[[Tensor, list[Any], dict[str, Any]], Any],
    ) -> list[Any]:
        """Call `visit(node, operands, attrs)` in order, with the sample count filled in."""
        values = dict(zip(self.inputs, arguments, strict=True))
        rows = self._rows(arguments)
        for node in self.nodes:
            attrs = dict(node.attrs)
            if rows is not None and "shape" in attrs:
                attrs["shape"] = resolve(attrs["shape"], rows)
            if rows not in (None, ROWS) and "body" in attrs:
                attrs["body"] = attrs["body"].renewed(rows)
            values[node] = visit(node, [values[operand] for operand in node.inputs], attrs)
            for operand in node.inputs:
                if self._last_users[operand] is node:
                    values.pop(operand, None)  # So that the next array can have its memory.
        return [values[output] for output in self.outputs]

    def _rows(self, arguments: Sequence[Any]) -> Dim | None:
        for node, argument in zip(self.inputs, arguments, strict=True):
            for declared, actual in zip(node.shape, argument.shape, strict=True):
                if isinstance(declared, Rows):
                    if isinstance(actual, Rows):
                        return Rows(actual.factor // declared.factor)
                    return int(actual) // declared.factor
        return None

    def __str__(self) -> str:
        names = {node: f"%{index}" for index, node in enumerate((*self.inputs, *self.nodes))}
        lines = [f"{names[node]}: {node.dtype}{list(node.shape)} = input" for node in self.inputs]
        for node in self.nodes:
            arguments = [names[operand] for operand in node.inputs]
            arguments += [
                f"{key}={value!r}"
                for key, value in node.attrs.items()
                if key not in ("dtype", "rule", "body")
            ]
            result = f"{names[node]}: {node.dtype}{list(node.shape)}"
            lines.append(f"{result} = {node.op.name}({', '.join(arguments)})")
        return "\n".join([*lines, "return " + ", ".join(names[node] for node in self.outputs)])
