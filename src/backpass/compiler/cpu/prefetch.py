"""Fetching the next batch from memory while this one is being worked on.

Shuffled rows lie anywhere in the data, so the processor cannot see them coming. Each tile of each
product asks for a few more of their cache lines, in proportion to the time that it takes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from backpass.compiler.costs import CACHE, CACHE_LINE
from backpass.compiler.cpu.builder import I64, Carried, Integer, Value, smaller
from backpass.compiler.cpu.expressions import Frame, Point, Position
from backpass.compiler.kernel import Access, Kernel, loads_in, volume, walk
from backpass.compiler.loop import Place

Trickle = Callable[[float], None]
"""Emits the requests that go with this share of a part's work in one kernel."""


@dataclass(frozen=True)
class Lookahead:
    """The kernel that first reads the batch, and the stretch that each host kernel asks for."""

    gather: Kernel
    source: Access
    stretches: dict[Kernel, tuple[float, float]]

    @staticmethod
    def of(kernels: Sequence[Kernel]) -> Lookahead | None:
        copies = [
            (kernel, access)
            for kernel in kernels
            for access in kernel.reads()
            if access.buffer.external and _is_streamed(access)
        ]
        if not copies:
            return None
        gather, source = max(copies, key=lambda copy: _row_bytes(copy[1]))
        hosts = [
            kernel
            for kernel in kernels
            if kernel.is_contraction
            and not kernel.loops
            and (kernel.split is None) == (gather.split is None)
        ]
        rows = _rows(gather)
        if not hosts or not 4 * CACHE_LINE <= _row_bytes(source) * rows <= CACHE:
            return None
        total = sum(kernel.cycles for kernel in hosts)
        ends = [0.0, *itertools.accumulate(kernel.cycles / total for kernel in hosts)]
        return Lookahead(gather, source, dict(zip(hosts, itertools.pairwise(ends), strict=True)))

    def trickle(
        self, host: Kernel, frame: Frame, part: Integer, parts: int, cursor: Value
    ) -> Trickle:
        builder = frame.builder
        rows, axis = _rows(self.gather), _row_axis(self.gather)
        by_rows = axis is not None and self.gather.split in (axis, None)
        row_parts, column_parts = (parts, 1) if by_rows else (1, parts)
        own_rows, own_bytes = -(-rows // row_parts), -(-_row_bytes(self.source) // column_parts)
        # A row may start anywhere in a line, so steps are shortened to land on its last byte.
        lines_a_row = -(-own_bytes // CACHE_LINE) + 1
        begin, end = (round(share * own_rows * lines_a_row) for share in self.stretches[host])
        first_row, first_byte = (part * own_rows, 0) if by_rows else (0, part * own_bytes)
        last = ((frame.next_rows - first_row) * lines_a_row).at_most(end)
        following = replace(
            frame, rows=frame.next_rows, first_row=frame.first_row + frame.rows, starts={}
        )
        builder.store(builder.integer(begin), cursor, 8)

        def request(line: Integer, _: Carried) -> None:
            row = line // lines_a_row
            corner = dict.fromkeys(range(len(self.gather.extents)), Position(0))
            corner |= {} if axis is None else {axis: Position(row + first_row)}
            point = Point(following, self.gather.extents, corner)
            point.evaluate(walk(self.source.lookups))
            byte = smaller((line - row * lines_a_row) * CACHE_LINE, own_bytes - 1) + first_byte
            point.address(self.source).offset("i8", byte).prefetch(level=2)

        def emit(share: float) -> None:
            done = builder.instruction(I64, f"load i64, {cursor}")
            until = (done + math.ceil(share * (end - begin))).at_most(last)
            builder.loop(done, until, 1, request)
            builder.store(until, cursor, 8)

        return emit


def _row_axis(kernel: Kernel) -> int | None:
    return next((axis for axis, extent in enumerate(kernel.extents) if extent.per_row), None)


def _rows(kernel: Kernel) -> int:
    return max((extent.size for extent in kernel.extents if extent.per_row), default=1)


def _is_streamed(access: Access) -> bool:
    sources = [access, *loads_in(walk(access.lookups))]
    whole_rows = all(len(index.terms) == 1 for index in access.indices)
    return whole_rows and any(each.buffer.place is Place.ROWS for each in sources)


def _row_bytes(access: Access) -> int:
    return volume(access.buffer.extents[1:]) * access.buffer.dtype.itemsize
