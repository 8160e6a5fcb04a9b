"""A column's values as a few levels, so that any condition on it is a set of levels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.explain.curves import as_date
from backpass.explain.sensitivity import known_values
from backpass.explain.subject import Column, Inputs, Subject
from backpass.graph.tensor import NDArray

_MOST_LEVELS = 48
_RARE = 0.05
_READABLE_DATE_PARTS = ("days", "day of month")


@dataclass(frozen=True, eq=False)
class Categories:
    name: str
    column: Column
    counts: NDArray
    """How often the data has each code."""

    def of(self, inputs: Inputs) -> NDArray:
        return inputs[self.column.array][:, self.column.positions[0]]

    def orders(self, levels: NDArray, losses: NDArray) -> list[NDArray]:
        """Rankings of the levels for a tree to cut: by how well each of a few answers suits."""
        counts = np.bincount(levels, minlength=len(self.counts)).clip(1)
        answers = losses.T[:1] if losses.shape[1] == 2 else losses.T[:: -(-losses.shape[1] // 8)]
        return [np.bincount(levels, each, len(counts)) / counts for each in answers]

    def describe(self, allowed: NDArray) -> tuple[NDArray, str, dict[str, Any]]:
        """The levels that the words allow, which settle rare ones too; the words; and data."""
        named = self.counts > _RARE * self.counts[self.counts > 0].mean()
        if allowed[named].all() or not allowed[named].any():
            named = self.counts > 0
        inside, outside = allowed & named, ~allowed & named
        negated = bool(outside.sum() < inside.sum())
        names = np.array(self.column.categories)[outside if negated else inside].tolist()
        verb = ("is not", "is none of") if negated else ("is", "is one of")
        words = f"{self.name} {verb[len(names) > 1]} {', '.join(names)}"
        return ~outside if negated else inside, words, {"not_in" if negated else "in": names}


@dataclass(frozen=True, eq=False)
class Ranges:
    """Level k holds the values above `cuts[k - 1]` and at most `cuts[k]`. Gaps come last."""

    name: str
    column: Column
    part: int
    cuts: NDArray
    has_gaps: bool

    def of(self, inputs: Inputs) -> NDArray:
        values = inputs[self.column.array][:, self.column.positions[self.part]]
        levels = np.searchsorted(self.cuts.astype(values.dtype), values)
        return np.where(np.isnan(values), len(self.cuts) + 1, levels)

    def orders(self, levels: NDArray, losses: NDArray) -> list[NDArray]:
        rising = np.arange(len(self.cuts) + 2.0)
        return [rising, np.r_[rising[:-1], -1]] if self.has_gaps else [rising]

    def describe(self, allowed: NDArray) -> tuple[NDArray, str, dict[str, Any]]:
        allowed = np.r_[allowed[:-1], allowed[-1] and self.has_gaps]
        inside = np.flatnonzero(allowed[:-1])
        facts: dict[str, Any] = {"empty": bool(allowed[-1])}
        if not len(inside):
            return allowed, f"{self.name} is empty", {**facts, "in": []}
        words = self.name
        if inside[0] > 0:
            facts["above"] = self._value(inside[0] - 1)
            words = f"{self.name} > {facts['above']}"
        if inside[-1] < len(self.cuts):
            facts["at_most"] = self._value(inside[-1])
            low = f"{facts['above']} < " if "above" in facts else ""
            words = f"{low}{self.name} <= {facts['at_most']}"
        if len(inside) == len(self.cuts) + 1:
            words += " is not empty"
        return allowed, f"({words} or is empty)" if allowed[-1] else words, facts

    def _value(self, cut: int) -> Any:
        value = float(self.cuts[cut])
        if self.column.parts and self.column.parts[self.part] == "days":
            return str(as_date(value))
        return int(value) if value.is_integer() and abs(value) < 1e15 else value


Levels = Categories | Ranges


def levels_of(subject: Subject) -> list[Levels]:
    found: list[Levels] = []
    for column in subject.columns:
        if column.categories:
            codes = subject.inputs[column.array][:, column.positions[0]]
            counts = np.bincount(codes, minlength=len(column.categories))
            found.append(Categories(column.name, column, counts))
            continue
        for part, kind in enumerate(column.parts or ("",)):
            if not kind or kind in _READABLE_DATE_PARTS:
                name = column.name if kind in ("", "days") else f"{column.name}: {kind}"
                values = known_values(subject, column, part).astype(np.float64)
                found.append(Ranges(name, column, part, _cuts(values), len(values) < len(subject)))
    return found


def _cuts(values: NDArray) -> NDArray:
    """Round numbers that part the values evenly, and the distinct values too, for a long tail."""
    distinct = np.unique(values)
    if len(distinct) > _MOST_LEVELS:
        shares = np.linspace(0, 1, _MOST_LEVELS // 2 + 1)
        each = [np.quantile(x, shares, method="lower") for x in (values, distinct)]
        marks = np.unique(each)
    else:
        marks = distinct
    places = np.searchsorted(distinct, marks[:-1])
    # A cut may move a quarter of the way to the next mark, or up to the next value.
    reach = np.maximum(marks[:-1] + np.diff(marks) / 4, (marks[:-1] + distinct[places + 1]) / 2)
    return np.array(
        [_roundest(*pair) for pair in zip(marks[:-1].tolist(), reach.tolist(), strict=True)]
    )


def _roundest(low: float, high: float) -> float:
    """The number with fewest digits that is at least `low` and below `high`."""
    if low <= 0 < high:
        return 0.0
    for digits in range(16):
        for near in (low, (low + high) / 2):
            if low <= (rounded := float(f"{near:.{digits}e}")) < high:
                return rounded
    return low
