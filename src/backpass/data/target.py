"""What a model predicts: classes or numbers, from one column or several."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from backpass.data.categories import (
    UNKNOWN,
    tally,
)
from backpass.data.classes import ClassColumn, call_target, find_classes
from backpass.data.columns import NumberColumn
from backpass.data.frames import read_targets
from backpass.data.infer import as_numbers, has_leading_zeros, holds_dates
from backpass.data.numbers import best_reading, check_decimal
from backpass.data.saved import VERSION, column_to_json, columns_from_json, reading_saved
from backpass.data.schema import Schema
from backpass.data.table import Names, Table, is_saved_index
from backpass.data.task import guess_task
from backpass.data.wording import counted, option, quote
from backpass.errors import DataError, SettingError

TASKS = ("classes", "numbers")


@dataclass(frozen=True)
class EncodedTarget:
    values: NDArray[Any]
    """Shape (rows, columns): int32 labels with -1 for none or unseen, or float64 with NaN."""
    present: NDArray[np.bool_]
    """Which rows have an answer in every target column."""
    unseen: dict[str, int]
    """Labels that training never saw, and their counts. Their rows are present, with label -1."""

    @property
    def missing(self) -> int:
        return int((~self.present).sum())


@dataclass(frozen=True)
class Target:
    columns: tuple[ClassColumn | NumberColumn, ...]
    """All of one kind."""

    @classmethod
    def infer(
        cls,
        table: Table,
        target: Names = None,
        *,
        task: str | None = None,
        decimal: str | None = None,
    ) -> "Target":
        """Describe the named columns, or else the table's own target or its last column."""
        if task not in (None, *TASKS):
            raise SettingError(f"The task must be classes or numbers, not {quote(task)}.")
        check_decimal(decimal)
        names = table.find_all(target)
        note = ""
        if not names and table.default_target is not None:
            names = [table.default_target]
        elif not names:
            names = [_last_column(table)]
            note = f". It is the last column; choose another with {option('target')}"

        columns = [_describe(table, name, task, decimal) for name in names]
        if len({column.kind for column in columns}) > 1:
            columns = _as_one_task(table, columns, decimal)
        return cls(tuple(replace(column, reason=column.reason + note) for column in columns))

    @classmethod
    def from_values(cls, y: Any, *, task: str | None = None) -> "Target":
        """Describe answers given apart from their table: an array, list, series or frame."""
        table = read_targets(y)
        target = cls.infer(table, table.names, task=task)
        if isinstance(y, np.ndarray) and y.dtype.kind in "OU" and target.task == "classes":
            dtype = "str" if y.dtype.kind == "U" else "object"
            return cls(tuple(replace(column, dtype=dtype) for column in target._class_columns))
        return target

    @property
    def task(self) -> str:
        return "classes" if self._class_columns else "numbers"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def classes(self) -> tuple[NDArray[Any], ...]:
        """For each target column, its labels in order. Empty if the task is numbers."""
        return tuple(column.labels for column in self._class_columns)

    @property
    def _class_columns(self) -> list[ClassColumn]:
        return [column for column in self.columns if isinstance(column, ClassColumn)]

    def describe(self) -> list[str]:
        return [f"Target {quote(column.name)}: {column.reason}." for column in self.columns]

    def encode(
        self, table: Table, schema: Schema | None = None, *, decimal: str | None = None
    ) -> EncodedTarget:
        """The answers in a table. `schema` locates them where columns match by position."""
        matches = {} if schema is None else schema.match(table)
        for name in self.names:
            if schema is not None and name not in matches and not (table.named and schema.named):
                raise DataError(f"{table.source} lacks the target column, so it has no answers.")
        names = [matches.get(name) or table.find(name) for name in self.names]
        return self._encode(table, names, decimal)

    def encode_values(self, y: Any) -> EncodedTarget:
        """The answers in an array, list, series or frame of the kind given to `from_values`."""
        table = read_targets(y)
        if len(table.names) != len(self.columns):
            raise DataError(
                f"y has {counted(len(table.names), 'column')}, not {len(self.columns)} as before."
            )
        return self._encode(
            table, list(self.names if set(self.names) == set(table.names) else table.names), None
        )

    def _encode(self, table: Table, names: list[str], decimal: str | None) -> EncodedTarget:
        outputs: list[NDArray[Any]] = []
        present = np.ones(len(table), dtype=bool)
        unseen: dict[str, int] = {}
        for column, name in zip(self.columns, names, strict=True):
            if isinstance(column, NumberColumn):
                outputs.append(column.read(table, name, decimal).values.to_numpy())
                present &= ~np.isnan(outputs[-1])
                continue
            labels, has_label = column.read(table, name)
            outputs.append(np.where(has_label, labels, np.int32(UNKNOWN)))
            present &= has_label
            if not (is_unseen := has_label & (labels == UNKNOWN)).any():
                continue
            strangers = table.column(name).filter(is_unseen)
            for label, count in tally(strangers.cast(pl.String))["spelling", "count"].iter_rows():
                unseen[label.strip()] = unseen.get(label.strip(), 0) + count
        return EncodedTarget(np.stack(outputs, axis=1), present, unseen)

    def decode(self, predictions: ArrayLike) -> NDArray[Any]:
        """Class numbers as the labels of training, or numbers as they are. The shape is kept."""
        predicted = np.asarray(predictions)
        if self.task == "numbers":
            return predicted.astype(np.float64)
        if (predicted < 0).any():
            raise DataError("A label of -1 stands for no class, so it cannot be decoded.")
        by_column = predicted.reshape(len(predicted), len(self.columns)).T
        decoded = [labels[codes] for labels, codes in zip(self.classes, by_column, strict=True)]
        if len({labels.dtype.kind for labels in decoded}) > 1:
            decoded = [labels.astype(object) for labels in decoded]
        return np.stack(decoded, axis=1).reshape(predicted.shape)

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, "columns": [column_to_json(column) for column in self.columns]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Target":
        with reading_saved(saved, "description of its target"):
            kind = ClassColumn if saved["columns"][0]["kind"] == "classes" else NumberColumn
            return cls(columns_from_json(saved["columns"], [kind]))


