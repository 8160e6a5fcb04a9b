"""Layers that shrink or remove the axes of position."""

from __future__ import annotations

import math
from typing import ClassVar

from backpass.errors import SettingError, ShapeError
from backpass.graph.elementwise import FLOATS, promote, where
from backpass.graph.functions import full
from backpass.graph.tensor import Array
from backpass.graph.views import pad
from backpass.graph.windows import windows
from backpass.nn.module import Module
from backpass.nn.sequences import check_layout, fill_padding
from backpass.nn.sliding import IMAGE, SIGNAL, Padding, Size, Sliding


class _Pool(Sliding):
    filler: ClassVar[float]
    """What padding counts as."""

    def __init__(self, size: Size, *, stride: Size | None = None, padding: Padding = 0) -> None:
        super().__init__(size, size if stride is None else stride, padding)
        if any(max(sides) >= size for sides, size in zip(self.padding, self.size, strict=True)):
            raise SettingError(f"padding={padding!r} must be less than the pool's size {size!r}.")

    def summary(self, patches: Array, axes: range) -> Array:
        raise NotImplementedError

    def forward(self, x: Array, lengths: Array = None) -> Array:
        check_layout(self, x, self.layout)
        (x,) = promote([x], FLOATS)
        pooled = self.summary(*self._patches(self._padded(fill_padding(x, lengths, self.filler))))
        return pooled if lengths is None else fill_padding(pooled, self.output_lengths(lengths))

    def _padded(self, x: Array) -> Array:
        if not any(map(any, self.padding)):
            return x
        padded = pad(x, [(0, 0), *self.padding, (0, 0)])
        if not self.filler:
            return padded
        inside = pad(full((*x.shape[1:-1], 1), 1, x.dtype), [*self.padding, (0, 0)])
        return where(inside > 0, padded, self.filler)

    def _patches(self, x: Array) -> tuple[Array, range]:
        """The windows, and the axes that run within one."""
        axes = len(self.size)
        patches = windows(x, self.size, self.stride)
        if self.size != self.stride:
            return patches, range(1 + axes, 1 + 2 * axes)
        # Windows that do not overlap are a reshape, whose gradient has nothing to add up.
        tiles = list(zip(patches.shape[1:], self.size, strict=False))
        covered = x[(slice(None), *(slice(count * size) for count, size in tiles))]
        split = [length for tile in tiles for length in tile]
        return covered.reshape(x.shape[0], *split, x.shape[-1]), range(2, 2 + 2 * axes, 2)


class _MaxPool(_Pool):
    filler = -math.inf

    def summary(self, patches: Array, axes: range) -> Array:
        return patches.max(axes)


class _AvgPool(_Pool):
    filler = 0.0

    def summary(self, patches: Array, axes: range) -> Array:
        return patches.mean(axes)


class MaxPool1d(_MaxPool):
    """The largest value in each window of (n, time, channels). `stride` is `size` by default."""

    layout = SIGNAL


class MaxPool2d(_MaxPool):
    """The largest value in each window of an image. Tied values share the delta equally."""

    layout = IMAGE


class AvgPool1d(_AvgPool):
    """The mean of each window of (n, time, channels). `stride` is `size` by default."""

    layout = SIGNAL


class AvgPool2d(_AvgPool):
    """The mean of each window of an image. Padding counts as zeros."""

    layout = IMAGE


class _WholeSample(Module):
    """A layer that leaves each sample one vector."""

    def positions(self, x: Array) -> range:
        if x.ndim < 3:
            raise ShapeError(
                f"{type(self).__name__} expects (n, time, channels) or (n, height, width, "
                f"channels), but its input has shape {x.shape}."
            )
        return range(1, x.ndim - 1)

    def output_lengths(self, lengths: Array) -> None:
        return None


class GlobalMaxPool(_WholeSample):
    """Each channel's largest value over all positions of a sequence or an image."""

    def forward(self, x: Array, lengths: Array = None) -> Array:
        return fill_padding(x, lengths, -math.inf).max(self.positions(x))


class GlobalAvgPool(_WholeSample):
    """Each channel's mean over all positions of a sequence or an image."""

    def forward(self, x: Array, lengths: Array = None) -> Array:
        means = fill_padding(x, lengths).mean(self.positions(x))
        if lengths is None:
            return means
        return means * (x.shape[1] / lengths.astype(means.dtype))[:, None]


class Flatten(_WholeSample):
    """Each sample as one vector, with the channels varying fastest."""

    def forward(self, x: Array, lengths: Array = None) -> Array:
        return fill_padding(x, lengths).reshape(x.shape[0], -1)
