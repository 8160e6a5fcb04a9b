"""Choosing how threads share each kernel.

Moving data between cores is what costs, so a contraction is cut along its largest operand: weights
then stay with one core when the batch is small, and rows do when it is large. Where that axis is
summed over, the shapes alone fix the chunks and their order, so the bits never depend on threads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from backpass.compiler import costs
from backpass.compiler.kernel import (
    PART,
    Access,
    Buffer,
    Expr,
    Extent,
    Index,
    Kernel,
    Store,
    axes_in_order,
    by_loop,
    loads_in,
    volume,
)

_STEP_WORTH_SHARING = 12_000
_KERNEL_WORTH_SHARING = 1_500
_LONGEST_CHUNK = 1024
"""Longer sums are cut for the cache's sake, and for accuracy, even on one thread."""
_CACHE = 768 * 1024
_MOST_CHUNKS = 256
_HIDES_TRAFFIC = 96
"""With this much arithmetic for each element loaded, it matters little which core holds it."""


def partition(kernels: Sequence[Kernel], lanes: int) -> list[Kernel]:
    total = sum(kernel.cycles * kernel.repeats for kernel in kernels)
    shared = total >= _STEP_WORTH_SHARING
    fixed = set()
    if shared:
        chunks = 2 if total < 2e6 else 4 if total < 1.6e7 else 8
        fixed = {k for k in kernels if k.reduction and k.cycles >= _KERNEL_WORTH_SHARING}
        by_rows = _split_loops_by_rows(kernels, lanes)
        for kernel in fixed - by_rows:
            _split_reduction(kernel, chunks, lanes)
        fixed |= by_rows
        _share_chunk_counts(kernels)
    kernels = [piece for kernel in kernels for piece in _detach_stores(kernel, lanes)]
    if shared:
        _split_the_rest(kernels, fixed, lanes)
    return kernels


def granule(kernel: Kernel, axis: int, lanes: int) -> int:
    """Cuts along an axis fall on multiples of this, so that no vector straddles two parts."""
    extent = kernel.extents[axis]
    if axis in (kernel.lane, kernel.inner, kernel.source_lane) or extent.size >= 8 * lanes:
        return costs.lanes_for(extent, lanes)
    return 1


