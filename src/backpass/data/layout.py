"""Cut the table out of a grid that may also hold titles, empty rows and totals."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.header import Expected, Top, find_start
from backpass.data.numbers import best_reading
from backpass.data.table import Table, distinct_names, holds_something
from backpass.data.wording import counted, quote, quote_all
from backpass.errors import DataError

TOP_ROWS = 120
HEADER_OPTIONS = "--header or --no-header (header= in Python)"
SUMMARY_LABEL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|sum|summe|gesamt|average|mean)( ?:| \(.*\))?", re.IGNORECASE
)


@dataclass(frozen=True)
class Grid:
    """Every row of a text file or sheet, as text."""

    source: str
    origin: Literal["text", "sheet"]
    cells: pl.DataFrame
    lines: NDArray[np.int64]
    lengths: NDArray[np.int64]
    """The number of cells that each row had before it was padded to the grid's width."""
    separator: str | None
    notes: tuple[str, ...]

    def take(self, rows: slice | NDArray[np.intp]) -> "Grid":
        return replace(
            self, cells=self.cells[rows], lines=self.lines[rows], lengths=self.lengths[rows]
        )

    @property
    def unit(self) -> str:
        return "line" if self.origin == "text" else "row"


def table_from_grid(grid: Grid, header: bool | None, expected: Expected | None) -> Table:
    grid = _without_empty_rows(grid)
    if not len(grid.lines):
        raise DataError(f"{grid.source} is empty.")
    top = Top(grid.cells.head(TOP_ROWS), grid.lengths[:TOP_ROWS])
    start, found_header = find_start(top, expected)
    if header is None and found_header is None:
        raise DataError(
            f"{grid.source}, {grid.unit} {grid.lines[start]}: this row could be column names or "
            f"data: {quote_all(top.row(start))}. Say which with {HEADER_OPTIONS}."
        )
    has_header = bool(found_header) if header is None else header

    notes = list(grid.notes)
    if start:
        notes.append(
            f"Skipped {counted(start, 'title row')} above {grid.unit} {grid.lines[start]}, "
            "where the table starts."
        )
    body = grid.take(slice(start + has_header, None))
    if not len(body.lines):
        raise DataError(
            f"{grid.source} has column names but no rows below them. If {grid.unit} "
            f"{grid.lines[start]} is data, pass --no-header (header=False in Python)."
        )

    if has_header:
        width = int(grid.lengths[start])
        _check_lengths(body, width, top.row(start), top.usual_length)
        if expected is None and _is_ruling(top.row(start + 1)):
            raise DataError(
                f"{grid.source}, {grid.unit} {body.lines[0]}: the row below the header holds "
                "only dashes, like a rule or a row of units. Remove it."
            )
        labels = top.row(start)[:width]
        kept = [at for at, label in enumerate(labels) if label or _is_used(body, at)]
        names = distinct_names([labels[at] for at in kept])
    else:
        _check_lengths(body, top.usual_length, None, top.usual_length)
        # Empty columns stay, as they may be gaps that hold the others in position.
        kept = list(range(top.usual_length))
        names = tuple(str(at + 1) for at in kept)
        if header is None:
            notes.append(
                f"There is no header, so the columns are numbered 1 to {len(names)}. If "
                f"{grid.unit} {grid.lines[start]} names them, pass --header."
            )

    cells = body.cells[:, kept]
    table = Table(
        source=grid.source,
        names=names,
        cells=cells,
        lines=body.lines,
        origin=grid.origin,
        named=has_header,
        separator=grid.separator,
        notes=tuple(notes),
    )
    _refuse_totals(table, cells)
    if has_header and len(names) > 1:
        _refuse_second_header(table)
    return table


def _is_ruling(cells: list[str]) -> bool:
    return len(cells) > 1 and not any(cell.strip("-=:") for cell in cells)


