"""Primitives that make, move or combine elements, as ONNX operators.

Each function takes the builder, the node and its operands, and gives the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.formats.onnx.builder import Builder
from backpass.graph.reductions import split_subscripts
from backpass.graph.tensor import Shape, Tensor
from backpass.graph.trace import INT64
from backpass.graph.views import as_slice

_BEFORE_THE_START = np.iinfo(np.int64).min


def _iota(onnx: Builder, node: Tensor) -> str:
    axis = node.attrs["axis"]
    length = onnx.reshape(onnx.shape([node.shape[axis]]), ())
    numbers = onnx.op("Range", onnx.constant(0), length, onnx.constant(1))
    line = onnx.reshape(numbers, [node.shape[axis]] + [1] * (node.ndim - axis - 1))
    return onnx.op("Expand", onnx.cast(line, INT64, node.dtype), onnx.shape(node.shape))


def _count(onnx: Builder, node: Tensor) -> str:
    return onnx.cast(onnx.reshape(onnx.shape([node.attrs["shape"]]), ()), INT64, node.dtype)


def _changed_axes(node: Tensor, inner: Shape, outer: Shape) -> list[tuple[int, Any, int, int]]:
    """Each axis that a slice or a pad changes, with the inner length, start and step."""
    along = enumerate(zip(inner, node.attrs["starts"], node.attrs["steps"], strict=True))
    return [(axis, *window) for axis, window in along if window != (outer[axis], 0, 1)]


def _slice(onnx: Builder, node: Tensor, x: str) -> str:
    for axis, length, start, step in _changed_axes(node, node.shape, node.inputs[0].shape):
        piece = as_slice(start, step, length)
        bounds = (piece.start, _BEFORE_THE_START if piece.stop is None else piece.stop)
        x = onnx.op("Slice", x, *(onnx.constant([each]) for each in (*bounds, axis, step)))
    return x


def pad_sides(onnx: Builder, x: str, sides: Sequence[tuple[int, int]]) -> str:
    return onnx.op("Pad", x, onnx.constant(np.transpose(sides).ravel()))


def _pad(onnx: Builder, node: Tensor, x: str) -> str:
    shape: Any = node.shape
    sides = [(0, 0)] * node.ndim
    for axis, length, start, step in _changed_axes(node, node.inputs[0].shape, shape):
        if step == 1 and length:
            sides[axis] = (start, shape[axis] - length - start)
            continue
        # Spreading out is gathering, from the values and one zero after them.
        sources = np.full(shape[axis], length)
        sources[start + step * np.arange(length)] = np.arange(length)
        with_zero = pad_sides(onnx, x, [(0, int(each == axis)) for each in range(node.ndim)])
        x = onnx.op("Gather", with_zero, onnx.constant(sources), axis=axis)
    return pad_sides(onnx, x, sides) if np.any(sides) else x


def _window_positions(node: Tensor, windowed: Shape) -> list[Any]:
    """For each axis that windows slide along, the positions that they cover: (windows, size)."""
    attrs, counts = node.attrs, list[Any](windowed[1:])
    along = zip(counts, attrs["sizes"], attrs["strides"], attrs["dilations"], strict=False)
    return [
        stride * np.arange(count)[:, None] + gap * np.arange(size)
        for count, size, stride, gap in along
    ]


def _paired_order(node: Tensor, ndim: int) -> list[int]:
    """From axes that pair each position with its window, to all positions and then all windows."""
    end = 1 + 2 * len(node.attrs["sizes"])
    return [0, *range(1, end, 2), *range(2, end, 2), *range(end, ndim)]


def _windows(onnx: Builder, node: Tensor, x: str) -> str:
    for number, positions in enumerate(_window_positions(node, node.shape)):
        x = onnx.op("Gather", x, onnx.constant(positions), axis=1 + 2 * number)
    return onnx.transpose(x, _paired_order(node, node.ndim))


def _scatter(onnx: Builder, node: Tensor, updates: str, places: str, shape: Sequence[Any]) -> str:
    return onnx.op("ScatterND", onnx.zeros(shape, node.dtype), places, updates, reduction="add")


def _scatter_add(onnx: Builder, node: Tensor, updates: str, indices: str) -> str:
    given = node.inputs[1]
    places = onnx.reshape(onnx.cast(indices, given.dtype, INT64), [given.shape, 1])
    updates = onnx.reshape(updates, [given.shape, *node.shape[1:]])
    return _scatter(onnx, node, updates, places, node.shape)


def _overlap_add(onnx: Builder, node: Tensor, pieces: str) -> str:
    windowed, axes = node.inputs[0].shape, len(node.attrs["sizes"])
    lengths: Any = node.shape[1 : 1 + axes]
    grid = np.meshgrid(*_window_positions(node, windowed), indexing="ij")
    places = onnx.constant(np.ravel_multi_index(grid, lengths).reshape(-1, 1))
    paired = np.argsort(_paired_order(node, len(windowed))).tolist()
    pieces = onnx.transpose(pieces, [*paired[1 : 1 + 2 * axes], 0, *paired[1 + 2 * axes :]])
    rest = (node.shape[0], *node.shape[1 + axes :])
    pieces = onnx.reshape(pieces, [windowed[1 : 1 + 2 * axes], *rest])
    totals = onnx.reshape(_scatter(onnx, node, pieces, places, [lengths, *rest]), lengths + rest)
    return onnx.transpose(totals, [axes, *range(axes), *range(axes + 1, node.ndim)])


def _sum(onnx: Builder, node: Tensor, x: str) -> str:
    axes = node.attrs["axes"]
    return onnx.op("ReduceSum", x, onnx.constant(axes), keepdims=0) if axes else x


def _max(onnx: Builder, node: Tensor, x: str) -> str:
    axes = node.attrs["axes"]
    return onnx.op("ReduceMax", x, axes=axes, keepdims=0) if axes else x


def _contract(onnx: Builder, node: Tensor, a: str, b: str) -> str:
    """As a MatMul, which runtimes have tuned far more than Einsum."""
    left, right, result = split_subscripts(node.attrs["subscripts"])
    lengths = dict(zip(left + right, node.inputs[0].shape + node.inputs[1].shape, strict=True))
    batch = "".join(label for label in result if label in left and label in right)
    summed = "".join(label for label in left if label not in result)
    rows = "".join(label for label in result if label not in right)
    columns = "".join(label for label in result if label not in left)

    def arranged(x: str, labels: str, groups: list[str]) -> str:
        x = onnx.transpose(x, [labels.index(label) for label in "".join(groups)])
        shape = [tuple(lengths[label] for label in group) for group in groups]
        return x if all(len(group) == 1 for group in groups) else onnx.reshape(x, shape)

    a, b = arranged(a, left, [*batch, rows, summed]), arranged(b, right, [*batch, summed, columns])
    product, order = onnx.op("MatMul", a, b), batch + rows + columns
    if not len(rows) == len(columns) == 1:
        product = onnx.reshape(product, [lengths[label] for label in order])
    return onnx.transpose(product, [order.index(label) for label in result])


def _settled(onnx: Builder, node: Tensor, x: str, moving: str) -> str:
    """ONNX cannot raise an error, so what has not settled becomes NaN."""
    return onnx.op("Where", moving, onnx.constant(np.nan, node.dtype), x)


RULES: dict[str, Callable[..., str]] = {
    "iota": _iota,
    "count": _count,
    "reshape": lambda onnx, node, x: onnx.reshape(x, node.shape),
    "transpose": lambda onnx, node, x: onnx.transpose(x, node.attrs["axes"]),
    "slice": _slice,
    "pad": _pad,
    "concatenate": lambda onnx, node, *parts: onnx.op("Concat", *parts, axis=node.attrs["axis"]),
    "windows": _windows,
    "overlap_add": _overlap_add,
    "take": lambda onnx, node, table, indices: onnx.op("Gather", table, indices),
    "scatter_add": _scatter_add,
    "sum": _sum,
    "max": _max,
    "contract": _contract,
    "settled": _settled,
}
