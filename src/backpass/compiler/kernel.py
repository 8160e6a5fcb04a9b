"""Kernels: loop nests over buffers, the form that every later pass works on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from backpass.compiler.loop import Place
from backpass.graph.tensor import DType

PART = -1
"""The variable that numbers the parts of a split reduction, beside a kernel's own axes."""


class Extent(NamedTuple):
    """An axis's room in memory. On the sample axis only `per_row * rows` of it is in use."""

    size: int
    per_row: int = 0

    def __str__(self) -> str:
        return f"n({self.size})" if self.per_row else str(self.size)


def volume(extents: Iterable[Extent]) -> int:
    return math.prod([extent.size for extent in extents])


class Private(NamedTuple):
    """A temporary that each part has a separate block of, `stride` bytes from the last.

    If it is `reused`, a thread takes the same block for all its parts, so the block stays in cache.
    """

    dim: int
    stride: int
    reused: bool


@dataclass(eq=False)
class Buffer:
    """An array in memory. Axes of length 1 are left out everywhere below the graph."""

    extents: tuple[Extent, ...]
    dtype: DType
    place: Place | None = None
    """None for a temporary."""
    slot: int = 0
    """For a caller's array, its position among those passed."""
    lane: int | None = None
    """The axis whose elements are adjacent."""
    strides: tuple[int, ...] = ()
    offset: int = 0
    kept: bool = False
    """Its memory is never shared: it lives round a loop, or has zeros that are never written."""

    private: Private | None = None

    @property
    def external(self) -> bool:
        return self.place in (Place.WHOLE, Place.ROWS, Place.STEP)

    @property
    def nbytes(self) -> int:
        return volume(self.extents) * self.dtype.itemsize


Variable: TypeAlias = "int | Expr"


class Index(NamedTuple):
    """A position on one axis: an offset, plus multiples of loop axes and looked-up values."""

    offset: int = 0
    terms: tuple[tuple[Variable, int], ...] = ()

    @staticmethod
    def of(variable: Variable) -> Index:
        return Index(0, ((variable, 1),))

    def times(self, factor: int) -> Index:
        return Index(self.offset * factor, tuple((v, step * factor) for v, step in self.terms))

    def plus(self, other: Index) -> Index:
        return Index(self.offset + other.offset, self.terms + other.terms)


def axes_in_order(count: int) -> tuple[Index, ...]:
    return tuple(Index.of(axis) for axis in range(count))


@dataclass(eq=False)
class Access:
    """One element of a buffer, as a function of a kernel's axes."""

    buffer: Buffer
    indices: tuple[Index, ...]

    @property
    def lookups(self) -> list[Expr]:
        return [v for index in self.indices for v, _ in index.terms if isinstance(v, Expr)]

    @property
    def axes(self) -> list[int]:
        """The axes that it names directly, in the order of the buffer's own."""
        return [v for index in self.indices for v, _ in index.terms if isinstance(v, int)]

    def looks_up_along(self, axis: int | None) -> bool:
        return any(axis in lookup.axes() for lookup in self.lookups)

    def varies_along(self, axis: int | None) -> bool:
        return axis in self.axes or self.looks_up_along(axis)

    def unit_dim(self, axis: int | None) -> int | None:
        """The buffer's axis that advances by one with `axis`, if nothing else moves with it."""
        moving = [
            (dim, step)
            for dim, index in enumerate(self.indices)
            for variable, step in index.terms
            if variable == axis
        ]
        if len(moving) == 1 and moving[0][1] == 1 and not self.looks_up_along(axis):
            return moving[0][0]
        return None

    def contiguous_along(self, axis: int | None) -> bool:
        return self.buffer.lane is not None and self.unit_dim(axis) == self.buffer.lane

    def covers(self, extents: Sequence[Extent]) -> bool:
        """Whether it walks the whole buffer in step with loops of these extents."""
        return self.buffer.extents == tuple(extents) and self.indices == axes_in_order(len(extents))


