"""Decide what one column means."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.categories import GAP, case_matters, tally
from backpass.data.cells import GAP_WORDS, are_plain, is_gap_word, spread
from backpass.data.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    UnusedColumn,
    refuse_infinity,
)
from backpass.data.dates import ORDERS, PARTS, date_features, looks_like_date, read_dates
from backpass.data.numbers import (
    best_reading,
    misfits,
    read_column,
    read_numbers,
    settle_decimal,
    usual_unit,
)
from backpass.data.table import Table, is_saved_index
from backpass.data.wording import counted, option, quote
from backpass.errors import DataError

MOST_CATEGORIES = 1000
FEW_VALUES = 10
"""Up to this many distinct values are all kept. Beyond it, one seen only once counts as rare."""
COMMON_COUNT = 5

IDENTIFIER_NAME = re.compile(r"(.* )?(id|uuid|guid)|id .*")
COUNTER_NAME = re.compile(
    r"index|idx|key|#|no|nr|num|number|(s|sl|sr) ?no|(row|record|obs|observation|case|sample|serial"
    r"|customer|client|user|patient|subject|employee|student|account|order|invoice|item|product)"
    r" ?(id|no|nr|num|number|#)?"
)


def name_words(name: str) -> str:
    """`PassengerId` and `passenger_id` both as `passenger id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.sub(r"[\s_.:-]+", " ", spaced).strip().lower()


def names_identifier(name: str) -> bool:
    return IDENTIFIER_NAME.fullmatch(name_words(name)) is not None


def holds_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_temporal()
    text = spread(cells)
    if are_plain(text) or not text.str.contains(r"[0-9][-/:, ]+[0-9A-Za-z]|[0-9]\.\s*\w+\.").any():
        return False
    text = text.str.strip_chars()
    text = text.filter(~is_gap_word(text))
    others = int((~looks_like_date(text)).sum())
    return others < len(text) / 2 and others <= max(2, len(text) / 10)


def has_leading_zeros(cells: pl.Series, values: pl.Series) -> bool:
    """Whether whole numbers are written as codes, like 007."""
    if cells.dtype != pl.String or not is_whole(values):
        return False
    return spread(cells, 5000).str.contains(r"^\s*0[0-9]+\s*$").any()


def is_whole(values: pl.Series) -> bool:
    parts = (part.to_numpy() for part in (values.head(100), values))
    return not any((np.floor(part) < part).any() for part in parts)


def as_numbers(
    table: Table, name: str, decimal: str | None, *, insist: bool, remedy: str
) -> tuple[NumberColumn, pl.Series] | None:
    """The column's description and values if it holds numbers, or None if it holds words.

    A few words among numbers are an error that ends in `remedy`, unless `insist` makes them gaps.
    """
    cells = table.column(name)
    if not (cells.dtype.is_numeric() or cells.dtype == pl.String or insist):
        return None
    is_as_read = not cells.dtype.is_temporal()
    cells = cells if is_as_read else cells.cast(pl.String)
    may_be_words = cells.dtype == pl.String and not insist and table.plain_floats(name) is None
    if may_be_words and _is_mostly_words(spread(cells)):
        return None

    reading = read_column(table, name) if is_as_read else best_reading(cells)
    unit = usual_unit(reading)
    is_misfit = misfits(reading, unit)
    words = int(is_misfit.sum())
    if words and not insist:
        if not _are_strays(cells.filter(is_misfit), reading.values.filter(~is_misfit)):
            return None
        like = " like the others" if reading.units is not None else ""
        raise table.cell_error(
            name,
            is_misfit,
            f"is not a number{like}, in a column of numbers. Correct or empty the cell, {remedy}.",
        )
    if words and words >= reading.values.count() + reading.words:
        raise table.cell_error(name, is_misfit, "is not a number, nor is any cell in the column.")

    mark = settle_decimal(table, name, reading, decimal)
    if mark not in (None, reading.decimal):
        reading = read_numbers(cells, mark)
    values = reading.values.scatter(is_misfit.arg_true(), None) if words else reading.values
    refuse_infinity(table, name, values)
    reason = "numbers"
    reason += " with a decimal comma" if reading.decimal == "," and not is_whole(values) else ""
    reason += f" in {quote(unit)}" if unit else ""
    how_many = "words" if table.whole else counted(words, "word")
    reason += f"; {how_many} taken as missing" if words else ""
    return NumberColumn(name, reason, mark, unit, words_are_gaps=words > 0), values


def with_gaps_told(column: NumberColumn, gaps: int) -> NumberColumn:
    return replace(column, reason=f"{column.reason}; {gaps:,} missing") if gaps else column


def _is_mostly_words(sample: pl.Series) -> bool:
    if are_plain(sample):
        return False
    if not sample.str.contains(r"\d").any():
        return not is_gap_word(sample.str.strip_chars()).all()
    reading = best_reading(sample)
    return reading.words > 20 * reading.values.count()


def _are_strays(words: pl.Series, numbers: pl.Series) -> bool:
    """Whether words are slips among numbers, rather than labels like `3+` or ticket codes."""
    numbers = numbers.drop_nulls()
    filled = len(words) + len(numbers)
    if numbers.n_unique() <= FEW_VALUES and is_whole(numbers) and len(words) >= max(5, filled / 20):
        return False
    if len(words) < len(numbers) and len(words) <= max(2, filled / 10):
        return True
    # One word such as "unknown" may be common, among numbers too varied to be labels.
    if words.n_unique() <= 5 and numbers.n_unique() > 2 * FEW_VALUES:
        return True
    return len(words) < len(numbers) and not is_whole(numbers)


@dataclass(frozen=True)
class Inference:
    """Spelling is judged on the whole table; all that a model learns, on `rows` alone."""

    table: Table
    rows: NDArray[np.intp] | None
    decimal: str | None
    date_order: str | None

    def decide(self, name: str, told: str | None) -> Column:
        """`told` is the option, if any, in which the user named the column."""
        table, cells = self.table, self.table.column(name)
        if told == "ignore":
            return UnusedColumn(name, "left out, as asked")
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            if told:
                raise DataError(
                    f"Column {quote(name)} has type {cells.dtype}, which cannot be used."
                )
            return UnusedColumn(name, "left out: its cells are not single values")
        if table.is_blank(name) and table.origin != "array":
            return UnusedColumn(name, "left out: it is empty", is_blank=True)
        if told == "categorical":
            return self._categories(name, "as asked", insist=True)
        if told is None:
            if is_saved_index(name) and not holds_dates(cells) and self._are_row_labels(name):
                return UnusedColumn(name, "left out: a saved row index")
            if name in table.categorical:
                return self._categories(name, "by its type", insist=True)
            if table.plain_floats(name) is None and holds_dates(cells):
                return self._dates(name)
        return self._numbers_or_categories(name, insist=told == "numeric")

    def _seen(self, cells: pl.Series) -> pl.Series:
        return cells if self.rows is None else cells.gather(self.rows)

    def _are_row_labels(self, name: str) -> bool:
        reading = best_reading(self.table.column(name))
        return not reading.words and is_whole(reading.values)

    def _numbers_or_categories(self, name: str, insist: bool) -> Column:
        is_identifier = names_identifier(name)
        cells = self.table.column(name)
        if is_identifier and not insist and is_whole(best_reading(cells).values):
            return self._categories(name, "as its name marks an identifier")
        remedy = (
            f"or name the column in {option('numeric')} to take its words as missing, "
            "in --categorical or in --ignore"
        )
        found = as_numbers(self.table, name, self.decimal, insist=insist, remedy=remedy)
        if found is None:
            return self._categories(name)
        column, values = found
        seen = self._seen(values)
        if not insist and self.table.origin != "array":
            if has_leading_zeros(cells, values):
                return self._categories(name, "as leading zeros mark codes")
            if not seen.count():
                return self._categories(name)  # Such as a column of None and empty cells.
            if seen.min() == seen.max():
                return self._categories(name, "as it is one value or a gap")
            if self._is_row_counter(name, values):
                return UnusedColumn(name, "left out: it numbers the rows (--numeric keeps it)")
        return with_gaps_told(column, 0 if self.table.whole else seen.null_count())

    def _is_row_counter(self, name: str, values: pl.Series) -> bool:
        """Unique or sorted values prove nothing: a year or a dose has them. The name must agree."""
        table = self.table
        is_first = name == table.names[0]
        is_counter_name = table.named and COUNTER_NAME.fullmatch(name_words(name))
        # R calls a saved index X, and `passengerid` is like `acid` but for where it stands.
        could_be_counter = not table.named or name == "X" or name.lower().endswith("id")
        if not is_counter_name and not (could_be_counter and is_first):
            return False
        if values.has_nulls() or len(values) < 3 or not is_whole(values):
            return False
        follows_lines = len(np.unique(values.to_numpy() - table.lines)) == 1
        counts_rows = follows_lines or (values.diff().drop_nulls() == 1).all()
        if is_counter_name:
            return counts_rows or (is_first and len(values) >= 50 and values.is_unique().all())
        starts_with_table = abs(values[0] - table.lines[0]) <= 2
        return counts_rows and starts_with_table and len(table.names) > 3

    def _dates(self, name: str) -> Column:
        moments, order = read_dates(self.table, name, self.date_order)
        features = date_features(self._seen(moments).drop_nulls(), list(PARTS))
        parts = tuple(part.name for part in features if part.min() != part.max())
        if not parts:
            return UnusedColumn(name, "left out: the same in every row")
        reason = f"dates, {ORDERS[order]}" if order else "dates"
        return DateColumn(name, f"{reason}, as {counted(len(parts), 'feature')}", parts, order)

    def _categories(self, name: str, why: str = "", insist: bool = False) -> Column:
        cells = self._seen(self.table.column(name)).cast(pl.String)
        keep_case = case_matters(cells)
        found = tally(cells, keep_case, self.table.counts(name))
        if found.height == 1:
            return UnusedColumn(name, "left out: the same in every row")

        counts = found.filter(~pl.col("key").is_in(GAP_WORDS))["count"]
        filled = int(counts.sum())
        all_differ = len(counts) == filled >= COMMON_COUNT
        mostly_differ = len(counts) > max(FEW_VALUES, filled / 2)
        has_common_values = counts.filter(counts >= COMMON_COUNT).sum() >= filled / 5
        if not insist and (all_differ or (mostly_differ and not has_common_values)):
            sampled = "sampled " if self.table.is_sample_of(name) else ""
            return UnusedColumn(
                name,
                f"left out: an identifier or free text, with {len(counts):,} different values "
                f"in {filled:,} {sampled}cells" + (" (--numeric keeps it)" if why else ""),
            )

        is_gap = pl.col("key") == GAP
        least = 1 if len(counts) <= FEW_VALUES else 2
        kept = (
            found.filter(is_gap | (pl.col("count") >= least))
            .sort(is_gap, "count", "key", descending=[True, True, False])
            .head(MOST_CATEGORIES)
            .sort("key")
        )
        if kept.is_empty():
            return UnusedColumn(name, "left out: no value comes twice, so none can be learned")
        reason = counted(kept.height, "category", "categories") + (f", {why}" if why else "")
        if kept["key"][0] == GAP:
            reason += f"; one is for {counted(kept['count'][0], 'empty cell')}"
        if rare := found.height - kept.height:
            reason += f"; {counted(rare, 'rare value')} pooled"
        if (kept.filter(~is_gap)["spellings"] > 1).any():
            reason += "; spellings that differ in case or spacing count as one"
        categories = tuple(kept["spelling"].fill_null(GAP).str.strip_chars())
        return CategoryColumn(name, reason, categories, keep_case)
