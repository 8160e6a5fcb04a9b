"""Grouping kernels into phases: stretches of work with no barrier between threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from backpass.compiler.kernel import Access, Buffer, Extent, Kernel
from backpass.compiler.partition import granule, owned_dim

_CYCLES_WORTH_A_THREAD = 2_500


@dataclass(eq=False)
class Phase:
    """Kernels that run in order on each of `parts` slices. Uncut kernels run with the first."""

    kernels: list[Kernel] = field(default_factory=list)
    parts: int = 1
    threads: int = 1
    granules: dict[Extent, int] = field(default_factory=dict)

    @property
    def chunks(self) -> int:
        return max((kernel.chunks for kernel in self.kernels), default=0)


def schedule(kernels: Sequence[Kernel], lanes: int, threads: int) -> list[Phase]:
    conflicts = _conflicts(kernels)
    phases: list[Phase] = []
    placed: dict[Kernel, int] = {}
    for kernel in kernels:
        number = max(
            (
                placed[earlier] + (not _independent_parts(earlier, theirs, kernel, ours))
                for earlier, theirs, ours in conflicts[kernel]
            ),
            default=0,
        )
        while (
            number < len(phases)
            and kernel.chunks
            and phases[number].chunks not in (0, kernel.chunks)
        ):
            number += 1
        if number == len(phases):
            phases.append(Phase())
        phases[number].kernels.append(kernel)
        placed[kernel] = number
    for phase in phases:
        _share_out(phase, lanes, threads)
    return phases


def _conflicts(kernels: Sequence[Kernel]) -> dict[Kernel, list[tuple[Kernel, Access, Access]]]:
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


def _share_out(phase: Phase, lanes: int, threads: int) -> None:
    cycles = 0.0
    for kernel in phase.kernels:
        if kernel.split is not None:
            extent = kernel.extents[kernel.split]
            size = granule(kernel, kernel.split, lanes)
            phase.granules[extent] = max(phase.granules.get(extent, 1), size)
            cycles += kernel.cycles
    useful = max(1, min(threads, int(cycles / _CYCLES_WORTH_A_THREAD)))
    phase.parts = phase.chunks or useful
    phase.threads = min(useful, phase.parts)
