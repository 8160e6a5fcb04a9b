"""Cut the table out of a grid that may also hold titles, empty rows and totals."""

import math
import re
from collections.abc import Callable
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
PLAIN_NUMBER = re.compile(r"-?[0-9]+[.,]?[0-9]*")

EarlierSums = Callable[[int], tuple[float, int]]
"""The sum and count of a column's numbers in the chunks before a stream's last."""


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
    is_chunk: bool = False

    def take(self, rows: slice | NDArray[np.intp]) -> "Grid":
        return replace(
            self, cells=self.cells[rows], lines=self.lines[rows], lengths=self.lengths[rows]
        )

    @property
    def unit(self) -> str:
        return "line" if self.origin == "text" else "row"


@dataclass(frozen=True)
class Layout:
    """What the top of a grid says of all its rows. `width` is the header's, if there is one."""

    labels: list[str] | None
    width: int
    usual_length: int
    kept: list[int]
    names: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def widest(self) -> int:
        return max(self.width, self.usual_length)

    def cut(self, body: Grid) -> Table:
        """The table in rows below the header: all of them, or a chunk."""
        body = _without_empty_rows(body)
        _check_lengths(body, self.width, self.labels, self.usual_length)
        for at in set(range(self.width)).difference(self.kept):
            if (filled := holds_something(body.cells.to_series(at))).any():
                raise DataError(
                    f"{body.source}, line {body.lines[filled.arg_true()[0]]}: cell {at + 1} is "
                    "filled, in a column that has no name and was empty until here. Name the "
                    "column in the header, or empty the cell."
                )
        table = Table(
            source=body.source,
            names=self.names,
            cells=body.cells[:, self.kept],
            lines=body.lines,
            origin=body.origin,
            named=self.labels is not None,
            separator=body.separator,
            notes=tuple(dict.fromkeys(body.notes + self.notes)),
        )
        if table.named and len(self.names) > 1:
            _refuse_second_header(table)
        return table


def table_from_grid(grid: Grid, header: bool | None, expected: Expected | None) -> Table:
    layout, body = find_layout(grid, header, expected)
    table = layout.cut(body)
    refuse_totals(table)
    return table


def find_layout(grid: Grid, header: bool | None, expected: Expected | None) -> tuple[Layout, Grid]:
    """The layout, and the rows below any titles and header."""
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
        labels = top.row(start)
        kept = [at for at, label in enumerate(labels[:width]) if label or _is_used(body, at)]
        names = distinct_names([labels[at] for at in kept])
        return Layout(labels, width, top.usual_length, kept, names, tuple(notes)), body

    # Empty columns stay, as they may be gaps that hold the others in position.
    kept = list(range(top.usual_length))
    names = tuple(str(at + 1) for at in kept)
    if header is None:
        notes.append(
            f"There is no header, so the columns are numbered 1 to {len(names)}. If "
            f"{grid.unit} {grid.lines[start]} names them, pass --header."
        )
    return Layout(None, top.usual_length, top.usual_length, kept, names, tuple(notes)), body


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
        are_counted = wrong.sum() > 1 and not body.is_chunk
        others = f" ({wrong.sum():,} rows differ)" if are_counted else ""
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
        if cells.dtype != pl.String:
            return
        is_name = (cells if len(rows) == len(table) else cells.gather(rows)) == name
        rows = rows[is_name.fill_null(False).to_numpy()]
        if not len(rows):
            return
    if not all(name.isdecimal() for name in table.names):
        raise DataError(f"{table.place(rows[0])}: this row repeats the header. Remove it.")


def refuse_totals(table: Table, earlier: EarlierSums = lambda column: (0, 0)) -> None:
    """A summary among the last rows would be learned as one enormous example."""
    assert isinstance(table.cells, pl.DataFrame)
    for row in range(max(len(table) - 3, 2), len(table)):
        if _is_summary(table.cells.head(row + 1), earlier):
            raise DataError(
                f"{table.place(row)}: this row holds totals of the rows above it. Remove it."
            )


def _is_summary(cells: pl.DataFrame, earlier: EarlierSums) -> bool:
    last = [(cell or "").strip() for cell in cells.row(-1)]
    filled = [at for at, cell in enumerate(last) if cell]
    numeric = [at for at in filled if re.search(r"[1-9]", last[at])]
    labels = (cells.to_series(at) for at in filled if SUMMARY_LABEL.fullmatch(last[at]))
    if any((label == label[-1]).sum() == 1 for label in labels):
        # "Total" alone is no proof: it is also a company.
        lacks_cells = any(
            not cell and holds_something(cells.to_series(at).head(-1)).all()
            for at, cell in enumerate(last)
        )
        return lacks_cells or any(_ends_in_summary(cells, at, earlier) for at in filled)

    if len(numeric) < 2 or cells.height < 6:
        return False
    # Spares a pass over whole columns: a total is far from the values just above it.
    plainest_first = sorted(numeric, key=lambda at: not PLAIN_NUMBER.fullmatch(last[at]))
    if not all(_ends_far_out(cells.to_series(at)) for at in plainest_first):
        return False
    return all(_ends_in_summary(cells, at, earlier, mean_counts=False) for at in numeric)


def _ends_far_out(column: pl.Series) -> bool:
    recent = best_reading(column.tail(20)).values.abs().drop_nulls()
    return len(recent) >= 3 and bool(recent[-1] > recent.head(-1).max())


def _ends_in_summary(
    cells: pl.DataFrame, column: int, earlier: EarlierSums, mean_counts: bool = True
) -> bool:
    values = best_reading(cells.to_series(column)).values.to_numpy()
    above = values[:-1][np.isfinite(values[:-1])]
    if np.count_nonzero(above) < 2:
        return False
    total, count = np.add(earlier(column), (above.sum(), len(above)))
    summaries = [total, total / count] if mean_counts else [total]
    return any(math.isclose(values[-1], summary, rel_tol=1e-3) for summary in summaries)
