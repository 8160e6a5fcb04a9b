"""Primitives that move elements without changing them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError, TraceError
from backpass.graph.primitive import CONSTANT, constant, primitive
from backpass.graph.tensor import Array, Dim, DType, NDArray, Rows, Shape, Tensor, size_of
from backpass.graph.trace import as_tensor, operation


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(f"There is no axis {axis} in an array with {ndim} axes.")
    return operator.index(axis) % ndim


def as_shape(shape: Dim | Sequence[Dim]) -> Shape:
    dims = shape if isinstance(shape, Sequence) else [shape]
    return tuple(dim if isinstance(dim, Rows) else operator.index(dim) for dim in dims)


def fixed_length(dim: Dim, action: str) -> int:
    if isinstance(dim, Rows):
        raise TraceError(
            f"The sample axis cannot be {action}, since one program serves every batch size. "
            "Work on the other axes, as in x[:, 0]."
        )
    return dim


def _infer_reshape(x: Tensor, *, shape: Shape) -> tuple[Shape, DType]:
    if _counts(shape) != _counts(x.shape):
        raise ShapeError(f"An array of shape {x.shape} cannot be reshaped to {shape}.")
    return shape, x.dtype


def _counts(shape: Shape) -> tuple[Dim, int]:
    factors = tuple(dim.factor if isinstance(dim, Rows) else dim for dim in shape)
    return size_of(factors), sum(isinstance(dim, Rows) for dim in shape)


@primitive(_infer_reshape, lambda x, *, shape: x.reshape(shape))
def RESHAPE(delta: Tensor, out: Tensor, x: Tensor, *, shape: Shape) -> tuple[Tensor]:
    return (reshape(delta, x.shape),)


@operation("reshape")
def reshape(x: Array, shape: Dim | Sequence[Dim]) -> Array:
    """The same elements in another shape. One length may be -1."""
    x, dims = as_tensor(x), as_shape(shape)
    if dims.count(-1) == 1:
        total, total_rows = _counts(x.shape)
        known, known_rows = _counts(tuple(dim for dim in dims if dim != -1))
        assert isinstance(total, int) and isinstance(known, int)
        rest = total // max(known, 1)
        missing = Rows(rest) if total_rows > known_rows else rest
        dims = tuple(missing if dim == -1 else dim for dim in dims)
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise ShapeError(f"A shape may hold one -1 and no other negative length, not {shape}.")
    return x if dims == x.shape else RESHAPE.node(x, shape=dims)


def _infer_transpose(x: Tensor, *, axes: tuple[int, ...]) -> tuple[Shape, DType]:
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"Axes {axes} are not an order of the {x.ndim} axes of shape {x.shape}.")
    return tuple(x.shape[axis] for axis in axes), x.dtype


@primitive(_infer_transpose, lambda x, *, axes: x.transpose(axes))
def TRANSPOSE(delta: Tensor, out: Tensor, x: Tensor, *, axes: tuple[int, ...]) -> tuple[Tensor]:
    return (transpose(delta, [axes.index(axis) for axis in range(len(axes))]),)


@operation("transpose")
def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    """The axes in another order; reversed by default."""
    x = as_tensor(x)
    given = range(x.ndim)[::-1] if axes is None else axes
    order = tuple(normalize_axis(axis, x.ndim) for axis in given)
    return x if order == tuple(range(x.ndim)) else TRANSPOSE.node(x, axes=order)


def _infer_broadcast(x: Tensor, *, shape: Shape) -> tuple[Shape, DType]:
    if x.ndim > len(shape) or any(
        old not in (1, new) for old, new in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        raise ShapeError(f"An array of shape {x.shape} cannot be broadcast to {shape}.")
    return shape, x.dtype


@primitive(_infer_broadcast, lambda x, *, shape: np.broadcast_to(x, shape))
def BROADCAST(delta: Tensor, out: Tensor, x: Tensor, *, shape: Shape) -> tuple[Tensor]:
    before = (1,) * (len(shape) - x.ndim) + x.shape
    repeated = tuple(axis for axis, dim in enumerate(shape) if before[axis] != dim)
    return (reshape(delta.sum(repeated), x.shape),)


@operation("broadcast_to")
def broadcast_to(x: Array, shape: Dim | Sequence[Dim]) -> Array:
    """`x` repeated along new leading axes and along its axes of length 1."""
    x, dims = as_tensor(x), as_shape(shape)
    if dims == x.shape:
        return x
    repeated = BROADCAST.node(x, shape=dims)
    return constant(x.attrs["value"], dims, x.dtype) if x.op is CONSTANT else repeated


def as_slice(start: int, step: int, length: int) -> slice:
    """The Python slice that takes `length` elements."""
    end = start + step * length
    return slice(start, end if end >= 0 else None, step) if length else slice(0, 0, step)


def _window(starts: Sequence[int], steps: Sequence[int], lengths: Sequence[int]) -> Any:
    return tuple(map(as_slice, starts, steps, lengths))


def _check_window(inner: Shape, outer: Shape, starts: Sequence[int], steps: Sequence[int]) -> None:
    for length, whole, start, step in zip(inner, outer, starts, steps, strict=True):
        if (length, start, step) == (whole, 0, 1) or length == 0:
            continue
        last = start + step * (fixed_length(length, "sliced") - 1)
        if step == 0 or min(start, last) < 0 or max(start, last) >= fixed_length(whole, "sliced"):
            raise ShapeError(f"A window of shape {inner} from {starts} does not fit in {outer}.")


def _infer_slice(x: Tensor, *, shape: Shape, starts: Any, steps: Any) -> tuple[Shape, DType]:
    _check_window(shape, x.shape, starts, steps)
    return shape, x.dtype


def _infer_pad(x: Tensor, *, shape: Shape, starts: Any, steps: Any) -> tuple[Shape, DType]:
    _check_window(x.shape, shape, starts, steps)
    return shape, x.dtype


def _pad(x: NDArray, *, shape: tuple[int, ...], starts: Any, steps: Any) -> NDArray:
    padded = np.zeros(shape, x.dtype)
    padded[_window(starts, steps, x.shape)] = x
    return padded


@primitive(_infer_slice, lambda x, *, shape, starts, steps: x[_window(starts, steps, shape)])
def SLICE(delta: Tensor, out: Tensor, x: Tensor, *, shape: Shape, **window: Any) -> tuple[Tensor]:
    return (PAD.node(delta, shape=x.shape, **window),)


@primitive(_infer_pad, _pad)
def PAD(delta: Tensor, out: Tensor, x: Tensor, *, shape: Shape, **window: Any) -> tuple[Tensor]:
    return (SLICE.node(delta, shape=x.shape, **window),)


def slice_axes(x: Tensor, slices: Sequence[slice]) -> Tensor:
    """`x[slices]`, with one slice an axis."""
    windows: list[tuple[Dim, int, int]] = []
    for dim, piece in zip(x.shape, slices, strict=True):
        if piece == slice(None):
            windows.append((dim, 0, 1))
        else:
            kept = range(fixed_length(dim, "sliced or indexed"))[piece]
            windows.append((len(kept), kept.start, kept.step))
    if all(window == (dim, 0, 1) for window, dim in zip(windows, x.shape, strict=True)):
        return x
    shape, starts, steps = zip(*windows, strict=True)
    return SLICE.node(x, shape=shape, starts=starts, steps=steps)


def slice_axis(x: Tensor, axis: int, piece: slice) -> Array:
    """A slice of one axis, with all of the others."""
    axis = normalize_axis(axis, x.ndim)
    return slice_axes(x, [piece if each == axis else slice(None) for each in range(x.ndim)])


@operation("pad")
def pad(x: Array, widths: Any) -> Array:
    """`x` with zeros around it; `widths` is (before, after) for each axis, as in NumPy."""
    x = as_tensor(x)
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    shape = tuple(
        fixed_length(dim, "padded") + before + after if before or after else dim
        for dim, (before, after) in zip(x.shape, pairs, strict=True)
    )
    starts = tuple(before for before, _ in pairs)
    return PAD.node(x, shape=shape, starts=starts, steps=(1,) * x.ndim)


def _infer_concatenate(*parts: Tensor, axis: int) -> tuple[Shape, DType]:
    rests = {(part.shape[:axis], part.shape[axis + 1 :], part.ndim, part.dtype) for part in parts}
    if len(rests) != 1 or not 0 <= axis < parts[0].ndim:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ShapeError(f"Shapes {shapes} must agree on all but axis {axis} to be joined.")
    before, after, _, dtype = rests.pop()
    length = sum(fixed_length(part.shape[axis], "joined") for part in parts)
    return (*before, length, *after), dtype


@primitive(_infer_concatenate, lambda *parts, axis: np.concatenate(parts, axis))
def CONCATENATE(delta: Tensor, out: Tensor, *parts: Tensor, axis: int) -> list[Tensor]:
    pieces, start = [], 0
    for part in parts:
        stop = start + fixed_length(part.shape[axis], "joined")
        pieces.append(slice_axis(delta, axis, slice(start, stop)))
        start = stop
    return pieces


@operation("swapaxes")
def swapaxes(x: Array, first: int, second: int) -> Array:
    x = as_tensor(x)
    order = list(range(x.ndim))
    order[normalize_axis(first, x.ndim)], order[normalize_axis(second, x.ndim)] = second, first
    return transpose(x, order)


@operation("moveaxis")
def moveaxis(x: Array, source: int, destination: int) -> Array:
    x = as_tensor(x)
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return transpose(x, order)


@operation("expand_dims")
def expand_dims(x: Array, axis: int) -> Array:
    """`x` with a new axis of length 1."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@operation("squeeze")
def squeeze(x: Array, axis: int | None = None) -> Array:
    """`x` without that axis of length 1, or without all such axes."""
    x = as_tensor(x)
    if axis is None:
        return reshape(x, [dim for dim in x.shape if dim != 1])
    axis = normalize_axis(axis, x.ndim)
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


@operation("ravel")
def ravel(x: Array) -> Array:
    return reshape(x, -1)
