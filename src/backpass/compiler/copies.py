"""Skipping the copies of a batch that the chosen layout turns out not to need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from backpass.compiler.kernel import Access, Buffer, Index, Kernel, without_dead_stores
from backpass.compiler.loop import Place

_Uses = defaultdict[Buffer, list[tuple[Kernel, Access]]]


def skip_copies(kernels: Sequence[Kernel]) -> list[Kernel]:
    readers: _Uses = defaultdict(list)
    writers: _Uses = defaultdict(list)
    for kernel in kernels:
        for uses, accesses in ((readers, kernel.reads()), (writers, kernel.writes())):
            for access in accesses:
                uses[access.buffer].append((kernel, access))
    for kernel in kernels:
        store = kernel.stores[0]
        if kernel.exact and store.value.op == "load" and store.target.covers(kernel.shape):
            source, target = store.value.detail, store.target.buffer
            if target.place is Place.ROWS:
                _write_directly(kernel, writers[source.buffer], readers[source.buffer])
            elif source.contiguous_along(kernel.lane):
                _read_directly(kernel, readers[target])
    return without_dead_stores(kernels)


def _row_by_row(kernel: Kernel, access: Access) -> bool:
    """Whether each vector lies within one row, so that a row past the last can be turned away."""
    axes = [axis for axis in range(kernel.rank) if axis != kernel.lane or kernel.inner is not None]
    return (
        not kernel.sealed
        and len(access.indices) > 1
        and any(access.indices[0] == Index.of(axis) for axis in axes)
    )


def _read_directly(copy: Kernel, readers: list[tuple[Kernel, Access]]) -> None:
    if len(readers) != 1:
        return
    load, (reader, access) = copy.stores[0].value, readers[0]
    if reader.source_lane is not None:
        if not copy.extents[reader.source_lane].per_row:
            reader.stores[0].value = load
    elif load.detail.covers(copy.shape) and _row_by_row(reader, access):
        access.buffer = load.detail.buffer


def _write_directly(
    copy: Kernel, writers: list[tuple[Kernel, Access]], readers: list[tuple[Kernel, Access]]
) -> None:
    if len(writers) == len(readers) == 1:
        writer, access = writers[0]
        whole = access.covers(writer.shape) and writer.lane == writer.rank - 1
        if whole and _row_by_row(writer, access):
            access.buffer, copy.stores = copy.stores[0].target.buffer, []
