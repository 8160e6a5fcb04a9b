"""Grouping kernels into phases: stretches of work with no barrier between threads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from backpass.compiler.costs import CACHE
from backpass.compiler.kernel import Access, Buffer, Extent, Kernel, Repeat, by_loop, volume
from backpass.compiler.sharing import granule, owned_dim

_Conflicts: TypeAlias = dict[Kernel, list[tuple[Kernel, Access, Access]]]

ELASTIC_ROWS = 4
"""An elastic sample axis is rounded up to this, so that tiles leave few kinds of remainder."""

_SHORTEST_PART = 40
_CYCLES_WORTH_A_THREAD = 2_500


class _Grain(NamedTuple):
    """Into how many parts some kernels must be cut, would like to be, and can be."""

    chunks: int = 0
    wanted: int = 1
    possible: float = math.inf

    @staticmethod
    def of(kernels: Sequence[Kernel], lanes: int) -> _Grain:
        grain = _Grain()
        for kernel in kernels:
            if kernel.split is not None:
                extent, size = kernel.extents[kernel.split], granule(kernel, kernel.split, lanes)
                cut = [
                    access.buffer.nbytes
                    for access in kernel.reads() + kernel.writes()
                    if owned_dim(kernel, access, kernel.split) is not None
                ]
                possible = -(-extent.size // size)
                if kernel.is_contraction and kernel.split < kernel.rank:
                    # Each part loads the other operand afresh, so it needs enough rows for it.
                    own = [a.axes for a in kernel.reads() if kernel.split in a.axes] or [[]]
                    rows = volume(kernel.extents[a] for a in own[0] if a < kernel.rank)
                    possible = min(possible, max(rows // _SHORTEST_PART, 2))
                wanted = min(max(cut, default=0) // kernel.repeats // (CACHE // 4), possible)
                grain = grain.joined(_Grain(kernel.chunks, kernel.chunks or wanted, possible))
        return grain

    def joined(self, other: _Grain) -> _Grain:
        return _Grain(
            max(self.chunks, other.chunks),
            max(self.wanted, other.wanted),
            min(self.possible, other.possible),
        )

    def suits(self, other: _Grain) -> bool:
        same_chunks = len({self.chunks, other.chunks} - {0}) < 2
        return same_chunks and self.wanted <= other.possible and other.wanted <= self.possible


@dataclass(eq=False)
class Phase:
    """Kernels that run in order on each of `parts` slices. Uncut kernels run with the first."""

    loops: tuple[Repeat, ...]
    """The loops that run round the whole phase. Its kernels may be in further ones."""
    kernels: list[Kernel] = field(default_factory=list)
    parts: int = 1
    threads: int = 1
    elastic: bool = False
    grain: _Grain = field(default_factory=_Grain)
    granules: dict[Extent, int] = field(default_factory=dict)

    def cuts(self, extent: Extent) -> tuple[int, ...]:
        """Where each part begins along a cut axis, and where the last ends."""
        size = self.granules[extent]
        pieces = -(-extent.size // size)
        return tuple(
            min(p * pieces // self.parts * size, extent.size) for p in range(self.parts + 1)
        )


def schedule(kernels: Sequence[Kernel], lanes: int, threads: int, elastic: bool) -> list[Phase]:
    phases = [phase for phase in _phases(kernels, (), _conflicts(kernels), lanes) if phase.kernels]
    for phase in phases:
        phase.elastic = elastic
        _share_out(phase, lanes, threads)
    return phases


def _phases(
    kernels: Sequence[Kernel], loops: tuple[Repeat, ...], conflicts: _Conflicts, lanes: int
) -> list[Phase]:
    """Put each kernel in the earliest phase that it can run in."""
    # Rates and the like go first, on their own, or they would break up the shared phase after.
    phases = [] if loops else [Phase(loops)]
    placed: dict[Kernel, int] = {}

    def place(unit: Sequence[Kernel]) -> None:
        after = [
            placed[earlier] + (not _independent_parts(earlier, theirs, kernel, ours))
            for kernel in unit
            for earlier, theirs, ours in conflicts[kernel]
            if earlier in placed
        ]
        light = all(k.split is None and k.cycles * k.repeats < _CYCLES_WORTH_A_THREAD for k in unit)
        number, grain = max([*after, int(not (loops or light))]), _Grain.of(unit, lanes)
        if not after and any(a.buffer.nbytes > CACHE for k in unit for a in k.writes()):
            # Made early, a large copy of the weights would only take up memory for longer.
            number = max(number, len(phases) - 1)
        while number < len(phases) and (
            phases[number].loops != loops or not phases[number].grain.suits(grain)
        ):
            number += 1
        if number == len(phases):
            phases.append(Phase(loops))
        phases[number].kernels += unit
        phases[number].grain = phases[number].grain.joined(grain)
        placed.update(dict.fromkeys(unit, number))

    for loop, run in by_loop(kernels, lambda kernel: kernel.loops, len(loops)):
        if loop is None:
            for kernel in run:
                place([kernel])
            continue
        inner = _phases(run, (*loops, loop), conflicts, lanes)
        if _needs_no_barrier(inner, loop):
            place(inner[0].kernels)
        else:
            phases += inner
            placed.update(dict.fromkeys(run, len(phases) - 1))
    return phases


def _needs_no_barrier(phases: Sequence[Phase], loop: Repeat) -> bool:
    """Whether each part can run through all of a loop by itself."""
    first = phases[0]
    shared = any(kernel.split is not None for kernel in first.kernels)
    single = len(phases) == 1 and first.loops[-1] is loop and not first.grain.chunks
    return single and not (shared and loop.condition)


def _conflicts(kernels: Sequence[Kernel]) -> _Conflicts:
    """For each kernel, the earlier accesses that one of its own must wait for."""
    reads: defaultdict[Buffer, list[tuple[Kernel, Access]]] = defaultdict(list)
    writes: defaultdict[Buffer, list[tuple[Kernel, Access]]] = defaultdict(list)
    conflicts = {}
    for kernel in kernels:
        own_reads, own_writes = kernel.reads(), kernel.writes()
        conflicts[kernel] = [
            (earlier, theirs, ours)
            for accesses, history in ((own_reads + own_writes, writes), (own_writes, reads))
            for ours in accesses
            for earlier, theirs in history[ours.buffer]
        ]
        for accesses, history in ((own_reads, reads), (own_writes, writes)):
            for access in accesses:
                history[access.buffer].append((kernel, access))
    return conflicts


def _independent_parts(earlier: Kernel, theirs: Access, later: Kernel, ours: Access) -> bool:
    """Whether each part of `later` touches only what the same part of `earlier` touched."""
    if earlier.split is None and later.split is None:
        return True
    dim = owned_dim(earlier, theirs, earlier.split)
    return dim is not None and dim == owned_dim(later, ours, later.split)


def _parts_for_cache(phase: Phase) -> int:
    """Cut a chain of kernels finer, until what one part hands along stays in the cache."""
    made: set[Buffer] = set()
    handed: set[Buffer] = set()
    for kernel in phase.kernels:
        if kernel.split is not None:
            handed |= made & {access.buffer for access in kernel.reads()}
            made |= {access.buffer for access in kernel.writes()}
    parts = phase.threads
    while handed and parts < phase.grain.wanted and 2 * parts <= phase.grain.possible:
        parts *= 2
    return parts


def _share_out(phase: Phase, lanes: int, threads: int) -> None:
    cycles = 0.0
    for kernel in phase.kernels:
        if kernel.split is not None:
            extent = kernel.extents[kernel.split]
            size = granule(kernel, kernel.split, lanes)
            size = max(size, ELASTIC_ROWS) if phase.elastic and extent.per_row else size
            phase.granules[extent] = max(phase.granules.get(extent, 1), size)
            cycles += kernel.cycles * math.prod(
                loop.length for loop in kernel.loops[len(phase.loops) :]
            )
    pieces = max((-(-e.size // size) for e, size in phase.granules.items()), default=1)
    # A light phase is still shared in two, as its data already lies with two cores.
    phase.threads = min(threads, pieces, max(2, int(cycles / _CYCLES_WORTH_A_THREAD)))
    phase.parts = phase.grain.chunks or _parts_for_cache(phase)
    phase.threads = min(phase.threads, phase.parts)
