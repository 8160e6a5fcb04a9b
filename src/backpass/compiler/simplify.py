"""Graph-to-graph passes that run before kernels are formed."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.compiler.loop import ANY_LENGTH, Loop, Place, Status
from backpass.graph import elementwise
from backpass.graph.calls import inline_calls
from backpass.graph.graph import Graph
from backpass.graph.indexing import SCATTER_ADD, TAKE
from backpass.graph.primitive import CONSTANT, PRIMITIVES, constant
from backpass.graph.tensor import Tensor
from backpass.graph.trace import FLOAT32, INT32, Trace
from backpass.graph.views import BROADCAST, RESHAPE, TRANSPOSE


def simplify(loop: Loop) -> Loop:
    loop = _report_bad_indices(replace(loop, graph=inline_calls(loop.graph)))
    return replace(loop, graph=_fuse_multiply_add(_Simplifier().run(loop.graph)))


def use_counts(graph: Graph) -> Counter[Tensor]:
    return Counter([x for node in graph.nodes for x in node.inputs] + list(graph.outputs))


def _report_bad_indices(loop: Loop) -> Loop:
    """Make the status tell of any index out of range. Kernels clamp them, to stay in bounds."""
    lookups = [
        (node.inputs[1], node.inputs[0].shape[0] if node.op is TAKE else node.shape[0])
        for node in loop.graph.nodes
        if node.op in (TAKE, SCATTER_ADD)
    ]
    lookups = [(indices, length) for indices, length in lookups if length != ANY_LENGTH]
    if not lookups:
        return loop
    outputs, places = list(loop.graph.outputs), list(loop.outputs)
    if Place.STATUS not in places:
        outputs.append(constant(Status.RUNNING, (), INT32))
        places.append(Place.STATUS)
    position = places.index(Place.STATUS)
    with Trace(FLOAT32):
        for indices, length in lookups:
            outside = elementwise.where((indices < 0) | (indices >= length), 1.0, 0.0).sum() > 0
            outputs[position] = elementwise.where(outside, int(Status.BAD_INDEX), outputs[position])
    return replace(loop, graph=Graph(loop.graph.inputs, outputs), outputs=tuple(places))


def _is_constant(node: Tensor, value: float) -> bool:
    return node.op is CONSTANT and node.attrs["value"] == value


class _Simplifier:
    """Shares equal nodes, folds constants, and does work before a broadcast in place of after."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Tensor] = {}

    def run(self, graph: Graph) -> Graph:
        def visit(node: Tensor, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor:
            return self._rewrite(Tensor(node.op, tuple(operands), attrs, node.shape, node.dtype))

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
        if not node.op.elementwise:
            return node
        if all(x.op is CONSTANT for x in operands):
            values = [np.asarray(x.attrs["value"], x.dtype) for x in operands]
            return constant(node.op.reference(*values, **node.attrs), node.shape, node.dtype)
        if name in ("multiply", "divide") and _is_constant(operands[1], 1):
            return operands[0]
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
        return Tensor(node.op, tuple(operands), attrs, node.shape, node.dtype)

    return Graph(graph.inputs, graph.interpret(graph.inputs, visit))
