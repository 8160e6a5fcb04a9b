"""Write predictions as CSV that a spreadsheet opens without running any of it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from backpass.data.table import distinct_names
from backpass.errors import DataError
from backpass.files import write_atomically

Columns = Mapping[str, ArrayLike]

FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
NEGATIVE_NUMBER = r"^-([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
CONTROL_CHARACTERS = {chr(code): f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}


def write_predictions(
    columns: Columns | Iterable[Columns], destination: str | os.PathLike[str] | TextIO
) -> int:
    """Write named columns of equal length, or chunks of them, and return the number of rows.

    A path gets them all or none. Text that a spreadsheet would take for a formula gets an
    apostrophe in front.
    """
    to_terminal = not isinstance(destination, str | os.PathLike) and destination.isatty()
    rows = 0

    def texts() -> Iterator[str]:
        nonlocal rows
        for number, chunk in enumerate([columns] if isinstance(columns, Mapping) else columns):
            names = distinct_names(_inert(pl.Series(list(chunk)), to_terminal).to_list())
            cells = (_inert(_as_series(values), to_terminal) for values in chunk.values())
            frame = pl.DataFrame(dict(zip(names, cells, strict=True)))
            rows += frame.height
            yield frame.write_csv(include_header=not number)

    if not isinstance(destination, str | os.PathLike):
        destination.writelines(texts())
        return rows
    try:
        write_atomically(Path(destination).expanduser(), (text.encode() for text in texts()))
    except OSError as error:
        raise DataError(f"Cannot write {os.fspath(destination)}: {error.strerror}.") from None
    return rows


def _as_series(values: ArrayLike) -> pl.Series:
    array = np.asarray(values)
    if array.dtype.kind in "iuf":
        return pl.Series(array, nan_to_null=True)
    return pl.Series([None if value is None else str(value) for value in array], dtype=pl.String)


def _inert(cells: pl.Series, to_terminal: bool) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    is_formula = cells.str.contains(FORMULA_START) & ~cells.str.contains(NEGATIVE_NUMBER)
    cells = ("'" + cells).zip_with(is_formula.fill_null(False), cells)
    return cells.str.replace_many(CONTROL_CHARACTERS) if to_terminal else cells
