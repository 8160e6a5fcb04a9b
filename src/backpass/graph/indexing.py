"""Reading and adding at positions that are themselves values, and NumPy's `x[...]`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from backpass.errors import DataError, IndexRangeError, ShapeError, TraceError
from backpass.graph.context import current_trace
from backpass.graph.elementwise import astype, where
from backpass.graph.graph import Graph, depending_on
from backpass.graph.primitive import DTYPE_NAMES, INPUT, IOTA, primitive
from backpass.graph.tensor import Array, DType, NDArray, Shape, Tensor
from backpass.graph.trace import INT32, INT64, as_tensor, operation
from backpass.graph.views import (
    broadcast_to,
    expand_dims,
    fixed_length,
    moveaxis,
    normalize_axis,
    reshape,
    slice_axes,
    transpose,
)

OUT_OF_RANGE = "An index is out of range: it must be at least 0 and less than the axis's length."


def strays(values: NDArray, low: int, high: int) -> NDArray:
    """A mask of the values that are not whole numbers from `low` to `high`."""
    fits = (values >= low) & (values <= high)
    return ~(fits & (values == np.floor(values)) if values.dtype.kind == "f" else fits)


def in_range(indices: NDArray, length: int) -> NDArray:
    """`indices`, unless one of them names none of `length` entries."""
    wrong = indices[strays(indices, 0, length - 1)]
    if wrong.size:
        raise IndexRangeError(
            f"Index {wrong[0]} is out of range: there are {length} entries, so it must be a whole "
            f"number from 0 to {length - 1}. Renumber the data, or give the table or Embedding "
            "more entries."
        ) from None
    return indices


def name_bad_index(graph: Graph, given: Mapping[Tensor, NDArray]) -> None:
    """Native code can tell only that some index was bad. Find it, if `given` decides it."""
    follows = depending_on(given, graph.nodes)
    for node in graph.nodes:
        if node.op in (TAKE, SCATTER_ADD) and node.inputs[1] in follows:
            to_indices = Graph(given, node.inputs[1:])
            if all(each.op is not INPUT for each in to_indices.nodes):
                length: Any = (node.inputs[0] if node.op is TAKE else node).shape[0]
                in_range(to_indices.evaluate(list(given.values()))[0], length)


def _check_indices(indices: Tensor) -> None:
    if indices.dtype not in (INT32, INT64):
        raise TraceError(f"Indices must be integers, not {indices.dtype}.")


def _infer_take(table: Tensor, indices: Tensor) -> tuple[Shape, DType]:
    _check_indices(indices)
    if not table.ndim or fixed_length(table.shape[0], "indexed") == 0:
        raise ShapeError(f"Nothing can be taken from an array of shape {table.shape}.")
    return indices.shape + table.shape[1:], table.dtype


def _infer_scatter(updates: Tensor, indices: Tensor, *, length: int) -> tuple[Shape, DType]:
    _check_indices(indices)
    if updates.shape[: indices.ndim] != indices.shape or length < 1 or updates.dtype.kind == "b":
        raise ShapeError(f"Updates {updates.shape} do not start with the indices' {indices.shape}.")
    return (length, *updates.shape[indices.ndim :]), updates.dtype


def _scatter_add(updates: NDArray, indices: NDArray, *, length: int) -> NDArray:
    totals = np.zeros((length, *updates.shape[indices.ndim :]), updates.dtype)
    np.add.at(totals, in_range(indices, length), updates)
    return totals


@primitive(_infer_take, lambda table, indices: table[in_range(indices, len(table))])
def TAKE(delta: Tensor, out: Tensor, table: Tensor, indices: Tensor) -> tuple[Tensor, None]:
    return SCATTER_ADD.node(delta, indices, length=table.shape[0]), None


@primitive(_infer_scatter, _scatter_add)
def SCATTER_ADD(
    delta: Tensor, out: Tensor, updates: Tensor, indices: Tensor, *, length: int
) -> tuple[Tensor, None]:
    return TAKE.node(delta, indices), None


def _as_indices(indices: Array) -> Tensor:
    tensor = as_tensor(indices)
    return astype(tensor, INT64) if tensor.dtype.kind == "u" else tensor


def iota(shape: Shape, axis: int, dtype: DType = INT32) -> Tensor:
    """Each element's position along `axis`."""
    return IOTA.node(shape=shape, dtype=DTYPE_NAMES[dtype], axis=axis % len(shape))


@operation()
def take(x: Array, indices: Array, axis: int = 0) -> Array:
    """The entries of `x` at `indices` along an axis. An index out of range raises IndexError."""
    x, indices = as_tensor(x), _as_indices(indices)
    axis = normalize_axis(axis, x.ndim)
    taken = TAKE.node(moveaxis(x, axis, 0), indices)
    order, count = list(range(taken.ndim)), indices.ndim
    return transpose(taken, order[count : count + axis] + order[:count] + order[count + axis :])


