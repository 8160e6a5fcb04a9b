"""Response curves: the outputs as one column sweeps its range and the others stay as they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.data.wording import nearest, quote
from backpass.errors import DataError, SettingError
from backpass.explain.outputs import output_choices
from backpass.explain.subject import Column, Subject, subject_of
from backpass.explain.tables import Rows, Tabular
from backpass.graph.tensor import NDArray
from backpass.settings import check_count

_MOST_ROWS = 200
_MOST_CATEGORIES = 12


@dataclass(frozen=True, repr=False)
class Curve(Tabular):
    """
    Attributes:
        grid: The column's values: numbers, dates or the commonest categories.
        outputs: The classes or targets.
        each_row: The outputs, as (grid, rows, outputs).
    """

    column: str
    grid: NDArray
    outputs: list[Any]
    each_row: NDArray

    @property
    def mean(self) -> NDArray:
        """The partial dependence, as (grid, outputs)."""
        return np.asarray(self.each_row.mean(1))

    def table(self) -> tuple[Sequence[str], Rows]:
        pairs = zip(self.grid, self.mean, strict=True)
        rows = [[str(value), *(f"{x:.4g}" for x in means)] for value, means in pairs]
        return [self.column, *map(str, self.outputs)], rows


def response_curve(model: Any, data: Any, column: str, *, points: int = 24) -> Curve:
    """Give up to 200 rows each of some values that `column` has in the data, and predict."""
    subject = subject_of(model, data)
    subject.need_columns("Response curves")
    columns = {each.name: each for each in subject.columns}
    if column not in columns:
        raise SettingError(
            f"The model uses no column {quote(column)}. {nearest(str(column), columns)}"
        )
    own, rows = columns[column], subject.sample(_MOST_ROWS)
    donors, grid = _grid(subject, own, check_count("points", points, at_least=2))
    repeated = rows.take(np.tile(np.arange(len(rows)), len(donors))).inputs
    outputs = subject.outputs(own.replaced(repeated, subject.take(donors.repeat(len(rows))).inputs))
    outputs = outputs.reshape(len(donors), len(rows), -1)
    choices = output_choices(subject, outputs.shape[-1])
    return Curve(column, grid, list(choices), outputs[..., list(choices.values())])


def as_date(days: Any) -> Any:
    """A date feature's days since 1970, to the minute unless all are whole days."""
    minutes = np.round(np.asarray(days) * 1440).astype(np.int64).astype("datetime64[m]")
    return minutes if np.any(np.asarray(days) % 1) else minutes.astype("datetime64[D]")


def _grid(subject: Subject, column: Column, points: int) -> tuple[NDArray, NDArray]:
    """Rows that hold the values to try, and those values."""
    cells = subject.inputs[column.array][:, column.positions[0]]
    values, rows, counts = np.unique(cells, return_index=True, return_counts=True)
    if column.categories:
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        return rows[common], np.array(column.categories)[values[common]]
    known = ~np.isnan(values)
    if not known.any():
        raise DataError(f"Column {quote(column.name)} is empty in this data.")
    values, rows = values[known], rows[known]
    if len(values) > points:
        low, high = np.nanquantile(cells, [0.005, 0.995], method="nearest")
        ranks = np.linspace(values.searchsorted(low), values.searchsorted(high), points)
        chosen = np.unique(ranks.round().astype(int))
        values, rows = values[chosen], rows[chosen]
    return rows, as_date(values) if column.parts[:1] == ("days",) else values
