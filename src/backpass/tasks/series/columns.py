"""Deciding which columns of a table make up a series, and which gives its times."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from backpass.data import Schema, Table
from backpass.data.columns import Column, DateColumn, NumberColumn, UnusedColumn
from backpass.data.dates import read_dates
from backpass.data.infer import as_numbers, holds_dates
from backpass.data.wording import option, quote
from backpass.errors import DataError, SettingError
from backpass.tasks.series.encoder import SeriesEncoder, read_times
from backpass.tasks.series.settings import SeriesSettings
from backpass.tasks.series.times import Calendar

USUAL_WINDOW = 30
_NAMES_OF_TIME = ("year", "quarter", "month", "week", "day", "time", "timestamp", "period", "step")


def infer_encoder(table: Table, settings: SeriesSettings) -> SeriesEncoder:
    using, known = table.find_all(settings.using), table.find_all(settings.known)
    taken = [*table.find_all(settings.target), *using, *known]
    time = _usual_time(table, taken) if settings.time is None else table.find(settings.time)
    others = [name for name in table.names if name not in (time, *using, *known)]
    others = [name for name in others if not table.is_blank(name)]
    targets = table.find_all(settings.target) or others[-1:]
    channels = targets + using + known
    if not targets or len({*channels, time}) <= len(channels):
        raise SettingError(
            "Choose a target, and give no column two of: target, using, known, time."
        )

    def describe(name: str) -> Column:
        if name == time and holds_dates(table.column(name)):
            order = read_dates(table, name, settings.date_order)[1]
            return DateColumn(name, "the time", ("days",), order)
        if name not in (time, *channels):
            return UnusedColumn(name, "not used", is_blank=table.is_blank(name))
        return _number_column(table, name, settings.decimal)

    schema = Schema(tuple(map(describe, table.names)), table.named)
    roles = tuple(targets), tuple(using), tuple(known)
    calendar = None
    if time is not None:
        column = schema.columns[table.names.index(time)]
        times = read_times(table, time, column, settings.date_order, settings.decimal)
        calendar = Calendar.of(np.sort(times))
    return SeriesEncoder(schema, *roles, time, USUAL_WINDOW, int(settings.horizon), calendar)


def _usual_time(table: Table, taken: Sequence[str]) -> str | None:
    """The first column of dates; or one named as a time, whose numbers only rise or only fall."""
    for name in table.names:
        if holds_dates(table.column(name)):
            return name
    for name in table.names[:-1]:
        if name.strip().casefold() in _NAMES_OF_TIME and name not in taken:
            spacing = np.diff(table.column(name).cast(pl.Float64, strict=False).to_numpy())
            if (spacing > 0).all() or (spacing < 0).all():
                return name
    return None


def _number_column(table: Table, name: str, decimal: str | None) -> NumberColumn:
    is_flag = table.column(name).dtype == pl.Boolean
    found = as_numbers(table, name, decimal, insist=is_flag, remedy="as a series holds numbers")
    if found is None:
        raise DataError(
            f"Column {quote(name)} of {table.source} does not hold numbers, which forecasting "
            f"needs. Write each category as a column of 0 and 1, or choose other columns with "
            f"{option('target')}, --using and --known."
        )
    return found[0]
