"""Graph-to-graph passes that run before kernels are formed."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.compiler.failures import Failure, report_failures
from backpass.compiler.loop import Loop
from backpass.compiler.scans import share_loops
from backpass.compiler.winograd import use_winograd
from backpass.graph.calls import inline_calls
from backpass.graph.graph import Graph, rebuilt
from backpass.graph.primitive import CONSTANT, PRIMITIVES, Primitive, constant
from backpass.graph.tensor import Tensor, resolve
from backpass.graph.views import BROADCAST, CONCATENATE, PAD, RESHAPE, TRANSPOSE


def _assemble(*parts: Any, shape: Any, windows: Any) -> Any:
    return sum(
        PAD.reference(part, shape=shape, starts=starts, steps=steps)
        for part, (starts, steps) in zip(parts, windows, strict=True)
    )


ASSEMBLE = Primitive(
    "assemble", lambda *parts, shape, **_: (shape, parts[0].dtype), _assemble, internal=True
)
"""Zeros with parts written into windows that do not overlap. Pads and joins both become this."""


def simplify(loop: Loop) -> tuple[Loop, list[Failure]]:
    # Sharing again drops the residuals of whatever the first pass found unused.
    graph = share_loops(inline_calls(share_loops(loop.graph)))
    loop, failures = report_failures(replace(loop, graph=graph))
    return replace(loop, graph=_tidy(use_winograd(loop.graph, loop.capacity))), failures


def _tidy(graph: Graph) -> Graph:
    return _fuse_multiply_add(_Simplifier().run(graph))


def use_counts(graph: Graph) -> Counter[Tensor]:
    return Counter([x for node in graph.nodes for x in node.inputs] + list(graph.outputs))


def _windows_of(node: Tensor) -> list[list[range]]:
    """The positions that each part of an assembly takes on each axis."""
    return [
        [
            range(start, start + step * length, step)
            for start, step, length in zip(starts, steps, resolve(part.shape, 1), strict=True)
        ]
        for part, (starts, steps) in zip(node.inputs, node.attrs["windows"], strict=True)
    ]


def _overlap(a: Tensor, b: Tensor) -> bool:
    return any(
        all(not set(ours).isdisjoint(theirs) for ours, theirs in zip(first, second, strict=True))
        for first in _windows_of(a)
        for second in _windows_of(b)
    )


def _as_assembly(node: Tensor) -> Tensor:
    if node.op is PAD:
        windows = [(node.attrs["starts"], node.attrs["steps"])]
    else:
        axis, starts, windows = node.attrs["axis"], [0] * node.ndim, []
        for part in node.inputs:
            windows.append((tuple(starts), (1,) * node.ndim))
            starts[axis] += part.shape[axis]
    return ASSEMBLE.node(*node.inputs, shape=node.shape, windows=tuple(windows))


def _is_constant(node: Tensor, value: float) -> bool:
    return node.op is CONSTANT and node.attrs["value"] == value


class _Simplifier:
    """Shares equal nodes, folds constants, and does work before a broadcast in place of after."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Tensor] = {}

    def run(self, graph: Graph) -> Graph:
        def visit(node: Tensor, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor:
            if "body" in attrs:
                attrs["body"] = _tidy(attrs["body"])
            return self._rewrite(rebuilt(node, operands, attrs))

        with np.errstate(all="ignore"):
            return Graph(graph.inputs, graph.interpret(graph.inputs, visit))

    def _rewrite(self, node: Tensor) -> Tensor:
        node = self._simpler(node)
        if node.op.name == "input":
            return node
        key = (node.op, tuple(map(id, node.inputs)), repr(node.attrs) if node.attrs else "")
        return self._known.setdefault(key, node)

    def _simpler(self, node: Tensor) -> Tensor:
        name, operands = node.op.name, node.inputs
        if name in ("identity", "stop_gradient"):
            return operands[0]
        if node.op in (BROADCAST, RESHAPE, TRANSPOSE):
            return self._simpler_view(node, operands[0])
        if node.op in (PAD, CONCATENATE):
            return _as_assembly(node)
        if name == "add" and all(x.op is ASSEMBLE for x in operands) and not _overlap(*operands):
            # The delta of an array that was cut into slices.
            a, b = operands
            windows = a.attrs["windows"] + b.attrs["windows"]
            return ASSEMBLE.node(*a.inputs, *b.inputs, shape=node.shape, windows=windows)
        if not node.op.elementwise:
            return node
        if all(x.op is CONSTANT for x in operands):
            values = [np.asarray(x.attrs["value"], x.dtype) for x in operands]
            return constant(node.op.reference(*values, **node.attrs), node.shape, node.dtype)
        if name in ("multiply", "divide") and _is_constant(operands[1], 1):
            return operands[0]
        if name == "add" and any(_is_constant(x, 0) for x in operands):
            return operands[_is_constant(operands[0], 0)]
        if name == "multiply" and _is_constant(operands[0], 1):
            return operands[1]
        if all(x.op in (BROADCAST, CONSTANT) for x in operands):
            return self._before_broadcast(node)
        return node

    def _simpler_view(self, node: Tensor, source: Tensor) -> Tensor:
        if source.op is CONSTANT:
            return constant(source.attrs["value"], node.shape, node.dtype)
        if source.op is BROADCAST and all(dim == 1 for dim in source.inputs[0].shape):
            scalar = self._rewrite(RESHAPE.node(source.inputs[0], shape=()))
            return BROADCAST.node(scalar, shape=node.shape) if node.shape else scalar
        if node.op is RESHAPE:
            source = source.inputs[0] if source.op is RESHAPE else source
            return source if source.shape == node.shape else RESHAPE.node(source, shape=node.shape)
        return node

    def _before_broadcast(self, node: Tensor) -> Tensor:
        shapes = {x.inputs[0].shape for x in node.inputs if x.op is BROADCAST}
        if len(shapes) > 1:
            return node
        small = shapes.pop()
        operands = [
            x.inputs[0]
            if x.op is BROADCAST
            else self._rewrite(constant(x.attrs["value"], small, x.dtype))
            for x in node.inputs
        ]
        result = self._rewrite(node.op.node(*operands, **node.attrs))
        return BROADCAST.node(result, shape=node.shape)


def _fuse_multiply_add(graph: Graph) -> Graph:
    """Choose the fused multiply-adds here, so that every copy of a kernel rounds the same way."""
    uses = use_counts(graph)
    negative, multiply_add = PRIMITIVES["negative"].node, PRIMITIVES["multiply_add"].node

    def visit(node: Tensor, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor:
        if node.op.name in ("add", "subtract") and node.dtype.kind == "f":
            for side in (1, 0):
                if node.inputs[side].op.name == "multiply" and uses[node.inputs[side]] == 1:
                    (a, b), rest = operands[side].inputs, operands[1 - side]
                    if node.op.name == "add":
                        return multiply_add(a, b, rest)
                    if side == 1:
                        return multiply_add(negative(a), b, rest)
                    return multiply_add(a, b, negative(rest))
        return rebuilt(node, operands, attrs)

    return Graph(graph.inputs, graph.interpret(graph.inputs, visit))
