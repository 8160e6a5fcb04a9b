"""The kinds of column in a schema, and how each is encoded.

The fields of these classes are the saved form of a schema: add to them with a default, and
never rename or remove one.
"""

import warnings
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.categories import number_cells
from backpass.data.cells import are_finite
from backpass.data.dates import ORDERS, PARTS, date_features, read_dates
from backpass.data.numbers import (
    Reading,
    best_reading,
    hold_to_one_mark,
    is_currency,
    misfits,
    read_column,
    settle_decimal,
    usual_unit,
)
from backpass.data.table import Table
from backpass.data.wording import quote, quote_all
from backpass.errors import DataError

_MANY_NEW_VALUES = 20


@dataclass(frozen=True)
class NumberColumn:
    kind: ClassVar[str] = "number"
    name: str
    reason: str
    decimal: str | None = None
    """None if training showed no mark, so that a later file must show its own."""
    unit: str | None = None
    words_are_gaps: bool = False

    def is_valid(self) -> bool:
        return self.decimal in (None, ".", ",")

    def read(self, table: Table, name: str, decimal: str | None = None) -> Reading:
        """The numbers in the table's column `name`. `decimal` replaces the remembered mark."""
        cells = table.column(name)
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean)):
            raise DataError(
                f"Column {quote(name)} of {table.source} has type {cells.dtype}, but held "
                "numbers in training."
            )
        # A sheet's numbers have no spelling of their own; they reach us written with a point.
        expected = decimal or table.spelled_earlier(name)
        expected = expected or (None if table.origin == "sheet" else self.decimal)
        reading = read_column(table, name, expected or ".")
        if expected is None and settle_decimal(table, name, reading, None) == ",":
            reading = best_reading(cells, ",")
        hold_to_one_mark(table, name, reading)
        is_misfit = misfits(reading, self._unit_in(table, name, reading))
        if is_misfit.any():
            if not self.words_are_gaps:
                unit = f" in {quote(self.unit)}" if self.unit else ""
                raise table.cell_error(
                    name,
                    is_misfit,
                    f"is not a plain number{unit}, as the column's cells were in training. "
                    "Correct or empty the cell.",
                )
            values = reading.values.scatter(is_misfit.arg_true(), None)
            reading = Reading(reading.decimal, values, is_misfit)
        refuse_infinity(table, name, reading.values)
        return reading

    def as_it_stands(self, table: Table, name: str) -> pl.Series | None:
        """Finite numbers need no reading, whose many small steps add up over a stream's chunks."""
        cells = table.column(name)
        is_plain = self.unit is None and table.spelled_earlier(name) in (None, self.decimal)
        if not (is_plain and cells.dtype.is_numeric()):
            return None
        floats = cells.cast(pl.Float64)
        return floats if are_finite(floats) else None

    def _unit_in(self, table: Table, name: str, reading: Reading) -> str | None:
        if self.unit is None:
            unit = usual_unit(reading)
            return unit if unit is not None and is_currency(unit) else None
        if self.unit == "%" and reading.units is None:
            size = reading.values.abs()
            is_fraction = ((size > 0) & (size < 1)).fill_null(False)
            if is_fraction.any() and (size <= 1).all():
                raise table.cell_error(
                    name,
                    is_fraction,
                    "may be a fraction, but the column held percentages in training. "
                    "Write its cells with a % sign.",
                )
        return self.unit


@dataclass(frozen=True)
class DateColumn:
    kind: ClassVar[str] = "date"
    name: str
    reason: str
    parts: tuple[str, ...]
    order: str | None = None

    def is_valid(self) -> bool:
        known = PARTS.keys() & self.parts
        return self.order in (None, *ORDERS) and 0 < len(known) == len(self.parts)

    def read(self, table: Table, name: str, order: str | None = None) -> pl.DataFrame:
        moments, _ = read_dates(table, name, order or self.order)
        return date_features(moments, self.parts)


@dataclass(frozen=True)
class CategoryColumn:
    kind: ClassVar[str] = "category"
    name: str
    reason: str
    categories: tuple[str, ...]
    """`categories[i]` has code i + 1, and is empty for a gap. Code 0 is for all other values."""
    keep_case: bool = False

    def is_valid(self) -> bool:
        return bool(self.categories)

    def read(self, table: Table, name: str) -> NDArray[np.int32]:
        cells = table.column(name)
        codes = number_cells(cells, self.categories, self.keep_case) + np.int32(1)
        could_be_all_new = min(cells.count(), int((codes == 0).sum())) >= _MANY_NEW_VALUES
        if could_be_all_new and not codes[cells.is_not_null().to_numpy()].any():
            warnings.warn(
                f"Training saw no value of column {quote(name)} of {table.source}, so the model "
                f"can make no use of it. It holds values such as {quote(cells.drop_nulls()[0])}, "
                f"and training had {quote_all([x for x in self.categories if x])}.",
                stacklevel=2,
            )
        return codes


@dataclass(frozen=True)
class UnusedColumn:
    """A column that gives no feature. It is remembered for matching by position."""

    kind: ClassVar[str] = "unused"
    name: str
    reason: str
    is_target: bool = False
    is_blank: bool = False

    def is_valid(self) -> bool:
        return True


Column: TypeAlias = NumberColumn | DateColumn | CategoryColumn | UnusedColumn


def refuse_infinity(table: Table, name: str, values: pl.Series) -> None:
    if not are_finite(values) and (is_infinite := values.is_infinite().fill_null(False)).any():
        raise table.cell_error(
            name, is_infinite, "is infinite. Replace it with a finite number, or empty the cell."
        )
