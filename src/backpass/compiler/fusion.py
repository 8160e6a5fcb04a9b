"""Merging element-wise kernels into the kernel that feeds them, so values stay in registers.

This is how a bias, an activation or a whole optimiser update comes to run on a contraction's
tile. Where something else needs the finished result first, the kernels simply stay apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from backpass.compiler.kernel import Access, Buffer, Kernel, loads_in

_LARGEST_KERNEL = 300


@dataclass(eq=False)
class Block:
    """The kernels of a whole loop over time. To the kernels around it, it is one sealed kernel."""

    kernels: list[Kernel]

    def reads(self) -> list[Access]:
        return [access for kernel in self.kernels for access in kernel.reads()]

    def writes(self) -> list[Access]:
        return [access for kernel in self.kernels for access in kernel.writes()]


Work: TypeAlias = Kernel | Block


def fuse(work: Sequence[Work], commits: Sequence[Kernel]) -> list[Kernel]:
    """The fused kernels in an order in which they can run.

    `commits` overwrite state with its next value, so they wait for every reader of the old one.
    """
    fusion = _Fusion()
    for item in work:
        fusion.add(item)
    for commit in commits:
        fusion.add(commit, replaces=commit.stores[0].target.buffer)
    return [
        kernel
        for item in fusion.in_order()
        for kernel in (item.kernels if isinstance(item, Block) else [item])
    ]


class _Fusion:
    def __init__(self) -> None:
        self.needs: dict[Work, set[Work]] = {}
        self._writers: defaultdict[Buffer, list[Work]] = defaultdict(list)
        self._readers: defaultdict[Buffer, set[Work]] = defaultdict(set)

    def add(self, item: Work, replaces: Buffer | None = None) -> None:
        read = [access.buffer for access in item.reads()]
        written = [access.buffer for access in item.writes()]
        producers = list(dict.fromkeys(k for b in read + written for k in self._writers[b]))
        needs = set(producers) | (self._readers[replaces] if replaces else set())
        hosts = [producer for producer in producers if isinstance(producer, Kernel)]
        for host in sorted(hosts, key=lambda producer: producer.reduction is None):
            if (
                isinstance(item, Kernel)
                and self._fits(item, host)
                and (replaces is None or _updates_in_place(host, replaces))
                and not self._waits_for(needs - {host}, host)
            ):
                for sibling in hosts:
                    if replaces is None and self._absorb(sibling, host, item):
                        needs.remove(sibling)
                self._merge(item, host)
                item = host
                break
        self.needs.setdefault(item, set()).update(needs - {item})
        for buffer in written:
            self._writers[buffer].append(item)
        for buffer in read:
            self._readers[buffer].add(item)

    def _absorb(self, sibling: Kernel, host: Kernel, reader: Kernel) -> bool:
        """Merge another kernel that feeds `reader`, as Adam's two averages feed its update."""
        if (
            sibling is host
            or host.reduction
            or not (self._fits(sibling, host) and self._fits(reader, sibling))
            or any(sibling in needs for needs in self.needs.values())
            or self._waits_for([sibling], host)
        ):
            return False
        self.needs[host] |= self.needs.pop(sibling)
        for access in sibling.writes():
            writers = self._writers[access.buffer]
            writers[:] = [host if writer is sibling else writer for writer in writers]
        for access in sibling.reads():
            self._readers[access.buffer].discard(sibling)
            self._readers[access.buffer].add(host)
        self._merge(sibling, host)
        return True

    def in_order(self) -> list[Work]:
        """As written, except that what a kernel has come to need is moved ahead of it."""
        position = {item: index for index, item in enumerate(self.needs)}
        order: dict[Work, None] = {}
        pending = list(self.needs)[::-1]
        while pending:
            waiting = [item for item in self.needs[pending[-1]] if item not in order]
            pending += sorted(waiting, key=lambda item: -position[item])
            if not waiting:
                order[pending.pop()] = None
        return list(order)

    def _fits(self, kernel: Kernel, host: Kernel) -> bool:
        whole = {access.buffer: access.covers(host.shape) for access in host.writes()}
        return (
            not (kernel.sealed or host.sealed or kernel.reduction)
            and kernel.shape == host.shape
            and all(
                whole[read.buffer] and read.covers(host.shape)
                for read in kernel.reads()
                if read.buffer in whole
            )
            and len(host.store_exprs()) < _LARGEST_KERNEL
        )

    def _waits_for(self, kernels: Iterable[Work], host: Kernel) -> bool:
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
