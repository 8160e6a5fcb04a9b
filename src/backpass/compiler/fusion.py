"""Merging element-wise kernels into the kernel that feeds them, so values stay in registers.

This is how a bias, an activation or a whole optimiser update comes to run on a contraction's
tile. Where something else needs the finished result first, the kernels simply stay apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

from backpass.compiler.kernel import Buffer, Kernel, loads_in, without_dead_stores

_LARGEST_KERNEL = 300


def fuse(kernels: Sequence[Kernel], commits: Sequence[Kernel]) -> list[Kernel]:
    """The fused kernels, in an order in which they can run."""
    fusion = _Fusion()
    for kernel in kernels:
        fusion.add(kernel)
    for commit in commits:
        fusion.add(commit, replaces=commit.stores[0].target.buffer)
    position = {kernel: index for index, kernel in enumerate(fusion.needs)}
    ordered = {k: sorted(needs, key=position.__getitem__) for k, needs in fusion.needs.items()}
    return without_dead_stores(list(TopologicalSorter(ordered).static_order()))


class _Fusion:
    def __init__(self) -> None:
        self.needs: dict[Kernel, set[Kernel]] = {}
        self._writers: defaultdict[Buffer, list[Kernel]] = defaultdict(list)
        self._readers: defaultdict[Buffer, set[Kernel]] = defaultdict(set)

    def add(self, kernel: Kernel, replaces: Buffer | None = None) -> None:
        read = [access.buffer for access in kernel.reads()]
        written = kernel.stores[0].target.buffer
        producers = list(dict.fromkeys(k for b in (*read, written) for k in self._writers[b]))
        needs = set(producers) | (self._readers[replaces] if replaces else set())
        hosts = [
            host
            for host in sorted(producers, key=lambda producer: producer.reduction is None)
            if self._fits(kernel, host)
            and (replaces is None or _updates_in_place(host, replaces))
            and not self._waits_for(needs - {host}, host)
        ]
        if hosts:
            self._merge(kernel, hosts[0])
            kernel = hosts[0]
        self.needs.setdefault(kernel, set()).update(needs - {kernel})
        self._writers[written].append(kernel)
        for buffer in read:
            self._readers[buffer].add(kernel)

    def _fits(self, kernel: Kernel, host: Kernel) -> bool:
        made = {access.buffer for access in host.writes()}
        return (
            not (kernel.sealed or host.sealed or kernel.reduction)
            and kernel.shape == host.shape
            and all(read.covers(host.shape) for read in kernel.reads() if read.buffer in made)
            and len(host.store_exprs()) < _LARGEST_KERNEL
        )

    def _waits_for(self, kernels: Iterable[Kernel], host: Kernel) -> bool:
        pending, seen = list(kernels), set()
        while pending:
            kernel = pending.pop()
            if kernel is host:
                return True
            if kernel not in seen:
                seen.add(kernel)
                pending.extend(self.needs[kernel])
        return False

    def _merge(self, kernel: Kernel, host: Kernel) -> None:
        values = {s.target.buffer: s.value for s in host.stores if s.target.buffer.place is None}
        for expr in kernel.store_exprs():
            if expr.op == "load" and expr.detail.buffer in values:
                expr.become(values[expr.detail.buffer])
        host.stores += kernel.stores


def _updates_in_place(host: Kernel, state: Buffer) -> bool:
    """Whether `host` reads each element of `state` only just before it would overwrite it."""
    return all(access.buffer is not state for access in loads_in(host.term_exprs())) and all(
        access.covers(host.shape) for access in host.reads() if access.buffer is state
    )
