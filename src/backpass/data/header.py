"""Decide which row of a grid names the columns, and where the data starts."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.categories import GAP, category_keys
from backpass.data.cells import is_gap_word, tidy
from backpass.data.dates import looks_like_date
from backpass.data.numbers import looks_like_number
from backpass.data.table import name_key

MOST_TITLE_ROWS = 50


@dataclass(frozen=True)
class Expected:
    """What a trained model knows of its table: keys of column names and of categories."""

    names: frozenset[str]
    spellings: tuple[str, ...]

    @cached_property
    def categories(self) -> frozenset[str]:
        return frozenset(category_keys(pl.Series(self.spellings, dtype=pl.String))) - {GAP}


class Top:
    """The first rows of a grid, with each cell sorted into value (number or date) or word."""

    def __init__(self, cells: pl.DataFrame, lengths: NDArray[np.int64]) -> None:
        flat = pl.concat(cells.get_columns(), rechunk=True).fill_null("").str.strip_chars()
        plain = tidy(flat)

        def as_grid(series: pl.Series) -> NDArray[Any]:
            return series.to_numpy().reshape(cells.width, cells.height).T

        self.text = as_grid(flat)
        self.filled = as_grid(flat != "")
        self.values = as_grid(looks_like_number(plain) | looks_like_date(plain))
        self.words = ~self.values & ~as_grid(is_gap_word(flat))
        self.lengths = lengths

        body = slice(min(cells.height // 2, MOST_TITLE_ROWS), None)
        self.is_value_column = self.values[body].sum(axis=0) > self.words[body].sum(axis=0)
        self.usual_length = Counter(lengths[body].tolist()).most_common(1)[0][0]
        self.is_full = self.filled.sum(axis=1) > np.median(self.filled[body].sum(axis=1)) / 2

    def row(self, index: int) -> list[str]:
        return [str(cell) for cell in self.text[index]]


def find_start(top: Top, expected: Expected | None) -> tuple[int, bool | None]:
    """The first row below any titles, and whether it is a header (None if that is unclear)."""
    if expected is not None and (row := _row_of_known_names(top, expected)) is not None:
        return row, True

    values = top.values[:, top.is_value_column].sum(axis=1)
    words = top.words[:, top.is_value_column].sum(axis=1)
    is_regular = top.is_full & (top.lengths == top.usual_length)
    if not top.is_value_column.any():
        start = int(is_regular.argmax())
        return start, _heads_words(top, start, expected)

    first_data = int((is_regular & (values > words)).argmax())
    candidates = np.flatnonzero((top.is_full & (words > 0))[:first_data])
    if len(candidates):
        return _fullest(top, candidates), True

    # With no header to mark where titles end, a row that holds any value may be data.
    is_title = ~is_regular & ~top.values.any(axis=1) & top.words.any(axis=1)
    is_title &= (top.filled.sum(axis=1) == 1) | (top.lengths != top.usual_length)
    start = int(is_title.argmin())
    is_header = _counts_up(top, start)
    return start, None if words[start] and not is_header else is_header


def _fullest(top: Top, rows: NDArray[np.intp]) -> int:
    """The first row with the most names: group names above it and units below have fewer."""
    return int(max(rows, key=lambda row: len(set(top.row(row)) - {""})))


def _row_of_known_names(top: Top, expected: Expected) -> int | None:
    for row in range(min(len(top.text), MOST_TITLE_ROWS)):
        keys = {name_key(cell) for cell in top.row(row) if cell}
        known = keys & expected.names
        known_words = {key for key in known if re.search(r"[^\d. -]", key)} - expected.categories
        fills_the_row = len(known) > len(keys) / 2 and top.is_full[row]
        if (known_words and fills_the_row) or (row == 0 and known == expected.names != set()):
            return row
    return None


def _heads_words(top: Top, start: int, expected: Expected | None) -> bool | None:
    """Among words alone, a header is a row whose cells do not come again in their columns."""
    first = pl.Series(top.row(start))
    if expected is not None and expected.categories & set(category_keys(first)):
        return False
    rest = top.text[start + 1 :]
    rest = rest[(rest != top.text[start]).any(axis=1)]  # The header itself may come again.
    repeats = []
    for cell, below in zip(first, rest.T, strict=True):
        seen = set(below.tolist())
        if cell and (cell in seen or len(seen) <= len(below) / 2):
            repeats.append(cell in seen)
    if repeats and 2 * sum(repeats) == len(repeats):
        return None
    return 2 * sum(repeats) <= len(repeats)


def _counts_up(top: Top, row: int) -> bool | None:
    """Whether a row's numbers are names, such as 0, 1, 2, or years, or wavelengths."""
    columns = np.flatnonzero(top.values[row])
    block = top.text[row : row + 20, columns]
    if len(columns) < 2 or len(block) < 2:
        return False
    numbers = pl.Series(block.ravel().tolist()).cast(pl.Float64, strict=False).to_numpy()
    first, below = numbers[: len(columns)], numbers[len(columns) :].reshape(-1, len(columns))

    def rises_evenly(cells: NDArray[np.float64]) -> bool:
        steps = np.diff(cells)
        return bool(steps[0] > 0 and (steps == steps[0]).all())

    with np.errstate(invalid="ignore"):
        if not rises_evenly(first):
            return False
        if len(first) >= 6:
            return not rises_evenly(below[0])
    starts_like_names = block[0, 0] == "0" or 1900 <= first[0] <= 2100
    if first[1] - first[0] != 1 or not starts_like_names:
        return False
    # A short run such as 0, 1, 2 is just as likely to be data if whole numbers follow it.
    is_clear = len(first) > 2 or first[0] > 0
    if (below != below.round()).mean() > 0.5:
        return True if is_clear else None
    return None if len(first) > 2 else False