def _last_column(table: Table) -> str:
    for name in reversed(table.names):
        is_padding = not table.named and table.is_blank(name)
        if not is_saved_index(name) and not is_padding:
            return name
    return table.names[-1]


def _as_one_task(
    table: Table, columns: list[ClassColumn | NumberColumn], decimal: str | None
) -> list[ClassColumn | NumberColumn]:
    """Beside a quantity, whole numbers that looked like classes are quantities too."""
    for column in columns:
        if isinstance(column, ClassColumn) and best_reading(table.column(column.name)).words:
            raise DataError(
                f"The target {quote(column.name)} holds classes while another holds numbers. "
                "Train a model for each kind."
            )
    return [_describe(table, column.name, "numbers", decimal) for column in columns]


def _describe(
    table: Table, name: str, task: str | None, decimal: str | None
) -> ClassColumn | NumberColumn:
    cells = table.column(name)
    subject = call_target(table, name)
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise DataError(f"{subject} has type {cells.dtype}. Give one class or number a row.")
    if task != "classes" and holds_dates(cells):
        raise DataError(f"{subject} holds dates. Choose another column with {option('target')}.")
    if table.is_blank(name):
        raise DataError(f"{subject} is empty or NaN in every row.")
    if task == "classes":
        return find_classes(table, name, "", limit_rare=False)
    if task is None and name in table.categorical:
        return find_classes(table, name, ", by its type", limit_rare=False)

    remedy = "or pass --task classes (use bp.Classifier in Python)"
    is_flag = task == "numbers" and cells.dtype == pl.Boolean
    found = as_numbers(table, name, decimal, insist=is_flag, remedy=remedy)
    if found is None and task == "numbers":
        reading = best_reading(cells)
        at_fault = reading.is_word if reading.words else cells.is_not_null()
        raise table.cell_error(name, at_fault, f"is not a plain number. Correct it, {remedy}.")
    if found is None:
        return find_classes(table, name, "", limit_rare=True)

    column, values = found
    if not values.count():
        raise DataError(f"{subject} is missing in every row.")
    if task == "numbers":
        return column
    if has_leading_zeros(cells, values):
        return find_classes(table, name, ", as leading zeros mark codes", limit_rare=True)
    guess, why = guess_task(name, values)
    if guess == "classes":
        return find_classes(table, name, f", as {why} (--task numbers overrides)", limit_rare=False)
    return replace(column, reason=f"{column.reason}, as {why} (--task classes overrides)")
