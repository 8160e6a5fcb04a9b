"""The instructions for each element-wise primitive."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from backpass.compiler.cpu import maths
from backpass.compiler.cpu.builder import Value
from backpass.graph.tensor import DType


def element_type(dtype: DType) -> str:
    """The type of a value in a register. In memory a boolean is a byte."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else element_type(dtype)


def _compare(relation: str, kind: str, a: Value, b: Value) -> Value:
    return a.compare({"f": "o", "i": "s", "u": "u"}[kind] + relation, b)


def _extreme(relation: str, kind: str, a: Value, b: Value) -> Value:
    """`b` where `a` has this relation to it, and NaN where either is NaN."""
    if not a.name.startswith("%"):
        a, b = b, a
    chosen = _compare(relation, kind, a, b).select(b, a)
    if kind == "f" and (b.name.startswith("%") or "0x7ff8" in b.name or "0xfff8" in b.name):
        return b.compare("uno", b).select(b, chosen)
    return chosen


def _absolute(kind: str, x: Value) -> Value:
    if kind == "f":
        return x.intrinsic("fabs")
    return x if kind == "u" else (x < 0).select(-x, x)


def _right_shift(x: Value, count: Value) -> Value:
    width = int(x.type.element[1:])
    return count.compare("ult", width).select(x.binary("lshr", count), 0)


BY_KIND: dict[str, Callable[..., Value]] = {
    "less": lambda kind, a, b: _compare("lt", kind, a, b),
    "less_equal": lambda kind, a, b: _compare("le", kind, a, b),
    "maximum": lambda kind, a, b: _extreme("lt", kind, a, b),
    "minimum": lambda kind, a, b: _extreme("gt", kind, a, b),
    "absolute": _absolute,
}
"""Operations that must know whether their operands are floats, signed or unsigned."""

PLAIN: dict[str, Callable[..., Value]] = {
    "identity": lambda x: x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "multiply_add": Value.fma,
    "divide": operator.truediv,
    "negative": operator.neg,
    "equal": Value.equals,
    "not_equal": lambda a, b: a.compare("une" if a.type.is_float else "ne", b),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "right_shift": _right_shift,
    "where": Value.select,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": maths.exp,
    "expm1": maths.expm1,
    "log": maths.log,
    "log1p": maths.log1p,
    "tanh": maths.tanh,
    "sin": maths.sin,
    "cos": maths.cos,
    "erf": maths.erf,
    "floor": maths.floor,
    "general_power": maths.general_power,
}


def cast(x: Value, source: DType, target: DType) -> Value:
    element = element_type(target)
    if element == x.type.element:
        return x
    if target.kind == "b":
        return PLAIN["not_equal"](x, x.like(0))
    widens = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == "f" and target.kind == "f":
        return x.convert("fpext" if widens else "fptrunc", element)
    if source.kind == "f":
        converted = x.convert("fptosi" if target.kind == "i" else "fptoui", element)
        # A float out of range gives poison, which could otherwise undo the clamp on an index.
        return x.builder.pure(converted.type, f"freeze {converted}")
    if target.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", element)
    return x.convert(("sext" if source.kind == "i" else "zext") if widens else "trunc", element)


def reduction_start(reduction: str, dtype: DType) -> float:
    if reduction != "max":
        return 0
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


def combine(reduction: str, dtype: DType, total: Value, term: Value) -> Value:
    return BY_KIND["maximum"](dtype.kind, total, term) if reduction == "max" else total + term