def _is_used(grid: Grid, position: int) -> bool:
    return holds_something(grid.cells.to_series(position)).any()


def _without_empty_rows(grid: Grid) -> Grid:
    empty = np.flatnonzero(grid.lengths <= grid.cells.width)
    for column in grid.cells.iter_columns():
        cells = column if len(empty) == len(column) else column.gather(empty)
        empty = empty[~holds_something(cells).to_numpy()]
        if not len(empty):
            return grid
    count = len(grid.lines) - len(empty)
    if empty[0] == count:
        return grid.take(slice(count))
    return grid.take(np.delete(np.arange(len(grid.lines)), empty))


def _check_lengths(body: Grid, width: int, labels: list[str] | None, usual: int) -> None:
    wrong = body.lengths != width
    if labels is not None and usual != width:
        # The header alone, or every row but the header, may end in a separator.
        beyond = range(min(usual, width), max(usual, width))
        if not any(labels[at] or _is_used(body, at) for at in beyond):
            wrong &= body.lengths != usual
    if wrong.any():
        row = int(wrong.argmax())
        others = f" ({wrong.sum():,} rows differ)" if wrong.sum() > 1 else ""
        raise DataError(
            f"{body.source}, line {body.lines[row]}: this row has "
            f"{counted(body.lengths[row], 'cell')}, but "
            f"{'most rows have' if labels is None else 'the header has'} {width}{others}. "
            f"Correct or remove it. A cell that holds {quote(body.separator)} needs quotes."
        )


def _refuse_second_header(table: Table) -> None:
    """Files joined end to end repeat their header."""
    rows = np.arange(len(table))
    for name in table.names:
        cells = table.column(name)
        is_name = (cells if len(rows) == len(table) else cells.gather(rows)) == name
        rows = rows[is_name.fill_null(False).to_numpy()]
        if not len(rows):
            return
    if not all(name.isdecimal() for name in table.names):
        raise DataError(f"{table.place(rows[0])}: this row repeats the header. Remove it.")


def _refuse_totals(table: Table, cells: pl.DataFrame) -> None:
    """A summary among the last rows would be learned as one enormous example."""
    for row in range(max(len(table) - 3, 2), len(table)):
        if _is_summary(cells.head(row + 1)):
            raise DataError(
                f"{table.place(row)}: this row holds totals of the rows above it. Remove it."
            )


def _is_summary(cells: pl.DataFrame) -> bool:
    last = [(cell or "").strip() for cell in cells.row(-1)]
    filled = [at for at, cell in enumerate(last) if cell]
    labels = (cells.to_series(at) for at in filled if SUMMARY_LABEL.fullmatch(last[at]))
    if any((label == label[-1]).sum() == 1 for label in labels):
        # "Total" alone is no proof: it is also a company.
        lacks_cells = any(
            not cell and holds_something(cells.to_series(at).head(-1)).all()
            for at, cell in enumerate(last)
        )
        return lacks_cells or any(_ends_in_summary(cells.to_series(at)) for at in filled)

    numeric = [at for at in filled if re.search(r"[1-9]", last[at])]
    if len(numeric) < 2 or cells.height < 6:
        return False
    return all(_ends_in_summary(cells.to_series(at), mean_counts=False) for at in numeric)


def _ends_in_summary(column: pl.Series, mean_counts: bool = True) -> bool:
    if not mean_counts:
        # Spares a pass over the whole column: a total is far from the values just above it.
        recent = best_reading(column.tail(20)).values.abs().drop_nulls()
        if len(recent) < 3 or recent[-1] <= recent.head(-1).max():
            return False
    values = best_reading(column).values.to_numpy()
    above = values[:-1][np.isfinite(values[:-1])]
    if np.count_nonzero(above) < 2:
        return False
    summaries = [above.sum(), above.mean()] if mean_counts else [above.sum()]
    return any(math.isclose(values[-1], summary, rel_tol=1e-3) for summary in summaries)
