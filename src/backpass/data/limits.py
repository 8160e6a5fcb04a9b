"""The limits on a table: far above real use, they stop a wrong file before it costs much."""

import polars as pl

from backpass.data.table import Table
from backpass.errors import DataError

MOST_COLUMNS = 100_000
MOST_CELL_BYTES = 1_000_000


def check_width(columns: int, source: str) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(
            f"There are {columns:,} columns in {source}, and the limit is {MOST_COLUMNS:,}. "
            "Check that it has one row for each sample."
        )


def check_cells(table: Table) -> None:
    if not isinstance(table.cells, pl.DataFrame):
        return
    for name, cells in zip(table.names, table.cells, strict=True):
        could_hold_it = cells.dtype == pl.String and cells.estimated_size() > MOST_CELL_BYTES
        if could_hold_it and (is_long := cells.str.len_bytes() > MOST_CELL_BYTES).any():
            raise table.cell_error(
                name,
                is_long,
                f"is over the limit of {MOST_CELL_BYTES:,} bytes a cell. Look for a quotation "
                "mark that is closed too late, or remove the column.",
            )
