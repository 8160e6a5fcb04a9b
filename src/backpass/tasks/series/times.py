"""How the rows of a series are spaced in time, which tells what is missing and what comes next."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.graph.tensor import NDArray

_MOST_MISSING = 0.1
"""With a larger share of steps missing, rows are taken to be irregular by nature."""
_DATE_CODES = (190_001, 21_001_231)
"""Numbers such as 202412 and 20241231 jump at the end of a year, though no row is missing."""
_ROWS_TO_KNOW_WEEKDAYS = 14
_LEEWAY = 0.05
"""A time may be off by this share of a step, as a day is when the clocks change."""
_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_MONTH, _DAY = "datetime64[M]", "datetime64[D]"
_MICROSECONDS = {"day": 86_400e6, "hour": 3_600e6, "minute": 60e6, "second": 1e6}
_UNITS = ("number", "microsecond", "weekday", "month", "month end")


@dataclass(frozen=True)
class Calendar:
    """Rows that are `step` units apart. Times are numbers, or dates in microseconds.

    Attributes:
        unit: One of `_UNITS`. A `month` keeps its distance from the start of the month, and a
            `month end` from the end.
        weekdays: The days that count as a `weekday`.
    """

    unit: str
    step: float = 1
    weekdays: str = "Mon Tue Wed Thu Fri"

    def __post_init__(self) -> None:
        np.busdaycalendar(self.weekdays)
        most = math.inf if self.unit == "number" else np.iinfo(np.int64).max
        if self.unit not in _UNITS or not 0 < self.step < most:
            raise ValueError("no such calendar")

    @staticmethod
    def of(times: NDArray) -> Calendar | None:
        """The calendar that leaves the fewest of its steps without a row; None if none fits."""
        if len(times) < 2:
            return None
        spans = {}
        for calendar in _candidates(times):
            if not calendar.strays(times).any():
                spans[calendar] = calendar.count(times[0], times[-1]) + 1
        best = min(spans, key=spans.__getitem__, default=None)
        return best if best and len(times) >= (1 - _MOST_MISSING) * spans[best] else None

    def count(self, start: Any, times: Any) -> Any:
        """How many steps after `start` each time is, to the nearest."""
        if self.unit == "weekday":
            units = np.busday_count(start.astype(_DAY), times.astype(_DAY), self.weekdays)
        elif self.unit.startswith("month"):
            units = times.astype(_MONTH) - start.astype(_MONTH)
        else:
            units = times - start
        return np.round(units.astype(np.float64) / self.step).astype(np.int64)

    def after(self, start: Any, counts: NDArray) -> Any:
        """The times that are so many steps after `start`."""
        if self.unit == "number":
            return start + counts * self.step
        units = counts * int(self.step)
        if self.unit == "microsecond":
            return start + units.astype("timedelta64[us]")
        if self.unit == "weekday":
            day = start.astype(_DAY)
            return np.busday_offset(day, units, "forward", self.weekdays) + (start - day)
        month = start.astype(_MONTH) + np.timedelta64(int(self.unit == "month end"), "M")
        return month + units.astype("timedelta64[M]") + (start - month)

    def strays(self, times: NDArray) -> NDArray:
        """Which of these rising times fall between the steps that run on from the first."""
        counts = self.count(times[0], times)
        misses = np.abs(self.after(times[0], counts) - times).astype(np.float64)
        is_off = misses > (_LEEWAY * self.step if self.unit in ("number", "microsecond") else 0)
        return np.asarray(is_off | (np.diff(counts, prepend=-1) == 0))

    def __str__(self) -> str:
        if self.unit == "weekday":
            return f"every {self.weekdays.replace(' ', ', ')}"
        if self.unit == "number":
            return f"in steps of {self.step:g}"
        count, unit = self.step, self.unit.removesuffix(" end")
        for name, length in _MICROSECONDS.items():
            if unit == "microsecond" and self.step % length == 0:
                count, unit = self.step / length, name
        return f"every {unit}" if count == 1 else f"every {count:,.0f} {unit}s"


def _candidates(times: NDArray) -> list[Calendar]:
    def usual_step(values: NDArray) -> float:
        return float(np.quantile(np.diff(values).astype(np.float64), 0.5, method="lower"))

    if times.dtype.kind != "M":
        are_codes = _DATE_CODES[0] <= times[0] <= times[-1] <= _DATE_CODES[1]
        return [] if are_codes else [Calendar("number", usual_step(times))]
    months = usual_step(times.astype(_MONTH))
    found = [Calendar(unit, months) for unit in ("month", "month end") if months]
    found.append(Calendar("microsecond", usual_step(times)))
    if len(times) >= _ROWS_TO_KNOW_WEEKDAYS:
        days = (times.astype(_DAY) - np.datetime64("1970-01-05")).astype(int) % 7  # A Monday.
        found.append(Calendar("weekday", weekdays=" ".join(_WEEKDAYS[np.unique(days)])))
    return found


def as_text(times: NDArray) -> NDArray:
    """ISO dates, with the time of day if any has one; or numbers with no needless digits."""
    if times.dtype.kind != "M":
        return np.array([np.format_float_positional(time, 9, trim="-") for time in times])
    exact = (times.astype(f"datetime64[{unit}]") for unit in ("D", "s", "us"))
    return next(each for each in exact if (each == times).all()).astype(str)
