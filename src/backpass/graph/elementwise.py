"""Element-wise primitives, each with its NumPy value and its derivative.

Operands are cast and broadcast before a node is made, so no rule here deals with either.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError, TraceError
from backpass.graph.primitive import CONSTANT, DTYPE_NAMES, Derivative, Primitive, constant
from backpass.graph.tensor import Array, Dim, DType, Rows, Shape, Tensor
from backpass.graph.trace import BOOL, INT64, as_tensor, default_float, operation
from backpass.graph.views import broadcast_to

# Which kinds of dtype a primitive computes in; other operands are converted first.
FLOATS, NUMBERS, BITS, ANY = "f", "iuf", "biu", "biuf"


def pairing_error(vector: Shape, column: Shape) -> ShapeError:
    return ShapeError(
        f"Shapes {vector} and {column} would broadcast so as to pair every sample with every "
        "other. Write a[..., None] or b[..., 0] to make them agree, or a[None] for all pairs."
    )


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    distinct = set(shapes)
    if len(distinct) == 1:
        return shapes[0]
    one_a_sample = [x for x in distinct if x and isinstance(x[0], Rows) and set(x[1:]) <= {1}]
    if len({len(shape) for shape in one_a_sample}) > 1:
        raise pairing_error(*sorted(one_a_sample, key=len)[:2])
    result: list[Dim] = []
    for axis in range(-max(map(len, shapes)), 0):
        lengths = {shape[axis] for shape in distinct if len(shape) >= -axis} - {1}
        if len(lengths) > 1:
            raise ShapeError(f"Shapes {' and '.join(map(str, shapes))} do not broadcast together.")
        result.append(lengths.pop() if lengths else 1)
    return tuple(result)


def promote(operands: Sequence[Any], kinds: str = ANY) -> list[Tensor]:
    """The operands in one dtype. Traced floats decide the precision; all else adapts to it."""
    traced = [x.dtype for x in operands if isinstance(x, Tensor) and x.dtype.kind == "f"]
    floating = max(traced) if traced else default_float()
    typed = [x if type(x) is int else as_tensor(x, floating) for x in operands]
    dtypes = {x.dtype for x in typed if isinstance(x, Tensor)}
    if kinds == FLOATS or floating in dtypes:
        dtype = floating
    else:
        dtype = np.result_type(*dtypes) if dtypes else INT64
        has_integer = any(type(x) is int for x in typed)
        if dtype == BOOL and (has_integer or kinds == NUMBERS):
            dtype = INT64
    if dtype.kind not in kinds:
        raise TraceError(f"This operation takes booleans or integers, not {dtype}.")
    return [astype(x, dtype) if isinstance(x, Tensor) else constant(x, (), dtype) for x in typed]


def _broadcast(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = broadcast_shapes([x.shape for x in tensors])
    return [x if x.shape == shape else broadcast_to(x, shape) for x in tensors]


def _declare(
    name: str,
    reference: Callable[..., Any],
    derivative: Derivative | None,
    kinds: str,
    result: DType | None = None,
) -> Callable[..., Array]:
    def infer(first: Tensor, *others: Tensor) -> tuple[Shape, DType]:
        if first.dtype.kind not in kinds or any(
            x.shape != first.shape or x.dtype != first.dtype for x in others
        ):
            raise ShapeError(f"The operands of {name} differ in shape or have the wrong dtype.")
        return first.shape, result or first.dtype

    op = Primitive(name, infer, reference, derivative, elementwise=True)

    def apply(*operands: Array) -> Array:
        return op.node(*_broadcast(promote(operands, kinds)))

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = derivative and derivative.__doc__
    return operation(name)(apply)


def elementwise(
    reference: Callable[..., Any], kinds: str = FLOATS
) -> Callable[[Derivative], Callable[..., Array]]:
    """Declare a primitive by its derivative rule, which takes `(delta, out, *inputs)`."""
    return lambda rule: _declare(rule.__name__, reference, rule, kinds)


@elementwise(np.add, NUMBERS)
def add(delta: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """a + b."""
    return delta, delta


@elementwise(np.subtract, NUMBERS)
def subtract(delta: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """a - b."""
    return delta, -delta


@elementwise(np.multiply, NUMBERS)
def multiply(delta: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """a * b."""
    return delta * b, delta * a


@elementwise(lambda a, b, c: a * b + c)
def multiply_add(delta: Tensor, out: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Sequence[Tensor]:
    """a * b + c, rounded once where the processor can."""
    return delta * b, delta * a, delta


@elementwise(np.divide)
def divide(delta: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """a / b."""
    share = delta / b
    return share, -(share * out)


@elementwise(np.negative, NUMBERS)
def negative(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """-x."""
    return (-delta,)


@elementwise(np.abs, NUMBERS)
def absolute(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """|x|. Its slope at 0 is 0."""
    return (delta * sign(x),)


def _share_between(delta: Tensor, first_wins: Tensor, tie: Tensor) -> Sequence[Tensor]:
    first = where(first_wins, delta, where(tie, 0.5 * delta, 0))
    return first, delta - first


@elementwise(np.maximum, NUMBERS)
def maximum(delta: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """The larger of a and b, or NaN if either is. At a tie each gets half the delta."""
    return _share_between(delta, a > b, equal(a, b))


@elementwise(np.minimum, NUMBERS)
def minimum(delta: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    """The smaller of a and b, or NaN if either is. At a tie each gets half the delta."""
    return _share_between(delta, a < b, equal(a, b))


@elementwise(np.power)
def general_power(delta: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Sequence[Tensor]:
    """x ** y for any exponent."""
    by_base = where(equal(y, 0), 0, y * general_power(x, y - 1))
    return delta * by_base, delta * out * log(where(equal(x, 0), 1, x))


@elementwise(np.sqrt)
def sqrt(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """The square root."""
    return (0.5 * delta / out,)


@elementwise(np.exp)
def exp(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """e ** x."""
    return (delta * out,)


@elementwise(np.expm1)
def expm1(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """e ** x - 1, accurate near 0."""
    return (delta * (out + 1),)


@elementwise(np.log)
def log(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """The natural logarithm."""
    return (delta / x,)


@elementwise(np.log1p)
def log1p(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """log(1 + x), accurate near 0."""
    return (delta / (x + 1),)


@elementwise(np.tanh)
def tanh(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """The hyperbolic tangent."""
    return (delta * (1 - out * out),)


@elementwise(np.sin)
def sin(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """The sine, of radians."""
    return (delta * cos(x),)


@elementwise(np.cos)
def cos(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """The cosine, of radians."""
    return (-(delta * sin(x)),)


@elementwise(np.frompyfunc(math.erf, 1, 1))
def erf(delta: Tensor, out: Tensor, x: Tensor) -> Sequence[Tensor]:
    """The error function."""
    return (delta * (2 / math.sqrt(math.pi)) * exp(-(x * x)),)


floor = _declare("floor", np.floor, None, FLOATS)
floor.__doc__ = "The largest whole number that is not above x. Its slope is 0."
less = _declare("less", np.less, None, NUMBERS, BOOL)
less_equal = _declare("less_equal", np.less_equal, None, NUMBERS, BOOL)
equal = _declare("equal", np.equal, None, ANY, BOOL)
not_equal = _declare("not_equal", np.not_equal, None, ANY, BOOL)
bitwise_and = _declare("bitwise_and", np.bitwise_and, None, BITS)
bitwise_or = _declare("bitwise_or", np.bitwise_or, None, BITS)
bitwise_xor = _declare("bitwise_xor", np.bitwise_xor, None, BITS)
right_shift = _declare("right_shift", np.right_shift, None, "u")


def _same(x: Tensor) -> tuple[Shape, DType]:
    return x.shape, x.dtype


def _cast_rule(delta: Tensor, out: Tensor, x: Tensor, *, dtype: str) -> Sequence[Tensor]:
    return (astype(delta, x.dtype),)


def _where_rule(delta: Tensor, out: Tensor, chosen: Tensor, *_: Tensor) -> Sequence[Tensor | None]:
    return None, where(chosen, delta, 0), where(chosen, 0, delta)


IDENTITY = Primitive("identity", _same, np.asarray, lambda delta, *_: (delta,), elementwise=True)
STOP_GRADIENT = Primitive("stop_gradient", _same, np.asarray, elementwise=True)
CAST = Primitive(
    "cast",
    lambda x, *, dtype: (x.shape, np.dtype(dtype)),
    lambda x, *, dtype: x.astype(dtype),
    _cast_rule,
    elementwise=True,
)


def _infer_where(condition: Tensor, a: Tensor, b: Tensor) -> tuple[Shape, DType]:
    if (condition.shape, condition.dtype, b.shape, b.dtype) != (a.shape, BOOL, a.shape, a.dtype):
        raise ShapeError("The operands of where differ in shape or have the wrong dtype.")
    return a.shape, a.dtype


WHERE = Primitive(
    "where",
    _infer_where,
    np.where,
    _where_rule,
    elementwise=True,
)


@operation("where")
def where(condition: Array, a: Array, b: Array) -> Array:
    """`a` where the condition holds and `b` elsewhere. Both are always computed."""
    return WHERE.node(*_broadcast([astype(condition, BOOL), *promote([a, b])]))


@operation()
def stop_gradient(x: Array) -> Array:
    """`x`, as a constant to backpropagation."""
    return STOP_GRADIENT.node(as_tensor(x))


@operation("astype")
def astype(x: Array, dtype: Any) -> Array:
    """`x` converted to another dtype."""
    dtype = np.dtype(dtype)
    if dtype not in DTYPE_NAMES:
        raise TraceError(f"A graph holds {', '.join(DTYPE_NAMES.values())}, but not {dtype}.")
    x = as_tensor(x, dtype if dtype.kind == "f" else None)
    if x.dtype == dtype:
        return x
    if x.op is CONSTANT and dtype.kind == "f":
        return constant(x.attrs["value"], x.shape, dtype)
    return CAST.node(x, dtype=DTYPE_NAMES[dtype])


@operation("greater")
def greater(a: Array, b: Array) -> Array:
    return less(b, a)


@operation("greater_equal")
def greater_equal(a: Array, b: Array) -> Array:
    return less_equal(b, a)


@operation("invert")
def invert(x: Array) -> Array:
    x = as_tensor(x)
    return bitwise_xor(x, constant((~x.dtype.type(0)).item(), (), x.dtype))


@operation("isnan")
def isnan(x: Array) -> Array:
    """Where `x` is not a number."""
    return not_equal(x, x)


@operation("sign")
def sign(x: Array) -> Array:
    """-1, 0 or 1."""
    return where(less(0, x), 1, where(less(x, 0), -1, stop_gradient(x)))


def length_from_squares(total: Array) -> Array:
    """The square root of a sum of squares. Its slope at 0 is taken as 0, and not as infinite."""
    return where(total == 0, 0, sqrt(where(total == 0, 1, total)))


@operation("square")
def square(x: Array) -> Array:
    """x * x."""
    return multiply(x, x)


@operation("clip")
def clip(x: Array, low: Array | None, high: Array | None) -> Array:
    """`x` held between `low` and `high`; None leaves that side open."""
    x = as_tensor(x) if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


_LARGEST_UNROLLED_POWER = 8


@operation("power")
def power(x: Array, exponent: Array) -> Array:
    """x ** exponent. Small whole exponents and 0.5 become products and square roots."""
    if type(exponent) in (int, float):
        if exponent == 0.5:
            return sqrt(x)
        if exponent in range(1, _LARGEST_UNROLLED_POWER + 1):
            (base,) = promote([x], NUMBERS if type(exponent) is int else FLOATS)
            return functools.reduce(multiply, [base] * int(exponent))
    return general_power(x, exponent)
