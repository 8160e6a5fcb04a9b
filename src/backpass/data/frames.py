"""Tables from what is already in memory: data frames, arrays and lists of rows."""

import datetime
import decimal
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.limits import check_width
from backpass.data.table import Table, distinct_names
from backpass.errors import DataError
from backpass.forks import check_polars_runs

FRAME, ARRAY, DICT = "the data frame", "the array", "the data"


def from_memory(data: Any) -> Table:
    import narwhals as nw  # Here, so that reading a file does not wait for it.

    if nw.dependencies.is_pandas_like_dataframe(data):
        return _from_pandas(data)
    if isinstance(data, Mapping):
        return _from_dict(data)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return _from_dict(_columns_of(data))
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return from_polars(frame.to_polars(), FRAME)

    if nw.dependencies.is_pandas_like_series(data):
        raise DataError(
            "A series could be a row or a column. Pass a data frame: frame.iloc[[0]] is one row, "
            'and frame[["name"]] one column.'
        )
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
    import narwhals as nw

    check_polars_runs()
    if isinstance(y, Table):
        return y
    if nw.dependencies.is_pandas_like_series(y):
        table = _from_pandas(y.to_frame(name="y" if y.name is None else y.name))
    elif isinstance(found := nw.from_native(y, allow_series=True, pass_through=True), nw.Series):
        table = from_polars(found.to_polars().alias(found.name or "y").to_frame(), "y")
    elif isinstance(found, nw.DataFrame | nw.LazyFrame):
        table = from_memory(y)
    else:
        array = _as_array(y)
        if array.ndim not in (1, 2):
            raise DataError(f"y has shape {array.shape}. Give one answer, or one list, a row.")
        table = _from_array(array[:, None] if array.ndim == 1 else array, "y")
    return replace(table, source="y")


def from_polars(frame: pl.DataFrame, source: str) -> Table:
    _check_shape(frame.shape, source)
    names = distinct_names(frame.columns)
    types = zip(names, frame.dtypes, strict=True)
    categorical = {name for name, dtype in types if dtype in (pl.Categorical, pl.Enum)}
    cells = pl.DataFrame([_simplify(column.alias(str(at))) for at, column in enumerate(frame)])
    lines = np.arange(frame.height)
    return Table(source, names, cells, lines, "frame", categorical=frozenset(categorical))


def _simplify(column: pl.Series) -> pl.Series:
    """Leave fewer types to tell apart, and null as the only gap."""
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Time):
        return column.cast(pl.String)
    if column.dtype.is_float():
        return column.fill_nan(None) if math.isnan(column.sum()) else column
    if column.dtype.is_decimal():
        return column.cast(pl.Float64)
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if column.dtype == pl.Object:
        return _from_objects(np.fromiter(column, object, len(column))).alias(column.name)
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
    names = distinct_names([str(key) for key in data])
    cells = pl.DataFrame(dict(zip(names, map(_from_vector, columns), strict=True)))
    return from_polars(cells, DICT)


def _from_pandas(frame: Any) -> Table:
    """Column by column through NumPy, as the direct conversion needs pyarrow."""
    _check_shape(frame.shape, FRAME)
    labels = list(frame.columns)
    names = distinct_names([str(label) for label in labels])
    columns = dict(zip(names, (column for _, column in frame.items()), strict=True))
    cells = pl.DataFrame({name: _from_pandas_column(column) for name, column in columns.items()})
    return replace(
        from_polars(cells, FRAME),
        named=labels != list(range(len(labels))),
        categorical=frozenset(name for name in names if columns[name].dtype.name == "category"),
    )


def _from_pandas_column(column: Any) -> pl.Series:
    if column.dtype.name == "category":
        values = _from_pandas_column(column.cat.categories.to_series())
        return values.gather(pl.Series(column.cat.codes.to_numpy()).cast(int).replace(-1, None))
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return _from_vector(column.to_numpy())
    objects = np.array(column.astype(object), dtype=object)
    objects[column.isna().to_numpy()] = None
    return _from_objects(objects)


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
    frame = pl.DataFrame(dict(zip(names, map(_from_vector, array.T), strict=True)))
    return replace(from_polars(frame, source), origin="array", named=False)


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
        return pl.Series(values.astype(float) if values.dtype.char in "eg" else values)
    return _from_objects((values.astype(str) if kind == "S" else values).astype(object))


def _from_objects(objects: NDArray[np.object_]) -> pl.Series:
    """Python objects as a column of the type they share, or else as text."""
    types = set(map(type, objects))
    if types <= {str, type(None)}:
        return pl.Series(objects.tolist(), dtype=pl.String)

    text = pl.Series(list(map(str, objects)), dtype=pl.String)
    is_gap = text.is_in(["None", "nan", "NaN", "NaT", "<NA>"]).to_numpy()
    is_gap = is_gap & ~np.fromiter((isinstance(cell, str) for cell in objects), bool)
    text = text.scatter(np.flatnonzero(is_gap), None)
    types = set(map(type, objects[~is_gap]))

    def all_are(*kinds: type) -> bool:
        return bool(types) and all(issubclass(found, kinds) for found in types)

    if all_are(bool, np.bool_):
        return text == "True"
    if all_are(numbers.Real, decimal.Decimal):
        is_whole = all_are(numbers.Integral)
        whole = text.cast(pl.Int64, strict=False)
        if is_whole and whole.null_count() == text.null_count():
            return whole
        return pl.Series(np.where(is_gap, np.nan, objects).astype(float))
    if all_are(datetime.timedelta):
        return pl.Series(np.where(is_gap, np.array(None), objects).tolist(), dtype=pl.Duration)
    return text
