"""Counter-based random numbers: a hash of the step's key and each element's position.

There is no state, so any thread can make any element and the evaluator makes the same ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from backpass.errors import TraceError
from backpass.graph.context import active_trace
from backpass.graph.elementwise import astype, cos, log1p, right_shift, sqrt
from backpass.graph.indexing import iota
from backpass.graph.tensor import Array, Dim, DType, Rows, Shape, Tensor
from backpass.graph.trace import INT32
from backpass.graph.views import as_shape, broadcast_to

UINT32 = np.dtype(np.uint32)
_GOLDEN_RATIO = 0x9E3779B9
_ROW_SPAN = 1 << 20
"""Stands in for the sample count when elements are numbered, so batch size changes no draw."""


def mix(bits: Array) -> Array:
    """Scramble 32 bits, with the multipliers of MurmurHash3's last stage."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ right_shift(bits, shift)) * multiplier
    return bits ^ right_shift(bits, 16)


def is_training() -> bool:
    """Whether the code being run is a training step, and not inference."""
    trace = active_trace()
    return trace is not None and trace.training


def random_uniform(shape: Dim | Sequence[Dim], dtype: DType | None = None) -> Array:
    """Numbers in [0, 1) that differ in every training step and follow the trainer's seed.

    A trainer's validation draws the same numbers each time. Anywhere else there are none.
    """
    trace = active_trace()
    if trace is None or trace.key is None:
        raise TraceError(
            "Random numbers exist only in a trainer's training step and validation. In forward, "
            "draw them only if bp.is_training(). Elsewhere, draw with NumPy and pass the array in."
        )
    shape = as_shape(shape)
    trace.draws += 1
    counter = broadcast_to(mix(trace.key + trace.draws * _GOLDEN_RATIO % 2**32), shape)
    stride = 1
    for axis in sorted(range(len(shape)), key=lambda axis: isinstance(shape[axis], Rows)):
        counter = counter + _positions(shape, axis, trace.row_places) * (
            stride * _GOLDEN_RATIO % 2**32
        )
        length = shape[axis]
        stride *= _ROW_SPAN if isinstance(length, Rows) else length
    top_bits = astype(right_shift(mix(counter), 8), INT32)
    return astype(top_bits, dtype or trace.float_dtype) * 2.0**-24


def _positions(shape: Shape, axis: int, row_places: Tensor | None) -> Array:
    length = shape[axis]
    if row_places is None or not isinstance(length, Rows):
        return iota(shape, axis, UINT32)
    places = row_places[:, None] * length.factor + iota((1, length.factor), 1, UINT32)
    return places.reshape([length if at == axis else 1 for at in range(len(shape))])


def random_normal(shape: Dim | Sequence[Dim], dtype: DType | None = None) -> Array:
    """Like `random_uniform`, but from the normal distribution with mean 0 and variance 1."""
    # Box and Muller's transform.
    radius = sqrt(-2 * log1p(-random_uniform(shape, dtype)))
    return radius * cos(2 * math.pi * random_uniform(shape, dtype))
