"""Walking a graph, with its calls and loops, to make ONNX operators of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from backpass.errors import ExportError
from backpass.formats.onnx import arithmetic, arrays, layers
from backpass.formats.onnx.builder import Builder
from backpass.graph.elementwise import broadcast_shapes
from backpass.graph.graph import Graph
from backpass.graph.scan import split_inputs
from backpass.graph.tensor import Shape, Tensor
from backpass.graph.trace import BOOL, FLOAT32, INT64


class _Value(NamedTuple):
    """An ONNX value. Its shape may be one that only broadcasts to its node's, as a bias does."""

    name: str
    shape: Shape


def translate(onnx: Builder, graph: Graph, inputs: Sequence[str]) -> list[str]:
    """Add the graph's operators to `onnx`, and give the names of its outputs."""
    given = [_Value(name, node.shape) for name, node in zip(inputs, graph.inputs, strict=True)]
    walk = _Walk(onnx, graph, given)
    return [walk.whole(node) for node in graph.outputs]


class _Walk:
    def __init__(self, onnx: Builder, graph: Graph, inputs: Sequence[_Value]) -> None:
        self._onnx = onnx
        self._values: dict[Tensor, Any] = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._values[node] = self._visit(node)

    def whole(self, node: Tensor) -> str:
        value: _Value = self._values[node]
        if value.shape == node.shape:
            return value.name
        return self._onnx.op("Expand", value.name, self._onnx.shape(node.shape))

    def _visit(self, node: Tensor) -> Any:
        onnx, name = self._onnx, node.op.name
        operands = [self._values[operand] for operand in node.inputs]
        if 0 in node.shape:  # ONNX Runtime's optimiser can mistake a length of 0 for one of 1.
            return _Value(onnx.zeros(node.shape, node.dtype), node.shape)
        match name:
            case "constant":
                return _Value(onnx.constant(node.attrs["value"], node.dtype), ())
            case "broadcast":
                return operands[0]
            case "pick":
                return operands[0][node.attrs["index"]]
            case "call":
                return self._call(node, operands)
            case "scan" | "while":
                return self._loop(node)
            case "max" if pooled := layers.max_pool(onnx, node, self.whole):
                return _Value(pooled, node.shape)
        if name in arithmetic.NAMES:
            result = arithmetic.elementwise(onnx, node, [each.name for each in operands])
            shapes = [(1,) * (node.ndim - len(each.shape)) + each.shape for each in operands]
            rank = max(len(each.shape) for each in operands)
            return _Value(result, broadcast_shapes(shapes)[node.ndim - rank :])
        if name not in arrays.RULES:
            raise ExportError(f"The network uses {name}, which has no equivalent in ONNX.")
        return _Value(arrays.RULES[name](onnx, node, *map(self.whole, node.inputs)), node.shape)

    def _call(self, node: Tensor, operands: list[_Value]) -> list[_Value]:
        body, rule = node.attrs["body"], layers.CALLS.get(node.attrs["name"])
        if rule is not None and (result := rule(self._onnx, node, self.whole)):
            return [_Value(result, body.outputs[0].shape)]
        inner = _Walk(self._onnx, body, operands)
        return [inner._values[output] for output in body.outputs]

    def _loop(self, node: Tensor) -> list[_Value]:
        """A Loop, and not a Scan, as that also serves with no sequences and can end early."""
        onnx, attrs, body = self._onnx, node.attrs, node.attrs["body"]
        carries, length = attrs["carries"], attrs["length"]
        first, sequences, outer = split_inputs(node.inputs, carries, attrs["sequences"])
        starts, tables = [self.whole(x) for x in first], [self.whole(x) for x in sequences]
        with onnx.subgraph() as step:
            time, go_on = step.input((), INT64), step.input((), BOOL)
            if attrs["reverse"]:
                time = onnx.op("Sub", onnx.constant(length - 1), time)
            state = [_Value(step.input(x.shape, x.dtype), x.shape) for x in first]
            slices = [
                _Value(onnx.op("Gather", table, time), x.shape[1:])
                for table, x in zip(tables, sequences, strict=True)
            ]
            inner = _Walk(onnx, body, [*state, *slices, *(self._values[x] for x in outer)])
            if node.op.name == "while":
                moving = onnx.cast(inner.whole(body.outputs[0]), BOOL, FLOAT32)
                go_on = onnx.cast(onnx.op("ReduceSum", moving, keepdims=0), FLOAT32, BOOL)
            step.output(go_on, (), BOOL)
            for output in body.outputs:
                step.output(inner.whole(output), output.shape, output.dtype)
        limits = onnx.constant(length), onnx.constant(True, BOOL)
        results = onnx.ops("Loop", [*limits, *starts], len(body.outputs), body=step.finished())
        if attrs["reverse"]:
            backwards = onnx.constant(np.arange(length)[::-1])
            results[carries:] = [onnx.op("Gather", each, backwards) for each in results[carries:]]
        return [
            _Value(name, x.shape if index < carries else (length, *x.shape))
            for index, (name, x) in enumerate(zip(results, body.outputs, strict=True))
        ]
