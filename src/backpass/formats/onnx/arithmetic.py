"""Element-wise primitives as ONNX operators, in the dtypes that runtimes implement."""

from __future__ import annotations

from collections.abc import Callable

from backpass.errors import ExportError
from backpass.formats.onnx.builder import OPSET, Builder
from backpass.graph.tensor import Tensor
from backpass.graph.trace import BOOL, FLOAT32, INT32

_DIRECT = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "general_power": "Pow",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "floor": "Floor",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
}
_LOGICAL = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor"}


def _erf(onnx: Builder, node: Tensor, x: str) -> str:
    return onnx.cast(onnx.op("Erf", onnx.cast(x, node.dtype, FLOAT32)), FLOAT32, node.dtype)


def _where(onnx: Builder, node: Tensor, condition: str, a: str, b: str) -> str:
    dtype = INT32 if node.dtype == BOOL else node.dtype
    choices = (onnx.cast(x, node.dtype, dtype) for x in (a, b))
    return onnx.cast(onnx.op("Where", condition, *choices), dtype, node.dtype)


def _not_equal(onnx: Builder, node: Tensor, a: str, b: str) -> str:
    return onnx.op("Not", onnx.op("Equal", a, b))


def _expm1(onnx: Builder, node: Tensor, x: str) -> str:
    return onnx.op("Sub", onnx.op("Exp", x), onnx.constant(1, node.dtype))


def _log1p(onnx: Builder, node: Tensor, x: str) -> str:
    return onnx.op("Log", onnx.op("Add", x, onnx.constant(1, node.dtype)))


_COMPOSED: dict[str, Callable[..., str]] = {
    "multiply_add": lambda onnx, node, a, b, c: onnx.op("Add", onnx.op("Mul", a, b), c),
    "not_equal": _not_equal,
    "expm1": _expm1,
    "log1p": _log1p,
    "erf": _erf,
    "where": _where,
}
_COPIES = ("identity", "stop_gradient", "cast")

NAMES = {*_DIRECT, *_LOGICAL, *_COMPOSED, *_COPIES, "right_shift"}


def elementwise(onnx: Builder, node: Tensor, operands: list[str]) -> str:
    name, dtype = node.op.name, node.inputs[-1].dtype
    if name in _COPIES:
        return onnx.cast(operands[0], dtype, node.dtype)
    if dtype.kind == "u" or (name in _LOGICAL and dtype != BOOL):
        raise ExportError(
            f"The network uses {name} on {dtype}, which ONNX (opset {OPSET}) cannot run. "
            "Work in floats, booleans or signed integers without bit operations."
        )
    if name in _COMPOSED:
        return _COMPOSED[name](onnx, node, *operands)
    return onnx.op((_DIRECT | _LOGICAL)[name], *operands)
