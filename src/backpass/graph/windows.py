"""Sliding windows, on which convolution and pooling are built."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError
from backpass.graph.primitive import primitive
from backpass.graph.tensor import Array, DType, NDArray, Shape, Tensor
from backpass.graph.trace import as_tensor, operation
from backpass.graph.views import fixed_length

Lengths = tuple[int, ...]


def _windowed_shape(shape: Shape, sizes: Lengths, strides: Lengths, dilations: Lengths) -> Shape:
    spatial = shape[1 : 1 + len(sizes)]
    if len(spatial) < len(sizes) or min(*sizes, *strides, *dilations) < 1:
        raise ShapeError(f"Windows of size {sizes} cannot slide over shape {shape}.")
    counts = []
    for dim, size, stride, dilation in zip(spatial, sizes, strides, dilations, strict=True):
        room = fixed_length(dim, "slid along") - (size - 1) * dilation
        if room < 1:
            raise ShapeError(
                f"A window of size {sizes} does not fit in an input of size {spatial}. "
                "Use padding, a smaller window, or fewer layers that shrink the input."
            )
        counts.append((room - 1) // stride + 1)
    return (shape[0], *counts, *sizes, *shape[1 + len(sizes) :])


def _positions(shape: Lengths, *, sizes: Lengths, strides: Lengths, dilations: Lengths) -> Any:
    """The NumPy index that picks every window out of an array."""
    grids = np.indices(shape[1 : 1 + 2 * len(sizes)], sparse=True)
    starts, taps = grids[: len(sizes)], grids[len(sizes) :]
    along = zip(starts, strides, taps, dilations, strict=True)
    return (slice(None), *(start * stride + tap * gap for start, stride, tap, gap in along))


def _windows(x: NDArray, **sliding: Any) -> Any:
    windowed: Any = _windowed_shape(x.shape, **sliding)
    return x[_positions(windowed, **sliding)]


def _overlap_add(pieces: NDArray, *, shape: Lengths, **sliding: Any) -> NDArray:
    total = np.zeros(shape, pieces.dtype)
    np.add.at(total, _positions(pieces.shape, **sliding), pieces)
    return total


def _infer_overlap_add(pieces: Tensor, *, shape: Shape, **sliding: Any) -> tuple[Shape, DType]:
    if _windowed_shape(shape, **sliding) != pieces.shape or pieces.dtype.kind != "f":
        raise ShapeError(f"Windows of shape {pieces.shape} are not those of shape {shape}.")
    return shape, pieces.dtype


@primitive(lambda x, **sliding: (_windowed_shape(x.shape, **sliding), x.dtype), _windows)
def WINDOWS(delta: Tensor, out: Tensor, x: Tensor, **sliding: Any) -> tuple[Tensor]:
    return (OVERLAP_ADD.node(delta, shape=x.shape, **sliding),)


@primitive(_infer_overlap_add, _overlap_add)
def OVERLAP_ADD(
    delta: Tensor, out: Tensor, pieces: Tensor, *, shape: Shape, **sliding: Any
) -> tuple[Tensor]:
    return (WINDOWS.node(delta, **sliding),)


def for_each_axis(value: int | Sequence[int], axes: int) -> Lengths:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(values) != axes:
        raise ShapeError(f"Expected one number, or one for each of {axes} axes, not {value}.")
    return tuple(map(operator.index, values))


@operation()
def windows(
    x: Array,
    sizes: Sequence[int],
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
) -> Array:
    """Every window over the axes after the first, without a copy.

    An image batch (n, height, width, channels) becomes (n, rows, columns, *sizes, channels).
    """
    return WINDOWS.node(
        as_tensor(x),
        sizes=for_each_axis(sizes, len(sizes)),
        strides=for_each_axis(stride, len(sizes)),
        dilations=for_each_axis(dilation, len(sizes)),
    )
