"""Evaluating a kernel's expressions at one point of its loops: addresses, loads and stores."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from backpass.compiler.cpu import operations
from backpass.compiler.cpu.builder import I32, I64, POINTER, Builder, Integer, Type, Value
from backpass.compiler.cpu.operations import element_type, memory_type
from backpass.compiler.kernel import (
    Access,
    Buffer,
    Expr,
    Extent,
    Index,
    Repeat,
    Store,
    Variable,
    volume,
)
from backpass.compiler.loop import ANY_LENGTH, Place
from backpass.graph.trace import INT64


class Position(NamedTuple):
    """A loop variable plus a fixed offset. Kept apart, a tile's addresses share one register."""

    base: Integer
    offset: int = 0

    def moved(self, distance: int) -> Position:
        return Position(self.base, self.offset + distance)


@dataclass(frozen=True)
class Frame:
    """What the code of a phase is given in each step."""

    builder: Builder
    arena: Value
    rows: Value
    next_rows: Value
    """The rows of the next step, or 0 if this call has no more."""
    first_row: Value
    step: Value
    times: Mapping[Repeat, Integer] = field(default_factory=dict)
    thread: Integer = 0
    part: Integer = 0
    part_begins: Integer = 0
    """Where this part starts along the kernel's cut axis."""
    starts: Mapping[Buffer, Value] = field(default_factory=dict)
    """Addresses that have been worked out ahead of a kernel's loops."""

    def length(self, extent: Extent) -> Integer:
        return self.rows * extent.per_row if extent.per_row else extent.size

    def time(self, loop: Repeat) -> Value:
        if loop in self.times:
            return self.builder.integer(self.times[loop])
        return self.builder.load(I64, self.start_of(loop.counter), 8)

    def start_of(self, buffer: Buffer) -> Value:
        if buffer in self.starts:
            return self.starts[buffer]
        if buffer.private is not None:
            dim, stride, reused = buffer.private
            block = (self.thread if reused else self.part) * stride + buffer.offset
            skipped = self.part_begins * (buffer.strides[dim] * buffer.dtype.itemsize)
            return self.arena.offset("i8", block - skipped)
        if not buffer.external:
            return self.arena.offset("i8", buffer.offset)
        start = self.builder.load(POINTER, self.arena.offset("ptr", buffer.slot), 8)
        if buffer.place is Place.WHOLE:
            return start
        size = volume(Extent(extent.per_row or extent.size) for extent in buffer.extents)
        entry = self.first_row if buffer.place is Place.ROWS else self.step
        return start.offset(memory_type(buffer.dtype), entry * size)