def _halves_well(kernel: Kernel, axis: int, lanes: int) -> float:
    """1 if the axis cuts into equal halves, down to 0.5 if it cannot be cut."""
    pieces = -(-kernel.extents[axis].size // granule(kernel, axis, lanes))
    return pieces / (2 * -(-pieces // 2)) if pieces else 0.5


def _splittable(kernel: Kernel, lanes: int) -> list[int]:
    store = kernel.stores[0]
    return [
        axis
        for axis in range(kernel.rank)
        if _halves_well(kernel, axis, lanes) > 0.5 and not store.collides_along(axis)
    ]


def _split_loops_by_rows(kernels: Sequence[Kernel], lanes: int) -> set[Kernel]:
    """Give each thread some rows for a whole loop, if its cache can hold all the loop's weights."""
    split = set()
    for loop, inside in by_loop(kernels, lambda kernel: kernel.loops, 0):
        rows = {
            kernel: axis
            for kernel in inside
            for axis in _splittable(kernel, lanes)
            if kernel.extents[axis].per_row
        }
        weights = {
            access.buffer
            for kernel in inside
            for access in kernel.reads()
            if not any(extent.per_row for extent in access.buffer.extents)
        }
        complete = all(kernel in rows for kernel in inside if kernel.is_contraction)
        if loop and not loop.condition and complete and sum(w.nbytes for w in weights) <= _CACHE:
            for kernel, axis in rows.items():
                kernel.split = axis
            split.update(inside)
    return split


def _split_reduction(kernel: Kernel, chunks: int, lanes: int) -> None:
    sizes = [extent.size for extent in kernel.extents]
    operands = [access.axes for access in loads_in(kernel.term_exprs())]
    operands = [*operands, list(range(kernel.rank))]
    largest = max(operands, key=lambda axes: volume(kernel.extents[axis] for axis in axes))
    in_all = [axis for axis in largest if all(axis in axes for axes in operands)]

    def merit(axis: int) -> tuple[bool, bool, float, bool, int]:
        even = _halves_well(kernel, axis, lanes) > 0.8
        independent = kernel.is_contraction and axis in in_all
        order = -largest.index(axis) if axis in largest else -len(sizes)
        return even, independent, sizes[axis], bool(kernel.extents[axis].per_row), order

    outputs = _splittable(kernel, lanes)
    kernel.split = max(outputs, key=merit, default=None)
    reduced = [axis for axis in kernel.reduced_axes if _halves_well(kernel, axis, lanes) > 0.5]
    if not reduced:
        return
    axis = max(reduced, key=merit)
    operand = volume(kernel.extents[each] for each in largest)
    saving = operand / max(volume(kernel.shape), 1)
    reuse = volume(kernel.extents) / max(operand, 1)
    for_cache = sizes[axis] > 2 * _LONGEST_CHUNK
    for_threads = kernel.split is None or (
        merit(axis) > merit(kernel.split) and saving >= 3 and reuse < _HIDES_TRAFFIC
    )
    if for_cache or for_threads:
        affordable = 1 << max(int(saving / 4).bit_length() - 1, 1)
        for_length = 1 << (sizes[axis] // _LONGEST_CHUNK).bit_length() if for_cache else 0
        kernel.split = axis
        kernel.chunks = min(max(chunks, for_length), affordable, _MOST_CHUNKS)


def _share_chunk_counts(kernels: Sequence[Kernel]) -> None:
    """Sums over one axis are cut alike, so that they can run in one phase."""
    by_extent: defaultdict[Extent, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        if kernel.chunks and kernel.split is not None:
            by_extent[kernel.extents[kernel.split]].append(kernel)
    for alike in by_extent.values():
        chunks = max(alike, key=lambda kernel: kernel.cycles).chunks
        for kernel in alike:
            kernel.chunks = chunks


def _detach_stores(kernel: Kernel, lanes: int) -> list[Kernel]:
    """Where a reduction's result is not ready in vectors, a second kernel finishes the work."""
    if not kernel.chunks and kernel.inner is None:
        return [kernel]
    assert kernel.term is not None
    dtype, indices = kernel.term.dtype, axes_in_order(kernel.rank)
    finish = Kernel(kernel.shape, kernel.rank, kernel.stores, lane=kernel.lane, loops=kernel.loops)
    if kernel.chunks:
        lane = 0 if kernel.lane is None else kernel.lane + 1
        raw = Buffer((Extent(kernel.chunks), *kernel.shape), dtype, lane=lane)
        target = Access(raw, (Index.of(PART), *indices))
        finish.extents = (*kernel.shape, Extent(kernel.chunks))
        finish.reduction = "max" if kernel.reduction == "max" else "sum"
        finish.term = Expr.load(raw, (Index.of(kernel.rank), *indices))
    else:
        (first, *others) = kernel.stores
        if (
            not others
            and first.value.op == "result"
            and first.target.covers(kernel.shape)
            and first.target.buffer.place is None
        ):
            return [kernel]
        target = Access(Buffer(kernel.shape, dtype, lane=kernel.lane), indices)
        for expr in kernel.store_exprs():
            if expr.op == "result":
                expr.become(Expr.load(target.buffer, indices))
    kernel.stores = [Store(target, Expr("result", dtype))]
    kernel.cycles = costs.kernel_cycles(kernel, kernel.lane, kernel.inner, lanes)
    finish.cycles = costs.kernel_cycles(finish, finish.lane, None, lanes)
    return [kernel, finish]


def owned_dim(kernel: Kernel, access: Access, axis: int | None) -> int | None:
    """The buffer's axis that is cut exactly as the kernel's `axis` is."""
    for dim, index in enumerate(access.indices):
        if axis is not None and index == Index.of(axis):
            return dim if access.buffer.extents[dim] == kernel.extents[axis] else None
    return None


def _split_the_rest(kernels: Sequence[Kernel], fixed: set[Kernel], lanes: int) -> None:
    """Light kernels follow the cuts of their neighbours, so that no thread waits in between."""
    cuts: dict[Buffer, int | None] = {}

    def follow(kernel: Kernel, accesses: list[Access]) -> None:
        if kernel in fixed or kernel.split is not None:
            return
        for access in sorted(accesses, key=lambda each: -each.buffer.nbytes):
            for axis in _splittable(kernel, lanes):
                dim = owned_dim(kernel, access, axis)
                if dim is not None and dim == cuts.get(access.buffer):
                    kernel.split = axis
                    return

    def record(kernel: Kernel, accesses: list[Access]) -> None:
        for access in accesses:
            if cuts.get(access.buffer) is None:
                cuts[access.buffer] = owned_dim(kernel, access, kernel.split)

    for kernel in kernels:
        follow(kernel, kernel.reads())
        record(kernel, kernel.writes())
    cuts.clear()
    for kernel in sorted(fixed & set(kernels), key=lambda k: (-k.cycles, kernels.index(k))):
        record(kernel, kernel.reads())
    for kernel in reversed(kernels):
        follow(kernel, kernel.writes())
        record(kernel, kernel.reads())
    cuts.clear()
    for kernel in kernels:
        follow(kernel, kernel.reads())
        if kernel.split is None and kernel.cycles >= _KERNEL_WORTH_SHARING:
            axes = _splittable(kernel, lanes)
            kernel.split = max(axes, key=lambda axis: kernel.extents[axis].size, default=None)
        record(kernel, kernel.writes())
