"""Laying every buffer out in one arena, ahead of time, so that no step allocates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from backpass.compiler.costs import CACHE_LINE, lanes_for
from backpass.compiler.kernel import Buffer, Kernel, Private, by_loop
from backpass.compiler.schedule import Phase
from backpass.compiler.sharing import owned_dim

_ALIASING_STRIDE = 512
"""Rows this many bytes apart, or a multiple, would crowd into a few cache sets."""
_WORTH_REUSING = 128 * 1024
"""Smaller buffers keep their own memory, so that their lines stay with the core that uses them."""
_GAP_BETWEEN_CORES = 17 * CACHE_LINE
"""Prefetchers run on past the end of a block. They should not find another core's data there."""


_Looped = TypeVar("_Looped", Phase, Kernel)


class _Use(NamedTuple):
    first_phase: int
    last_phase: int
    first_kernel: int
    last_kernel: int
    writes: bool
    cut: tuple[int, tuple[int, ...], int] | None
    """The axis that it is cut along, where, and on multiples of what."""


class _Block(NamedTuple):
    first: int
    last: int
    size: int
    buffer: Buffer


def plan_memory(
    phases: Sequence[Phase], kept: Sequence[Buffer], lanes: int, start: int, guarded: bool
) -> tuple[int, list[int]]:
    """Give every buffer strides and an offset past `start`; return the arena's size and its guards.

    A `guarded` arena reuses no memory, and leaves a line that nothing may write round each block.
    """
    uses = _uses(phases)
    for buffer in dict.fromkeys([*kept, *(buffer for buffer in uses if buffer.kept)]):
        uses[buffer].append(_Use(0, len(phases), 0, 0, False, None))

    # Scalars are packed, those that change apart from those that do not, to cross cores as one.
    end = start
    for changing in (False, True):
        for buffer, own in uses.items():
            if not (buffer.extents or buffer.external) and any(u.writes for u in own) == changing:
                buffer.offset, end = end, end + 8
        end = _round_up(end, 2 * CACHE_LINE)

    sizes = {buffer: _lay_out(buffer, own, lanes, guarded) for buffer, own in uses.items()}
    sizes = {b: size for b, size in sizes.items() if b.extents and not b.external}
    reused = [buffer for buffer in sizes if buffer.private and buffer.private.reused]
    guards: list[int] = []
    if guarded:
        end, guards = _place_with_guards(sizes, end)
    else:
        blocks = []
        for buffer, size in sizes.items():
            first, last = (
                min(u.first_phase for u in uses[buffer]),
                max(u.last_phase for u in uses[buffer]),
            )
            if buffer not in reused:
                # An odd number of lines keeps equal-sized buffers out of each other's cache sets.
                lifetime = (first, last) if size >= _WORTH_REUSING else (0, len(phases))
                blocks.append(_Block(*lifetime, size | CACHE_LINE, buffer))
        end += _pack(blocks, end)
        end = _place_reused(reused, uses, max((p.threads for p in phases), default=0), end)
    # A load from a slice may run on by a vector, and a transpose by a vector's worth of rows.
    rows = [
        buffer.strides[kernel.lane] * buffer.dtype.itemsize
        for phase in phases
        for kernel in phase.kernels
        if kernel.source_lane is not None and kernel.lane is not None
        if not (buffer := kernel.stores[0].value.detail.buffer).external
    ]
    return _round_up(end + lanes * max([8, *rows]), CACHE_LINE) + CACHE_LINE, guards


def _pack(blocks: Sequence[_Block], start: int) -> int:
    """Put each block at the lowest offset that is free for its lifetime; give the total size."""
    taken: list[tuple[int, int, int]] = []  # Each is (offset, end, last use).
    size = 0
    for block in sorted(blocks, key=lambda each: (each.first, -each.last)):
        taken, offset = sorted(other for other in taken if other[2] >= block.first), 0
        for begin, end, _ in taken:
            if offset + block.size > begin:
                offset = max(offset, end)
        taken.append((offset, offset + block.size, block.last))
        block.buffer.offset, size = start + offset, max(size, offset + block.size)
    return size


