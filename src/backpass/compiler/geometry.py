"""From a node's shape to loop axes, and from views to index arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from backpass.compiler.kernel import Extent, Index
from backpass.errors import TraceError
from backpass.graph.tensor import Dim, Rows, Shape, Tensor

Indices: TypeAlias = tuple[Index, ...]

_VIEWS = ("reshape", "transpose", "broadcast", "slice", "windows")


@dataclass(frozen=True)
class Geometry:
    capacity: int

    def extent(self, dim: Dim) -> Extent:
        if isinstance(dim, Rows):
            return Extent(dim.factor * self.capacity, dim.factor if self.capacity > 1 else 0)
        return Extent(dim)

    def is_unit(self, dim: Dim) -> bool:
        return self.extent(dim).size == 1

    def axes(self, shape: Shape) -> tuple[tuple[Extent, ...], Indices]:
        """Loop extents that cover `shape`, and each of its positions in terms of those loops."""
        extents, indices = list[Extent](), []
        for dim in shape:
            indices.append(Index() if self.is_unit(dim) else Index.of(len(extents)))
            extents += [] if self.is_unit(dim) else [self.extent(dim)]
        return tuple(extents), tuple(indices)

    def squeeze(self, shape: Shape, indices: Sequence[Index]) -> Indices:
        return tuple(i for dim, i in zip(shape, indices, strict=True) if not self.is_unit(dim))

    def is_view(self, node: Tensor) -> bool:
        if node.op.name == "reshape":
            return all(len(old) == 1 for old, _ in self.groups(node.inputs[0].shape, node.shape))
        return node.op.name in _VIEWS

    def groups(self, old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
        """The runs of axes that a reshape turns into each other."""
        sides = [[a for a, dim in enumerate(s) if not self.is_unit(dim)] for s in (old, new)]
        if 0 in old:
            yield [], []
            return
        while sides[0]:
            runs: tuple[list[int], list[int]] = ([], [])
            sizes = [1, 1]
            while not runs[0] or sizes[0] != sizes[1]:
                side = int(sizes[1] < sizes[0])
                runs[side].append(sides[side].pop(0))
                sizes[side] *= self.extent((old, new)[side][runs[side][-1]]).size
            symbolic = [
                [bool(self.extent(shape[axis]).per_row) for axis in run]
                for shape, run in zip((old, new), runs, strict=True)
            ]
            if symbolic[0][0] != symbolic[1][0] or any(symbolic[0][1:] + symbolic[1][1:]):
                raise TraceError(
                    f"Reshaping {old} to {new} mixes the sample axis with an axis before it. "
                    "Keep the sample axis first."
                )
            yield runs

    def flat(self, shape: Shape, axes: Sequence[int], indices: Indices) -> Index:
        position = Index()
        for axis in axes:
            position = position.times(self.extent(shape[axis]).size).plus(indices[axis])
        return position

    def joined(self, shape: Shape, axes: Sequence[int]) -> Extent:
        size, per_row = self.extent(shape[axes[0]])
        for axis in axes[1:]:
            length = self.extent(shape[axis]).size
            size, per_row = size * length, per_row * length
        return Extent(size, per_row)

    def through_view(self, node: Tensor, indices: Indices) -> Indices:
        source = node.inputs[0]
        if node.op.name == "transpose":
            return tuple(indices[node.attrs["axes"].index(axis)] for axis in range(source.ndim))
        if node.op.name == "broadcast":
            kept = zip(source.shape, indices[node.ndim - source.ndim :], strict=True)
            return tuple(Index() if dim == 1 else index for dim, index in kept)
        if node.op.name == "slice":
            return window(indices, node.attrs["starts"], node.attrs["steps"])
        if node.op.name == "windows":
            return slide(node, indices)
        inner = [Index()] * source.ndim
        for (axis,), pieces in self.groups(source.shape, node.shape):
            inner[axis] = self.flat(node.shape, pieces, indices)
        return tuple(inner)


def window(indices: Indices, starts: Sequence[int], steps: Sequence[int]) -> Indices:
    along = zip(indices, starts, steps, strict=True)
    return tuple(index.times(step).plus(Index(start)) for index, start, step in along)


def slide(node: Tensor, indices: Indices) -> Indices:
    """From (sample, places, taps, rest) in a set of windows to the array that they slide over."""
    count = len(node.attrs["sizes"])
    places, taps = indices[1 : 1 + count], indices[1 + count : 1 + 2 * count]
    along = zip(places, node.attrs["strides"], taps, node.attrs["dilations"], strict=True)
    positions = [place.times(stride).plus(tap.times(gap)) for place, stride, tap, gap in along]
    return (indices[0], *positions, *indices[1 + 2 * count :])
