"""Tables from what is already in memory: data frames, arrays and lists of rows."""

import datetime
import decimal
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.cells import are_finite, with_every_digit
from backpass.data.limits import check_width
from backpass.data.table import Table, distinct_names
from backpass.errors import DataError
from backpass.forks import check_polars_runs

FRAME, ARRAY, DICT = "the data frame", "the array", "the data"
_GAP_OBJECTS = {"None", "nan", "NaN", "NaT", "<NA>"}


def from_memory(data: Any) -> Table:
    if isinstance(data, Mapping):
        return _from_dict(data)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return _from_dict(_columns_of(data))
    if (table := _from_frame(data)) is not None:
        return table
    array = _as_array(data)
    if array.ndim != 2:
        raise DataError(
            f"A table needs rows of equal length, but this {type(data).__name__} has shape "
            f"{array.shape}. Reshape your data to (rows, columns): x.reshape(-1, 1) makes one "
            "column, and x.reshape(1, -1) one row."
        )
    return _from_array(array, ARRAY)


def read_targets(y: Any) -> Table:
    """A table of the answers given apart from their rows: an array, list, series or frame."""
    check_polars_runs()
    if isinstance(y, Table):
        return y
    if (table := _from_frame(y, series_name="y")) is None:
        array = _as_array(y)
        if array.ndim not in (1, 2):
            raise DataError(f"y has shape {array.shape}. Give one answer, or one list, a row.")
        table = _from_array(array[:, None] if array.ndim == 1 else array, "y")
    return replace(table, source="y")


def _from_frame(data: Any, series_name: str | None = None) -> Table | None:
    """The table in any library's frame. A series counts only if there is a name to fall back on."""
    if isinstance(data, np.ndarray | Sequence):
        return None
    import narwhals as nw  # Here, so that files and arrays do not wait for it.

    if nw.dependencies.is_pandas_like_dataframe(data):
        return _from_pandas(data)
    if nw.dependencies.is_pandas_like_series(data):
        if series_name is None:
            raise DataError(
                "A series could be a row or a column. Pass a data frame: frame.iloc[[0]] is one "
                'row, and frame[["name"]] one column.'
            )
        return _from_pandas(data.to_frame(name=series_name if data.name is None else data.name))
    found = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(found, nw.Series) and series_name is not None:
        return from_polars(found.to_polars().alias(found.name or series_name).to_frame(), FRAME)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    return from_polars(found.to_polars(), FRAME) if isinstance(found, nw.DataFrame) else None


def from_polars(frame: pl.DataFrame, source: str) -> Table:
    _check_shape(frame.shape, source)
    names = distinct_names(frame.columns)
    types = zip(names, frame.dtypes, strict=True)
    categorical = frozenset(name for name, dtype in types if dtype in (pl.Categorical, pl.Enum))
    return _table(source, names, frame.get_columns(), categorical=categorical)


def _table(source: str, names: Sequence[str], columns: Iterable[pl.Series], **facts: Any) -> Table:
    cells = pl.DataFrame([_simplify(column).alias(str(at)) for at, column in enumerate(columns)])
    _check_shape(cells.shape, source)
    facts = {"origin": "frame", **facts}
    return Table(source, tuple(names), cells, np.arange(cells.height), **facts)


def _simplify(column: pl.Series) -> pl.Series:
    """Leave fewer types to tell apart, and null as the only gap."""
    dtype = column.dtype
    if dtype.is_float():
        return column if are_finite(column) else column.fill_nan(None)
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Null | pl.Time):
        return column.cast(pl.String)
    if isinstance(dtype, pl.Decimal):
        return column.cast(pl.Float64) if dtype.scale else with_every_digit(column)
    if isinstance(dtype, pl.Duration):
        return column.dt.total_microseconds() / 1e6
    if isinstance(dtype, pl.Object):
        return _simplify(_from_objects(column.to_list()))
    return column