def _place_reused(
    buffers: Sequence[Buffer], uses: Mapping[Buffer, list[_Use]], threads: int, start: int
) -> int:
    """Give each thread one stretch of memory, which its short-lived blocks take turns in."""
    private = {buffer: buffer.private for buffer in buffers if buffer.private}
    blocks = [
        _Block(
            min(u.first_kernel for u in uses[b]), max(u.last_kernel for u in uses[b]), own.stride, b
        )
        for b, own in private.items()
    ]
    stride = _pack(blocks, start) + _GAP_BETWEEN_CORES
    for buffer, own in private.items():
        buffer.private = own._replace(stride=stride)
    return start + stride * threads


def _place_with_guards(sizes: Mapping[Buffer, int], end: int) -> tuple[int, list[int]]:
    guards = []
    for buffer, size in sizes.items():
        buffer.offset = end + CACHE_LINE
        guards += [end, buffer.offset + size]
        if buffer.private:
            stride = buffer.private.stride
            guards += range(buffer.offset + stride - _GAP_BETWEEN_CORES, guards[-1], stride)
        end += size + 2 * CACHE_LINE
    return end, guards


def _loop_spans(items: Sequence[_Looped]) -> dict[_Looped, tuple[int, int]]:
    """Each item's position, or for one in a loop the first and last positions of that loop."""
    spans: dict[_Looped, tuple[int, int]] = {}
    for loop, run in by_loop(items, lambda item: item.loops, 0):
        first = len(spans)
        for position, item in enumerate(run, first):
            spans[item] = (first, first + len(run) - 1) if loop else (position, position)
    return spans


def _uses(phases: Sequence[Phase]) -> defaultdict[Buffer, list[_Use]]:
    uses: defaultdict[Buffer, list[_Use]] = defaultdict(list)
    phase_spans = _loop_spans(phases)
    kernel_spans = _loop_spans([kernel for phase in phases for kernel in phase.kernels])
    for phase in phases:
        for kernel in phase.kernels:
            lifetime = (*phase_spans[phase], *kernel_spans[kernel])
            for loop in kernel.loops:
                uses[loop.counter].append(_Use(*lifetime, True, None))
            for writes, accesses in ((False, kernel.reads()), (True, kernel.writes())):
                for access in accesses:
                    dim = owned_dim(kernel, access, kernel.split) if phase.parts > 1 else None
                    cut = None
                    if dim is not None:
                        extent = access.buffer.extents[dim]
                        cut = dim, phase.cuts(extent), phase.granules[extent]
                    uses[access.buffer].append(_Use(*lifetime, writes, cut))
    return uses


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _lay_out(buffer: Buffer, uses: Sequence[_Use], lanes: int, guarded: bool) -> int:
    """Set the strides, and return the size in bytes."""
    sizes = [extent.size for extent in buffer.extents]
    cut = uses[0].cut
    if buffer.place is not None or cut is None or any(use.cut != cut for use in uses):
        return _set_strides(buffer, sizes, lanes)
    dim, cuts, _ = cut
    sizes[dim] = max(end - begin for begin, end in pairwise(cuts))
    one_phase = not guarded and len({phase for use in uses for phase in use[:2]}) == 1
    stride = _set_strides(buffer, sizes, lanes) + (CACHE_LINE if one_phase else _GAP_BETWEEN_CORES)
    buffer.private = Private(dim, stride, reused=one_phase)
    return stride * (len(cuts) - 1)


def _set_strides(buffer: Buffer, sizes: Sequence[int], lanes: int) -> int:
    dims = range(len(sizes))
    if buffer.lane is None and dims:
        buffer.lane = dims[-1]
    strides, span = [0] * len(dims), 1
    for dim in sorted(dims, key=lambda each: (each != buffer.lane, -each)):
        if not buffer.external and span * buffer.dtype.itemsize % _ALIASING_STRIDE == 0:
            span += max(CACHE_LINE // buffer.dtype.itemsize, lanes)
        strides[dim] = span
        padded = dim == buffer.lane and not buffer.external
        span *= _round_up(sizes[dim], lanes_for(buffer.extents[dim], lanes) if padded else 1)
    buffer.strides = tuple(strides)
    return _round_up(span * buffer.dtype.itemsize, CACHE_LINE)
