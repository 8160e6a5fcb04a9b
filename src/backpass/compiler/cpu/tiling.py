"""Choosing a kernel's register tile and the order of its loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler import costs
from backpass.compiler.kernel import Access, Expr, Kernel, loads_in

SCRATCH_BYTES = 2048
MOST_TILE_ROWS = 16
_MOST_INLINE_CYCLES = 100.0
"""A tile's stores are written out once for each accumulator up to this cost, else as a loop."""
_FMA_LATENCY = 4
_HELD_IN_CACHE = 192 * 1024


@dataclass(frozen=True)
class Tile:
    """`rows` by `columns` accumulators, kept in registers while the reduction runs.

    Columns lie along the kernel's lane axis. Each is a vector of outputs or, where the lanes run
    along a reduced axis, a single output.
    """

    row_axis: int | None = None
    rows: int = 1
    columns: int = 1
    rows_outermost: bool = True
    ways: int = 1
    """Partial sums for each output, where there are too few outputs to hide an addition's delay."""


def stores_inline(accumulators: int, store_cycles: float) -> bool:
    return accumulators <= 2 or accumulators * store_cycles <= _MOST_INLINE_CYCLES


def interleaving(exprs: Sequence[Expr], cells: int) -> int:
    """How many cells to finish at once. Only polynomials, as in exp, make chains that need it."""
    if not any(costs.op_cycles(expr.op) > costs.op_cycles("sqrt") for expr in exprs):
        return 1
    return min((4, 3, 5), key=lambda size: -cells % size) if cells > 2 else max(cells, 1)


def choose_tile(
    kernel: Kernel, lengths: Sequence[Sequence[int]], lanes: int, registers: int
) -> Tile:
    """`lengths` gives, for each axis, how much of it each part covers."""
    if kernel.term is None:
        return Tile()
    vectorised = kernel.lane if kernel.inner is None else kernel.inner
    outputs = costs.vector_count(kernel.shape, vectorised, lanes)
    steps = costs.vector_count(kernel.extents, vectorised, lanes) // outputs
    # This changes the order of additions, so it may depend on nothing but the shapes.
    others = [extent.size for axis, extent in enumerate(kernel.shape) if axis != kernel.lane]
    reach = outputs // math.prod(others) * max(others, default=1)
    ways = 1 if reach > 6 or steps < 16 else 4 if reach <= 3 else 2
    search = _TileSearch(kernel, lengths, lanes, registers // ways, steps)
    # On a tie the last axis wins, as its rows lie closest together.
    row_axes: list[int | None] = [a for a in range(kernel.rank)[::-1] if a != kernel.lane]
    _, row_axis, rows, columns = min(
        (
            (search.cycles(axis, rows, columns), axis, rows, columns)
            for axis in row_axes or [None]
            for rows, columns in search.shapes(axis)
        ),
        key=lambda candidate: candidate[0],
    )
    return Tile(row_axis, rows, columns, search.rows_outermost(row_axis), ways)


class _TileSearch:
    def __init__(
        self,
        kernel: Kernel,
        lengths: Sequence[Sequence[int]],
        lanes: int,
        registers: int,
        steps: int,
    ) -> None:
        self._kernel, self._lengths, self._registers, self._steps = (
            kernel,
            lengths,
            registers,
            steps,
        )
        self._lanes = lanes
        self._loads = loads_in(kernel.term_exprs())
        self._load_axes = [access.axes for access in self._loads]
        self._store_cycles = costs.store_cycles_a_vector(kernel)
        self._streams = sum(
            len(access.axes) == kernel.rank
            for access in loads_in(kernel.store_exprs()) + kernel.writes()
        )
        self._term_cycles = 0.5
        if not kernel.is_contraction:
            self._term_cycles = costs.expr_cycles(kernel.term_exprs()) + costs.SIMPLE
        self._columns = [1]
        if kernel.lane is not None:
            unit = lanes if kernel.inner is None else 1
            self._columns = [-(-length // unit) for length in lengths[kernel.lane]]

    def _rows(self, axis: int | None) -> Sequence[int]:
        return [1] if axis is None else self._lengths[axis]

    def shapes(self, axis: int | None) -> list[tuple[int, int]]:
        kernel = self._kernel
        widths: Sequence[int] = range(1, min(max(self._columns), 12) + 1)
        if kernel.inner is not None and kernel.lane is not None:
            # The folded sums of a row are stored as one vector.
            room = min(
                costs.lanes_for(kernel.extents[a], self._lanes) for a in (kernel.lane, kernel.inner)
            )
            widths = [width for width in (1, 2, 4, 8, 16) if width <= room]
        most = self._registers if kernel.is_contraction else min(self._registers // 2, 8)
        return [
            (rows, columns)
            for columns in widths
            for rows in range(1, min(max(self._rows(axis)), MOST_TILE_ROWS) + 1)
            if rows * columns == 1
            or (rows * columns <= most and rows * columns + min(rows, columns) < self._registers)
        ]

    def cycles(self, axis: int | None, rows: int, columns: int) -> float:
        row_tiles = _tile_counts(self._rows(axis), rows)
        column_tiles = _tile_counts(self._columns, columns)
        repeats = math.prod(
            sum(lengths) / len(lengths)
            for each, lengths in enumerate(self._lengths[: self._kernel.rank])
            if each not in (axis, self._kernel.lane)
        )
        repeats /= len(self._rows(axis)) * len(self._columns)
        total = 0.0
        for height, row_count in row_tiles.items():
            for width, column_count in column_tiles.items():
                size = height * width
                total += repeats * row_count * column_count * self._one_tile(axis, height, width)
                total += 8 + size  # Each kind of tile is more code to compile and to fetch.
        return total

    def _one_tile(self, axis: int | None, rows: int, columns: int) -> float:
        kernel, size = self._kernel, rows * columns
        loads = vector_loads = 0
        for axes in self._load_axes:
            count = (rows if axis in axes else 1) * (columns if kernel.lane in axes else 1)
            loads += count
            vector_loads += count * (kernel.inner is not None or kernel.lane in axes)
        step = max(size * self._term_cycles, loads / 2 + 0.5) + 0.05 * loads + 0.15 * vector_loads
        # Short reductions of neighbouring tiles overlap, which hides the delay of each addition.
        reduction = max(self._steps * step, (self._steps - 8) * _FMA_LATENCY)
        stores = size * self._store_cycles
        if kernel.inner is not None:
            stores = 1.5 * size + rows + 6
        elif not stores_inline(size, self._store_cycles):
            stores += 1.5 * size + 2 * rows
        # Each row of each array that the stores touch is one more stream for the prefetchers.
        return reduction + stores + 8 + rows * self._streams

    def rows_outermost(self, axis: int | None) -> bool:
        """Walk along rows, as memory does, unless that rereads an operand too large to cache."""

        def footprint(access: Access) -> int:
            size = access.buffer.dtype.itemsize
            for each in {*access.axes} & {axis, self._kernel.lane, *self._kernel.reduced_axes}:
                size *= max(self._lengths[each])
            return size

        def reread(along: int | None) -> int:
            return sum(footprint(access) for access in self._loads if along not in access.axes)

        return reread(axis) <= _HELD_IN_CACHE or (
            self._kernel.inner is not None and reread(axis) <= reread(self._kernel.lane)
        )


def _tile_counts(lengths: Sequence[int], size: int) -> Counter[int]:
    counts: Counter[int] = Counter()
    for length in lengths:
        counts[size] += length // size
        counts[length % size] += 1
    del counts[0]
    return +counts
