"""Parquet: one file or the many that a pattern matches, whole or in chunks."""

import contextlib
import functools
import itertools
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from backpass.data.chunks import SIZES, Marks, Stream, join
from backpass.data.frames import from_polars
from backpass.data.parts import check_same_columns
from backpass.data.table import Table
from backpass.data.wording import quote
from backpass.errors import DataError

PARQUET_START = b"PAR1\x15"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(files: Sequence[str], source: str) -> Table | Stream:
    """The columns of several files match by name."""
    scans, counts = zip(*map(_scan, files), strict=True)
    types = _shared_types(files, scans)
    starts = [0, *itertools.accumulate(counts)]
    named = () if files == [source] else tuple(zip(starts, files, strict=False))
    is_small = starts[-1] * len(types) <= SIZES.whole_cells
    size = max(counts) if is_small else SIZES.chunk_cells // len(types)

    def read(file: int, start: int, marks: Marks) -> Table:
        with _reading(files[file]):
            frame = scans[file].slice(start, size + 1).collect()
            frame = frame if len(files) == 1 else frame[types.names()].cast(types)
        table = from_polars(frame, source)
        return replace(table, lines=table.lines + starts[file] + start + 1, files=named)

    readers = (
        functools.partial(read, file, start)
        for file, count in enumerate(counts)
        for start in range(0, count, size + 1)
    )
    first = next(readers, functools.partial(read, 0, 0))({})
    return join([first, *(each({}) for each in readers)]) if is_small else Stream(first, readers)


@contextlib.contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"{file} is a damaged Parquet file, or no Parquet file: {error}") from None


def _scan(file: str) -> tuple[pl.LazyFrame, int]:
    with _reading(file):
        scan = pl.scan_parquet(Path(file).expanduser(), glob=False, hive_partitioning=False)
        own = scan.collect_schema()
        shown = [x.alias(name) for name, x in _folder_cells(file).items() if name not in own]
        # They go first, as the last column is the default target.
        return scan.select(*shown, pl.all()), scan.select(pl.len()).collect().item()


def _folder_cells(file: str) -> dict[str, pl.Expr]:
    """A column by which a table was split is written only in folder names such as `year=2024`."""
    pairs = (
        map(urllib.parse.unquote, x.split("=", 1)) for x in Path(file).parent.parts if "=" in x
    )
    return {name: pl.lit(None if cell == _NO_VALUE else cell, pl.String) for name, cell in pairs}


def _shared_types(files: Sequence[str], scans: Sequence[pl.LazyFrame]) -> pl.Schema:
    """One file may have whole numbers, or only gaps, where another has fractions."""
    shared = scans[0].collect_schema()
    for file, scan in zip(files[1:], scans[1:], strict=True):
        types = scan.collect_schema()
        check_same_columns((files[0], file), (shared.names(), types.names()))
        for name, own in types.items():
            if own == shared[name]:
                continue
            if (common := _common_type(shared[name], own)) is None:
                raise DataError(
                    f"Column {quote(name)} has type {own} in {file}, but {shared[name]} in the "
                    "files before it. Save them with one type."
                )
            shared[name] = common
    return shared


def _common_type(*both: pl.DataType) -> pl.DataType | None:
    """Writers differ in how they store the same numbers, times and words."""
    if all(isinstance(each, pl.String | pl.Categorical | pl.Enum) for each in both):
        return pl.Categorical()
    zones = [each.time_zone for each in both if isinstance(each, pl.Datetime)]
    are_times = len(zones) == len(both) and len(set(zones)) == 1
    if are_times or pl.Null in both or all(each.is_numeric() for each in both):
        empty = [pl.DataFrame(schema={"cells": each}) for each in both]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return None
