"""A table to learn from, with its answers, weights, groups and times."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from backpass.data import EncodedTarget, Schema, Table, Target
from backpass.data.categories import category_keys
from backpass.data.chunks import Stream
from backpass.data.columns import NumberColumn
from backpass.data.dates import read_dates
from backpass.data.frames import read_targets
from backpass.data.infer import holds_dates
from backpass.data.table import Names
from backpass.data.wording import counted, quote, quote_all
from backpass.errors import DataError, SettingError
from backpass.graph.tensor import NDArray
from backpass.tasks.fitted import FittedModel
from backpass.tasks.splits import Cases
from backpass.tasks.table.encoder import SpelledTable, TableEncoder
from backpass.tasks.table.fit import Encoded, fit_encoded
from backpass.tasks.table.rows import find_twins
from backpass.tasks.table.settings import TableSettings

if TYPE_CHECKING:
    from backpass.tasks.table.large import LargeTableProblem


def table_problem(
    opened: Table | Stream, target: Names, task: str | None, settings: TableSettings, **roles: Any
) -> TableProblem | LargeTableProblem:
    """For a table that holds its own answers. A stream's `roles` must be names of columns."""
    if isinstance(opened, Stream):
        from backpass.tasks.table.large import problem_of_stream

        return problem_of_stream(opened, target, task, settings, **roles)
    answers = Target.infer(opened, target, task=task, decimal=settings.decimal)
    return TableProblem(opened, answers, settings, **roles)


