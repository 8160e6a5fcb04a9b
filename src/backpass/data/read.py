"""Send each kind of source to its reader."""

import gzip
import io
import os
import zlib
from dataclasses import replace
from pathlib import Path

import polars as pl

from backpass.data.delimited import read_delimited
from backpass.data.excel import read_sheet
from backpass.data.frames import from_memory, from_polars
from backpass.data.header import Expected
from backpass.data.layout import table_from_grid
from backpass.data.limits import check_cells
from backpass.data.samples import SAMPLE_PREFIX, read_sample
from backpass.data.table import Table
from backpass.errors import DataError, SettingError
from backpass.forks import check_polars_runs

GZIP_START = b"\x1f\x8b"
PARQUET_START = b"PAR1\x15"
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    source: object,
    *,
    header: bool | None = None,
    sheet: str | int | None = None,
    expected: Expected | None = None,
) -> Table:
    """Read a file, `sample:NAME`, a data frame, a 2-D array or a list of rows.

    A file's kind is told from its content. `header` says whether a text file or sheet has a
    row of names, where that is unclear. `sheet` is a name, or a number counted from 1.
    `Schema.read` passes `expected`, to recognise the header of a file to predict on.
    """
    check_polars_runs()
    if isinstance(source, Table):
        return source
    table = _read(source, header, sheet, expected)
    check_cells(table)
    return table


def _read(
    source: object, header: bool | None, sheet: str | int | None, expected: Expected | None
) -> Table:
    if isinstance(source, str) and source.startswith(SAMPLE_PREFIX):
        return read_sample(source.removeprefix(SAMPLE_PREFIX))
    if not isinstance(source, str | os.PathLike):
        return from_memory(source)

    name = os.fspath(source)
    data = file_content(name)
    if data.startswith(WORKBOOK_STARTS):
        return table_from_grid(read_sheet(data, name, sheet), header, expected)
    if sheet is not None:
        raise SettingError(f"{name} is not a workbook, so it has no sheets. Leave out --sheet.")
    if data.startswith(PARQUET_START):
        return _read_parquet(data, name)
    return table_from_grid(read_delimited(data, name), header, expected)


def file_content(name: str) -> bytes:
    try:
        data = Path(name).expanduser().read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None
    try:
        return gzip.decompress(data) if data.startswith(GZIP_START) else data
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file: {error}.") from None


def _read_parquet(data: bytes, name: str) -> Table:
    try:
        frame = pl.read_parquet(io.BytesIO(data))
    except pl.exceptions.PolarsError as error:
        raise DataError(f"{name} is a damaged Parquet file: {error}") from None
    table = from_polars(frame, name)
    return replace(table, lines=table.lines + 1)
