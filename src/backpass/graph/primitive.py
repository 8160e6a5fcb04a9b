"""Primitives: the few operations that every graph is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from backpass.graph.tensor import DType, NDArray, Shape, Tensor

Inference: TypeAlias = Callable[..., tuple[Shape, DType]]
Derivative: TypeAlias = Callable[..., Sequence[Any]]

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """An operation's shape rule, NumPy value and derivative.

    `infer(*inputs, **attrs)` checks the inputs and gives the result's shape and dtype.
    `reference(*arrays, **attrs)` computes it. `derivative(delta, out, *inputs, **attrs)` gives
    one delta for each input (or None), as more graph.
    """

    name: str
    infer: Inference
    reference: Callable[..., Any]
    derivative: Derivative | None = None
    elementwise: bool = False
    internal: bool = False
    """Only the compiler makes it, so it never appears in a trace or a model file."""

    def __post_init__(self) -> None:
        if not self.internal:
            PRIMITIVES[self.name] = self

    def node(self, *inputs: Tensor, **attrs: Any) -> Tensor:
        return Tensor(self, inputs, attrs, *self.infer(*inputs, **attrs))

    def __repr__(self) -> str:
        return self.name


def primitive(infer: Inference, reference: Callable[..., Any]) -> Callable[[Derivative], Primitive]:
    """Declare a primitive, named after the derivative rule that this decorates."""

    def declare(derivative: Derivative) -> Primitive:
        return Primitive(derivative.__name__.lower(), infer, reference, derivative)

    return declare


def _declared(*, shape: Shape, dtype: str, **_: Any) -> tuple[Shape, DType]:
    return shape, np.dtype(dtype)


def _unbound(**_: Any) -> NDArray:
    raise AssertionError("an input of the graph was given no value")


def _constant(*, shape: tuple[int, ...], dtype: str, value: float) -> NDArray:
    return np.broadcast_to(np.array(value, dtype), shape)


def _iota(*, shape: tuple[int, ...], dtype: str, axis: int) -> NDArray:
    along_axis = [-1 if position == axis else 1 for position in range(len(shape))]
    return np.broadcast_to(np.arange(shape[axis], dtype=dtype).reshape(along_axis), shape)


INPUT = Primitive("input", _declared, _unbound)
CONSTANT = Primitive("constant", _declared, _constant)
IOTA = Primitive("iota", _declared, _iota)
COUNT = Primitive(
    "count",
    lambda *, shape, dtype: ((), np.dtype(dtype)),
    lambda *, shape, dtype: np.prod(shape).astype(dtype),
)

DTYPE_NAMES = {
    np.dtype(name): name
    for name in ("bool", "uint8", "int32", "uint32", "int64", "float32", "float64")
}
"""The dtypes that a graph can hold."""


def placeholder(shape: Shape, dtype: DType) -> Tensor:
    return INPUT.node(shape=shape, dtype=DTYPE_NAMES[dtype])


def constant(value: float, shape: Shape, dtype: DType) -> Tensor:
    """A tensor filled with one number, which is compiled into the code."""
    with np.errstate(over="ignore"):
        rounded = dtype.type(value).item()
    return CONSTANT.node(shape=shape, dtype=DTYPE_NAMES[dtype], value=rounded)
