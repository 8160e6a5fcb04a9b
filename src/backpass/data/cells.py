"""What counts as a gap, and how any cell reads as text."""

import math

import numpy as np
import polars as pl

GAP_WORDS = (
    *("", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\\n"),
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none"),
)


def is_gap_word(text: pl.Series) -> pl.Series:
    """Which cells, already stripped, stand for a missing value among numbers or dates."""
    return text.str.to_lowercase().is_in(GAP_WORDS).fill_null(True)


def tidy(text: pl.Series) -> pl.Series:
    """Text without padding or invisible characters, and with one form of each character."""
    return text.str.normalize("NFKC").str.strip_chars(" \t\n\r\0\u200b\ufeff")


def are_finite(values: pl.Series) -> bool:
    """A quick test, by their sum, that passes over nulls. Huge numbers may fail it too."""
    return math.isfinite(values.sum())


def cast_plainly(
    text: pl.Series, dtype: pl.DataType | type[pl.DataType] = pl.Float64
) -> pl.Series | None:
    """The numbers, if a cast reads every filled cell as finite. A pattern takes far longer."""
    values = text.cast(dtype, strict=False)
    return values if values.null_count() == text.null_count() and are_finite(values) else None


def are_plain(text: pl.Series, dtype: type[pl.DataType] = pl.Float64) -> bool:
    return cast_plainly(text, dtype) is not None


def spread(cells: pl.Series, count: int = 500) -> pl.Series:
    """About `count` filled cells from all over a column."""
    filled = cells.drop_nulls() if cells.has_nulls() else cells
    step = max(len(filled) // count, 1)
    # Indexing by a series skips the query engine, whose start costs more than this work does.
    return filled[pl.Series(np.arange(0, len(filled), step, dtype=np.uint32))]


def with_every_digit(whole_numbers: pl.Series) -> pl.Series:
    """They may be identifiers or labels, so those too long for integers become text, not floats."""
    integers = whole_numbers.cast(pl.Int64, strict=False)
    return integers if integers.count() == whole_numbers.count() else whole_numbers.cast(pl.String)
