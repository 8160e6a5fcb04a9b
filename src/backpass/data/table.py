"""A table as it was read: its cells, and where each came from."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from backpass.data.cells import cast_plainly
from backpass.data.wording import nearest, quote
from backpass.errors import DataError

Name: TypeAlias = str | int
Names: TypeAlias = Name | Iterable[Name] | None


@dataclass
class Whole:
    """What the parts of a table that is too large to hold know of each other."""

    counts: dict[str, pl.DataFrame] = field(default_factory=dict)
    """For some columns, each `spelling` with its `count` over all the rows."""
    spelled: dict[str, tuple[str, int]] = field(default_factory=dict)
    """A column's decimal mark or date order, and the first line of the part that settled it."""


@dataclass(frozen=True, eq=False)
class Table:
    """Rows and columns whose meaning is not yet decided. `read_table` makes one."""

    source: str
    """What messages call the table."""
    names: tuple[str, ...]
    cells: pl.DataFrame | NDArray[Any]
    """A frame, in which a file's cells are still text, or a 2-D array of numbers of one type.

    The frame does not carry `names`, as Polars would take one such as `*` for a pattern.
    """
    lines: NDArray[np.int64]
    """Each row's line in its file (from 1), or its position in its frame or array (from 0)."""
    origin: Literal["text", "sheet", "frame", "array", "names"]
    named: bool = True
    """False where the columns only have numbers, and so match by position."""
    separator: str | None = None
    categorical: frozenset[str] = frozenset()
    """The columns whose type in a data frame declares them to be categories."""
    default_target: str | None = None
    notes: tuple[str, ...] = ()
    """What was decided while reading, in plain words."""
    files: tuple[tuple[int, str], ...] = ()
    """If the rows come from several files: how many rows come before each, and its name."""
    whole: Whole | None = None
    """Set if these are only some of the rows: a chunk of a stream, or its sample."""

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: ArrayLike | slice) -> "Table":
        """The rows chosen by positions, a mask or a slice. They keep their line numbers."""
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else _as_index(rows)]
        return replace(self, cells=self.cells[chosen], lines=self.lines[chosen])

    def column(self, name: Name) -> pl.Series:
        """The cells of one column, as read."""
        name = self.find(name)
        if isinstance(self.cells, pl.DataFrame):
            return self.cells.to_series(self.positions[name])
        return pl.Series(values=self.cells[:, self.positions[name]], nan_to_null=True)

    def plain_floats(self, name: str) -> pl.Series | None:
        """A column of text as numbers, if a cast reads it all. Callers must not change it."""
        if name not in self._floats:
            cells = self.column(name)
            self._floats[name] = cast_plainly(cells) if cells.dtype == pl.String else None
        return self._floats[name]

    @cached_property
    def _floats(self) -> dict[str, pl.Series | None]:
        return {}

    def is_blank(self, name: str) -> bool:
        """Whether no cell of the column holds anything."""
        cells = self.column(name)
        if cells.dtype != pl.String:
            return not cells.count()
        starts_filled = any(cell and cell.strip() for cell in cells.head(10).to_list())
        return not (starts_filled or holds_something(cells).any())

    def counts(self, name: str) -> pl.DataFrame | None:
        """If this is a sample, how often each cell of the column comes in the whole."""
        return None if self.whole is None else self.whole.counts.get(name)

    def is_sample_of(self, name: str) -> bool:
        """Whether counts of the column's cells are those of some rows only."""
        return self.whole is not None and self.counts(name) is None

    def spelled_earlier(self, name: str) -> str | None:
        """The decimal mark or date order with which earlier chunks read the column."""
        spelling, line = (self.whole.spelled if self.whole else {}).get(name, (None, 0))
        return spelling if spelling and line < self.lines[0] else None

    def note_spelling(self, name: str, spelling: str) -> None:
        if self.whole is not None and self.spelled_earlier(name) is None:
            self.whole.spelled[name] = spelling, int(self.lines[0])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(name_key(name), []).append(name)
        return groups

    def lookup(self, name: Name) -> str | None:
        """The table's own spelling of a name that may differ in case or spacing."""
        if str(name) in self.positions:
            return str(name)
        matches = self._names_by_key.get(name_key(str(name)), [])
        return matches[0] if len(matches) == 1 else None

    def find(self, name: Name) -> str:
        """Like `lookup`, but a name that is absent is an error."""
        found = self.lookup(name)
        if found is not None:
            return found
        if self.named:
            hint = nearest(str(name), self.names)
        else:
            hint = (
                f"Its columns have no names and are numbered {self.names[0]} to {self.names[-1]}."
            )
        raise DataError(f"{self.source} has no column {quote(name)}. {hint}")

    def find_all(self, names: Names) -> list[str]:
        if names is None:
            return []
        if isinstance(names, str) or not isinstance(names, Iterable):
            return [self.find(names)]
        return list(dict.fromkeys(self.find(name) for name in names))

    def place(self, row: int, name: str | None = None) -> str:
        """Where a row or cell is, for the start of a message."""
        unit = "line" if self.origin == "text" else "row"
        line = self.lines[row]
        before, source = next((x for x in reversed(self.files) if x[0] < line), (0, self.source))
        place = f"{source}, {unit} {line - before}"
        return place if name is None else f"{place}, column {quote(name)}"

    def cell_error(self, name: str, at_fault: pl.Series, problem: str) -> DataError:
        """An error that quotes the first cell marked in `at_fault`, followed by `problem`."""
        rows = at_fault.arg_true()
        cell = str(self.column(name)[rows[0]]).strip()
        are_counted = len(rows) > 1 and self.whole is None
        others = f" (the first of {len(rows):,} such cells)" if are_counted else ""
        return DataError(f"{self.place(rows[0], name)}: {quote(cell)}{others} {problem}")


def _as_index(rows: ArrayLike) -> NDArray[Any]:
    index = np.asarray(rows)
    return index if index.size else index.astype(np.intp)


def holds_something(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return (cells.str.strip_chars() != "").fill_null(False)
    return cells.is_not_null()


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Names made unique: a blank one says its position, and a repeat gets a number."""
    taken: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        stem = name if name.strip() else f"unnamed {position}"
        candidate, copy = stem, 1
        while candidate in taken:
            copy += 1
            candidate = f"{stem} ({copy})"
        taken[candidate] = None
    return tuple(taken)


def is_saved_index(name: str) -> bool:
    """Whether pandas or R gives this name, or none, to the row labels that it saves."""
    pattern = r"unnamed 1|Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1|row\.?names"
    return re.fullmatch(pattern, name) is not None
