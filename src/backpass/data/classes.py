"""A target of classes: finding its labels, and reading them in any later table."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.categories import (
    GAP,
    UNKNOWN,
    case_matters,
    category_keys,
    number_cells,
    tally,
)
from backpass.data.cells import GAP_WORDS
from backpass.data.columns import refuse_infinity
from backpass.data.numbers import best_reading
from backpass.data.table import Table
from backpass.data.wording import counted, option, quote, quote_all
from backpass.errors import DataError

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


def call_target(table: Table, name: str) -> str:
    if not table.named and len(table.names) == 1:
        return f"The target {table.source}"
    return f"The target {quote(name)} of {table.source}"


def find_classes(table: Table, name: str, why: str, limit_rare: bool) -> ClassColumn:
    """`why` ends the reason given. `limit_rare` refuses labels that mostly differ."""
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

    subject = call_target(table, name)
    rows = int(found["count"].sum())
    if found.height < 2:
        only = f"only one class, {quote(found['spelling'][0])}" if found.height else "no labels"
        raise DataError(f"{subject} has {only}. Classifying needs at least two classes.")
    if found.height > MOST_CLASSES or (limit_rare and found.height > max(20, rows / 2)):
        sampled = "sampled " if table.is_sample_of(name) else ""
        raise DataError(
            f"{subject} has {found.height:,} different values in {rows:,} {sampled}rows: too many "
            f"to be classes. Choose another column with {option('target')}."
        )

    classes = tuple(found["spelling"])
    reason = f"{counted(len(classes), 'class', 'classes')} ({quote_all(classes)}){why}"
    if (found["spellings"] > 1).any():
        reason += "; spellings that differ in case or spacing count as one"
    for label in found.filter(pl.col("key").is_in(["na", "none"]))["spelling"]:
        reason += f"; {quote(label)} is taken as a class, so empty its cells if it means no answer"
    return ClassColumn(name, reason, classes, found["spelling"].to_numpy().dtype.name, keep_case)
