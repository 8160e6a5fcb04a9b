"""Moving values between lanes: folding vectors to numbers, and transposing blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from backpass.compiler import costs
from backpass.compiler.cpu.builder import Carried, Integer, Value, smaller
from backpass.compiler.cpu.expressions import Frame, Point, Position
from backpass.compiler.cpu.spans import Span
from backpass.compiler.kernel import Kernel


def fold_lanes(
    vectors: Sequence[Value], width: int, combine: Callable[[Value, Value], Value]
) -> list[Value]:
    """Combine each vector's lanes into one number, and pack the numbers `width` to a vector.

    Every step folds two vectors into one. Each number comes from the same tree of operations
    however many vectors there are, so the tile's shape cannot change it.
    """
    count, group, level = len(vectors), vectors[0].type.lanes, list(vectors)
    while group > 1:
        half, lanes = group // 2, level[0].type.lanes
        span = 2 * lanes if len(level) > 1 else lanes
        low = [start + lane for start in range(0, span, group) for lane in range(half)]
        high = [lane + half for lane in low]
        pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
        level, group = [combine(a.shuffle(b, low), a.shuffle(b, high)) for a, b in pairs], half
    return _regroup(level, width)[: count // width]


def _regroup(vectors: Sequence[Value], width: int) -> list[Value]:
    """The same sequence of numbers, in vectors of another width."""
    level = list(vectors)
    while level[0].type.lanes < width:
        both = range(2 * level[0].type.lanes)
        level = [a.shuffle(b, both) for a, b in zip(level[::2], level[1::2], strict=True)]
    lanes = level[0].type.lanes
    if lanes == width:
        return level
    starts = range(0, lanes, width)
    return [x.shuffle(x, range(start, start + width)) for x in level for start in starts]


def _transposed(rows: Sequence[Value]) -> list[Value]:
    """Interleave the first half of the rows with the second, once for each bit of their number."""
    count, level = len(rows), list(rows)
    for _ in range(count.bit_length() - 1):
        lanes, half = level[0].type.lanes, len(level) // 2
        zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
        # Short rows join into longer vectors, which takes fewer shuffles.
        picks = [zipped] if lanes < count else [zipped[:lanes], zipped[lanes:]]
        pairs = zip(level[:half], level[half:], strict=True)
        level = [a.shuffle(b, pick) for a, b in pairs for pick in picks]
    return _regroup(level, count)


def emit_transpose(kernel: Kernel, frame: Frame, spans: list[Span], lanes: int) -> None:
    """Copy block by block, loading vectors along one axis and storing them along another."""
    source_axis, target_axis = kernel.source_lane, kernel.lane
    assert source_axis is not None and target_axis is not None
    store, exprs = kernel.stores[0], kernel.store_exprs()
    width, height = (costs.lanes_for(kernel.extents[a], lanes) for a in (source_axis, target_axis))
    last_row = frame.length(kernel.extents[target_axis]) - 1
    # Rows past the end are read again from the last one, unless they are harmless to read.
    clamped = store.value.detail.buffer.external and (
        kernel.exact or kernel.extents[target_axis].size % height != 0
    )

    def block(at: dict[int, Position], length: int) -> None:
        rows = []
        for row in range(height):
            position = at[target_axis].moved(row)
            if clamped:
                position = Position(smaller(position.base + row, last_row))
            valid = length if length < width else None
            point = Point(
                frame, kernel.extents, {**at, target_axis: position}, source_axis, width, valid
            )
            point.evaluate(exprs)
            rows.append(point.wide(store.value))
        for column, vector in enumerate(_transposed(rows)[:length]):
            here = {**at, source_axis: at[source_axis].moved(column)}
            Point(frame, kernel.extents, here, target_axis, height).write(store.target, vector)

    def loops(axes: Sequence[int], at: dict[int, Position]) -> None:
        if not axes:
            spans[source_axis].tiles(
                width, lambda column, length: block({**at, source_axis: Position(column)}, length)
            )
            return
        axis, span = axes[0], spans[axes[0]]

        def body(position: Integer, _: Carried) -> None:
            loops(axes[1:], {**at, axis: Position(position)})

        frame.builder.loop(span.begin, span.end_in_use, height if axis == target_axis else 1, body)

    others = [axis for axis in range(kernel.rank) if axis not in (source_axis, target_axis)]
    loops([*others, target_axis], {})
