"""Laying every buffer out in one arena, ahead of time, so that no step allocates."""

from __future__ import annotations

from collections.abc import Sequence

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from backpass.compiler.costs import CACHE_LINE, lanes_for
from backpass.compiler.kernel import Buffer, Private
from backpass.compiler.schedule import Phase
from backpass.compiler.sharing import owned_dim

_ALIASING_STRIDE = 512
"""Rows this many bytes apart, or a multiple, would crowd into a few cache sets."""
_WORTH_REUSING = 128 * 1024
"""Smaller buffers keep their own memory, so that their lines stay with the core that uses them."""
_GAP_BETWEEN_CORES = 17 * CACHE_LINE
"""Prefetchers run on past the end of a block. They should not find another core's data there."""


class _Use(NamedTuple):
    first_phase: int
    last_phase: int
    writes: bool
    cut: tuple[int, tuple[int, ...]] | None
    """The axis that it is cut along, and where."""


def plan_memory(phases: Sequence[Phase], kept: Sequence[Buffer], lanes: int, start: int) -> int:
    """Give every buffer strides and an offset past `start`, and return the arena's size."""
    uses = _uses(phases)
    for buffer in dict.fromkeys([*kept, *(buffer for buffer in uses if buffer.kept)]):
        uses[buffer].append(_Use(0, len(phases), False, None))

    # Scalars are packed, those that change apart from those that do not, to cross cores as one.
    end = start
    for changing in (False, True):
        for buffer, own in uses.items():
            if not (buffer.extents or buffer.external) and any(u.writes for u in own) == changing:
                buffer.offset, end = end, end + 8
        end = _round_up(end, 2 * CACHE_LINE)

    slots: list[list[int]] = []  # Each is [size, offset, last phase in use].
    lifetimes = {b: (min(u.first_phase for u in own), max(u.last_phase for u in own)) for b, own in uses.items()}
    for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        size = _lay_out(buffer, uses[buffer], lanes)
        if buffer.external or not buffer.extents:
            continue
        free = [slot for slot in slots if slot[0] >= size >= _WORTH_REUSING and slot[2] < first]
        if free:
            slot = min(free)
            buffer.offset, slot[2] = slot[1], last
        else:
            buffer.offset = end
            slots.append([size, end, last])
            # An odd number of lines keeps equal-sized buffers out of each other's cache sets.
            end += size | CACHE_LINE
    # A vector load from a slice may run past the end of its buffer.
    return end + lanes * 8


def _uses(phases: Sequence[Phase]) -> defaultdict[Buffer, list[_Use]]:
    uses: defaultdict[Buffer, list[_Use]] = defaultdict(list)
    for number, phase in enumerate(phases):
        looped = [n for n, other in enumerate(phases) if other.loops[:1] == phase.loops[:1]]
        first, last = (looped[0], looped[-1]) if phase.loops else (number, number)
        for kernel in phase.kernels:
            for loop in kernel.loops:
                uses[loop.counter].append(_Use(first, last, True, None))
            for writes, accesses in ((False, kernel.reads()), (True, kernel.writes())):
                for access in accesses:
                    dim = owned_dim(kernel, access, kernel.split) if phase.parts > 1 else None
                    cut = None if dim is None else (dim, phase.cuts(access.buffer.extents[dim]))
                    uses[access.buffer].append(_Use(first, last, writes, cut))
    return uses


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _lay_out(buffer: Buffer, uses: Sequence[_Use], lanes: int) -> int:
    """Set the strides, and return the size in bytes."""
    sizes = [extent.size for extent in buffer.extents]
    cut = uses[0].cut
    if buffer.place is not None or cut is None or any(use.cut != cut for use in uses):
        return _set_strides(buffer, sizes, lanes)
    dim, cuts = cut
    sizes[dim] = max(end - begin for begin, end in pairwise(cuts))
    stride = _set_strides(buffer, sizes, lanes) + _GAP_BETWEEN_CORES
    one_phase = len({phase for use in uses for phase in use[:2]}) == 1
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