@dataclass(eq=False)
class Expr:
    """A scalar formula: an element-wise primitive's name, or one of these.

    `load` (detail: an Access), `constant` (a number), `position` (an Index), `count` (extents),
    `clamp` (a length), `time` (a Repeat), and `result`, the value of the kernel's reduction.
    """

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    detail: Any = None

    @staticmethod
    def load(buffer: Buffer, indices: tuple[Index, ...]) -> Expr:
        access = Access(buffer, indices)
        return Expr("load", buffer.dtype, tuple(access.lookups), access)

    def become(self, other: Expr) -> None:
        """Stand for `other` wherever this is used."""
        self.op, self.args, self.detail = "identity", (other,), None

    def axes(self) -> set[int]:
        found: set[int] = set()
        for expr in walk([self]):
            if expr.op == "load":
                found.update(expr.detail.axes)
            elif expr.op == "position":
                found.update(v for v, _ in expr.detail.terms if isinstance(v, int))
        return found


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, arguments first."""
    order: dict[Expr, None] = {}
    pending = list(roots)[::-1]
    while pending:
        waiting = [arg for arg in pending[-1].args if arg not in order]
        if waiting:
            pending.extend(waiting[::-1])
        else:
            order[pending.pop()] = None
    return list(order)


def loads_in(exprs: Iterable[Expr]) -> list[Access]:
    return [expr.detail for expr in exprs if expr.op == "load"]


@dataclass(eq=False)
class Store:
    target: Access
    value: Expr
    accumulate: bool = False

    def collides_along(self, axis: int | None) -> bool:
        """Whether two positions on this axis could add to the same element."""
        target = self.target
        alone = any(len(index.terms) == 1 and index.terms[0][0] == axis for index in target.indices)
        return self.accumulate and (not alone or target.looks_up_along(axis))


@dataclass(eq=False)
class Repeat:
    """A loop over time inside a step. It ends early if a `condition` is given and is false."""

    length: int
    reverse: bool
    condition: Buffer | None = None
    counter: Buffer = field(default_factory=lambda: Buffer((), np.dtype(np.int64), kept=True))
    """Where helper threads find the time."""


@dataclass(eq=False)
class Kernel:
    """For every position on the first `rank` axes: reduce `term` over the others, then store.

    A contraction is a sum whose term is the product of two loads; element-wise work has no term.
    """

    extents: tuple[Extent, ...]
    rank: int
    stores: list[Store]
    reduction: str | None = None
    term: Expr | None = None
    sealed: bool = False
    """It only moves data, and nothing is fused with it."""
    lane: int | None = None
    """The output axis that runs across a vector."""
    inner: int | None = None
    """A reduced axis that runs across a vector instead, to be folded at the end."""
    source_lane: int | None = None
    """For a transposing copy, the axis along which its source is adjacent."""
    split: int | None = None
    """The axis that threads share out."""
    chunks: int = 0
    """Into how many parts a reduced `split` axis is cut. Shapes fix it, never the thread count."""
    cycles: float = field(default=0.0, repr=False)
    loops: tuple[Repeat, ...] = ()
    """The loops over time that it runs in, outermost first. A loop's kernels are adjacent."""

    @property
    def repeats(self) -> int:
        # A loop that ends early is taken to be fairly short.
        return math.prod(
            min(loop.length, 30) if loop.condition else loop.length for loop in self.loops
        )

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.extents[: self.rank]

    @property
    def reduced_axes(self) -> range:
        return range(self.rank, len(self.extents))

    @property
    def is_contraction(self) -> bool:
        return self.reduction == "contract"

    @property
    def adjacent_axes(self) -> set[int | None]:
        """The axes that run across a vector, or along the cache lines of an operand."""
        loads = loads_in(self.term.args) if self.term and self.is_contraction else []
        along = {axis for load in loads for axis in load.axes if load.contiguous_along(axis)}
        return {self.lane, self.inner, self.source_lane, *(along & {*self.reduced_axes})}

    def term_exprs(self) -> list[Expr]:
        return walk([self.term] if self.term else [])

    def store_exprs(self) -> list[Expr]:
        return walk(x for store in self.stores for x in (*store.target.lookups, store.value))

    def reads(self) -> list[Access]:
        return loads_in(self.term_exprs() + self.store_exprs())

    def writes(self) -> list[Access]:
        return [store.target for store in self.stores]

    @property
    def exact(self) -> bool:
        """Whether it must stop at the last row in use, where others may run into the padding."""
        return self.sealed and (
            any(store.accumulate for store in self.stores)
            or any(access.buffer.place is Place.ROWS for access in self.reads() + self.writes())
        )

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.shape)) or "scalar"
        plumbing = ("load", "constant", "identity", "result", "position", "clamp", "count", "time")
        ops = dict.fromkeys(expr.op for expr in self.store_exprs() if expr.op not in plumbing)
        if self.reduction:
            over = " x ".join(map(str, self.extents[self.rank :])) or "1"
            return f"{self.reduction} {shape} over {over}" + "".join(f", {op}" for op in ops)
        if self.source_lane is not None:
            return f"transpose {shape}"
        return f"{', '.join(ops) or 'copy'} {shape}"


def fill_kernel(target: Buffer, value: Expr, *, sealed: bool = False) -> Kernel:
    rank = len(target.extents)
    store = Store(Access(target, axes_in_order(rank)), value)
    return Kernel(target.extents, rank, [store], sealed=sealed)


def copy_kernel(source: Buffer, target: Buffer, *, sealed: bool = False) -> Kernel:
    return fill_kernel(target, Expr.load(source, axes_in_order(len(source.extents))), sealed=sealed)


def reduction_kernel(target: Buffer, kind: str, extents: tuple[Extent, ...], term: Expr) -> Kernel:
    kernel = fill_kernel(target, Expr("result", target.dtype))
    kernel.extents, kernel.reduction, kernel.term = extents, kind, term
    return kernel


Nested = TypeVar("Nested")


def by_loop(
    items: Iterable[Nested], loops_of: Callable[[Nested], tuple[Repeat, ...]], depth: int
) -> list[tuple[Repeat | None, list[Nested]]]:
    """Runs of items that share a loop at this depth, or are in none."""
    runs = itertools.groupby(items, lambda item: next(iter(loops_of(item)[depth:]), None))
    return [(loop, list(run)) for loop, run in runs]


def without_dead_stores(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Drop the stores that nothing reads. `kernels` are in an order in which they can run."""
    needed: set[Buffer] = set()
    kept = []
    for kernel in reversed(kernels):
        kernel.stores = [
            store
            for store in kernel.stores
            if store.target.buffer.place
            or store.target.buffer.kept
            or store.target.buffer in needed
        ]
        if kernel.stores and volume(kernel.shape):
            needed.update(access.buffer for access in kernel.reads())
            kept.append(kernel)
    return kept[::-1]
