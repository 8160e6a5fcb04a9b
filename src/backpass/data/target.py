"""What a model predicts: classes or numbers, from one column or several."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from backpass.data.categories import (
    GAP,
    UNKNOWN,
    case_matters,
    category_keys,
    number_cells,
    tally,
)
from backpass.data.cells import GAP_WORDS
from backpass.data.columns import NumberColumn, refuse_infinity
from backpass.data.frames import read_targets
from backpass.data.infer import as_numbers, has_leading_zeros, holds_dates
from backpass.data.numbers import best_reading, check_decimal
from backpass.data.saved import VERSION, column_to_json, columns_from_json, reading_saved
from backpass.data.schema import Schema
from backpass.data.table import Names, Table, is_saved_index
from backpass.data.task import guess_task
from backpass.data.wording import counted, option, quote, quote_all
from backpass.errors import DataError, SettingError

TASKS = ("classes", "numbers")
MOST_CLASSES = 10_000
_LABEL_DTYPES = "object|str|bool|u?int(8|16|32|64)|float(32|64)"
_MOST_PADDED_CHARACTERS = 1 << 26
# Among words, NA may be North America, None a diagnosis, and - the opposite of +.
NO_LABEL_WORDS = (GAP, "?", "n/a", "#n/a", "<na>", "nan", "null", "\\n")


@dataclass(frozen=True)
class ClassColumn:
    """Its fields are saved in model files, like those in `columns.py`."""

    kind: ClassVar[str] = "classes"
    name: str
    reason: str
    classes: tuple[Any, ...]
    dtype: str
    keep_case: bool = False

    @property
    def labels(self) -> NDArray[Any]:
        """The classes in order, spelled and typed as in training."""
        return np.array(self.classes, dtype=self.dtype)

    def is_valid(self) -> bool:
        count, longest = len(self.classes), max(len(str(label)) for label in self.classes)
        return (
            2 <= count == len(set(self.classes)) <= MOST_CLASSES
            and len(set(map(type, self.classes))) == 1
            and re.fullmatch(_LABEL_DTYPES, self.dtype) is not None
            and (self.dtype != "str" or count * longest <= _MOST_PADDED_CHARACTERS)
            and len(self.labels) == count
        )

    def read(self, table: Table, name: str) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Each row's class, or UNKNOWN, and whether the row has a label at all."""
        cells = table.column(name)
        # As text of the training type, so that float32 0.1 is spelled the same on both sides.
        known = pl.Series(self.labels.tolist() if self.labels.dtype.kind in "OU" else self.labels)
        spellings = tuple(known.cast(pl.String).to_list())
        labels = number_cells(cells, spellings, self.keep_case)
        present = cells.is_not_null().to_numpy().copy()
        if cells.dtype == pl.String:
            if len(unknown := np.flatnonzero(labels == UNKNOWN)):
                present[unknown] = ~category_keys(cells.gather(unknown)).is_in(GAP_WORDS).to_numpy()
            # A blank matches a class such as NA, when a reader may have emptied that.
            if any(label.strip().lower().rstrip(".") in GAP_WORDS for label in spellings):
                present &= (cells.str.strip_chars() != GAP).fill_null(False).to_numpy()
        return labels, present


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


def _subject(table: Table, name: str) -> str:
    if not table.named and len(table.names) == 1:
        return f"The target {table.source}"
    return f"The target {quote(name)} of {table.source}"


def _describe(
    table: Table, name: str, task: str | None, decimal: str | None
) -> ClassColumn | NumberColumn:
    cells = table.column(name)
    subject = _subject(table, name)
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise DataError(f"{subject} has type {cells.dtype}. Give one class or number a row.")
    if task != "classes" and holds_dates(cells):
        raise DataError(f"{subject} holds dates. Choose another column with {option('target')}.")
    if table.is_blank(name):
        raise DataError(f"{subject} is empty or NaN in every row.")
    if task == "classes":
        return _classes(table, name, "", limit_rare=False)
    if task is None and name in table.categorical:
        return _classes(table, name, ", by its type", limit_rare=False)

    remedy = "or pass --task classes (use bp.Classifier in Python)"
    is_flag = task == "numbers" and cells.dtype == pl.Boolean
    found = as_numbers(table, name, decimal, insist=is_flag, remedy=remedy)
    if found is None and task == "numbers":
        reading = best_reading(cells)
        at_fault = reading.is_word if reading.words else cells.is_not_null()
        raise table.cell_error(name, at_fault, f"is not a plain number. Correct it, {remedy}.")
    if found is None:
        return _classes(table, name, "", limit_rare=True)

    column, values = found
    if not values.count():
        raise DataError(f"{subject} is missing in every row.")
    if task == "numbers":
        return column
    if has_leading_zeros(cells, values):
        return _classes(table, name, ", as leading zeros mark codes", limit_rare=True)
    guess, why = guess_task(name, values)
    if guess == "classes":
        return _classes(table, name, f", as {why} (--task numbers overrides)", limit_rare=False)
    return replace(column, reason=f"{column.reason}, as {why} (--task classes overrides)")


def _classes(table: Table, name: str, why: str, limit_rare: bool) -> ClassColumn:
    cells = table.column(name)
    if cells.dtype.is_float():
        refuse_infinity(table, name, cells)
    if cells.dtype.is_temporal():
        cells = cells.cast(pl.String)
    keep_case = case_matters(cells)
    found = tally(cells, keep_case, table.counts(name))

    reading = best_reading(found["spelling"])
    are_numbers = not reading.words and reading.units is None and reading.values.count() > 1
    found = found.with_columns(order=reading.values if are_numbers else found["spelling"])
    is_file = table.origin in ("text", "sheet")
    # A folder called none, beside 1 and 2, was made on purpose.
    has_gap_words = are_numbers and table.origin != "names"
    no_label = GAP_WORDS if has_gap_words else NO_LABEL_WORDS if is_file else (GAP,)
    found = found.filter(~pl.col("key").str.to_lowercase().is_in(no_label))
    if is_file:
        found = found.with_columns(pl.col(pl.String).str.strip_chars())
    # Text in memory sorts as NumPy sorts it, which is the order scikit-learn's tools assume.
    found = found.sort("order" if is_file else "spelling", "key")

    subject = _subject(table, name)
    rows = int(found["count"].sum())
    if found.height < 2:
        only = f"only one class, {quote(found['spelling'][0])}" if found.height else "no labels"
        raise DataError(f"{subject} has {only}. Classifying needs at least two classes.")
    if found.height > MOST_CLASSES or (limit_rare and found.height > max(20, rows / 2)):
        raise DataError(
            f"{subject} has {found.height:,} different values in {rows:,} rows: too many to be "
            f"classes. Choose another column with {option('target')}."
        )

    classes = tuple(found["spelling"])
    reason = f"{counted(len(classes), 'class', 'classes')} ({quote_all(classes)}){why}"
    if (found["spellings"] > 1).any():
        reason += "; spellings that differ in case or spacing count as one"
    for label in found.filter(pl.col("key").is_in(["na", "none"]))["spelling"]:
        reason += f"; {quote(label)} is taken as a class, so empty its cells if it means no answer"
    return ClassColumn(name, reason, classes, found["spelling"].to_numpy().dtype.name, keep_case)
