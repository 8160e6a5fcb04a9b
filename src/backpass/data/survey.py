"""One pass over a stream, which leaves a small table that tells what its columns mean.

That table is a random sample of all the rows, and the rows that bear witness to anything rare in a
column: its first gap, word, fraction, unit or other spelling. With it go exact counts of each
column's values. So `Schema.infer` and `Target.infer` decide as they would on the whole.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.cells import is_gap_word
from backpass.data.chunks import SIZES, WHOLE, Marks, frame_of, join, stack
from backpass.data.infer import names_identifier
from backpass.data.numbers import read_numbers, shown_mark
from backpass.data.table import Table, Whole

MOST_VALUES_COUNTED = 50_000
_FEW = 64
"""Of so many values, and so many spellings, each column has a witness."""
_FIRST_ROWS = 200
_WITNESS = -1.0
# Three digits get another shape than any other number of them, as 1,234 reads both ways.
_DIGITS = "[0-9]{4,}|[0-9]{1,2}"


def plain_numbers(first: Table, but_for: Collection[str] = ()) -> Marks:
    """The text columns that start with numbers whose spelling tells nothing more."""
    names = first.names if first.origin == "text" else ()
    marks = {name: _mark_of(first.column(name)) for name in names if name not in but_for}
    return {name: mark for name, mark in marks.items() if mark is not None}


def _mark_of(cells: pl.Series) -> str | None:
    cells = cells.filter(~is_gap_word(cells))
    for mark, dtype in ((WHOLE, pl.Int64), (".", pl.Float64)):
        # These can be spelled again just as they were, should they turn out to be labels.
        if len(cells) and cells.cast(dtype, strict=False).cast(pl.String).equals(cells):
            return mark
    if cells.n_unique() <= _FEW or (shown := shown_mark(cells.head(_FIRST_ROWS))) is None:
        return None
    reading = read_numbers(cells, shown)
    has_fractions = (reading.values != reading.values.floor()).any()
    return shown if has_fractions and not reading.words and reading.units is None else None


class _Watch:
    """What has been seen of one column. Numbers are counted only while they are few."""

    def __init__(self, *, holds_numbers: bool, may_be_labels: bool) -> None:
        self.counts: list[pl.DataFrame] | None = []
        self._holds_numbers, self._may_be_labels = holds_numbers, may_be_labels
        self._values: set[Any] = set()
        self._shapes: set[str] = set()
        self._facts: set[str] = set()

    def witnesses(self, cells: pl.Series) -> list[int]:
        """Count the cells, and give the rows that show something new."""
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            self.counts = None
            return []
        rows = self._first("gap", cells.is_null()) if cells.has_nulls() else []
        if cells.dtype.is_float() and "fraction" not in self._facts:
            rows += self._first("fraction", cells != cells.floor())
        if self.counts is None and cells.dtype != pl.String:
            return rows
        cells = cells.alias("spelling")
        frame = cells.to_frame().with_row_index()
        if self.counts is not None:
            counts = cells.value_counts()
            self._count(counts)
            if len(counts) <= _FEW and self._values.issuperset(counts["spelling"]):
                return rows
            frame = frame[cells.arg_unique()]
            rows += _unseen(frame, self._values)
            is_measure = self._holds_numbers or cells.dtype.is_numeric()
            if is_measure and len(self._values) >= _FEW and not self._may_be_labels:
                self.counts = None
        if cells.dtype == pl.String and len(self._shapes) < _FEW:
            spelling = pl.col("spelling")
            odd = frame.filter(spelling.is_not_null() & spelling.cast(int, strict=False).is_null())
            shapes = odd.group_by(spelling.str.replace_all(_DIGITS, "9")).agg(pl.col("index").min())
            rows += _unseen(shapes, self._shapes)
        return rows

    def _first(self, fact: str, shows_it: pl.Series) -> list[int]:
        rows = [] if fact in self._facts else shows_it.arg_true().head(1).to_list()
        self._facts.update([fact] if rows else [])
        return rows

    def _count(self, counts: pl.DataFrame) -> None:
        assert self.counts is not None
        self.counts.append(counts)
        if sum(map(len, self.counts)) > 2 * MOST_VALUES_COUNTED or len(self.counts) > _FEW:
            total = _added(self.counts)
            self.counts = None if total is None else [total]


def _unseen(firsts: pl.DataFrame, seen: set[Any]) -> list[int]:
    rows = []
    if len(seen) < _FEW:
        for spelling, row in firsts.sort("index").head(2 * _FEW)["spelling", "index"].iter_rows():
            if spelling not in seen and len(seen) < _FEW:
                seen.add(spelling)
                rows.append(row)
    return rows


def _added(counts: Sequence[pl.DataFrame]) -> pl.DataFrame | None:
    stacked = stack(counts).rename({"0": "spelling", "1": "count"})
    total = stacked.group_by("spelling").agg(pl.col("count").cast(pl.Int64).sum())
    return total if total.height <= MOST_VALUES_COUNTED else None


class Survey:
    """`labels` are the columns that will be taken as categories, whatever they hold."""

    def __init__(self, first: Table, marks: Marks, labels: Collection[str]) -> None:
        self.rows = 0
        self._marks = marks
        fewest, most = SIZES.sample_rows
        self._size = min(max(SIZES.sample_cells // len(first.names), fewest), most)
        self._watches = {
            name: _Watch(
                holds_numbers=name in marks, may_be_labels=name in labels or names_identifier(name)
            )
            for name in first.names
        }
        self._notes = dict.fromkeys(first.notes)
        self._kept: list[tuple[Table, NDArray[Any]]] = []
        """Rows, and a random number for each. Those with the lowest are the sample."""
        self._limit = 1.0

    def add(self, number: int, chunk: Table) -> None:
        self.rows += len(chunk)
        self._notes |= dict.fromkeys(chunk.notes)
        draws = np.random.default_rng(number).random(len(chunk))
        draws[: 0 if number else _FIRST_ROWS] = _WITNESS
        for name, watch in self._watches.items():
            draws[watch.witnesses(chunk.column(name))] = _WITNESS
        self._kept.append(_below(self._limit, chunk, draws))
        if sum(len(each) for _, each in self._kept) > 1.5 * self._size:
            self._thin()

    def _thin(self) -> None:
        draws = np.sort(np.concatenate([each[each > _WITNESS] for _, each in self._kept]))
        self._limit = draws[self._size] if len(draws) > self._size else self._limit
        self._kept = [_below(self._limit, *each) for each in self._kept]

    def absorb(self, other: "Survey") -> None:
        """Take in the survey of other chunks of the same stream."""
        self.rows += other.rows
        self._notes |= other._notes
        self._kept += other._kept
        self._limit = min(self._limit, other._limit)
        for name, watch in self._watches.items():
            theirs = other._watches[name].counts
            watch.counts = None if watch.counts is None or theirs is None else watch.counts + theirs
        self._thin()

    def sample(self) -> Table:
        """If no row had to be left out, this is simply the whole table."""
        self._thin()
        parts = sorted((part for part, _ in self._kept if len(part)), key=lambda x: x.lines[0])
        table = replace(join(list(map(self._as_written, parts))), notes=tuple(self._notes))
        if len(table) == self.rows:
            return table
        totals = {name: each.counts and _added(each.counts) for name, each in self._watches.items()}
        counts = {name: each for name, each in totals.items() if isinstance(each, pl.DataFrame)}
        return replace(table, whole=Whole(counts))

    def _as_written(self, part: Table) -> Table:
        """Floats with a decimal comma as text again, to go with the chunks that kept theirs."""
        columns = frame_of(part).get_columns()
        for name, mark in self._marks.items():
            cells = columns[part.positions[name]]
            if mark == "," and cells.dtype != pl.String:
                text = cells.cast(pl.String).str.replace(".", mark, literal=True)
                columns[part.positions[name]] = text
        return replace(part, cells=pl.DataFrame(columns))


def _below(limit: float, rows: Table, draws: NDArray[Any]) -> tuple[Table, NDArray[Any]]:
    chosen = draws < limit
    return (rows, draws) if chosen.all() else (rows.take(np.flatnonzero(chosen)), draws[chosen])
