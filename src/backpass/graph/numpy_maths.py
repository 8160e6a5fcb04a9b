"""More of NumPy's arithmetic, so that code written for arrays can be traced as it stands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from backpass.errors import TraceError
from backpass.graph.elementwise import (
    FLOATS,
    astype,
    broadcast_shapes,
    cos,
    exp,
    expm1,
    floor,
    length_from_squares,
    log,
    log1p,
    promote,
    sin,
    where,
)
from backpass.graph.functions import argmax, full, logsumexp, stack
from backpass.graph.reductions import Axes, reduced_axes
from backpass.graph.scan import scan
from backpass.graph.tensor import Array
from backpass.graph.trace import BOOL, INT64, operation
from backpass.graph.views import broadcast_to, normalize_axis, slice_axis


@operation("tan")
def tan(x: Array) -> Array:
    return sin(x) / cos(x)


@operation("sinh")
def sinh(x: Array) -> Array:
    return (expm1(x) - expm1(-x)) / 2


@operation("cosh")
def cosh(x: Array) -> Array:
    return (exp(x) + exp(-x)) / 2


@operation("log2")
def log2(x: Array) -> Array:
    return log(x) / math.log(2)


@operation("log10")
def log10(x: Array) -> Array:
    return log(x) / math.log(10)


@operation("arctanh")
def arctanh(x: Array) -> Array:
    return (log1p(x) - log1p(-x)) / 2


@operation("ceil")
def ceil(x: Array) -> Array:
    return -floor(-promote([x], FLOATS)[0])


@operation("round", "rint")
def round_to_even(x: Array) -> Array:
    if x.dtype.kind != "f":
        return x
    below = floor(x)
    is_odd = below != 2 * floor(below / 2)
    return where((x - below > 0.5) | ((x - below == 0.5) & is_odd), below + 1, below)


@operation("isfinite")
def isfinite(x: Array) -> Array:
    return abs(x) < math.inf


@operation("isinf")
def isinf(x: Array) -> Array:
    return abs(x) == math.inf


@operation("logical_not")
def logical_not(x: Array) -> Array:
    return ~astype(x, BOOL)


@operation("logical_and")
def logical_and(a: Array, b: Array) -> Array:
    return astype(a, BOOL) & astype(b, BOOL)


@operation("logical_or")
def logical_or(a: Array, b: Array) -> Array:
    return astype(a, BOOL) | astype(b, BOOL)


@operation("logaddexp")
def logaddexp(a: Array, b: Array) -> Array:
    a, b = promote([a, b], FLOATS)
    shape = broadcast_shapes([a.shape, b.shape])
    return logsumexp(stack([broadcast_to(a, shape), broadcast_to(b, shape)], -1), -1)


@operation("norm")
def norm(x: Array, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """The Euclidean length, whose slope at 0 is taken as 0; or for vectors, norm 1 or infinity."""
    (x,) = promote([x], FLOATS)
    of_vectors = isinstance(axis, int) or x.ndim == 1
    if ord is None or (ord == 2 and of_vectors):
        return length_from_squares((x * x).sum(axis, keepdims))
    if ord == 1 and of_vectors:
        return abs(x).sum(axis, keepdims)
    if ord == math.inf and of_vectors:
        return abs(x).max(axis, keepdims)
    raise TraceError(
        f"numpy.linalg.norm cannot be traced with ord={ord!r} on shape {x.shape}. Leave out ord, "
        "or give 1, 2 or inf along one axis."
    )


@operation("argmin")
def argmin(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return argmax(-x if x.dtype.kind == "f" else ~x, axis, keepdims)  # Negating integers may wrap.


@operation("diff")
def diff(x: Array, n: int = 1, axis: int = -1) -> Array:
    for _ in range(n):
        x = slice_axis(x, axis, slice(1, None)) - slice_axis(x, axis, slice(-1))
    return x


@operation("any")
def any_of(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return astype(x, BOOL).sum(axis, keepdims) > 0


@operation("all")
def all_of(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return ~any_of(logical_not(x), axis, keepdims)


def _running(combine: Callable[..., Array], start: int, x: Array, axis: int | None) -> Array:
    values = x.ravel() if axis is None else x
    values = values if values.dtype.kind == "f" else astype(values, INT64)
    axis = normalize_axis(axis or 0, values.ndim)
    first = full(values.shape[:axis] + values.shape[axis + 1 :], start, values.dtype)
    return scan(lambda total, each: (combine(total, each),) * 2, first, values, axis=axis)[1]


@operation("cumsum")
def cumsum(x: Array, axis: int | None = None) -> Array:
    return _running(operator.add, 0, x, axis)


@operation("cumprod")
def cumprod(x: Array, axis: int | None = None) -> Array:
    return _running(operator.mul, 1, x, axis)


@operation("prod")
def prod(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    axes = reduced_axes(axis, x.ndim)
    for each in axes:
        x = slice_axis(cumprod(x, each), each, slice(-1, None))
    return x.sum(axes, keepdims)  # Each of them is 1 long by now.