class TableProblem:
    """What the estimators and `backpass train` both fit.

    Args:
        y: The answers, if they are not in the table's own target columns.
        weights, groups, times: Each is the name of a column, or one value a row. A column of
            weights or groups gives no feature.
        validation: Rows on which to choose the checkpoint and calibrate, as `(data,)` if they
            hold their answers, or as `(data, y)` or `(data, y, weights)`.
        is_sample: Whether the table only stands for a larger one, and will not itself be fitted.
    """

    def __init__(
        self,
        table: Table,
        target: Target,
        settings: TableSettings,
        *,
        y: Any = None,
        weights: Any = None,
        groups: Any = None,
        times: Any = None,
        validation: tuple[Any, ...] | None = None,
        is_sample: bool = False,
    ) -> None:
        if groups is not None and times is not None:
            raise SettingError("Split by group or by time, not by both.")
        self.table, self.target, self.settings = table, target, settings
        self._target_names = target.names if y is None else ()
        self._roles = {
            table.find(name): role
            for name, role in ((weights, "the weight of each row"), (groups, "the group"))
            if isinstance(name, str)
        }
        if both := set(self._roles) & set(self._target_names):
            name = both.pop()
            raise SettingError(f"Column {quote(name)} is the target, and also {self._roles[name]}.")
        self._validation = validation
        self.weight_column = weights if isinstance(weights, str) else None
        if y is None:
            self._truth = target.encode(table, decimal=settings.decimal)
        else:
            self._truth = target.encode_values(y)
        all_weights = self._scaled_weights(table, self._truth, weights)
        self._rows = rows = np.flatnonzero(all_weights)
        self.encoder, self._inputs = self._encode(rows)
        self.cases = Cases(
            self._truth.values[rows],
            all_weights[rows],
            rows if is_sample else find_twins(self._inputs),
            None if groups is None else self._groups(groups)[rows],
            None if times is None else self._times(times),
        )

    @property
    def encoded(self) -> Encoded:
        return Encoded(self._inputs, self.cases)

    def describe(self) -> list[str]:
        rows, missing = len(self.table), self._truth.missing
        return self.sentences(self.encoder.schema, rows, missing, rows - missing - len(self._rows))

    def sentences(self, schema: Schema, rows: int, missing: int, weightless: int) -> list[str]:
        table = self.table
        size = f"{counted(rows, 'row')} and {counted(len(table.names), 'column')}"
        lines = [f"Read {size} from {table.source}.", *table.notes, *self.target.describe()]
        if missing:
            lines.append(f"Left out {counted(missing, 'row')} with no target.")
        if weightless:
            lines.append(f"Left out {counted(weightless, 'row')} of weight 0.")
        if copies := len(self._rows) - len(np.unique(self.cases.twins)):
            lines.append(f"{counted(copies, 'repeated row')} will stay with the first copy.")
        described = zip(schema.columns, schema.describe(), strict=True)
        return lines + [
            f"  {line}" for column, line in described if column.name not in self._target_names
        ]

    def take(self, rows: NDArray) -> SpelledTable:
        return self.spelled(self.table.take(self._rows[rows]))

    def fit(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        encoder, inputs, cases = self.encoder, self._inputs, self.cases
        if len(rows) < len(cases):
            encoder, inputs = self._encode(self._rows[rows])
            cases = cases.take(rows)
        data, validation = Encoded(inputs, cases), self.own_validation(encoder)
        return fit_encoded(encoder, self.target, data, validation, self.settings, seconds)

    def own_validation(self, encoder: TableEncoder) -> Encoded | None:
        return None if self._validation is None else self._held_out(encoder, *self._validation)

    def spelled(self, table: Table) -> SpelledTable:
        return SpelledTable(table, self.settings.date_order, self.settings.decimal)

    def _encode(self, rows: NDArray) -> tuple[TableEncoder, tuple[NDArray, ...]]:
        """A schema that these rows alone have decided, and the rows in its terms."""
        table, settings = self.table, self.settings
        is_whole = len(rows) == len(table)
        schema = Schema.infer(
            table,
            target=self._target_names,
            rows=None if is_whole else rows,
            categorical=settings.categorical,
            numeric=settings.numeric,
            ignore=[*table.find_all(settings.ignore), *self._roles],
            date_order=settings.date_order,
            decimal=settings.decimal,
        )
        columns = (
            replace(column, reason=self._roles.get(column.name, column.reason))
            for column in schema.columns
        )
        encoder = TableEncoder(replace(schema, columns=tuple(columns)))
        return encoder, encoder.inputs(self.spelled(table if is_whole else table.take(rows)))

    def _held_out(
        self, encoder: TableEncoder, source: Any, y: Any = None, weights: Any = None
    ) -> Encoded:
        data = self.spelled(encoder.schema.read(source))
        truth = encoder.answers(data, self.target) if y is None else self.target.encode_values(y)
        if truth.unseen:
            raise DataError(
                f"The validation rows have labels that no training row has: "
                f"{quote_all(list(truth.unseen))}."
            )
        if weights is None and self.weight_column and data.table.lookup(self.weight_column):
            weights = self.weight_column
        weights = self._scaled_weights(data.table, truth, weights)
        cases = Cases(truth.values, weights, np.arange(len(weights)))
        return Encoded(encoder.inputs(data), cases).take(np.flatnonzero(weights))

    def _scaled_weights(self, table: Table, truth: EncodedTarget, given: Any) -> NDArray:
        weights = self.weights_in(table, truth, given)
        if not weights.any():
            raise DataError(f"Every row of {table.source} has a weight of zero, or no answer.")
        return weights / weights.max()  # type: ignore[no-any-return]

    def weights_in(self, table: Table, truth: EncodedTarget, given: Any) -> NDArray:
        """Each row's weight, which is 0 if it has no answer."""
        if len(truth.values) != len(table):
            raise DataError(
                f"There are {len(table):,} rows in {table.source}, but {len(truth.values):,} in y. "
                "Give one answer a row."
            )
        weights = truth.present.astype(float)
        if given is not None:
            source, name = _column(table, given, "sample_weight")
            cells = NumberColumn(name, "").read(source, name, self.settings.decimal).values
            if (wrong := (cells < 0).fill_null(True) & pl.Series(truth.present)).any():
                raise source.cell_error(name, wrong, "is not a weight. Give a number, 0 or more.")
            weights *= cells.fill_null(0).to_numpy()
        return weights

    def _groups(self, given: Any) -> NDArray:
        source, name = _column(self.table, given, "groups")
        return category_keys(source.column(name)).rank("dense").to_numpy()

    def _times(self, given: Any) -> NDArray:
        source, name = _column(self.table, given, "times")
        return self.times_in(source.take(self._rows), name).rank("dense").to_numpy()

    def times_in(self, source: Table, name: str) -> pl.Series:
        if holds_dates(source.column(name)):
            times = read_dates(source, name, self.settings.date_order)[0].to_physical()
        else:
            column = NumberColumn(name, "", words_are_gaps=True)
            times = column.read(source, name, self.settings.decimal).values
        if times.has_nulls():
            raise source.cell_error(
                name, times.is_null(), "is no time. Every row needs a date or a number there."
            )
        return times


def _column(table: Table, given: Any, role: str) -> tuple[Table, str]:
    """Where to find values that were given by a column's name, or as one value a row."""
    if isinstance(given, str):
        return table, table.find(given)
    source = replace(read_targets(given), source=role)
    if (len(source), len(source.names)) != (len(table), 1):
        raise DataError(
            f"{role} has shape {(len(source), len(source.names))}, but needs one value for each "
            f"of the {len(table):,} rows."
        )
    return source, source.names[0]