@operation()
def scatter_add(updates: Array, indices: Array, length: int) -> Array:
    """`length` rows of zeros, with each update added to the row that its index names."""
    return SCATTER_ADD.node(as_tensor(updates), _as_indices(indices), length=length)


@operation("take_along_axis")
def take_along_axis(x: Array, indices: Array, axis: int = -1) -> Array:
    """For each position on the other axes, the entries at its own `indices`, as in NumPy.

    `take_along_axis(scores, labels[:, None])` is each row's score for its label.
    """
    x, indices = as_tensor(x), _as_indices(indices)
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(f"Indices {indices.shape} must have as many axes as the array {x.shape}.")
    positions = iota(x.shape[axis : axis + 1], 0)
    wanted = expand_dims(positions[indices], axis + 1)
    candidates = expand_dims(x, axis)
    picked = where(iota(candidates.shape, axis + 1) == wanted, candidates, 0).sum(axis + 1)
    return astype(picked, x.dtype)


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _is_array(item: Any) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice) or _is_integer(item))


@operation("getitem")
def getitem(x: Tensor, key: Any) -> Array:
    items = list(key) if isinstance(key, tuple) else [key]
    has_arrays = any(map(_is_array, items))
    picking = [
        position
        for position, item in enumerate(items)
        if has_arrays and (_is_array(item) or _is_integer(item))
    ]
    adjacent = not picking or picking[-1] - picking[0] < len(picking)
    unnamed = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if unnamed < 0:
        raise ShapeError(f"Too many indices for an array of shape {x.shape}.")
    gap = next((place for place, item in enumerate(items) if item is Ellipsis), len(items))
    items[gap : gap + 1] = [slice(None)] * unnamed

    x = reshape(x, _with_new_axes(x.shape, items))
    slices, dropped, picked = [], [], {}
    for axis, item in enumerate(items):
        if _is_array(item) or (has_arrays and _is_integer(item)):
            picked[axis], item = item, None
        elif _is_integer(item):
            length = fixed_length(x.shape[axis], "indexed")
            if not -length <= item < length:
                raise IndexError(f"Index {item} is out of range for an axis of length {length}.")
            item = slice(item % length, item % length + 1)
            dropped.append(axis)
        slices.append(slice(None) if item is None else item)
    x = slice_axes(x, slices)
    if picked:
        return _pick(x, picked, adjacent)
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def _with_new_axes(shape: Shape, items: list[Any]) -> Shape:
    dims = iter(shape)
    return tuple(1 if item is None else next(dims) for item in items)


def _pick(x: Tensor, picked: dict[int, Any], adjacent: bool) -> Array:
    """Integer-array indexing, as one `take` from the picked axes laid end to end."""
    lengths = [fixed_length(x.shape[axis], "indexed") for axis in picked]
    flat: Any = None
    entries = 1
    for length, item in zip(lengths, picked.values(), strict=True):
        index = _as_indices(item)
        if index.dtype.kind == "b":
            raise TraceError(
                "A mask gives a shape that depends on values. Use bp.where(mask, x, 0)."
            )
        _check_indices(index)
        index = where((index < 0) & (index >= -length), index + length, index)
        if flat is None:
            flat = index
        else:
            # An index past one axis must not pass for a position on the next.
            stray = (flat < 0) | (flat >= entries) | (index < 0) | (index >= length)
            flat = where(stray, -1, flat * length + index)
        entries *= length
    before = [axis for axis in range(min(picked)) if adjacent]
    after = [axis for axis in range(x.ndim) if axis not in picked and axis not in before]
    shape = [*(x.shape[axis] for axis in before), entries]
    shape += [x.shape[axis] for axis in after]
    return take(reshape(transpose(x, [*before, *picked, *after]), shape), flat, len(before))


def _check_labels(labels: NDArray, classes: int) -> None:
    wrong = labels[strays(labels, 0, classes - 1)]
    if wrong.size:
        raise DataError(
            f"one_hot needs whole numbers from 0 to {classes - 1}, but was given "
            f"{wrong[0]:g}. Renumber the labels with np.unique(y, return_inverse=True)."
        )


@operation()
def one_hot(labels: Array, classes: int) -> Array:
    """A last axis of length `classes` that is 1 at each label and 0 elsewhere.

    A label out of range is an error in data, and gives a row of zeros where a graph computed it.
    """
    labels, trace = as_tensor(labels), current_trace()
    trace.expect(labels, lambda values: _check_labels(values, classes))
    shape = (*labels.shape, classes)
    return where(iota(shape, -1) == broadcast_to(labels[..., None], shape), 1.0, 0.0)