def _columns_of(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, NDArray[Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: np.fromiter((row.get(key) for row in rows), object, len(rows)) for key in keys}


def _from_dict(data: Mapping[Any, Any]) -> Table:
    """A dict holds whole columns, or else the cells of one row."""
    columns = [np.atleast_1d(_as_array(cells)) for cells in data.values()]
    shapes = {column.shape for column in columns}
    if len(shapes) != 1 or columns[0].ndim > 1:
        raise DataError("A dict must hold the cells of one row, or columns of equal length.")
    return _table(DICT, distinct_names([str(key) for key in data]), map(_from_vector, columns))


def _from_pandas(frame: Any) -> Table:
    """Column by column through NumPy, as the direct conversion needs pyarrow."""
    _check_shape(frame.shape, FRAME)
    labels = frame.columns.tolist()
    names = distinct_names([str(label) for label in labels])
    named = labels != list(range(len(labels)))
    dtype, *others = set(frame.dtypes.tolist())
    if not others and isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return replace(
            _from_array(frame.to_numpy(), FRAME), names=names, origin="frame", named=named
        )
    columns = dict(zip(names, (column for _, column in frame.items()), strict=True))
    categorical = frozenset(name for name in names if hasattr(columns[name].dtype, "categories"))
    cells = map(_from_pandas_column, columns.values())
    return _table(FRAME, names, cells, named=named, categorical=categorical)


def _from_pandas_column(column: Any) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_vector(column.to_numpy())
    if hasattr(dtype, "categories"):
        values = _from_pandas_column(dtype.categories.to_series())
        return values.gather(pl.Series(column.array.codes).cast(int).replace(-1, None))
    if getattr(dtype, "tz", None) is not None:
        return _from_pandas_column(column.dt.tz_convert(None))
    if dtype.name in ("str", "string") and dtype.storage == "pyarrow":
        return pl.Series(column.array.__arrow_array__())
    objects = np.array(column.astype(object), dtype=object)
    objects[column.isna().to_numpy()] = None
    return _from_objects(objects.tolist())


def _as_array(data: Any) -> NDArray[Any]:
    if hasattr(data, "toarray"):
        raise DataError("A sparse matrix is not supported here. Pass x.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    if not isinstance(data, Sequence):
        return np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:  # Rows of unequal length, which the caller reports by their shape.
        return np.fromiter(data, object, len(data))
    # NumPy turns numbers and NaN into text if any cell is text.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def _from_array(array: NDArray[Any], source: str) -> Table:
    _check_shape(array.shape, source)
    names = tuple(map(str, range(array.shape[1])))
    if array.dtype.kind in "biuf":
        cells = (
            array if array.dtype.isnative and array.dtype.char not in "eg" else array.astype(float)
        )
        return Table(source, names, cells, np.arange(len(array)), "array", named=False)
    return _table(source, names, map(_from_vector, array.T), origin="array", named=False)


def _check_shape(shape: tuple[int, ...], source: str) -> None:
    check_width(shape[1], source)
    if not shape[0]:
        raise DataError(f"There are no rows in {source} (shape={shape}).")
    if not shape[1]:
        raise DataError(
            f"There are no columns in {source}: "
            f"0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def _from_vector(values: NDArray[Any]) -> pl.Series:
    kind = values.dtype.kind
    if kind == "c":
        raise DataError("Complex data not supported. Give the real and imaginary parts as columns.")
    if kind in "Mm":
        return pl.Series(values.astype(f"{kind}8[us]"))
    if kind in "biuf":
        plain = values.astype(float) if values.dtype.char in "eg" else values
        return pl.Series(plain, nan_to_null=True)
    return _from_objects((values.astype(str) if kind == "S" else values).tolist())


def _from_objects(objects: list[Any]) -> pl.Series:
    """Python objects as a column of the type they share, or else as text."""
    if set(map(type, objects)) <= {str, NoneType}:
        return pl.Series(objects, dtype=pl.String)

    cells = [x if isinstance(x, str) or str(x) not in _GAP_OBJECTS else None for x in objects]
    types = set(map(type, cells)) - {NoneType}

    def all_are(*kinds: type) -> bool:
        return bool(types) and all(issubclass(found, kinds) for found in types)

    def each_as(convert: Callable[[Any], Any]) -> list[Any]:
        return [None if cell is None else convert(cell) for cell in cells]

    if all_are(bool, np.bool_):
        return pl.Series(each_as(bool), dtype=pl.Boolean)
    if all_are(numbers.Integral) and all(-(2**63) <= (cell or 0) < 2**63 for cell in cells):
        return pl.Series(each_as(int), dtype=pl.Int64)
    if all_are(numbers.Real, decimal.Decimal):
        return pl.Series(each_as(float), dtype=pl.Float64)
    if all_are(datetime.timedelta):
        return pl.Series(cells, dtype=pl.Duration)
    return pl.Series(each_as(str), dtype=pl.String)
