"""From a table to a series in order of time, and from that to the windows its network takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from backpass.data import EncodedTarget, Schema, Table, Target
from backpass.data.columns import DateColumn, NumberColumn
from backpass.data.dates import check_date_order, read_dates
from backpass.data.frames import read_targets
from backpass.data.numbers import check_decimal
from backpass.data.saved import VERSION, reading_saved
from backpass.data.wording import counted, quote
from backpass.errors import DataError
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT64
from backpass.nn.module import InputSpec
from backpass.tasks.series.times import as_text, times_after

MOST_HORIZON = 100_000
MOST_WINDOW = 2048
JUMP = 1.5
"""Rows are missing where a step in time is this many times the usual one."""


@dataclass(frozen=True, eq=False)
class Series:
    """
    Attributes:
        values: (time, channels), with NaN for a gap. The columns that are forecast come first.
        forecast: How many those are. The others are known ahead of time.
        end: Where the history ends. Later rows hold only what is known ahead.
        uncut: The same, with the early rows in which some column has not yet begun.
    """

    source: str
    values: NDArray
    forecast: int
    end: int
    times: NDArray | None = None
    uncut: Series | None = None

    def until(self, end: int) -> Series:
        return replace(self, end=end)

    def after(self, history: Series) -> Series:
        """The two as one series. A gap at the start of this one is then a gap like any other."""
        later = self.uncut or self
        if later.times is not None and history.times is not None:
            spacing = np.diff(np.concatenate([history.times[: history.end], later.times]))
            join, others = spacing[history.end - 1], np.delete(spacing, history.end - 1)
            if join <= 0:
                raise DataError(f"{self.source} must begin after {history.source} ends.")
            if len(others) and join > JUMP * others.max():
                raise DataError(
                    f"Rows are missing between {history.source} and {self.source}. Give a history "
                    "that runs up to the first row to be scored, or give none."
                )
        values = np.concatenate([history.values[: history.end], later.values])
        return Series(self.source, values, self.forecast, history.end + later.end)

    @cached_property
    def steps(self) -> NDArray:
        """What a network sees at each time: the values then, and what is known of the next time.

        A gap takes the value before it, so that nothing comes from the future.
        """
        filled = pl.DataFrame(self.values, nan_to_null=True, orient="row")
        steps = filled.fill_null(strategy="forward").to_numpy(writable=True)
        steps[:-1, self.forecast :] = steps[1:, self.forecast :]
        return steps

    def windows(self, origins: NDArray, length: int) -> NDArray:
        """The `length` steps before each origin, as (origins, length, channels)."""
        return self.steps[origins[:, None] + np.arange(-length, 0)]

    def origins(self, window: int) -> NDArray:
        """The times that have a whole window before them."""
        if self.end <= window:
            raise DataError(
                f"{self.source} has {counted(self.end, 'row')} of history, but the model looks "
                f"back {window}. Give more than that."
            )
        return np.arange(window, self.end)

    def columns(self, names: Any) -> dict[str, NDArray]:
        raise DataError("A forecast has rows of its own, so no column can be kept.")


@dataclass(frozen=True)
class SeriesEncoder:
    """The network takes float64 (n, window, channels), and gives the next row's forecast columns.

    Attributes:
        targets, using, known: The channels, in order. The first two kinds are forecast.
        time: The column that orders the rows, if any.
    """

    schema: Schema
    targets: tuple[str, ...]
    using: tuple[str, ...]
    known: tuple[str, ...]
    time: str | None
    window: int
    horizon: int

    @property
    def kind(self) -> str:
        return "series"

    @property
    def channels(self) -> tuple[str, ...]:
        return self.targets + self.using + self.known

    def read(
        self,
        source: Any,
        *,
        header: bool | None = None,
        sheet: str | int | None = None,
        date_order: str | None = None,
        decimal: str | None = None,
    ) -> Series:
        if isinstance(source, Series):
            return source
        check_date_order(date_order)
        check_decimal(decimal)
        table = self.schema.read(as_columns(source), header=header, sheet=sheet)
        names, columns = self.schema.match(table), {x.name: x for x in self.schema.columns}
        times = None
        if self.time is not None:
            times = _times(table, names[self.time], columns[self.time], date_order, decimal)
            table, times = table.take(times.argsort()), np.sort(times)
        cells = (_numbers(table, names[name], columns[name], decimal) for name in self.channels)
        values = np.stack([each.to_numpy() for each in cells], 1).astype(np.float64)
        present = ~np.isnan(values)
        for name, column in zip(self.channels, present.T, strict=True):
            if not column.any():
                raise DataError(f"Column {quote(name)} of {table.source} holds no numbers.")
        start = int(present.argmax(0).max())
        end = int(np.flatnonzero(present[:, : len(self.targets)].any(1))[-1]) + 1
        uncut = Series(table.source, values, len(self.targets + self.using), end, times)
        times = None if times is None else times[start:]
        return Series(
            table.source, values[start:], uncut.forecast, max(end - start, 0), times, uncut
        )

    def times_ahead(self, data: Series, steps: int) -> dict[str, NDArray]:
        """The time of each step after the history, as a column; or none, if that is unclear."""
        if self.time is None or data.times is None:
            return {}
        is_date = any(
            isinstance(x, DateColumn) and x.name == self.time for x in self.schema.columns
        )
        times = data.times.astype("datetime64[us]") if is_date else data.times
        ahead = times_after(times, data.end, steps)
        return {} if ahead is None else {self.time: as_text(ahead)}

    def inputs(self, data: Series) -> tuple[NDArray, ...]:
        """One window for each time that has one."""
        return (data.windows(data.origins(self.window), self.window),)

    def input_specs(self) -> list[InputSpec]:
        return [((self.window, len(self.channels)), FLOAT64)]

    def answers(self, data: Series, target: Target) -> EncodedTarget:
        values = data.values[data.origins(self.window), : data.forecast]
        return EncodedTarget(values, np.isnan(values).sum(1) == 0, {})

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **vars(self), "schema": self.schema.to_json()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        with reading_saved(saved, "description of its series"):
            names = (tuple(saved[role]) for role in ("targets", "using", "known"))
            sizes = saved["window"], saved["horizon"]
            encoder = cls(Schema.from_json(saved["schema"]), *names, saved["time"], *sizes)  # type: ignore[call-arg, arg-type]
            kinds = {column.name: column.kind for column in encoder.schema.columns}
            if not (
                encoder.targets
                and all(kinds[name] == "number" for name in encoder.channels)
                and (encoder.time is None or kinds[encoder.time] in ("number", "date"))
                and all(type(size) is int and size > 0 for size in sizes)
                and encoder.window <= MOST_WINDOW
                and encoder.horizon <= MOST_HORIZON
            ):
                raise ValueError("a field is out of range")
            return encoder


def as_columns(source: Any) -> Any:
    """A plain run of numbers is a table of one column."""
    if isinstance(source, str | os.PathLike | Table) or hasattr(source, "columns"):
        return source
    is_flat = hasattr(source, "shape") and len(source.shape) == 1
    if is_flat and hasattr(source, "name"):
        return replace(read_targets(source), source="the series")
    if is_flat or (isinstance(source, list | tuple) and source and np.isscalar(source[0])):
        return np.asarray(source)[:, None]
    return source


def _numbers(table: Table, name: str, column: Any, decimal: str | None) -> pl.Series:
    assert isinstance(column, NumberColumn)
    return column.read(table, name, decimal).values


def _times(table: Table, name: str, column: Any, order: str | None, decimal: str | None) -> NDArray:
    if isinstance(column, DateColumn):
        times = read_dates(table, name, order or column.order)[0].to_physical()
    else:
        times = _numbers(table, name, column, decimal)
    if times.has_nulls():
        raise table.cell_error(name, times.is_null(), "is no time. Fill it in, or drop the row.")
    if (repeated := ~times.is_first_distinct()).any():
        raise table.cell_error(
            name, repeated, "is the time of an earlier row too. A series has one row for each time."
        )
    return times.to_numpy()
