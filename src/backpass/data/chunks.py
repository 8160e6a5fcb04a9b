"""A table too large to hold, as a stream of smaller tables."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from backpass.data.limits import check_cells
from backpass.data.table import Table, Whole

T = TypeVar("T")

_AHEAD = 2


@dataclass
class Sizes:
    """A text file's size is in bytes, and that of Parquet or a query in cells."""

    whole_bytes: int = 64 << 20
    whole_cells: int = 8_000_000
    chunk_bytes: int = 16 << 20
    chunk_cells: int = 2_000_000
    sample_cells: int = 2_000_000
    sample_rows: tuple[int, int] = (5000, 100_000)


SIZES = Sizes()
"""The largest table that is read whole, the size of a chunk, and that of a stream's sample."""

Marks: TypeAlias = Mapping[str, str]
"""Columns that are known to hold plain numbers, with their decimal marks or `WHOLE`. A reader may
give them as numbers wherever a chunk bears that out, which is quicker than text."""
WHOLE = ""
Reader: TypeAlias = Callable[[Marks], Table]
"""A chunk that has been found but not yet parsed."""


@dataclass
class Stream:
    """Its chunks can be gone through once.

    Attributes:
        is_repeatable: Whether all who open the source get the same chunks. A query need not give
            its rows in the same order twice.
    """

    first: Table
    rest: Iterator[Reader]
    is_repeatable: bool = True
    whole: Whole = field(default_factory=Whole)

    def readers(self) -> Iterator[Reader]:
        return itertools.chain([_already_read(self.first)], self.rest)

    def chunks(
        self, marks: Marks | None = None, share: slice = slice(None)
    ) -> Iterator[tuple[int, Table]]:
        """The chunks whose numbers are in `share`. One is parsed while the one before is used."""
        # Once glibc has freed a block this large, it reuses smaller ones rather than map new pages.
        np.empty(31 << 20, np.uint8)
        readers = enumerate(self.readers())

        def parse(number: int, read: Reader) -> tuple[int, Table]:
            chunk = replace(read(marks or {}), whole=self.whole)
            check_cells(chunk)
            return number, chunk

        # A Parquet reader holds a whole row group, so there a second would double the memory.
        threads = _AHEAD if self.first.origin == "text" else 1
        own = itertools.islice(readers, share.start, None, share.step)
        return ((number, chunk) for number, chunk in ahead(parse, own, threads) if len(chunk))


def ahead(
    function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], threads: int = 1
) -> Iterator[T]:
    """Like `itertools.starmap`, with other threads working on the next while one is used."""
    with ThreadPoolExecutor(threads) as worker:
        waiting: deque[Future[T]] = deque()
        for each in arguments:
            waiting.append(worker.submit(function, *each))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def stream_if_large(chunks: Iterator[Table]) -> Table | Stream:
    """One table if chunks of unknown number end soon enough."""
    early, cells = deque[Table](), 0
    for chunk in chunks:
        early.append(chunk)
        cells += len(chunk) * len(chunk.names)
        if cells > SIZES.whole_cells:
            first = early.popleft()
            rest = itertools.chain((early.popleft() for _ in range(len(early))), chunks)
            return Stream(first, map(_already_read, rest), is_repeatable=False)
    return join(early)


def _already_read(chunk: Table) -> Reader:
    return lambda marks: chunk


def frame_of(table: Table) -> pl.DataFrame:
    assert isinstance(table.cells, pl.DataFrame)
    return table.cells


def join(chunks: Sequence[Table]) -> Table:
    """Chunks of one table, end to end."""
    lines = np.concatenate([chunk.lines for chunk in chunks])
    return replace(chunks[0], cells=stack(map(frame_of, chunks)), lines=lines, whole=None)


def stack(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Where a column's types differ, it gets one that holds them all. Gaps have no say in that."""

    def untyped_gaps(at: int, cells: pl.Series) -> pl.Series:
        if cells.null_count() == len(cells):
            cells = pl.repeat(None, len(cells), dtype=pl.Null, eager=True)
        return cells.alias(str(at))

    parts = [pl.DataFrame(list(itertools.starmap(untyped_gaps, enumerate(x)))) for x in frames]
    stacked = pl.concat(parts, how="vertical_relaxed", rechunk=True)
    return stacked.with_columns(pl.col(pl.Null).cast(pl.String))
