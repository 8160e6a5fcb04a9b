"""Convolution: a contraction over sliding windows, whose gradients are two more of the same."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from backpass.errors import ShapeError
from backpass.graph.backward import pull_back
from backpass.graph.calls import custom_gradient
from backpass.graph.elementwise import FLOATS, promote
from backpass.graph.functions import zeros_like
from backpass.graph.primitive import placeholder
from backpass.graph.reductions import einsum
from backpass.graph.tensor import Array, Tensor
from backpass.graph.trace import operation
from backpass.graph.views import PAD, pad
from backpass.graph.windows import Lengths, for_each_axis, windows

_PLACES, _TAPS = "xyz", "uvw"
"""Subscripts for positions and window offsets; n is the sample, g the group, c and o channels."""
_WASTE_WORTH_A_PASS = 16
"""Products with zero, for each useful sum, that cost as much as adding up overlapping windows."""


def _product(subscripts: str, a: Tensor, b: Tensor, groups: int) -> Array:
    """An einsum of terms that end in a group and a channel, on arrays with one axis for both."""
    if groups == 1:
        return einsum(subscripts.replace("g", ""), a, b)
    a, b = (x.reshape(*x.shape[:-1], groups, -1) for x in (a, b))
    out = einsum(subscripts, a, b)
    return out.reshape(*out.shape[:-2], -1)


def _padded(x: Array, padding: Sequence[tuple[int, int]]) -> Array:
    return pad(x, [(0, 0), *padding, (0, 0)]) if any(map(any, padding)) else x


def _patches(
    x: Tensor, kernel: Tensor, *, stride: Lengths, padding: Any, dilation: Lengths, **_: Any
) -> Array:
    sizes: Any = kernel.shape[:-2]
    return windows(_padded(x, padding), sizes, stride, dilation)


class _Phase(NamedTuple):
    """Along one axis, the inputs at `first`, `first + stride`, ... and how they were reached."""

    first: int
    taps: slice
    offset: int
    """Which output the first input fed through the first of `taps`."""
    gap: int
    """How far apart the outputs are that one input fed."""
    reach: int


def _phases(length: int, size: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    phases = []
    common = math.gcd(stride, dilation)
    for first in range(min(stride, length)):
        taps = [tap for tap in range(size) if (first + before - tap * dilation) % stride == 0]
        if taps:
            count, gap = len(range(first, length, stride)), dilation // common
            offset = (first + before - taps[-1] * dilation) // stride
            backwards = slice(taps[-1], None, -stride // common)
            phases.append(_Phase(first, backwards, offset, gap, count + (len(taps) - 1) * gap))
    return phases


def _input_delta(
    delta: Tensor,
    x: Tensor,
    kernel: Tensor,
    *,
    stride: Lengths,
    padding: Any,
    dilation: Lengths,
    groups: int,
) -> Array:
    """A convolution of the delta with the flipped kernel for each phase of the stride.

    Spreading the delta out with zeros would be shorter, but would multiply mostly by zero.
    """
    places, taps = _PLACES[: len(stride)], _TAPS[: len(stride)]
    lengths: Any = x.shape[1:-1]
    outputs: Any = delta.shape[1:-1]
    waste = math.prod(lengths) / math.prod(outputs) / math.prod(stride)
    if (waste - 1) * operator.index(kernel.shape[-1]) / groups >= _WASTE_WORTH_A_PASS:
        # Without padding, much of that convolution would fall on the zeros round the delta.
        patches = _patches(x, kernel, stride=stride, padding=padding, dilation=dilation)
        shares = _product(f"n{places}go,{taps}cgo->n{places}{taps}gc", delta, kernel, groups)
        return pull_back([(patches, shares)], [x], [x])[0]
    befores = [before for before, _ in padding]
    by_axis = list(map(_phases, lengths, kernel.shape[:-2], stride, befores, dilation))  # type: ignore[arg-type]
    if not all(by_axis):
        return zeros_like(x)
    margins = [
        (max(0, *(-p.offset for p in phases)), max(0, *(p.offset + p.reach - made for p in phases)))
        for phases, made in zip(by_axis, outputs, strict=True)
    ]
    padded, pieces = _padded(delta, margins), []
    for phases in itertools.product(*by_axis):
        starts = [p.offset + before for p, (before, _) in zip(phases, margins, strict=True)]
        region = [slice(start, start + p.reach) for p, start in zip(phases, starts, strict=True)]
        flipped = kernel[tuple(p.taps for p in phases)]
        sizes = cast(Lengths, flipped.shape[:-2])
        patches = windows(padded[(slice(None), *region)], sizes, 1, [p.gap for p in phases])
        subscripts = f"n{places}{taps}go,{taps}cgo->n{places}gc"
        piece = _product(subscripts, patches, flipped, groups)
        if piece.shape != x.shape:
            firsts = (0, *(p.first for p in phases), 0)
            piece = PAD.node(piece, shape=x.shape, starts=firsts, steps=(1, *stride, 1))
        pieces.append(piece)
    return sum(pieces[1:], pieces[0])


def _kernel_delta(delta: Tensor, x: Tensor, kernel: Tensor, **options: Any) -> Array:
    places, taps = _PLACES[: x.ndim - 2], _TAPS[: x.ndim - 2]
    subscripts = f"n{places}{taps}gc,n{places}go->{taps}cgo"
    return _product(subscripts, _patches(x, kernel, **options), delta, options["groups"])


def _convolution_rule(delta: Tensor, out: Tensor, x: Tensor, kernel: Tensor, **options: Any) -> Any:
    by_kernel = _kernel_delta(delta, x, kernel, **options)
    return _input_delta(delta, x, kernel, **options), by_kernel


@custom_gradient(_convolution_rule)
def convolution(x: Tensor, kernel: Tensor, **options: Any) -> Array:
    places, taps = _PLACES[: x.ndim - 2], _TAPS[: x.ndim - 2]
    subscripts = f"n{places}{taps}gc,{taps}cgo->n{places}go"
    return _product(subscripts, _patches(x, kernel, **options), kernel, options["groups"])


def _transposed_rule(
    delta: Tensor, out: Tensor, x: Tensor, kernel: Tensor, *, lengths: Lengths, **options: Any
) -> Any:
    return convolution(delta, kernel, **options), _kernel_delta(x, delta, kernel, **options)


@custom_gradient(_transposed_rule)
def transposed_convolution(x: Tensor, kernel: Tensor, *, lengths: Lengths, **options: Any) -> Array:
    """The delta that `x` would be, sent back through a convolution to inputs of these lengths."""
    inputs = placeholder((x.shape[0], *lengths, kernel.shape[-2]), x.dtype)
    return _input_delta(x, inputs, kernel, **options)


@operation()
def convolve(
    x: Array,
    kernel: Array,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Array:
    """Slide `kernel` over one to three axes of `x`, unflipped, as neural networks do.

    `x` is (n, *positions, channels) and `kernel` is (*window, channels / groups, outputs).
    `padding` is a number of zeros for every side, one for each axis, or (before, after) for each.
    """
    x, kernel = promote([x, kernel], FLOATS)
    axes = kernel.ndim - 2
    if not (
        1 <= axes <= len(_PLACES)
        and x.ndim == kernel.ndim
        and x.shape[-1] == kernel.shape[-2] * groups
        and kernel.shape[-1] % groups == 0
    ):
        raise ShapeError(
            f"An input of shape {x.shape} does not fit a kernel of shape {kernel.shape} in "
            f"{groups} groups. They must be (n, *positions, channels) and "
            "(*window, channels / groups, outputs)."
        )
    sides = np.asarray(padding)
    sides = np.broadcast_to(sides if sides.ndim == 2 else sides[..., None], (axes, 2))
    return convolution(
        x,
        kernel,
        stride=for_each_axis(stride, axes),
        padding=tuple(map(tuple, sides.tolist())),
        dilation=for_each_axis(dilation, axes),
        groups=groups,
    )
