"""Choosing which axis of each buffer and kernel runs across a vector.

A narrow layer wastes lanes when its features fill them, and a small batch when its rows do.
Buffers of one shape share a choice, a local search picks the cheapest set of choices, and a
transposing copy is added wherever a kernel needs its operand the other way round.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TypeAlias

from backpass.compiler import costs
from backpass.compiler.kernel import (
    Access,
    Buffer,
    Extent,
    Kernel,
    Repeat,
    copy_kernel,
    loads_in,
    volume,
    without_dead_stores,
)

_Choice: TypeAlias = dict[Hashable, int | None]

_REUSE_WORTH_PACKING = 48
"""A caller's array is copied into aligned rows if a contraction reads it this many times."""


@dataclass(frozen=True)
class _Option:
    """One way to vectorise a kernel, with the axis that each access would like adjacent."""

    cycles: float
    reads: list[tuple[Access, int]]
    writes: list[tuple[Buffer, int]]


def choose_layouts(kernels: Sequence[Kernel], lanes: int) -> list[Kernel]:
    search = _Search(kernels, lanes)
    choice = search.best()
    for buffer in search.buffers:
        buffer.lane = search.buffer_lane(buffer, choice)
    copies: dict[Hashable, Buffer] = {}
    result: list[Kernel] = []
    for kernel in kernels:
        kernel.lane, kernel.inner = search.kernel_axes(kernel, choice)
        option = search.option(kernel, kernel.lane, kernel.inner)
        kernel.cycles = option.cycles
        for access, lane in option.reads:
            source = access.buffer
            if source.lane != lane or _worth_packing(kernel, access):
                loops = search.changes_in(source, kernel)
                key = (source, lane, loops)
                if key not in copies:
                    copies[key] = Buffer(source.extents, source.dtype, lane=lane)
                    _insert(result, _relayout(source, copies[key], lanes), loops, kernel)
                access.buffer = copies[key]
        result.append(kernel)
    return without_dead_stores(result)


def _insert(kernels: list[Kernel], copy: Kernel, loops: tuple[Repeat, ...], user: Kernel) -> None:
    """Add a copy that runs in `loops`, ahead of any further loop that its user is in."""
    copy.loops, position = loops, len(kernels)
    entered = user.loops[len(loops) :][:1]
    while entered and position and entered[0] in kernels[position - 1].loops:
        position -= 1
    kernels.insert(position, copy)


