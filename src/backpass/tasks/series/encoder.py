"""From a table to a series in order of time, and from that to the windows its network takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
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
from backpass.nn.inputs import InputSpec
from backpass.tasks.series.times import Calendar

MOST_HORIZON = 100_000
MOST_WINDOW = 2048
JUMP = 1.5
"""Rows are missing where a step in time is this many times the usual one."""
_MOST_STEPS_A_ROW = 10
_INDEXES_OF_DATES = ("datetime64", "datetime", "date", "period")


@dataclass(frozen=True, eq=False)
class Series:
    """
    Attributes:
        values: (time, channels), with NaN for a gap. The columns that are forecast come first.
        forecast: How many those are. The others are known ahead of time.
        end: Where the history ends. Later rows hold only what is known ahead.
        uncut: The same, with the early rows in which some column has not yet begun.
        calendar: If there is one, each of its steps has a row, and a row that was missing is gaps.
    """

    source: str
    values: NDArray
    forecast: int
    end: int
    times: NDArray | None = None
    uncut: Series | None = None
    calendar: Calendar | None = None

    def until(self, end: int) -> Series:
        return replace(self, end=end)

    def after(self, history: Series) -> Series:
        """The two as one series. A gap at the start of this one is then a gap like any other."""
        later = self.uncut or self
        if later.times is not None and history.times is not None:
            earlier, first = history.times[: history.end], later.times[0]
            if first <= earlier[-1]:
                raise DataError(f"{self.source} must begin after {history.source} ends.")
            if self.calendar is not None:
                is_apart = self.calendar.count(earlier[-1], first) > 1
            else:
                others = np.concatenate([np.diff(earlier), np.diff(later.times)])
                is_apart = len(others) and first - earlier[-1] > JUMP * others.max()
            if is_apart:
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
        self.need_history(window + 1)
        return np.arange(window, self.end)

    def need_history(self, rows: int) -> None:
        if self.end < rows:
            raise DataError(
                f"{self.source} has {counted(self.end, 'row')} of history, but the model's window "
                f"needs {rows}. Add earlier rows."
            )

    def columns(self, names: Any) -> dict[str, NDArray]:
        raise DataError("A forecast has rows of its own, so no column can be kept.")


@dataclass(frozen=True)
class SeriesEncoder:
    """The network takes float64 (n, window, channels), and gives the next row's forecast columns.

    Attributes:
        targets, using, known: The channels, in order. The first two kinds are forecast.
        time: The column that orders the rows, if any.
        calendar: How the rows of training were spaced, if regularly.
    """

    schema: Schema
    targets: tuple[str, ...]
    using: tuple[str, ...]
    known: tuple[str, ...]
    time: str | None
    window: int
    horizon: int
    calendar: Calendar | None = None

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
        cells = (_numbers(table, names[name], columns[name], decimal) for name in self.channels)
        values, times = np.stack([each.to_numpy() for each in cells], 1).astype(np.float64), None
        if self.time is not None:
            times = read_times(table, names[self.time], columns[self.time], date_order, decimal)
            values, times = self._in_order(values, times, table, names[self.time])
        present = ~np.isnan(values)
        for name, column in zip(self.channels, present.T, strict=True):
            if not column.any():
                raise DataError(f"Column {quote(name)} of {table.source} holds no numbers.")
        start = int(present.argmax(0).max())
        end = int(np.flatnonzero(present[:, : len(self.targets)].any(1))[-1]) + 1
        forecast = len(self.targets + self.using)
        uncut = Series(table.source, values, forecast, end, times, calendar=self.calendar)
        times = None if times is None else times[start:]
        return replace(
            uncut, values=values[start:], end=max(end - start, 0), times=times, uncut=uncut
        )

    def _in_order(
        self, values: NDArray, times: NDArray, table: Table, name: str
    ) -> tuple[NDArray, NDArray]:
        """The rows by their times, with a row of gaps for each step of the calendar without one."""
        order, calendar = times.argsort(), self.calendar
        values, times = values[order], times[order]
        if calendar is None or len(times) < 2:
            return values, times
        learned = f"the model learned from rows that come {calendar}"
        if (strays := calendar.strays(times)).any():
            cells = pl.Series(strays[order.argsort()])
            raise table.cell_error(name, cells, f"is out of step with the first time: {learned}.")
        steps = calendar.count(times[0], times)
        if np.median(np.diff(steps)) > 1 or steps[-1] > _MOST_STEPS_A_ROW * len(steps):
            raise DataError(f"The rows of {table.source} are too far apart: {learned}.")
        all_times = calendar.after(times[0], np.arange(steps[-1] + 1))
        all_values = np.full((len(all_times), values.shape[1]), np.nan)
        all_values[steps], all_times[steps] = values, times
        return all_values, all_times

    def times_ahead(self, data: Series, steps: int) -> NDArray | None:
        """The time of each step after the history, unless the times are irregular or absent."""
        if data.times is None:
            return None
        if len(data.times) >= data.end + steps:
            return data.times[data.end : data.end + steps]
        calendar = self.calendar or Calendar.of(data.times)
        if calendar is None:
            return None
        return np.asarray(calendar.after(data.times[data.end - 1], np.arange(1, steps + 1)))

    def inputs(self, data: Series) -> tuple[NDArray, ...]:
        """One window for each time that has one."""
        return (data.windows(data.origins(self.window), self.window),)

    def input_specs(self) -> list[InputSpec]:
        return [((self.window, len(self.channels)), FLOAT64)]

    def answers(self, data: Series, target: Target) -> EncodedTarget:
        values = data.values[data.origins(self.window), : data.forecast]
        return EncodedTarget(values, np.isnan(values).sum(1) == 0, {})

    def to_json(self) -> dict[str, Any]:
        parts = {
            "schema": self.schema.to_json(),
            "calendar": self.calendar and asdict(self.calendar),
        }
        return {"version": VERSION, **vars(self), **parts}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        with reading_saved(saved, "description of its series"):
            targets, using, known = (tuple(saved[role]) for role in ("targets", "using", "known"))
            schema, time = Schema.from_json(saved["schema"]), saved["time"]
            window, horizon = saved["window"], saved["horizon"]
            calendar = Calendar(**saved["calendar"]) if saved.get("calendar") else None
            encoder = cls(schema, targets, using, known, time, window, horizon, calendar)
            time_kinds = ["number", "date"]
            if calendar is not None:
                time_kinds = ["number" if calendar.unit == "number" else "date"]
            kinds = {column.name: column.kind for column in encoder.schema.columns}
            if not (
                encoder.targets
                and all(kinds[name] == "number" for name in encoder.channels)
                and (time is None or kinds[time] in time_kinds)
                and all(type(size) is int and size > 0 for size in (window, horizon))
                and window <= MOST_WINDOW
                and horizon <= MOST_HORIZON
            ):
                raise ValueError("a field is out of range")
            return encoder


def as_columns(source: Any) -> Any:
    """A plain run of numbers is a table of one column, and a pandas index of dates is a column."""
    if getattr(getattr(source, "index", None), "inferred_type", None) in _INDEXES_OF_DATES:
        dated = source.to_timestamp() if source.index.inferred_type == "period" else source
        frame = dated.to_frame() if dated.ndim == 1 else dated
        name = frame.index.name or "time"
        return frame if name in frame.columns else frame.reset_index(names=name)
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


def read_times(
    table: Table, name: str, column: Any, order: str | None, decimal: str | None
) -> NDArray:
    if isinstance(column, DateColumn):
        times = read_dates(table, name, order or column.order)[0]
    else:
        times = _numbers(table, name, column, decimal)
    if times.has_nulls():
        raise table.cell_error(name, times.is_null(), "is no time. Fill it in, or drop the row.")
    if (repeated := ~times.is_first_distinct()).any():
        raise table.cell_error(
            name,
            repeated,
            "is the time of an earlier row too. A series has one row for each time, so give each "
            "shop, product or other series a column of its own.",
        )
    is_date = isinstance(column, DateColumn)
    return times.to_physical().to_numpy().astype("datetime64[us]" if is_date else np.float64)
