"""Layers that disturb their input inside the compiled training step, and only there."""

from __future__ import annotations

from backpass.errors import ShapeError
from backpass.graph.elementwise import FLOATS, promote, where
from backpass.graph.random import is_training, random_normal, random_uniform
from backpass.graph.tensor import Array
from backpass.graph.trace import INT32, setting
from backpass.graph.views import pad, slice_axis
from backpass.nn.module import Module
from backpass.nn.sequences import fill_padding
from backpass.nn.sliding import Size, counts
from backpass.settings import check_number


class GaussianNoise(Module):
    """In training, add normal noise with standard deviation `std` to each element."""

    def __init__(self, std: float) -> None:
        self.std = check_number("std", std, at_least=0)

    def forward(self, x: Array) -> Array:
        if not is_training():
            return x
        (x,) = promote([x], FLOATS)
        return x + setting(self.std, x.dtype) * random_normal(x.shape, x.dtype)


class RandomShift(Module):
    """In training, move each sequence or image by a whole number from `-limit` to `limit`.

    `limit` is one number, or one for each axis between the samples and the channels. What comes in
    from beyond the edge is `fill`.
    """

    def __init__(self, limit: Size, *, fill: float = 0.0) -> None:
        counts("limit", limit, 1 if not hasattr(limit, "__len__") else len(limit), at_least=0)
        self.limit, self.fill = limit, check_number("fill", fill)

    def forward(self, x: Array, lengths: Array = None) -> Array:
        if x.ndim < 3:
            raise ShapeError(
                "RandomShift expects (n, time, channels) or (n, height, width, channels), but its "
                f"input has shape {x.shape}."
            )
        limits = counts("limit", self.limit, x.ndim - 2, at_least=0)
        if not is_training():
            return x
        x = fill_padding(x - self.fill if self.fill else x, lengths)
        for axis, limit in enumerate(limits, 1):
            x = _shifted(x, axis, limit)
        return x + self.fill if self.fill else x


def _shifted(x: Array, axis: int, limit: int) -> Array:
    """One bit of the shift at a time, so that the work grows as the logarithm of the limit."""
    span, length = 2 * limit, x.shape[axis]
    draws = random_uniform((x.shape[0], *[1] * (x.ndim - 1)))
    start = (draws * (span + 1)).astype(INT32)
    room = (1 << span.bit_length()) - 1
    x = pad(x, [(limit, room - limit) if each == axis else (0, 0) for each in range(x.ndim)])
    for bit in reversed(range(span.bit_length())):
        jump = 1 << bit
        kept = length + jump - 1
        moved = slice_axis(x, axis, slice(jump, jump + kept))
        x = where((start & jump) != 0, moved, slice_axis(x, axis, slice(kept)))
    return x
