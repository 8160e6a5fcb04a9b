"""Searching for the axis along which two cores should share each kernel.

Arithmetic halves when it is shared, but a cache line that one core writes and the other reads costs
as much as dozens of vector operations. So weights tend to stay with one core when the batch is
small, and rows when it is large, and small kernels are not shared at all.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from backpass.compiler import costs
from backpass.compiler.kernel import Access, Buffer, Extent, Index, Kernel, loads_in, volume

_LINE_CROSSING = 26.0
_HANDOVER = 1100.0
_LINE_FROM_MEMORY = 3.0
_PREFETCH_OVERSHOOT = 4
"""Lines that a core fetches past the end of its half of a row, and so takes from the other."""

_ONE_CORE, _BOTH_READ_ALL = -1, -2
"""Who touches a buffer, where it is not cut along one of its axes."""


class Cut(NamedTuple):
    """The shared axis of a kernel's reduction, and of its stores. They differ for a split sum."""

    term: int | None = None
    stores: int | None = None


@dataclass(frozen=True)
class _Option:
    cut: Cut
    cycles: float
    reads: list[tuple[Buffer, int]]
    writes: list[tuple[Buffer, int]]


_Choice: TypeAlias = dict[Kernel, _Option]


def granule(kernel: Kernel, axis: int, lanes: int) -> int:
    """Cuts along an axis fall on multiples of this, so that no vector straddles two parts."""
    extent = kernel.extents[axis]
    if axis in kernel.adjacent_axes or extent.size >= 8 * lanes:
        return costs.lanes_for(extent, lanes)
    return 1


def owned_dim(kernel: Kernel, access: Access, axis: int | None) -> int | None:
    """The buffer's axis that is cut exactly as the kernel's `axis` is."""
    for dim, index in enumerate(access.indices):
        if axis is not None and index == Index.of(axis):
            return dim if access.buffer.extents[dim] == kernel.extents[axis] else None
    return None


def choose_cuts(kernels: Sequence[Kernel], lanes: int) -> tuple[dict[Kernel, Cut], float]:
    """Each kernel's cut, and the cycles that a step should then take on two cores."""
    search = _Search(kernels, lanes)
    best = min(map(search.descend, search.starts()), key=search.total)
    return {kernel: option.cut for kernel, option in best.items()}, search.total(best)


def _lines(buffer: Buffer) -> float:
    return max(buffer.nbytes / costs.CACHE_LINE, 1)