@dataclass
class Point:
    """One vector's worth of a kernel: `width` positions along `lane`, and one on every other axis.

    Lanes from `valid` on lie outside the loop. They hold rubbish, and touch only padding.
    """

    frame: Frame
    extents: Sequence[Extent]
    positions: Mapping[int, Position]
    lane: int | None = None
    width: int = 1
    valid: Integer | None = None
    result: Value | None = None

    def __post_init__(self) -> None:
        self.values: dict[Expr, Value] = {}

    def evaluate(self, exprs: Sequence[Expr]) -> None:
        """Fill `values` for expressions that are listed arguments first."""
        for expr in exprs:
            self.values[expr] = self._value(expr)

    def wide(self, expr: Expr) -> Value:
        return self.values[expr].splat(self.width)

    def mask(self) -> Value:
        builder = self.frame.builder
        if isinstance(self.valid, Value):
            count = self.valid.at_most(self.width).convert("trunc", "i32").splat(self.width)
            return builder.vector("i32", range(self.width)) < count
        valid = self.width if self.valid is None else self.valid
        return builder.vector("i1", [lane < valid for lane in range(self.width)])

    def _value(self, expr: Expr) -> Value:
        """A scalar if nothing under `expr` varies across the lanes, and otherwise a vector."""
        builder = self.frame.builder
        match expr.op:
            case "constant":
                return builder.constant(Type(element_type(expr.dtype), self.width), expr.detail)
            case "result":
                assert self.result is not None
                return self.result
            case "load":
                return self._load(expr.detail)
            case "position":
                return self._position(expr)
            case "count":
                count: Integer = 1
                for extent in expr.detail:
                    count = self.frame.length(extent) * count
                return operations.cast(builder.integer(count), INT64, expr.dtype)
            case "time":
                return self.frame.time(expr.detail)
            case "clamp":
                return self._clamp(expr)
        lanes = max(self.values[arg].type.lanes for arg in expr.args)
        args = [self.values[arg].splat(lanes) for arg in expr.args]
        if expr.op == "cast":
            return operations.cast(args[0], expr.args[0].dtype, expr.dtype)
        if expr.op in operations.BY_KIND:
            return operations.BY_KIND[expr.op](expr.args[0].dtype.kind, *args)
        return operations.PLAIN[expr.op](*args)

    def _clamp(self, expr: Expr) -> Value:
        index = self.values[expr.args[0]]
        if index.type.lanes > 1 and self.lane not in expr.axes():
            index = index.shuffle(index, [0])
        index = operations.cast(index, expr.args[0].dtype, INT64)
        if expr.detail == ANY_LENGTH:
            return index
        return index.compare("ult", expr.detail).select(index, 0)

    def _linear(self, terms: Sequence[tuple[Variable, int]], offset: int) -> tuple[Integer, int]:
        """The first lane's value of a sum of terms, as a varying and a fixed part."""
        varying: Integer = 0
        for variable, step in terms:
            if isinstance(variable, Expr):
                if self.values[variable].type.lanes == 1:
                    varying = self.values[variable] * step + varying
                continue
            base, fixed = self.positions[variable]
            if isinstance(base, Value):
                varying = base * step + varying
            else:
                fixed += base
            offset += fixed * step
        return varying, offset

    def _across_lanes(self, terms: Sequence[tuple[Variable, int]]) -> Value:
        """What each lane adds to the first lane's value of a sum of terms."""
        step = sum(step for variable, step in terms if variable == self.lane)
        total = self.frame.builder.vector("i64", [lane * step for lane in range(self.width)])
        for variable, step in terms:
            if isinstance(variable, Expr) and self.values[variable].type.lanes > 1:
                total = self.values[variable] * step + total
        return total

    def _position(self, expr: Expr) -> Value:
        index: Index = expr.detail
        varying, fixed = self._linear(index.terms, index.offset)
        first = operations.cast(self.frame.builder.integer(varying + fixed), INT64, expr.dtype)
        if self.width == 1 or self.lane not in expr.axes():
            return first
        steps = operations.cast(self._across_lanes(index.terms), INT64, expr.dtype)
        return first.splat(self.width) + steps

    def address(self, access: Access) -> Value:
        """Where the first lane is; or, where the lanes are scattered, a vector of addresses."""
        element = memory_type(access.buffer.dtype)
        start, row = self.frame.start_of(access.buffer), self._callers_row(access)
        if row is not None:
            last = self.frame.length(access.buffer.extents[0]) - 1
            start = start.offset(element, row.at_most(last) * access.buffer.strides[0])
        flat = _flattened(access.indices, access.buffer.strides, row is not None)
        varying, fixed = self._linear(flat.terms, flat.offset)
        first = start.offset(element, varying).offset(element, fixed)
        if self._spread(access) and not access.contiguous_along(self.lane):
            return first.offset(element, self._across_lanes(flat.terms))
        return first

    def _callers_row(self, access: Access) -> Value | None:
        """The row of a caller's array that is wanted. A tile may want one past the last."""
        buffer = access.buffer
        if (
            buffer.place is not Place.ROWS
            or len(buffer.extents) < 2
            or not buffer.extents[0].per_row
        ):
            return None
        varying, fixed = self._linear(access.indices[0].terms, 0)
        return self.frame.builder.integer(varying + fixed)

    def _spread(self, access: Access) -> bool:
        return self.width > 1 and access.varies_along(self.lane)

    def _load(self, access: Access) -> Value:
        builder, dtype = self.frame.builder, access.buffer.dtype
        address = self.address(access)
        type = Type(memory_type(dtype), self.width if self._spread(access) else 1)
        if address.type.lanes > 1 or (type.lanes > 1 and self._masked(access.buffer.external)):
            kind = "gather" if address.type.lanes > 1 else "load"
            name = f"llvm.masked.{kind}.{type.suffix}.{address.type.suffix}"
            arguments = [address, builder.constant(I32, 1), self.mask(), builder.constant(type, 0)]
            value = builder.pure(type, builder.call_text(type, name, arguments))
        else:
            value = builder.load(type, address, self._alignment(access, type))
        return value.compare("ne", 0) if dtype.kind == "b" else value

    def _masked(self, unpadded: bool) -> bool:
        return unpadded and self.valid is not None

    def _alignment(self, access: Access, type: Type) -> int:
        buffer = access.buffer
        if buffer.external:
            return 1
        return buffer.dtype.itemsize * (
            type.lanes if writes_into_padding(access, self.lane, self.extents) else 1
        )

    def store(self, store: Store) -> None:
        value = self.wide(store.value)
        if store.accumulate:
            # The element may have been added to since it was last read.
            with self.frame.builder.scope():
                value = self._load(store.target) + value
        row = self._callers_row(store.target)
        in_use = row is None or row < self.frame.length(store.target.buffer.extents[0])
        self.frame.builder.when(in_use, lambda: self.write(store.target, value))

    def write(self, target: Access, value: Value) -> None:
        builder = self.frame.builder
        if target.buffer.dtype.kind == "b":
            value = value.convert("zext", "i8")
        address = self.address(target)
        if address.type.lanes > 1 or self._masked(
            not writes_into_padding(target, self.lane, self.extents)
        ):
            kind = "scatter" if address.type.lanes > 1 else "store"
            name = f"llvm.masked.{kind}.{value.type.suffix}.{address.type.suffix}"
            builder.call(name, value, address, builder.constant(I32, 1), self.mask())
        else:
            builder.store(value, address, self._alignment(target, value.type))


@functools.lru_cache(maxsize=64)
def _flattened(indices: tuple[Index, ...], strides: tuple[int, ...], skipped: int) -> Index:
    """A position in elements, from all but the first `skipped` axes."""
    steps = map(Index.times, indices[skipped:], strides[skipped:])
    return functools.reduce(Index.plus, steps, Index())


def writes_into_padding(access: Access, lane: int | None, extents: Sequence[Extent]) -> bool:
    """Whether vectors along `lane` are aligned, and their spare lanes fall in the row's padding."""
    buffer = access.buffer
    return (
        not buffer.external
        and buffer.lane is not None
        and lane is not None
        and access.indices[buffer.lane] == Index.of(lane)
        and access.contiguous_along(lane)
        and buffer.extents[buffer.lane] == extents[lane]
    )
