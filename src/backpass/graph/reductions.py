"""Primitives that combine elements along axes: sum, max and contraction."""

from __future__ import annotations

import builtins
import string
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from backpass.errors import ShapeError
from backpass.graph.elementwise import FLOATS, NUMBERS, astype, broadcast_shapes, promote, where
from backpass.graph.primitive import Primitive, primitive
from backpass.graph.tensor import Array, Dim, DType, Shape, Tensor
from backpass.graph.trace import INT64, as_tensor, operation
from backpass.graph.views import broadcast_to, normalize_axis, reshape, transpose

Axes: TypeAlias = int | Sequence[int] | None


def reduced_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    given = axis if isinstance(axis, Sequence) else [axis]
    return tuple(sorted(normalize_axis(each, ndim) for each in given))


def _infer_reduction(x: Tensor, *, axes: tuple[int, ...]) -> tuple[Shape, DType]:
    if list(axes) != [axis for axis in range(x.ndim) if axis in axes] or x.dtype.kind == "b":
        raise ShapeError(f"Axes {axes} cannot be reduced in {x.dtype} of shape {x.shape}.")
    return tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes), x.dtype


def _infer_max(x: Tensor, *, axes: tuple[int, ...]) -> tuple[Shape, DType]:
    result = _infer_reduction(x, axes=axes)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"An empty axis has no maximum: the shape is {x.shape}.")
    return result


def _restore_axes(reduced: Tensor, shape: Shape, axes: tuple[int, ...]) -> Any:
    return reshape(reduced, [1 if axis in axes else dim for axis, dim in enumerate(shape)])


@primitive(_infer_reduction, lambda x, *, axes: x.sum(axes, x.dtype))
def SUM(delta: Tensor, out: Tensor, x: Tensor, *, axes: tuple[int, ...]) -> tuple[Tensor]:
    return (broadcast_to(_restore_axes(delta, x.shape, axes), x.shape),)


@primitive(_infer_max, lambda x, *, axes: x.max(axes))
def MAX(delta: Tensor, out: Tensor, x: Tensor, *, axes: tuple[int, ...]) -> tuple[Tensor]:
    winners = x == _restore_axes(out, x.shape, axes)
    share = delta / sum(astype(winners, x.dtype), axes)
    return (where(winners, _restore_axes(share, x.shape, axes), 0),)


def _reduce(op: Primitive, x: Tensor, axis: Axes, keepdims: bool) -> Array:
    axes = reduced_axes(axis, x.ndim)
    reduced = op.node(x, axes=axes) if axes else x
    return _restore_axes(reduced, x.shape, axes) if keepdims else reduced


@operation("sum")
def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The sum over one axis, several, or all."""
    x = as_tensor(x)
    return _reduce(SUM, x if x.dtype.kind == "f" else astype(x, INT64), axis, keepdims)


@operation("max", "amax")
def max(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one. Tied elements share the delta equally."""
    (values,) = promote([x], NUMBERS)
    return _reduce(MAX, values, axis, keepdims)


def split_subscripts(subscripts: str) -> tuple[str, str, str]:
    operands, result = subscripts.split("->")
    left, right = operands.split(",")
    return left, right, result


def _infer_contraction(a: Tensor, b: Tensor, *, subscripts: str) -> tuple[Shape, DType]:
    left, right, result = labels = split_subscripts(subscripts)
    lengths: dict[str, Dim] = {}
    consistent = (
        (len(left), len(right), a.dtype.kind, a.dtype) == (a.ndim, b.ndim, "f", b.dtype)
        and all(len(set(term)) == len(term) for term in labels)
        and all(subscripts.count(label) > 1 for label in left + right + result)
        and all(
            lengths.setdefault(label, dim) == dim
            for label, dim in zip(left + right, a.shape + b.shape, strict=True)
        )
    )
    if not consistent:
        raise ShapeError(f"Shapes {a.shape} and {b.shape} do not fit the product '{subscripts}'.")
    return tuple(lengths[label] for label in result), a.dtype


@primitive(
    _infer_contraction, lambda a, b, *, subscripts: np.einsum(subscripts, a, b, optimize=True)
)
def CONTRACT(
    delta: Tensor, out: Tensor, a: Tensor, b: Tensor, *, subscripts: str
) -> tuple[Tensor, Tensor]:
    left, right, result = split_subscripts(subscripts)
    return (
        CONTRACT.node(delta, b, subscripts=f"{result},{right}->{left}"),
        CONTRACT.node(a, delta, subscripts=f"{left},{result}->{right}"),
    )


def _sum_unshared(x: Tensor, labels: str, shared: str) -> tuple[Tensor, str]:
    if len(labels) != x.ndim or len(set(labels)) != x.ndim:
        raise ShapeError(f"Subscripts '{labels}' must name each axis of shape {x.shape} once.")
    alone = [axis for axis, label in enumerate(labels) if label not in shared]
    return sum(x, alone), "".join(label for label in labels if label in shared)


@operation("einsum")
def einsum(subscripts: str, *operands: Array) -> Array:
    """A sum of products, such as `einsum("bi,mio->mbo", x, w)`. The `->` part is required."""
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    labels = terms.split(",")
    letters = set(terms) - {","}
    if not (arrow and len(labels) == len(operands) and set(result) <= letters) or "." in terms:
        raise ShapeError(
            f"Subscripts '{subscripts}' must have letters for each of the {len(operands)} "
            "operands, then -> and the letters of the result."
        )
    product, *factors = promote(operands, FLOATS)
    left = labels[0]
    for position, factor in enumerate(factors, 1):
        needed = result + "".join(labels[position + 1 :])
        product, left = _sum_unshared(product, left, needed + labels[position])
        factor, right = _sum_unshared(factor, labels[position], needed + left)
        kept = "".join(dict.fromkeys(label for label in needed if label in left + right))
        product, left = CONTRACT.node(product, factor, subscripts=f"{left},{right}->{kept}"), kept
    product, left = _sum_unshared(product, left, result)
    return transpose(product, [left.index(label) for label in result])


@operation("matmul")
def matmul(a: Array, b: Array) -> Array:
    """The matrix product `a @ b`, with NumPy's rules for vectors and leading axes."""
    a, b = promote([a, b], FLOATS)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-builtins.min(b.ndim, 2)]:
        raise ShapeError(
            f"Shapes {a.shape} and {b.shape} cannot be multiplied: the last length of the first "
            "must equal the number of rows of the second."
        )
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    batch_labels = string.ascii_uppercase[: len(batch)]

    def labelled(x: Tensor, matrix_labels: str) -> tuple[Tensor, str]:
        # Leading axes of length 1 are dropped, not repeated, so no operand is ever copied.
        lead = x.shape[:-2]
        kept = [axis for axis in range(-len(lead), 0) if lead[axis] == batch[axis]]
        squeezed = reshape(x, [lead[axis] for axis in kept] + list(x.shape[-2:]))
        return squeezed, "".join(batch_labels[axis] for axis in kept) + matrix_labels

    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    (a, left), (b, right) = labelled(a, rows + "j"), labelled(b, "j" + columns)
    return CONTRACT.node(a, b, subscripts=f"{left},{right}->{batch_labels}{rows}{columns}")