def _worth_packing(kernel: Kernel, access: Access) -> bool:
    buffer = access.buffer
    return (
        kernel.is_contraction
        and buffer.external
        and len(buffer.extents) > 1
        and (buffer.nbytes > costs.CACHE // 2 or buffer.extents[-1].size % 128 == 0)
        and volume(kernel.extents) * kernel.repeats >= _REUSE_WORTH_PACKING * volume(buffer.extents)
    )


def _relayout(source: Buffer, target: Buffer, lanes: int) -> Kernel:
    assert source.lane is not None and target.lane is not None
    kernel = copy_kernel(source, target, sealed=True)
    kernel.lane = target.lane
    kernel.source_lane = source.lane if source.lane != target.lane else None
    kernel.cycles = costs.transpose_cycles(source.extents, source.lane, target.lane, lanes)
    return kernel


def _pinned_lane(kernel: Kernel) -> int | None:
    """Copies to and from the caller's rows follow the caller's layout."""
    streams = kernel.exact and not kernel.stores[0].accumulate
    return kernel.rank - 1 if streams and kernel.rank else None


class _Search:
    """A choice maps each shape to its lane axis, and each kind of reduction to its inner axis."""

    def __init__(self, kernels: Sequence[Kernel], lanes: int) -> None:
        self._kernels, self._lanes = kernels, lanes
        self._options: dict[tuple[Kernel, int | None, int | None], _Option] = {}
        self._pinned = {kernel: _pinned_lane(kernel) for kernel in kernels}
        self._pinned_buffers = {
            kernel.stores[0].target.buffer
            for kernel in kernels
            if self._pinned[kernel] is not None and kernel.stores[0].target.covers(kernel.shape)
        }
        self.buffers = list(
            dict.fromkeys(a.buffer for k in kernels for a in k.reads() + k.writes())
        )
        shapes = [buffer.extents for buffer in self.buffers if not buffer.external]
        self._shapes = list(dict.fromkeys([kernel.shape for kernel in kernels] + shapes))
        self._candidates: dict[Hashable, list[int | None]] = {
            shape: [*reversed(range(len(shape)))] if shape else [None] for shape in self._shapes
        }
        self._kinds: dict[Kernel, Hashable] = {
            k: (k.reduction, k.shape, k.extents) for k in kernels if k.reduction
        }
        for kernel, kind in self._kinds.items():
            self._candidates[kind] = [None, *kernel.reduced_axes]
        self._affected: defaultdict[Hashable, list[Kernel]] = defaultdict(list)
        self._neighbourhoods: dict[Hashable, list[Kernel]] = {}
        self._entries_of: dict[Kernel, Callable[[_Choice], Hashable]] = {}
        """The part of a choice on which a kernel's cost depends."""
        self._costs: dict[Hashable, tuple[float, dict[Hashable, float]]] = {}
        self._find_neighbourhoods()
        self._written_in = {
            (a.buffer, loop) for k in kernels for a in k.writes() for loop in k.loops
        }

    def changes_in(self, buffer: Buffer, reader: Kernel) -> tuple[Repeat, ...]:
        """The loops round `reader` that write `buffer`, so that a copy must be made each time."""
        return tuple(loop for loop in reader.loops if (buffer, loop) in self._written_in)

    def buffer_lane(self, buffer: Buffer, choice: _Choice) -> int | None:
        if buffer.external or buffer in self._pinned_buffers:
            return len(buffer.extents) - 1 if buffer.extents else None
        return choice[buffer.extents]

    def kernel_axes(self, kernel: Kernel, choice: _Choice) -> tuple[int | None, int | None]:
        pinned = self._pinned[kernel]
        lane = choice[kernel.shape] if pinned is None else pinned
        store = kernel.stores[0]
        if store.collides_along(lane):
            free = [axis for axis in range(kernel.rank) if not store.collides_along(axis)]
            lane = free[-1] if free else None
        return lane, choice[self._kinds[kernel]] if kernel.reduction else None

    def option(self, kernel: Kernel, lane: int | None, inner: int | None) -> _Option:
        key = (kernel, lane, inner)
        if key not in self._options:
            cycles = costs.kernel_cycles(kernel, lane, inner, self._lanes)
            term_lane = lane if inner is None else inner
            accesses = [(a, term_lane, kernel.extents) for a in loads_in(kernel.term_exprs())]
            accesses += [(a, lane, kernel.shape) for a in loads_in(kernel.store_exprs())]
            reads = []
            for access, axis, extents in accesses:
                dim = access.unit_dim(axis)
                movable = not (access.buffer.external and kernel.sealed)
                if dim is not None and (movable or dim == len(access.indices) - 1):
                    reads.append((access, dim))
                elif access.varies_along(axis):
                    cycles += costs.gather_cycles(extents)
            writes = [(access.buffer, access.unit_dim(lane)) for access in kernel.writes()]
            self._options[key] = _Option(
                cycles, reads, [(buffer, -1 if dim is None else dim) for buffer, dim in writes]
            )
        return self._options[key]

    def _cycles(self, kernels: Sequence[Kernel], choice: _Choice) -> float:
        total, transposes = 0.0, dict[Hashable, float]()
        for kernel in kernels:
            key = kernel, self._entries_of[kernel](choice)
            if key not in self._costs:
                self._costs[key] = self._cost(kernel, choice)
            cycles, needed = self._costs[key]
            total += cycles
            transposes |= needed
        return total + sum(transposes.values())

    def _cost(self, kernel: Kernel, choice: _Choice) -> tuple[float, dict[Hashable, float]]:
        """A kernel's own cycles, and those of each transpose that it needs and may share."""
        option = self.option(kernel, *self.kernel_axes(kernel, choice))
        total, transposes = option.cycles * kernel.repeats, dict[Hashable, float]()
        for access, lane in option.reads:
            buffer = access.buffer
            stored = self.buffer_lane(buffer, choice)
            if stored != lane and stored is not None:
                if buffer in self._pinned_buffers or self._pinned[kernel] is not None:
                    # Left as it lies, a caller's array would not even need copying.
                    total += 2 * costs.vector_count(buffer.extents, stored, self._lanes)
                once = costs.transpose_cycles(buffer.extents, stored, lane, self._lanes)
                times = kernel.repeats if self.changes_in(buffer, kernel) else 1
                transposes[buffer, stored, lane] = once * times
        for buffer, lane in option.writes:
            if buffer.extents and self.buffer_lane(buffer, choice) != lane:
                total += costs.gather_cycles(kernel.shape) * kernel.repeats
        return total, transposes

    def best(self) -> _Choice:
        def last(shape: Sequence[Extent]) -> int:
            return len(shape) - 1

        def longest(shape: Sequence[Extent]) -> int:
            return max(range(len(shape)), key=lambda axis: (shape[axis].size, axis))

        def rows(shape: Sequence[Extent]) -> int:
            return next((a for a, extent in enumerate(shape) if extent.per_row), longest(shape))

        found = [self._descend(start) for start in (last, longest, rows)]
        return min(found, key=lambda choice: self._cycles(self._kernels, choice))

    def _descend(self, start: Callable[[Sequence[Extent]], int]) -> _Choice:
        choice = {key: candidates[0] for key, candidates in self._candidates.items()}
        choice.update({shape: start(shape) for shape in self._shapes if shape})
        # Reductions settle first: they are cheap to turn, and each shape's cost rests on them.
        keys = [*dict.fromkeys(self._kinds.values()), *self._shapes]
        while sum(self._improve(choice, key) for key in keys):
            pass
        return choice

    def _improve(self, choice: _Choice, key: Hashable) -> bool:
        """Try the other values of one entry, letting the reductions that it affects follow."""
        if len(self._candidates[key]) == 1:
            return False
        kernels = self._neighbourhoods[key]
        least, improved = self._cycles(kernels, choice), False
        for value in self._candidates[key]:
            if value != choice[key]:
                trial = {**choice, key: value}
                for follower in self._followed(key):
                    self._improve(trial, follower)
                cycles = self._cycles(kernels, trial)
                if cycles < least * (1 - 1e-9):
                    choice.update(trial)
                    least, improved = cycles, True
        return improved

    def _find_neighbourhoods(self) -> None:
        """For each entry, the kernels it affects and those that may share a transpose with them."""
        readers: defaultdict[Buffer, set[Kernel]] = defaultdict(set)
        reads = {kernel: [access.buffer for access in kernel.reads()] for kernel in self._kernels}
        for kernel in self._kernels:
            shapes = [buffer.extents for buffer in reads[kernel]]
            shapes += [access.buffer.extents for access in kernel.writes()]
            keys = {kernel.shape, *shapes, self._kinds.get(kernel)} & self._candidates.keys()
            self._entries_of[kernel] = itemgetter(*keys)
            for key in keys:
                self._affected[key].append(kernel)
            for buffer in reads[kernel]:
                if len(buffer.extents) > 1:
                    readers[buffer].add(kernel)
        position = {kernel: index for index, kernel in enumerate(self._kernels)}
        for key in self._candidates:
            near = set(self._affected[key])
            near.update(k for kind in self._followed(key) for k in self._affected[kind])
            near.update(*[readers[buffer] for kernel in near for buffer in reads[kernel]])
            self._neighbourhoods[key] = sorted(near, key=position.__getitem__)

    def _followed(self, key: Hashable) -> list[Hashable]:
        """The kinds of reduction whose best inner axis may change with this entry."""
        kinds = [self._kinds[kernel] for kernel in self._affected[key] if kernel.reduction]
        return [kind for kind in dict.fromkeys(kinds) if kind != key]
