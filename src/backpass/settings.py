"""Checking the numbers that users give as options."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

from backpass.errors import SettingError


def check_number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
) -> float:
    if not (isinstance(value, Real) and above < float(value) < below and at_least <= float(value)):
        limits = (("above", above), ("at least", at_least), ("below", below))
        wanted = " and".join(f" {word} {limit:g}" for word, limit in limits if math.isfinite(limit))
        raise SettingError(f"{name} must be a finite number{wanted}, not {value!r}.")
    return float(value)


def check_count(name: str, value: Any, *, at_least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < at_least:
        raise SettingError(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(value)
