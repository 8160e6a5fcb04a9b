"""Putting an ONNX model together, one operator at a time. Values are known by their names."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from backpass.errors import ExportError
from backpass.graph.tensor import Dim, DType, NDArray, Rows, Shape

OPSET, ML_OPSET, IR_VERSION = 17, 3, 8
TEXT = np.dtype(object)
_ML_DOMAIN = "ai.onnx.ml"
_MOST_BYTES = 2**31 - 2**24
"""Protocol buffers end at 2 GiB."""


def onnx_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _described(name: str, shape: Shape | None, dtype: DType) -> onnx.ValueInfoProto:
    dims = None if shape is None else [repr(d) if isinstance(d, Rows) else d for d in shape]
    return helper.make_tensor_value_info(name, onnx_type(dtype), dims)


class Builder:
    """Declare the inputs first: `rows` comes from the first, and later names avoid theirs."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._scopes: list[list[onnx.NodeProto]] = [[]]
        """The nodes of the main graph, and of each loop's body that is being built."""
        self._depths: dict[str, int] = {}
        self._constants: dict[str, NDArray] = {}
        self._numbers = itertools.count()
        self._rows = ""

    def name(self, wanted: str, depth: int = 0) -> str:
        name = wanted
        while name in self._depths:
            name = f"{wanted}_{next(self._numbers)}"
        self._depths[name] = depth
        return name

    def input(self, name: str, shape: Shape, dtype: DType) -> str:
        self._inputs.append(_described(name := self.name(name), shape, dtype))
        self._rows = self._rows or self.op("Shape", name, start=0, end=1)
        return name

    def output(self, name: str, value: str, shape: Shape, dtype: DType) -> None:
        self._outputs.append(_described(name := self.name(name), shape, dtype))
        self._scopes[0].append(helper.make_node("Identity", [value], [name]))

    def op(self, kind: str, *inputs: str, **attrs: Any) -> str:
        return self.ops(kind, inputs, 1, **attrs)[0]

    def ops(self, kind: str, inputs: Sequence[str], results: int, **attrs: Any) -> list[str]:
        # What a loop does not change is done before it. ONNX Runtime 1.32 also needs that: it
        # fails on a product with an outer value that the body itself transposes.
        depth = max(self._depths.get(name, 0) for name in inputs)
        depth = len(self._scopes) - 1 if kind in ("Identity", "Loop") else depth
        outputs = [self.name(f"/{kind}", depth) for _ in range(results)]
        domain = _ML_DOMAIN if kind == "LabelEncoder" else None
        self._scopes[depth].append(helper.make_node(kind, inputs, outputs, domain=domain, **attrs))
        return outputs

    def constant(self, value: Any, dtype: Any = np.int64, name: str = "/Constant") -> str:
        self._constants[name := self.name(name)] = np.asarray(value, dtype)
        return name

    def cast(self, value: str, old: DType, new: DType) -> str:
        return value if old == new else self.op("Cast", value, to=onnx_type(new))

    def shape(self, dims: Sequence[Dim | Shape]) -> str:
        """The lengths as a tensor. A tuple among them stands for its product."""
        groups = [dim if isinstance(dim, tuple) else (dim,) for dim in dims]
        factors = [math.prod(d.factor if isinstance(d, Rows) else d for d in g) for g in groups]
        powers = [sum(isinstance(dim, Rows) for dim in group) for group in groups]
        lengths = self.constant(factors)
        for power in range(max(powers, default=0)):
            one = self.constant([1])
            rows = self.op("Concat", *(self._rows if p > power else one for p in powers), axis=0)
            lengths = self.op("Mul", lengths, rows)
        return lengths

    def zeros(self, dims: Sequence[Dim | Shape], dtype: DType) -> str:
        zero = numpy_helper.from_array(np.zeros(1, dtype))
        return self.op("ConstantOfShape", self.shape(dims), value=zero)

    def reshape(self, value: str, dims: Sequence[Dim | Shape]) -> str:
        return self.op("Reshape", value, self.shape(dims), allowzero=1)

    def transpose(self, value: str, axes: Sequence[int]) -> str:
        return value if list(axes) == sorted(axes) else self.op("Transpose", value, perm=axes)

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[Subgraph]:
        """Operators made within the block go into a graph that may also use outer values."""
        self._scopes.append([])
        try:
            yield Subgraph(self, self._scopes[-1], len(self._scopes) - 1)
        finally:
            self._scopes.pop()

    def serialize(self, metadata: Mapping[str, str]) -> bytes:
        nodes, used = _needed(self._scopes[0], {output.name for output in self._outputs})
        arrays = {name: array for name, array in self._constants.items() if name in used}
        if sum(array.nbytes for array in arrays.values()) > _MOST_BYTES:
            raise ExportError("This model has over 2 GiB of weights, which no ONNX file can hold.")
        weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == _ML_DOMAIN for node in nodes):
            opsets.append(helper.make_opsetid(_ML_DOMAIN, ML_OPSET))
        model = helper.make_model(
            helper.make_graph(nodes, "backpass", self._inputs, self._outputs, weights),
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="backpass",
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())


class Subgraph:
    def __init__(self, builder: Builder, nodes: list[onnx.NodeProto], depth: int) -> None:
        self._builder, self._nodes, self._depth = builder, nodes, depth
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, shape: Shape, dtype: DType) -> str:
        name = self._builder.name("/Input", self._depth)
        self._inputs.append(_described(name, shape, dtype))
        return name

    def output(self, value: str, shape: Shape, dtype: DType) -> None:
        self._outputs.append(_described(self._builder.op("Identity", value), shape, dtype))

    def finished(self) -> onnx.GraphProto:
        nodes, _ = _needed(self._nodes, {output.name for output in self._outputs})
        return helper.make_graph(nodes, self._builder.name("/Body"), self._inputs, self._outputs)


def _needed(
    nodes: Sequence[onnx.NodeProto], outputs: set[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that lead to `outputs`, and the names that they use."""
    kept, used = [], set(outputs)
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            kept.append(node)
            used.update(node.input)
            for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                used |= _needed(body.node, {output.name for output in body.output})[1]
    return kept[::-1], used
