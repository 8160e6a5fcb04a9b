"""Cutting kernels for threads.

Where the cut axis is summed over, the shapes alone fix the chunks and their order, so the bits of
a result never depend on the number of threads.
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
    loads_in,
    volume,
)
from backpass.compiler.sharing import Cut, choose_cuts, granule

_STEP_WORTH_SHARING = 6_000
_SHORTEST_CHUNK = 64
"""Fewer terms than this in a chunk would not pay for storing and adding its sums.

That is for rows, whose chunks also keep a chain of kernels in the cache. Other axes need more.
"""
_MOST_PARTIAL_BYTES = 5 * costs.CACHE
_LONGEST_SUM = 1 << 12
"""A longer sum is cut into chunks for accuracy's and the cache's sake, whoever runs them."""


def partition(kernels: Sequence[Kernel], lanes: int) -> list[Kernel]:
    cycles = sum(kernel.cycles * kernel.repeats for kernel in kernels)
    cuts = dict.fromkeys(kernels, Cut())
    if cycles >= _STEP_WORTH_SHARING:
        cuts, cycles = choose_cuts(kernels, lanes)
    split_sums: defaultdict[Extent, list[Kernel]] = defaultdict(list)
    for kernel, cut in cuts.items():
        kernel.split = cut.term
        if kernel.reduction and cut.term == cut.stores:
            longest = max(kernel.reduced_axes, key=lambda a: kernel.extents[a].size, default=None)
            terms = costs.vector_count(kernel.extents, kernel.inner, lanes) / volume(kernel.shape)
            if terms > _LONGEST_SUM:
                kernel.split = longest
        if kernel.split is not None and kernel.split >= kernel.rank:
            split_sums[kernel.extents[kernel.split]].append(kernel)
    for extent, alike in split_sums.items():
        chunks = _chunk_count(extent, alike, cycles, lanes)
        for kernel in alike:
            kernel.chunks = chunks
            while (
                kernel.chunks > 2 and 4 * kernel.chunks * volume(kernel.shape) > _MOST_PARTIAL_BYTES
            ):
                kernel.chunks //= 2
    return [piece for k in kernels for piece in _detach_stores(k, cuts[k], lanes)]


def _chunk_count(extent: Extent, sums: Sequence[Kernel], cycles: float, lanes: int) -> int:
    """One count for all sums over an axis, so that they can run in one phase."""
    read = sum(b.nbytes for b in {a.buffer for k in sums for a in loads_in(k.term_exprs())})
    results = sum(4 * volume(kernel.shape) for kernel in sums)
    heaviest = max(sums, key=lambda kernel: kernel.cycles)
    assert heaviest.split is not None
    terms = volume(heaviest.extents[heaviest.rank :])
    pieces = -(-extent.size // granule(heaviest, heaviest.split, lanes))
    # More cores than two want more chunks, and so does a cache that cannot hold one.
    wanted = max(cycles / 2e5, 4 * read / costs.CACHE, terms / _LONGEST_SUM)
    affordable = min(
        terms / (_SHORTEST_CHUNK if extent.per_row else 6 * _SHORTEST_CHUNK),
        read / results / 2,
        pieces if pieces == extent.size or read > pieces * costs.CACHE / 4 else pieces / 4,
    )
    chunks = 2
    while chunks < wanted and 2 * chunks <= affordable:
        chunks *= 2
    return chunks


def _detach_stores(kernel: Kernel, cut: Cut, lanes: int) -> list[Kernel]:
    """Where a reduction's result is not ready in vectors, a second kernel finishes the work."""
    if not kernel.chunks and kernel.inner is None:
        return [kernel]
    assert kernel.term is not None
    dtype, indices = kernel.term.dtype, axes_in_order(kernel.rank)
    finish = Kernel(
        kernel.shape,
        kernel.rank,
        kernel.stores,
        lane=kernel.lane,
        split=cut.stores,
        loops=kernel.loops,
    )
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
