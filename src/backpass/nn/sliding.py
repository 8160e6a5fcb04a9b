"""What convolution and pooling share: the geometry of a window that slides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from backpass.errors import DataError, SettingError
from backpass.graph.tensor import Array
from backpass.graph.trace import FLOAT64
from backpass.nn.module import Module
from backpass.settings import check_count

Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]

SIGNAL = ("time", "channels")
IMAGE = ("height", "width", "channels")


def counts(name: str, value: Any, axes: int, at_least: int = 1) -> tuple[int, ...]:
    """One whole number for each axis, from one for all or one for each."""
    values = tuple(value) if np.iterable(value) else (value,) * axes
    if len(values) != axes:
        raise SettingError(f"{name} must be one number, or {axes} of them, not {value!r}.")
    return tuple(int(check_count(name, each, at_least=at_least)) for each in values)


class Sliding(Module):
    """A layer that works on each window of its input."""

    layout: ClassVar[tuple[str, ...]]

    def __init__(self, size: Size, stride: Size, padding: Padding, dilation: Size = 1) -> None:
        axes = len(self.layout) - 1
        self.size = counts("size", size, axes)
        self.stride = counts("stride", stride, axes)
        self.dilation = counts("dilation", dilation, axes)
        self.padding = self._sides(padding)

    def _reaches(self) -> list[int]:
        """How far the last element of a window is from its first."""
        return [(size - 1) * gap for size, gap in zip(self.size, self.dilation, strict=True)]

    def _sides(self, padding: Any) -> tuple[tuple[int, ...], ...]:
        reaches = self._reaches()
        if isinstance(padding, str):
            named = {
                "valid": [(0, 0) for _ in reaches],
                "same": [(reach // 2, reach - reach // 2) for reach in reaches],
                "causal": [(reach, 0) for reach in reaches],
            }
            if padding not in named:
                raise SettingError(f"padding is a number or one of {list(named)}, not {padding!r}.")
            return tuple(named[padding])
        by_axis = list(padding) if np.iterable(padding) else [padding] * len(reaches)
        if len(by_axis) != len(reaches):
            raise SettingError(
                f"padding must be one number, or a number or (before, after) for each of "
                f"{len(reaches)} axes, not {padding!r}."
            )
        return tuple(counts("padding", sides, 2, at_least=0) for sides in by_axis)

    def output_lengths(self, lengths: Array) -> Array:
        """How many windows fit in each sequence."""
        room = lengths.astype(FLOAT64) - (self._reaches()[0] + 1 - sum(self.padding[0]))
        if isinstance(room, np.ndarray) and (room < 0).any():
            raise DataError(
                f"The sequence in row {np.argmin(room)} is too short for a window of "
                f'{type(self).__name__}. Use padding="same", or fewer layers that shorten it.'
            )
        return (np.floor(room / self.stride[0]) + 1).astype(lengths.dtype)
