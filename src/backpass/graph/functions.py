"""Array functions composed from the primitives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError
from backpass.graph import elementwise, reductions
from backpass.graph.calls import custom_gradient
from backpass.graph.elementwise import FLOATS, astype, exp, isnan, promote, stop_gradient, where
from backpass.graph.indexing import iota
from backpass.graph.primitive import COUNT, DTYPE_NAMES, constant
from backpass.graph.reductions import Axes, matmul, reduced_axes
from backpass.graph.tensor import Array, Dim, Tensor
from backpass.graph.trace import INT64, as_tensor, default_float, operation
from backpass.graph.views import (
    CONCATENATE,
    as_shape,
    expand_dims,
    fixed_length,
    normalize_axis,
    ravel,
    slice_axis,
)
from backpass.settings import check_count


def _count(x: Tensor, axis: Axes) -> Array:
    shape = tuple(x.shape[each] for each in reduced_axes(axis, x.ndim))
    if all(isinstance(dim, int) for dim in shape):
        return math.prod(shape)
    return COUNT.node(shape=shape, dtype=DTYPE_NAMES[x.dtype])


@operation("mean")
def mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean over one axis, several, or all."""
    (values,) = promote([x], FLOATS)
    return values.sum(axis, keepdims) / _count(values, axis)


@operation("var")
def var(x: Array, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0) -> Array:
    """The summed squared distance from the mean, divided by the count less `ddof`."""
    squares = (x - mean(x, axis, keepdims=True)) ** 2
    count = _count(squares, axis)
    return squares.sum(axis, keepdims) / (count - ddof if ddof else count)


@operation("std")
def std(x: Array, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0) -> Array:
    """The square root of `var`."""
    return elementwise.sqrt(var(x, axis, keepdims, ddof=ddof))


@operation("min", "amin")
def min(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one. Tied elements share the delta equally."""
    x = as_tensor(x)
    return -reductions.max(-(x if x.dtype.kind == "f" else astype(x, INT64)), axis, keepdims)


@operation("argmax")
def argmax(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element; NaN counts as largest, as in NumPy."""
    values = stop_gradient(ravel(x) if axis is None else x)
    axis = axis or 0
    winners = (values == values.max(axis, keepdims=True)) | isnan(values)
    positions = where(winners, iota(values.shape, axis), np.iinfo(np.int32).max)
    return min(positions, axis, keepdims)


def _shifted(x: Array, axis: Axes) -> tuple[Tensor, Tensor]:
    """`x` less its maximum, which changes no softmax and keeps exp from overflowing."""
    (values,) = promote([x], FLOATS)
    largest = stop_gradient(values).max(axis, keepdims=True)
    return values - largest, largest


def _softmax_rule(delta: Tensor, out: Tensor, x: Tensor, *, axis: Axes) -> Tensor:
    return out * (delta - (delta * out).sum(axis, keepdims=True))


@custom_gradient(_softmax_rule)
def softmax_along(x: Tensor, *, axis: Axes) -> Array:
    powers = exp(_shifted(x, axis)[0])
    return powers * (1 / powers.sum(axis, keepdims=True))


def softmax(x: Array, axis: Axes = -1) -> Array:
    """exp(x) / sum(exp(x)) along an axis."""
    return softmax_along(x, axis=axis)


@operation()
def log_softmax(x: Array, axis: Axes = -1) -> Array:
    """The logarithm of `softmax`, finite for any finite input."""
    shifted, _ = _shifted(x, axis)
    return shifted - elementwise.log(exp(shifted).sum(axis, keepdims=True))


@operation()
def logsumexp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))), without overflow."""
    shifted, largest = _shifted(x, axis)
    finite = abs(largest) < math.inf
    total = exp(where(finite, shifted, 0)).sum(axis, keepdims)
    return elementwise.log(total) + largest.reshape(total.shape)


@operation("concatenate")
def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays joined along an axis that they already have."""
    if not len(arrays):
        raise ShapeError("There must be at least one array to join.")
    parts = promote([as_tensor(x) if type(x) is int else x for x in arrays])
    axis = normalize_axis(axis, parts[0].ndim)
    return parts[0] if len(parts) == 1 else CONCATENATE.node(*parts, axis=axis)


@operation("stack")
def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    return concatenate([expand_dims(x, axis) for x in arrays], axis)


@operation("split")
def split(x: Array, sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    """`x` cut along an axis into that many equal parts, or at each of a list of positions."""
    x = as_tensor(x)
    length = fixed_length(x.shape[normalize_axis(axis, x.ndim)], "split")
    if np.ndim(sections):
        cuts = [0, *np.asarray(sections).tolist(), length]
    elif length % (count := check_count("sections", sections)):
        raise ShapeError(f"Axis {axis} of shape {x.shape} has no {count} equal parts.")
    else:
        cuts = [part * length // count for part in range(count + 1)]
    return [slice_axis(x, axis, slice(*ends)) for ends in itertools.pairwise(cuts)]


@operation("dot")
def dot(a: Array, b: Array) -> Array:
    a, b = promote([a, b], FLOATS)
    if b.ndim > 2:
        raise ShapeError(f"dot takes a vector or matrix second, not {b.shape}. Use @ or bp.einsum.")
    return matmul(a, b) if a.ndim and b.ndim else a * b


@operation("outer")
def outer(a: Array, b: Array) -> Array:
    return reductions.einsum("i,j->ij", ravel(a), ravel(b))


@operation()
def full(shape: Dim | Sequence[Dim], value: float, dtype: Any = None) -> Array:
    """An array of one number. Unlike NumPy's, it accepts a traced `x.shape`."""
    return constant(value, as_shape(shape), default_float() if dtype is None else np.dtype(dtype))


@operation()
def arange(count: Dim) -> Array:
    """The integers from 0 to `count - 1`. Unlike NumPy's, it accepts a traced `x.shape[0]`."""
    return iota(as_shape(count), 0)


@operation("zeros_like")
def zeros_like(x: Array) -> Array:
    """Zeros with the shape and dtype of `x`."""
    x = as_tensor(x)
    return constant(0, x.shape, x.dtype)


@operation("ones_like")
def ones_like(x: Array) -> Array:
    """Ones with the shape and dtype of `x`."""
    x = as_tensor(x)
    return constant(1, x.shape, x.dtype)
