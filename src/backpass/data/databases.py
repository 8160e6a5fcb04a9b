"""The rows of a SQL query on SQLite or PostgreSQL, which are opened for reading only."""

import contextlib
import os
import re
import sqlite3
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from backpass.data.cells import with_every_digit
from backpass.data.chunks import SIZES, Stream, stream_if_large
from backpass.data.frames import from_polars
from backpass.data.query import Query
from backpass.data.table import Table, distinct_names
from backpass.data.wording import quote_all
from backpass.errors import DataError
from backpass.extras import import_extra
from backpass.passwords import passwords_in, without_passwords

_ASK = "Give a table's name or a SELECT with --query (bp.Query(database, sql) in Python)."
_MOST_DAYS_FROM_1970 = 10_000 * 366
_UUID = "extension<arrow.uuid>"
_SQLITE_MAY = {
    *(sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ),
    *(sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE),
}
_SQLITE_MAY_ON = {(sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version")}
"""SQLite asks for these when it opens a virtual table, such as `json_each`, but writes nothing."""
_SQLITE_PLAINLY = {
    "authoriz": "a query may only read",
    "not a database": "it is no SQLite file, and only a database takes a query",
}
_SQLITE_TABLES = """SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"""
_POSTGRESQL_TABLES = """SELECT table_name::text FROM information_schema.tables
    WHERE table_schema = ANY (current_schemas(false)) ORDER BY 1"""
_DRIVER_NOISE = re.compile(
    r"^[A-Z_]+: |\[libpq\] |Failed to \w+ query: |ERROR: | (LINE \d+|Query was|SQLSTATE):.*"
)
# A quote after the dashes may close a string that holds them.
_SEMICOLONS_AND_COMMENTS_AT_END = re.compile(r"""(\s|;|--[^\n'"`$]*+)++\Z""")

Batch = tuple[Sequence[str], list[pl.Series]]


def open_query(query: Query) -> Table | Stream:
    if not isinstance(query.database, str | os.PathLike):
        raise DataError(
            f"bp.Query takes a SQLite file's path or a postgresql:// address, not a "
            f"{type(query.database).__name__}. It opens a connection of its own, for reading only."
        )
    address = query.address
    scheme, is_url, rest = address.partition("://")
    if is_url and scheme.partition("+")[0] in ("postgresql", "postgres"):
        source = without_passwords(address).partition("?")[0]
        batches = _from_postgresql(f"postgresql://{rest}", query.sql, source)
    elif not is_url or scheme == "sqlite":
        source = rest.removeprefix("/") if is_url else address
        batches = _from_sqlite(source, query.sql)
    else:
        raise DataError(
            f"Cannot read from {scheme}://. A database is a SQLite file or a postgresql:// "
            "address, and any other data must be saved as a file first."
        )
    return stream_if_large(_tables(batches, source))


def _tables(batches: Iterator[Batch], source: str) -> Iterator[Table]:
    rows = 0
    for names, columns in batches:
        frame = pl.DataFrame(dict(zip(distinct_names(names), columns, strict=True)))
        if frame.height:
            table = from_polars(frame, source)
            yield replace(table, lines=table.lines + rows + 1)
            rows += frame.height
    if not rows:
        raise DataError(f"The query on {source} gives no rows.")


def _select(sql: str | None, tables: list[str], source: str) -> str:
    """A table's name may be given just as it is listed, with its capitals and spaces."""
    if sql is None and len(tables) != 1:
        raise DataError(f"{source} has the tables {quote_all(tables) or '(none)'}. {_ASK}")
    sql = tables[0] if sql is None else sql.strip()
    if sql not in tables:
        sql = _SEMICOLONS_AND_COMMENTS_AT_END.sub("", sql)
    if sql in tables:
        sql = '"' + sql.replace('"', '""') + '"'
    if not sql:
        raise DataError(f"The query is empty. {_ASK}")
    return f"SELECT * FROM {sql}" if re.fullmatch(r'([\w.]|"[^"]+")+', sql) else sql


def _from_sqlite(file: str, sql: str | None) -> Iterator[Batch]:
    path = Path(file).expanduser()
    if not path.exists():
        raise DataError(f"Cannot read {without_passwords(file)}: there is no such file.")
    address = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            # Read-only mode alone would let ATTACH and VACUUM INTO write other files.
            database.set_authorizer(_allow_reading)
            tables = [name for (name,) in database.execute(_SQLITE_TABLES)]
            cursor = database.execute(_select(sql, tables, file))
            names = [column[0] for column in cursor.description or ()]
            while rows := cursor.fetchmany(SIZES.chunk_cells // (4 * len(names) + 1) + 1):
                yield names, [_sqlite_column(cells) for cells in zip(*rows, strict=True)]
    except sqlite3.Error as error:
        plainer = (text for sign, text in _SQLITE_PLAINLY.items() if sign in str(error))
        why = next(plainer, without_passwords(str(error)).rstrip("."))
        raise DataError(f"Cannot read {without_passwords(file)}: {why}.") from None


def _allow_reading(action: int, subject: str | None, *_: str | None) -> int:
    is_allowed = action in _SQLITE_MAY or (action, subject) in _SQLITE_MAY_ON
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _sqlite_column(cells: Sequence[Any]) -> pl.Series:
    """Each cell has its own type. Numbers beside text become text, and are judged as a file's."""
    types = set(map(type, cells)) - {type(None)}
    for allowed, dtype in (({str}, pl.String), ({int}, pl.Int64), ({int, float}, pl.Float64)):
        if types <= allowed:
            return pl.Series(cells, dtype=dtype)
    if types == {bytes}:
        return pl.Series(cells, dtype=pl.Binary)
    return pl.Series([cell if cell is None else str(cell) for cell in cells], dtype=pl.String)


def _from_postgresql(address: str, sql: str | None, source: str) -> Iterator[Batch]:
    arrow = import_extra("pyarrow", "postgres", "Reading PostgreSQL")
    driver = import_extra("adbc_driver_postgresql.dbapi", "postgres", "Reading PostgreSQL")
    secrets = passwords_in(address)
    for secret in secrets:  # Or the driver would take part of one for the host, and show it.
        escaped = urllib.parse.quote(urllib.parse.unquote(secret), safe="")
        address = address.replace(f":{secret}@", f":{escaped}@")
    rows = 0
    try:
        with driver.connect(address) as database, database.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            cursor.execute(_POSTGRESQL_TABLES)
            select = _select(sql, [name for (name,) in cursor.fetchall()], source)
            cursor.execute("SELECT scale(1::money::numeric)")
            [(money_places,)] = cursor.fetchall()
            size = {"adbc.postgresql.batch_size_hint_bytes": 8 * SIZES.chunk_cells}
            cursor.adbc_statement.set_options(**size)
            cursor.execute(f"{select}\n")  # The driver adds a bracket, which no comment must hide.
            for batch in cursor.fetch_record_batch():
                rows += batch.num_rows
                columns = zip(batch.schema, batch.columns, strict=True)
                yield batch.schema.names, [_postgresql_column(*x, money_places) for x in columns]
    except (driver.Error, arrow.ArrowException, OSError) as error:
        why = _DRIVER_NOISE.sub("", " ".join(str(error).split()))
        for secret in secrets:
            why = why.replace(secret, "***")
        after = f" after {rows:,} rows" if rows else ""
        raise DataError(f"Reading {source} failed{after}: {why}") from None


def _postgresql_column(field: Any, cells: Any, money_places: int) -> pl.Series:
    """The driver gives NUMERIC as text, MONEY in cents and unknown types as bytes."""
    if str(field.type) == "month_day_nano_interval":
        spans = cells.to_pylist()
        seconds = [x and (30 * x.months + x.days) * 86_400 + x.nanoseconds / 1e9 for x in spans]
        return pl.Series(seconds, dtype=pl.Float64)
    values = pl.Series(getattr(cells, "storage", cells))
    if isinstance(values.dtype, pl.Date | pl.Datetime):
        return _without_infinite_dates(values)
    facts = field.metadata or {}
    if facts.get(b"ADBC:postgresql:typname") == b"numeric":
        return _from_numeric(values)
    if facts.get(b"POSTGRESQL:type") == b"money":
        return pl.Series(values.to_numpy() / 10**money_places, nan_to_null=True)
    return values.bin.encode("hex") if str(field.type) == _UUID else values


def _from_numeric(text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64)
    if (numbers != numbers.floor()).any() or text.str.contains("[^-0-9]").any():
        return numbers
    return with_every_digit(text)


def _without_infinite_dates(dates: pl.Series) -> pl.Series:
    """`infinity` comes as a date that is thousands of centuries away, in either direction."""
    days = dates.cast(pl.Date).to_physical().cast(pl.Int64)
    return pl.select(pl.when(days.abs() < _MOST_DAYS_FROM_1970).then(dates)).to_series()
