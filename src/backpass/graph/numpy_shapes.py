"""More of NumPy's ways to arrange elements, for code written for arrays."""

from __future__ import annotations

from collections.abc import Sequence

from backpass.errors import TraceError
from backpass.graph.elementwise import where
from backpass.graph.functions import concatenate, zeros_like
from backpass.graph.indexing import iota
from backpass.graph.reductions import Axes, reduced_axes
from backpass.graph.tensor import Array, Dim
from backpass.graph.trace import as_tensor, operation
from backpass.graph.views import (
    as_shape,
    broadcast_to,
    expand_dims,
    fixed_length,
    normalize_axis,
    slice_axis,
)


def _at_least(ndim: int, arrays: Sequence[Array]) -> list[Array]:
    return [x[(None,) * (ndim - x.ndim)] for x in map(as_tensor, arrays)]


@operation("hstack")
def hstack(arrays: Sequence[Array]) -> Array:
    parts = _at_least(1, arrays)
    return concatenate(parts, int(parts[0].ndim > 1))


@operation("vstack")
def vstack(arrays: Sequence[Array]) -> Array:
    return concatenate(_at_least(2, arrays))


@operation("column_stack")
def column_stack(arrays: Sequence[Array]) -> Array:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(as_tensor, arrays)], 1)


@operation("flip")
def flip(x: Array, axis: Axes = None) -> Array:
    for each in reduced_axes(axis, x.ndim):
        x = slice_axis(x, each, slice(None, None, -1))
    return x


@operation("roll")
def roll(x: Array, shift: int, axis: int | None = None) -> Array:
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    cut = -shift % max(fixed_length(x.shape[normalize_axis(axis, x.ndim)], "rolled"), 1)
    ends = slice_axis(x, axis, slice(cut, None)), slice_axis(x, axis, slice(cut))
    return concatenate(ends, axis)


def _copies(x: Array, count: Dim, axis: int, *, of_each_element: bool) -> Array:
    """`x` made `count` times as long on an axis, by copies of each element or of the whole."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    pair = (length, count) if of_each_element else (count, length)
    copies = broadcast_to(expand_dims(x, axis + of_each_element), (*before, *pair, *after))
    return copies.reshape(*before, -1, *after)


@operation("repeat")
def repeat(x: Array, repeats: Dim, axis: int | None = None) -> Array:
    if hasattr(repeats, "__len__"):
        raise TraceError("numpy.repeat can be traced only with one count for all elements.")
    x = x.ravel() if axis is None else x
    return _copies(x, repeats, normalize_axis(axis or 0, x.ndim), of_each_element=True)


@operation("tile")
def tile(x: Array, reps: Dim | Sequence[Dim]) -> Array:
    counts = as_shape(reps)
    (x,) = _at_least(len(counts), [x])
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _copies(x, count, axis, of_each_element=False)
    return x


def _diagonals(x: Array) -> Array:
    """How far each element of the matrices in `x` lies above the main diagonal."""
    rows, columns = x.shape[-2:] if x.ndim > 1 else x.shape * 2
    return iota((rows, columns), 1) - iota((rows, columns), 0)


@operation("tril")
def tril(x: Array, k: int = 0) -> Array:
    return where(_diagonals(x) <= k, x, zeros_like(x))


@operation("triu")
def triu(x: Array, k: int = 0) -> Array:
    return where(_diagonals(x) >= k, x, zeros_like(x))
