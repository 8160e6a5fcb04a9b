"""More of NumPy's functions, so that code written for arrays can be traced as it stands."""

from __future__ import annotations

import math
from collections.abc import Sequence

from backpass.errors import TraceError
from backpass.graph.elementwise import (
    FLOATS,
    broadcast_shapes,
    cos,
    exp,
    expm1,
    log,
    promote,
    sin,
    sqrt,
    where,
)
from backpass.graph.functions import argmax, concatenate, logsumexp, stack
from backpass.graph.reductions import Axes
from backpass.graph.tensor import Array
from backpass.graph.trace import as_tensor, operation
from backpass.graph.views import broadcast_to, normalize_axis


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
        total = (x * x).sum(axis, keepdims)
        return where(total == 0, 0, sqrt(where(total == 0, 1, total)))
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
    return argmax(0 - x, axis, keepdims)


@operation("diff")
def diff(x: Array, n: int = 1, axis: int = -1) -> Array:
    before = (slice(None),) * normalize_axis(axis, x.ndim)
    for _ in range(n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]
    return x


def _at_least(ndim: int, arrays: Sequence[Array]) -> list[Array]:
    return [x[(None,) * (ndim - x.ndim)] for x in map(as_tensor, arrays)]


@operation("hstack")
def hstack(arrays: Sequence[Array]) -> Array:
    parts = _at_least(1, arrays)
    return concatenate(parts, int(parts[0].ndim > 1))


@operation("vstack")
def vstack(arrays: Sequence[Array]) -> Array:
    return concatenate(_at_least(2, arrays))
