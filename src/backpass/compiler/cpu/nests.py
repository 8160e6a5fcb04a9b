"""The one loop nest behind every kernel: tiles of accumulators, a reduction, then the stores."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backpass.compiler import costs
from backpass.compiler.cpu import operations
from backpass.compiler.cpu.builder import Carried, Integer, Type, Value, larger, smaller
from backpass.compiler.cpu.expressions import Frame, Point, Position, writes_into_padding
from backpass.compiler.cpu.prefetch import Trickle
from backpass.compiler.cpu.shuffles import fold_lanes
from backpass.compiler.cpu.spans import Span
from backpass.compiler.cpu.tiling import choose_tile, interleaving, stores_inline
from backpass.compiler.kernel import PART, Access, Kernel, loads_in
from backpass.compiler.plan import Plan

Positions = dict[int, Position]

_UNROLLED_TERMS = 32


@dataclass(frozen=True)
class _Block:
    """One tile at one place. `valid` counts the lanes in use in its last column, if not all."""

    corner: Positions
    rows: int
    columns: int
    valid: Integer | None


class LoopNest:
    def __init__(
        self,
        kernel: Kernel,
        frame: Frame,
        spans: list[Span],
        plan: Plan,
        registers: int,
        scratch: Value,
    ) -> None:
        self.kernel, self.frame, self.spans, self.scratch = kernel, frame, spans, scratch
        self.builder, lanes = frame.builder, plan.lanes
        self.trickle: Trickle | None = None
        self.outgrows_cache = plan.arena_bytes > 1.5 * costs.CACHE
        self.tile = choose_tile(kernel, [span.lengths for span in spans], lanes, registers)
        self.lane = kernel.lane if kernel.inner is None else kernel.inner
        self.width = 1 if self.lane is None else costs.lanes_for(kernel.extents[self.lane], lanes)
        self.column_size = self.width if kernel.inner is None else 1
        self.term_exprs, self.store_exprs = kernel.term_exprs(), kernel.store_exprs()

    def emit(self, part: Integer, trickle: Trickle | None) -> None:
        kernel, tile, self.trickle = self.kernel, self.tile, trickle
        if kernel.term is None:
            self._load_scalars()
        tiled = [axis for axis in (tile.row_axis, kernel.lane) if axis is not None]
        # Plain loops follow the first store's memory, outermost first.
        target = kernel.stores[0].target
        strides = dict(zip(target.axes, target.buffer.strides, strict=False))
        outer = sorted(set(range(kernel.rank)) - set(tiled), key=lambda a: -strides.get(a, 0))
        order = outer + (tiled if tile.rows_outermost else tiled[::-1])
        self._output_loops(order, _Block({PART: Position(part)}, 1, 1, None))

    def _load_scalars(self) -> None:
        """Rates and the like are loaded once, ahead of a loop, which then finds them in scope."""
        point = Point(self.frame, (), {}, self.lane, self.width)
        for expr in self.store_exprs:
            if expr.op == "load" and not any(index.terms for index in expr.detail.indices):
                point.evaluate([expr])
                point.wide(expr)

    def _output_loops(self, axes: Sequence[int], block: _Block) -> None:
        if not axes:
            with self.builder.scope():
                self._block(block)
            return
        axis, span = axes[0], self.spans[axes[0]]

        def descend(position: Integer, rows: int, columns: int, valid: Integer | None) -> None:
            corner = {**block.corner, axis: Position(position)}
            self._output_loops(axes[1:], _Block(corner, rows, columns, valid))

        if axis == self.tile.row_axis:
            span.tiles(
                self.tile.rows, lambda at, rows: descend(at, rows, block.columns, block.valid)
            )
        elif axis == self.kernel.lane:
            self._column_loop(
                span, lambda at, columns, valid: descend(at, block.rows, columns, valid)
            )
        else:
            self.builder.loop(
                span.begin,
                span.end_in_use,
                1,
                lambda at, _: descend(at, block.rows, block.columns, block.valid),
            )

    def _column_loop(
        self, span: Span, body: Callable[[Integer, int, Integer | None], None]
    ) -> None:
        size = self.column_size
        if self.kernel.exact and span.extent.per_row:
            end = span.end_in_use
            self.builder.loop(span.begin, end, size, lambda at, _: body(at, 1, end - at))
            return
        if not self._needs_masks():
            span = span.rounded_up(size)
        span.tiles(
            self.tile.columns * size,
            lambda at, length: body(at, -(-length // size), length % size or None),
        )

    def _needs_masks(self) -> bool:
        """Whether the lanes past the end of the axis would touch anything but padding."""
        lane = self.kernel.lane
        return any(
            access.varies_along(lane)
            and (access.buffer.external or not access.contiguous_along(lane))
            for access in self.kernel.reads()
        ) or not all(self._pads(access) for access in self.kernel.writes())

    def _pads(self, access: Access) -> bool:
        return writes_into_padding(access, self.kernel.lane, self.kernel.extents)

    def _point(self, block: _Block, row: int, column: int, reduced: Positions) -> Point:
        positions = {**block.corner, **reduced}
        for axis, distance in (
            (self.tile.row_axis, row),
            (self.kernel.lane, column * self.column_size),
        ):
            if axis is not None:
                positions[axis] = positions[axis].moved(distance)
        valid = block.valid if column == block.columns - 1 else None
        return Point(self.frame, self.kernel.extents, positions, self.lane, self.width, valid)

    def _block(self, block: _Block) -> None:
        if self.kernel.term is None:
            self._store([(self._point(block, 0, 0, {}), None)])
            return
        if self.trickle:
            outputs = math.prod(max(span.lengths) for span in self.spans[: self.kernel.rank])
            self.trickle(block.rows * block.columns * self.column_size / outputs)
        totals = self._reduce(block)
        if self.kernel.inner is not None:
            self._store_folded(block, totals)
        elif stores_inline(len(totals), costs.store_cycles_a_vector(self.kernel)):
            cells = [(self._point(block, *cell, {}), total) for cell, total in totals.items()]
            size = interleaving(self.store_exprs, len(cells))
            for start in range(0, len(cells), size):
                self._store(cells[start : start + size])
        else:
            self._store_in_a_loop(block, totals)

    def _store(self, cells: Sequence[tuple[Point, Value | None]]) -> None:
        """Run the stores at some points, each with the result of its reduction."""
        for point, result in cells:
            point.result = result
        self.builder.interleave([functools.partial(p.evaluate, self.store_exprs) for p, _ in cells])
        for point, _ in cells:
            for store in self.kernel.stores:
                point.store(store)

    def _store_in_a_loop(self, block: _Block, totals: dict[tuple[int, int], Value]) -> None:
        """Park the tile in memory, so that long store code is written once and not for each."""
        type = totals[0, 0].type
        for (row, column), total in totals.items():
            self.builder.store(
                total, self.scratch.offset(str(type), row * block.columns + column), 4
            )
        self._load_scalars()
        whole = block.columns - (block.valid is not None)

        def cell(
            row: Integer, column: Integer, valid: Integer | None = None
        ) -> tuple[Point, Value]:
            parked = self.scratch.offset(str(type), row * block.columns + column)
            point = self._point(self._cell(block, row, column, valid), 0, 0, {})
            return point, self.builder.load(type, parked, 4)

        def one_row(row: Integer, _: Carried) -> None:
            self.builder.loop(0, whole, 1, lambda column, _: self._store([cell(row, column)]))

        def several(first: Integer, _: Carried) -> None:
            # The last cell may come twice, which is harmless as all load before any stores.
            numbers = [smaller(first + each, count - 1) for each in range(size)]
            self._store([cell(n // whole, n - n // whole * whole) for n in numbers])

        count = block.rows * whole
        if (size := interleaving(self.store_exprs, count)) > 1:
            self.builder.loop(0, count, size, several)
        else:
            self.builder.loop(0, block.rows, 1, one_row)
        if block.valid is not None:
            self.builder.loop(
                0, block.rows, 1, lambda row, _: self._store([cell(row, whole, block.valid)])
            )

    def _store_folded(self, block: _Block, totals: dict[tuple[int, int], Value]) -> None:
        """Fold each accumulator's lanes to one number, and store each row's numbers as a vector."""
        width = 1 << (block.columns - 1).bit_length()
        vectors = [
            totals[row, min(column, block.columns - 1)]
            for row in range(block.rows)
            for column in range(width)
        ]
        for row, folded in enumerate(fold_lanes(vectors, width, self._combine)):
            point = self._point(block, row, 0, {})
            point.lane, point.width = self.kernel.lane, width
            point.write(self.kernel.stores[0].target, folded)

    def _combine(self, total: Value, term: Value) -> Value:
        assert self.kernel.reduction and self.kernel.term
        return operations.combine(self.kernel.reduction, self.kernel.term.dtype, total, term)

    def _reduce(self, block: _Block) -> dict[tuple[int, int], Value]:
        kernel = self.kernel
        assert kernel.reduction and kernel.term
        cells = [(row, column) for row in range(block.rows) for column in range(block.columns)]
        # The operand with fewer values stays in registers while the other passes through one.
        if block.rows < block.columns:
            cells.sort(key=lambda cell: cell[1])
        type = Type(operations.element_type(kernel.term.dtype), self.width)
        start = self.builder.constant(
            type, operations.reduction_start(kernel.reduction, kernel.term.dtype)
        )
        adjacent = kernel.adjacent_axes
        axes = sorted(
            kernel.reduced_axes, key=lambda axis: (axis == kernel.inner, axis in adjacent)
        )
        totals = self._reduction_loops(
            axes, block, cells, {}, [start] * (len(cells) * self.tile.ways)
        )
        while len(totals) > len(cells):
            half = len(totals) // 2
            totals = [
                self._combine(a, b) for a, b in zip(totals[:half], totals[half:], strict=True)
            ]
        return dict(sorted(zip(cells, totals, strict=True), key=lambda item: item[0]))

    def _reduction_loops(
        self,
        axes: Sequence[int],
        block: _Block,
        cells: list[tuple[int, int]],
        at: Positions,
        totals: Carried,
    ) -> Carried:
        if not axes:
            return self._add_terms(block, cells, at, None, totals)
        axis, span = axes[0], self.spans[axes[0]]
        begin, end = span.begin, span.end_in_use
        if len(axes) > 1:
            return self.builder.loop(
                begin,
                end,
                1,
                lambda k, carried: self._reduction_loops(
                    axes[1:], block, cells, {**at, axis: Position(k)}, carried
                ),
                totals,
            )
        outer: Integer = 0
        turns = 1
        for each, position in at.items():
            turns *= max(self.spans[each].lengths)
            outer = outer * max(self.spans[each].lengths) + position.base - self.spans[each].begin
        if isinstance(outer, Value):
            share = -(-len(cells) // turns)
            for cell in range(share):
                self._prefetch_stores(block, outer * share + cell)
        size = self.width if axis == self.kernel.inner else 1
        count, ways = len(cells), self.tile.ways

        def step(
            k: Integer, carried: Carried, ways: int = 1, valid: Integer | None = None
        ) -> Carried:
            if isinstance(k, Value) and not at and 2 * max(span.lengths) >= count:
                self._prefetch_stores(block, k - span.begin)
            updated = list(carried)
            for way in range(ways):
                own = slice(way * count, (way + 1) * count)
                here = {**at, axis: Position(k, way * size)}
                updated[own] = self._add_terms(block, cells, here, valid, carried[own])
            return updated

        unroll = _UNROLLED_TERMS // (count * max(len(self.term_exprs) // 3, 1))
        for group in dict.fromkeys((ways, 1)):
            stride = group * size
            stop = begin + larger(end - begin, 0) // stride * stride if stride > 1 else end
            body = functools.partial(step, ways=group)
            totals = self.builder.loop(begin, stop, stride, body, totals, max(unroll // group, 1))
            begin = stop
        if size == 1 or not (span.extent.per_row or any(length % size for length in span.lengths)):
            return totals
        left = end - begin
        return self.builder.when(left > 0, lambda: step(begin, totals, valid=left), totals)

    def _prefetch_stores(self, block: _Block, step: Value) -> None:
        """While the reduction runs, ask for what one accumulator's stores will touch."""
        kernel, size = self.kernel, block.rows * block.columns
        if not self.outgrows_cache or kernel.inner is not None:
            return
        accesses = loads_in(self.store_exprs) + kernel.writes()
        large = {
            access.buffer: access
            for access in accesses
            if len(set(access.axes)) == kernel.rank
            and not access.lookups
            and access.buffer.nbytes > costs.CACHE // 8
            if not (access.buffer.private and access.buffer.private.reused)
        }
        cell = step.at_most(size - 1)
        row = cell // block.columns
        point = self._point(self._cell(block, row, cell - row * block.columns, None), 0, 0, {})
        for access in large.values():
            if access.contiguous_along(kernel.lane):
                point.address(access).prefetch(level=1)

    def _cell(self, block: _Block, row: Integer, column: Integer, valid: Integer | None) -> _Block:
        corner = dict(block.corner)
        for axis, distance in ((self.tile.row_axis, row), (self.kernel.lane, column * self.width)):
            if axis is not None:
                corner[axis] = Position(corner[axis].base + distance)
        return _Block(corner, 1, 1, valid)

    def _add_terms(
        self,
        block: _Block,
        cells: list[tuple[int, int]],
        at: Positions,
        valid: Integer | None,
        totals: Carried,
    ) -> Carried:
        term = self.kernel.term
        assert term is not None
        updated = []
        for (row, column), total in zip(cells, totals, strict=True):
            point = self._point(block, row, column, at)
            if self.kernel.inner is not None:
                point.valid = valid
            if self.kernel.is_contraction:
                point.evaluate(self.term_exprs[:-1])
                new = point.wide(term.args[0]).fma(point.wide(term.args[1]), total)
            else:
                point.evaluate(self.term_exprs)
                new = self._combine(total, point.wide(term))
            updated.append(new if valid is None else point.mask().select(new, total))
        return updated
