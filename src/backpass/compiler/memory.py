"""Laying every buffer out in one arena, ahead of time, so that no step allocates."""

from __future__ import annotations

from collections.abc import Sequence

from backpass.compiler.costs import lanes_for
from backpass.compiler.kernel import Buffer
from backpass.compiler.schedule import Phase

CACHE_LINE = 64
_ALIASING_STRIDE = 512
"""Rows this many bytes apart, or a multiple, would crowd into a few cache sets."""
_WORTH_REUSING = 128 * 1024
"""Smaller buffers keep their own memory, so that their lines stay with the core that uses them."""


def plan_memory(phases: Sequence[Phase], kept: Sequence[Buffer], lanes: int, start: int) -> int:
    """Give every buffer strides and an offset past `start`, and return the arena's size."""
    lifetimes = {buffer: [0, len(phases)] for buffer in kept}
    for number, phase in enumerate(phases):
        together = [
            n
            for n, other in enumerate(phases)
            if phase.loops and other.loops[:1] == phase.loops[:1]
        ] or [number]
        for kernel in phase.kernels:
            counters = [loop.counter for loop in kernel.loops]
            for buffer in [access.buffer for access in kernel.reads() + kernel.writes()] + counters:
                first, last = (0, len(phases)) if buffer.kept else (together[0], together[-1])
                lifetime = lifetimes.setdefault(buffer, [first, last])
                lifetime[1] = max(lifetime[1], last)

    end = _round_up(start, CACHE_LINE)
    slots: list[list[int]] = []  # Each is [size, offset, last phase in use].
    for buffer, (first, last) in lifetimes.items():
        size = _round_up(_set_strides(buffer, lanes) * buffer.dtype.itemsize, CACHE_LINE)
        if buffer.external:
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


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _set_strides(buffer: Buffer, lanes: int) -> int:
    """Returns the number of elements that the buffer spans."""
    dims = list(range(len(buffer.extents)))
    if buffer.lane is None and dims:
        buffer.lane = dims[-1]
    strides, span = [0] * len(dims), 1
    for dim in sorted(dims, key=lambda each: (each != buffer.lane, -each)):
        if not buffer.external and span * buffer.dtype.itemsize % _ALIASING_STRIDE == 0:
            span += CACHE_LINE // buffer.dtype.itemsize
        strides[dim] = span
        extent = buffer.extents[dim]
        padded = dim == buffer.lane and not buffer.external
        span *= _round_up(extent.size, lanes_for(extent, lanes)) if padded else extent.size
    buffer.strides = tuple(strides)
    return span
