"""What each column of a table means, decided once in training and applied to any later table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from backpass.data.chunks import Stream
from backpass.data.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    UnusedColumn,
    refuse_infinity,
)
from backpass.data.dates import check_date_order
from backpass.data.header import Expected
from backpass.data.infer import Inference
from backpass.data.matching import match_columns
from backpass.data.numbers import check_decimal
from backpass.data.read import open_table, read_table
from backpass.data.saved import VERSION, column_to_json, columns_from_json, reading_saved
from backpass.data.table import Names, Table, name_key
from backpass.data.wording import quote
from backpass.errors import DataError, SettingError
from backpass.forks import check_polars_runs


@dataclass(frozen=True)
class Feature:
    name: str
    column: str
    """The column of the training table that it comes from."""


@dataclass(frozen=True)
class Encoded:
    numbers: NDArray[np.float64]
    """Shape (rows, len(schema.number_features)), with NaN for a gap."""
    codes: NDArray[np.int32]
    """Shape (rows, len(schema.category_features)), with 0 for a rare or unseen value."""


@dataclass(frozen=True)
class Schema:
    """Every column of the training table, in order, with what is made of it."""

    columns: tuple[Column, ...]
    named: bool

    @classmethod
    def infer(
        cls,
        table: Table,
        *,
        target: Names = None,
        rows: ArrayLike | None = None,
        categorical: Names = None,
        numeric: Names = None,
        ignore: Names = None,
        date_order: str | None = None,
        decimal: str | None = None,
    ) -> "Schema":
        """Decide what each column means. The `target` columns give no features.

        `rows` (positions or a mask) are the training rows. Categories and constant columns are
        found from them alone, while every row helps to tell how numbers and dates are spelled.
        """
        check_date_order(date_order)
        check_decimal(decimal)
        told = _by_column(table, categorical=categorical, numeric=numeric, ignore=ignore)
        targets = table.find_all(target)
        training = None if rows is None else np.arange(len(table))[np.asarray(rows)]
        inference = Inference(table, training, decimal, date_order)
        is_matrix = table.origin == "array" and isinstance(table.cells, np.ndarray)

        def decide(name: str) -> Column:
            if name in targets:
                return UnusedColumn(name, "the target", is_target=True)
            if is_matrix and told.get(name, "numeric") == "numeric":
                return NumberColumn(name, "numbers")
            return inference.decide(name, told.get(name))

        schema = cls(_with_shared_mark([decide(name) for name in table.names]), table.named)
        if not schema.number_features and not schema.category_features:
            reasons = "; ".join(schema.describe()[:10])
            raise DataError(f"{table.source} has no column to learn from ({reasons}).")
        return schema

    @cached_property
    def number_features(self) -> tuple[Feature, ...]:
        """One for each column of `Encoded.numbers`."""
        features = []
        for column in self.columns:
            if isinstance(column, NumberColumn):
                features.append(Feature(column.name, column.name))
            elif isinstance(column, DateColumn):
                features += [
                    Feature(f"{column.name}: {part}", column.name) for part in column.parts
                ]
        return tuple(features)

    @cached_property
    def category_columns(self) -> tuple[CategoryColumn, ...]:
        return tuple(column for column in self.columns if isinstance(column, CategoryColumn))

    @property
    def category_features(self) -> tuple[Feature, ...]:
        """One for each column of `Encoded.codes`."""
        return tuple(Feature(column.name, column.name) for column in self.category_columns)

    @property
    def category_counts(self) -> tuple[int, ...]:
        """How many codes each category feature has, code 0 included."""
        return tuple(len(column.categories) + 1 for column in self.category_columns)

    def describe(self) -> list[str]:
        """A line for each column: what was decided, and why."""
        return [f"{quote(column.name)}: {column.reason}" for column in self.columns]

    def read(
        self, source: object, *, header: bool | None = None, sheet: str | int | None = None
    ) -> Table:
        """`read_table` for new data: known names and categories tell a header from a first row."""
        check_polars_runs()
        return read_table(source, header=header, sheet=sheet, expected=self._expected)

    def open(
        self, source: object, *, header: bool | None = None, sheet: str | int | None = None
    ) -> Table | Stream:
        """Like `read`, but a large file or query gives a stream of chunks."""
        check_polars_runs()
        return open_table(source, header=header, sheet=sheet, expected=self._expected)

    @cached_property
    def _expected(self) -> Expected:
        names = [name_key(column.name) for column in self.columns] if self.named else []
        spellings = [value for column in self.category_columns for value in column.categories]
        return Expected(frozenset(names), tuple(spellings))

    def match(self, table: Table) -> dict[str, str]:
        """The table's name for each training column that it has, by name or else by position."""
        return match_columns(self.columns, self.named, table)

    def encode(
        self, table: Table, *, date_order: str | None = None, decimal: str | None = None
    ) -> Encoded:
        """One row out for each row in. The options replace the spelling learned in training."""
        check_date_order(date_order)
        check_decimal(decimal)
        matches = self.match(table)
        codes = np.empty((len(table), len(self.category_columns)), np.int32)
        for position, column in enumerate(self.category_columns):
            codes[:, position] = column.read(table, matches[column.name])

        if isinstance(table.cells, np.ndarray) and self._takes_numbers_as_they_are:
            names = [matches[feature.column] for feature in self.number_features]
            return Encoded(_numbers_of_array(table, table.cells, names), codes)
        return Encoded(self._numbers(table, matches, date_order, decimal), codes)

    @cached_property
    def _takes_numbers_as_they_are(self) -> bool:
        return not any(
            isinstance(x, DateColumn) or getattr(x, "unit", "") == "%" for x in self.columns
        )

    def _numbers(
        self, table: Table, matches: dict[str, str], date_order: str | None, decimal: str | None
    ) -> NDArray[np.float64]:
        features: list[pl.Series] = []
        for column in self.columns:
            if isinstance(column, DateColumn):
                features += column.read(table, matches[column.name], date_order).get_columns()
            elif isinstance(column, NumberColumn):
                if (floats := column.as_it_stands(table, matches[column.name])) is not None:
                    features.append(floats)
                    continue
                reading = column.read(table, matches[column.name], decimal)
                has_other_mark = column.decimal not in (None, reading.decimal)
                if has_other_mark and decimal is None and table.origin == "text":
                    # The file was saved with the other mark, which then also settles its 1,234.
                    return self._numbers(table, matches, date_order, reading.decimal)
                features.append(reading.values)
        if not features:
            return np.empty((len(table), 0))
        frame = pl.DataFrame({str(position): values for position, values in enumerate(features)})
        return frame.to_numpy(order="c", writable=True)

    def to_json(self) -> dict[str, Any]:
        columns = [column_to_json(column) for column in self.columns]
        return {"version": VERSION, "named": self.named, "columns": columns}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Schema":
        with reading_saved(saved, "description of its columns"):
            return cls(columns_from_json(saved["columns"], get_args(Column)), bool(saved["named"]))


def _by_column(table: Table, **options: Names) -> dict[str, str]:
    told: dict[str, str] = {}
    for keyword, names in options.items():
        for name in table.find_all(names):
            if name in told:
                raise SettingError(
                    f"Column {quote(name)} is in both --{told[name]} and --{keyword}. Choose one."
                )
            told[name] = keyword
    return told


def _with_shared_mark(columns: list[Column]) -> tuple[Column, ...]:
    """Give columns of whole numbers the decimal mark of the others, to read a later 1.234."""
    marks = {column.decimal for column in columns if isinstance(column, NumberColumn)} - {None}
    if len(marks) != 1:
        return tuple(columns)
    (mark,) = marks
    return tuple(
        replace(column, decimal=mark) if isinstance(column, NumberColumn) else column
        for column in columns
    )


def _numbers_of_array(table: Table, array: NDArray[Any], names: list[str]) -> NDArray[np.float64]:
    if names != list(table.names):
        array = array[:, [table.positions[name] for name in names]]
    if (has_infinity := np.isinf(array).any(axis=0)).any():
        name = names[int(has_infinity.argmax())]
        refuse_infinity(table, name, table.column(name))
    return np.array(array, dtype=np.float64, order="C")
