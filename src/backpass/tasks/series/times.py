"""The times at which a forecast's steps fall."""

from __future__ import annotations

import numpy as np

from backpass.graph.tensor import NDArray


def times_after(times: NDArray, end: int, steps: int) -> NDArray | None:
    """Those that the rows from `end` on give; or else the next ones, if all are evenly spaced."""
    if len(times) >= end + steps:
        return times[end : end + steps]
    if times.dtype.kind == "M":
        months = times.astype("datetime64[M]")
        for shift in (0, 1):  # So long after the start of each month, or before its end.
            offsets = times - (months + shift)
            ahead = _evenly_spaced(months, end, steps)
            if ahead is not None and (offsets == offsets[0]).all():
                return ahead + shift + offsets[0]  # type: ignore[no-any-return]
    return _evenly_spaced(times, end, steps)


def _evenly_spaced(times: NDArray, end: int, steps: int) -> NDArray | None:
    spacings = np.unique(np.diff(times))
    if len(spacings) != 1 or not spacings[0]:
        return None
    return times[end - 1] + spacings[0] * np.arange(1, steps + 1)  # type: ignore[no-any-return]


def as_text(times: NDArray) -> NDArray:
    """ISO dates, with the time of day if any has one; or numbers with no needless zeros."""
    if times.dtype.kind != "M":
        return np.array([np.format_float_positional(time, trim="-") for time in times])
    exact = (times.astype(f"datetime64[{unit}]") for unit in ("D", "s", "us"))
    return next(each for each in exact if (each == times).all()).astype(str)