def _larger_share(kernel: Kernel, axis: int | None, lanes: int) -> float:
    if axis is None:
        return 1.0
    pieces = -(-kernel.extents[axis].size // granule(kernel, axis, lanes))
    return -(-pieces // 2) / pieces if pieces else 1.0


def _options(kernel: Kernel, lanes: int) -> list[_Option]:
    shares = {
        axis: _larger_share(kernel, axis, lanes) for axis in (None, *range(len(kernel.extents)))
    }
    cuttable = [axis for axis, share in shares.items() if axis is not None and share < 1]
    outputs = [None] + [
        axis
        for axis in cuttable
        if axis < kernel.rank and not any(store.collides_along(axis) for store in kernel.stores)
    ]
    cuts = [Cut(axis, axis) for axis in outputs]
    cuts += [Cut(axis, other) for axis in cuttable if axis >= kernel.rank for other in outputs]
    in_term, in_stores = loads_in(kernel.term_exprs()), loads_in(kernel.store_exprs())
    storing = min(costs.store_cycles(kernel, kernel.lane, lanes), kernel.cycles)
    sums = max(costs.vector_count(kernel.shape, kernel.lane, lanes), 1)

    def use(access: Access, axis: int | None) -> tuple[Buffer, int]:
        dims = [d for d, index in enumerate(access.indices) if axis in dict(index.terms)]
        return access.buffer, _ONE_CORE if axis is None else dims[0] if dims else _BOTH_READ_ALL

    options = []
    for cut in cuts:
        reads = [use(access, cut.term) for access in in_term]
        reads += [use(access, cut.stores) for access in in_stores]
        writes = [use(access, cut.stores) for access in kernel.writes()]
        cycles = (kernel.cycles - storing) * shares[cut.term] + storing * shares[cut.stores]
        if cut.term != cut.stores:
            cycles += _HANDOVER + sums * (2 + _LINE_CROSSING * shares[cut.stores])
        for buffer, who in {*reads, *writes}:
            if buffer.nbytes < volume(kernel.extents) * 64:
                from_memory = _LINE_FROM_MEMORY if buffer.nbytes > costs.CACHE // 2 else 0.5
                cycles += _lines(buffer) * from_memory * (0.5 if who >= 0 else 1)
            else:
                cycles += (
                    costs.vector_count(kernel.extents, kernel.lane, lanes) * 8 * shares[cut.term]
                )
        options.append(_Option(cut, cycles * kernel.repeats, reads, writes))
    return options


def _crossing_share(writer: int, reader: int) -> float:
    """How much of a buffer the busier core must fetch from the other."""
    if writer == reader:
        return 0.0
    if writer == _ONE_CORE and reader == _BOTH_READ_ALL:
        return 1.0
    return 0.25 if min(writer, reader) >= 0 else 0.5


class _Search:
    def __init__(self, kernels: Sequence[Kernel], lanes: int) -> None:
        self._options = {kernel: _options(kernel, lanes) for kernel in kernels}
        self._repeats = {kernel: kernel.repeats for kernel in kernels}
        written = {access.buffer for kernel in kernels for access in kernel.writes()}
        self._buffers = {
            kernel: list(dict.fromkeys(b for b, _ in (*first.reads, *first.writes) if b in written))
            for kernel, (first, *_) in self._options.items()
        }
        self._users: defaultdict[Buffer, list[Kernel]] = defaultdict(list)
        for kernel, buffers in self._buffers.items():
            for buffer in buffers:
                self._users[buffer].append(kernel)
        self._known: dict[tuple[int, ...], float] = {}
        groups: defaultdict[tuple[object, Extent | None], list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            for key in dict.fromkeys((kernel.shape, *kernel.loops)):
                for extent in dict.fromkeys((None, *kernel.shape)):
                    groups[key, extent].append(kernel)
            for extent in dict.fromkeys(kernel.extents):
                groups[extent, extent].append(kernel)
                groups[extent, None].append(kernel)
        self._moves = [
            {kernel: self._along(kernel, partial(operator.eq, extent)) for kernel in group}
            for (_, extent), group in groups.items()
            if len(group) > 1
        ]

    def _traffic(self, buffer: Buffer, choice: _Choice) -> float:
        users = self._users[buffer]
        key = (id(buffer), *[id(choice[kernel]) for kernel in users])
        if key not in self._known:
            writers, readers = (
                {
                    (who, self._repeats[k])
                    for k in users
                    for used, who in getattr(choice[k], kind)
                    if used is buffer
                }
                for kind in ("writes", "reads")
            )
            self._known[key] = _traffic(buffer, writers, readers)
        return self._known[key]

    def total(self, choice: _Choice) -> float:
        shared = any(option.cut != Cut() for option in choice.values())
        own = sum(option.cycles for option in choice.values())
        crossing = sum(self._traffic(buffer, choice) for buffer in self._users)
        return own + crossing + 2 * _HANDOVER * shared

    def _along(
        self, kernel: Kernel, merit: Callable[[Extent], float], summed: bool = True
    ) -> _Option:
        """The option that cuts the axes of most merit, if any has some."""

        def score(option: _Option) -> tuple[float, ...]:
            if option.cut.term != option.cut.stores and not summed:
                return (-1,)
            merits = [
                0 if axis is None else merit(kernel.extents[axis]) or -1 for axis in option.cut
            ]
            return (*merits, -option.cycles)

        return max(self._options[kernel], key=score)

    def starts(self) -> list[_Choice]:
        def rows_first(extent: Extent) -> float:
            return extent.size + 2**40 * extent.per_row

        def rows_last(extent: Extent) -> float:
            return 0 if extent.per_row else extent.size

        styles = [(lambda _: 0, False), (rows_first, True), (rows_first, False), (rows_last, True)]
        return [{k: self._along(k, *style) for k in self._options} for style in styles]

    def descend(self, choice: _Choice) -> _Choice:
        traffic = {buffer: self._traffic(buffer, choice) for buffer in self._users}
        attempt = partial(self._try, choice, traffic)
        for _ in range(4):
            improved = sum(attempt({k: o}) for k in choice for o in self._options[k])
            # Kernels that pass an array along gain only by changing together.
            improved += sum(map(attempt, self._moves))
            if not improved:
                break
        return choice

    def _try(self, choice: _Choice, traffic: dict[Buffer, float], changes: _Choice) -> bool:
        """Make the changes if they save time. `traffic` is kept true of each buffer."""
        before = {k: choice[k] for k, option in changes.items() if choice[k] is not option}
        if not before:
            return False
        buffers = dict.fromkeys(buffer for kernel in before for buffer in self._buffers[kernel])
        added = sum(changes[kernel].cycles - option.cycles for kernel, option in before.items())
        room = sum(traffic[buffer] for buffer in buffers) - added - 1
        choice.update(changes)
        changed = {}
        for buffer in buffers:
            if room > 0:
                changed[buffer] = self._traffic(buffer, choice)
                room -= changed[buffer]
        if room > 0:
            traffic.update(changed)
        else:
            choice.update(before)
        return room > 0


def _traffic(buffer: Buffer, writers: set[tuple[int, int]], readers: set[tuple[int, int]]) -> float:
    """Writers and readers are pairs of who touches the buffer, and how many times a step."""
    worst = 0.0
    # What no longer fits the writer's cache comes from farther off, whoever reads it.
    held = min(_lines(buffer), 2 * costs.CACHE / costs.CACHE_LINE)
    # Scalars share one cache line, which crosses anyway.
    waiting = _HANDOVER if buffer.extents else _HANDOVER / 10
    for writer, writes in writers:
        for reader, reads in writers | readers:
            if share := _crossing_share(writer, reader):
                worst = max(worst, waiting * min(writes, reads) + share * held * _LINE_CROSSING)
    private = buffer.place is None and not worst
    if (
        not private
        and any(writer == buffer.lane for writer, _ in writers)
        and buffer.lane is not None
    ):
        rows = volume(buffer.extents) // max(buffer.extents[buffer.lane].size, 1)
        worst += min(rows * _PREFETCH_OVERSHOOT, _lines(buffer) / 2) * _LINE_CROSSING
    return worst
