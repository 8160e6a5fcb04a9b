"""Send each kind of source to its reader."""

import contextlib
import functools
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from backpass.data.chunks import SIZES, Stream, join
from backpass.data.delimited import read_delimited
from backpass.data.excel import read_sheet
from backpass.data.frames import from_memory, from_polars
from backpass.data.header import Expected
from backpass.data.layout import table_from_grid
from backpass.data.limits import check_cells
from backpass.data.parquet import PARQUET_START, open_parquet
from backpass.data.parts import matching_files, open_parts
from backpass.data.query import Query
from backpass.data.samples import SAMPLE_PREFIX, read_sample
from backpass.data.table import Table
from backpass.errors import DataError, SettingError
from backpass.forks import check_polars_runs

GZIP_START = b"\x1f\x8b"
SQLITE_START = b"SQLite format 3\0"
ADDRESS = re.compile(r"[\w+]{2,}://")
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    source: object,
    *,
    header: bool | None = None,
    sheet: str | int | None = None,
    expected: Expected | None = None,
) -> Table:
    """Read a file or pattern, a `Query`, `sample:NAME`, a frame, an array or a list of rows.

    A file's kind is told from its content. `header` says whether a text file or sheet has a
    row of names, where that is unclear. `sheet` is a name, or a number counted from 1.
    `Schema.read` passes `expected`, to recognise the header of a file to predict on.
    """
    opened = open_table(source, header=header, sheet=sheet, expected=expected, stream_text=False)
    return opened if isinstance(opened, Table) else join([x for _, x in opened.chunks()])


def open_table(
    source: object,
    *,
    header: bool | None = None,
    sheet: str | int | None = None,
    expected: Expected | None = None,
    stream_text: bool = True,
) -> Table | Stream:
    """Like `read_table`, but a large file or query gives a stream of chunks."""
    check_polars_runs()
    if isinstance(source, Table):
        return source
    opened = _open(source, header, sheet, expected, stream_text)
    if isinstance(opened, Table):
        check_cells(opened)
    return opened


def _open(
    source: object,
    header: bool | None,
    sheet: str | int | None,
    expected: Expected | None,
    stream_text: bool,
) -> Table | Stream:
    if isinstance(source, str) and source.startswith(SAMPLE_PREFIX):
        return read_sample(source.removeprefix(SAMPLE_PREFIX))
    if isinstance(source, str | os.PathLike) and ADDRESS.match(os.fspath(source)):
        source = Query(source)
    if isinstance(source, Query):
        from backpass.data.databases import open_query

        return open_query(source)
    if not isinstance(source, str | os.PathLike):
        return from_memory(source)

    name = os.fspath(source)
    files = matching_files(name)
    if any(_start_of(file).startswith(PARQUET_START) for file in files):
        return open_parquet(files, name)
    is_streamed = stream_text and sheet is None and _is_large_text(files or [name])

    def open_one(file: str) -> Table | Stream:
        return _open_file(file, header, sheet, expected, is_streamed)

    return open_parts(files, name, open_one) if files else open_one(name)


def _open_file(
    name: str,
    header: bool | None,
    sheet: str | int | None,
    expected: Expected | None,
    is_streamed: bool,
) -> Table | Stream:
    start = _start_of(name)
    if start == SQLITE_START:
        return _open(Query(name), header, sheet, expected, is_streamed)
    if start.startswith(PARQUET_START) and sheet is None:
        return open_parquet([name], name)
    if is_streamed:
        from backpass.data import text_chunks

        return text_chunks.stream_text(functools.partial(_blocks, name), name, header, expected)

    data = file_content(name)
    if data.startswith(WORKBOOK_STARTS):
        return table_from_grid(read_sheet(data, name, sheet), header, expected)
    if sheet is not None:
        raise SettingError(f"{name} is not a workbook, so it has no sheets. Leave out --sheet.")
    if data.startswith(PARQUET_START):
        return _read_parquet(data, name)
    return table_from_grid(read_delimited(data, name), header, expected)


def _start_of(name: str, unzip: bool = False) -> bytes:
    """A pipe can be read only once, and so shows nothing here and is read whole."""
    is_file = Path(name).expanduser().is_file()
    return next(_blocks(name, len(SQLITE_START), unzip), b"") if is_file else b""


def _is_large_text(files: list[str]) -> bool:
    size = 0
    for name in files:
        start = _start_of(name, unzip=True)
        if start.startswith((PARQUET_START, *WORKBOOK_STARTS)):
            return False
        if _start_of(name).startswith(GZIP_START):
            sizes = map(len, _blocks(name, SIZES.chunk_bytes))
            size += sum(itertools.islice(sizes, SIZES.whole_bytes // SIZES.chunk_bytes + 1))
        elif start:
            size += Path(name).expanduser().stat().st_size
        if size > SIZES.whole_bytes:
            return True
    return False


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None


def _blocks(name: str, size: int, unzip: bool = True) -> Iterator[bytes]:
    """Large blocks run on to a line's end if one is near, which spares cutting them again."""
    with _reading(name), Path(name).expanduser().open("rb") as file:
        is_zipped = unzip and file.peek(len(GZIP_START)).startswith(GZIP_START)
        content = gzip.GzipFile(fileobj=file) if is_zipped else file
        yield from iter(lambda: content.read(size) + content.readline(size // 64), b"")


def file_content(name: str) -> bytes:
    with _reading(name):
        data = Path(name).expanduser().read_bytes()
        return gzip.decompress(data) if data.startswith(GZIP_START) else data


def _read_parquet(data: bytes, name: str) -> Table:
    try:
        frame = pl.read_parquet(io.BytesIO(data))
    except pl.exceptions.PolarsError as error:
        raise DataError(f"{name} is a damaged Parquet file: {error}") from None
    table = from_polars(frame, name)
    return replace(table, lines=table.lines + 1)
