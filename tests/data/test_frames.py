import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from backpass.data import Schema, read_table
from backpass.errors import DataError

pd = pytest.importorskip("pandas")
NAN = np.nan


def encode(source, **options):
    table = read_table(source)
    return Schema.infer(table, **options).encode(table)


@pytest.mark.parametrize("convert", ["clone", "lazy", "to_pandas", "to_arrow"])
def test_every_kind_of_frame_encodes_as_its_csv(save, convert):
    pytest.importorskip("pyarrow")
    frame = pl.DataFrame(
        {
            "x": [0.1, None, 2.5],
            "n": [1, 2, None],
            "word": ["a", None, "b"],
            "kind": pl.Series(["v", "u", "v"], dtype=pl.Categorical),
            "flag": [True, False, None],
            "day": [date(2024, 1, 2), None, date(2024, 5, 6)],
            "at": pl.Series([datetime(2024, 1, 2, hour) for hour in (1, 2, 3)]),
            "clock": [time(6), time(7), None],
            "cost": [Decimal("1.50"), Decimal("2.25"), None],
        }
    ).with_columns(pl.col("at").dt.replace_time_zone("Asia/Tokyo"))
    from_file = encode(save(frame.write_csv()))
    from_frame = encode(getattr(frame, convert)())
    np.testing.assert_array_equal(from_frame.numbers, from_file.numbers)
    assert (
        from_frame.codes.tolist() == from_file.codes.tolist() == [[2, 2, 3], [1, 1, 2], [3, 2, 1]]
    )


def test_pandas_types_are_kept():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "objects": np.array([1, 2.5, None], dtype=object),
            "mixed": np.array([1, "2.5", "?"], dtype=object),
            "wait": [timedelta(seconds=2), timedelta(minutes=1), None],
            7: pd.Categorical([10, 20, None]),
            ("a", "b"): pd.array([True, None, False], dtype="boolean"),
        },
        index=[5, 5, 1],
    )
    encoded = encode(frame)
    expected = [[1, 1, 1, 2], [NAN, 2.5, 2.5, 60], [3, NAN, NAN, NAN]]
    np.testing.assert_array_equal(encoded.numbers, expected)
    assert encoded.codes.tolist() == [[2, 3], [3, 1], [1, 2]]
    assert encode(frame, ignore=7).codes.shape == (3, 1)


def test_pandas_needs_no_pyarrow():
    program = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd
from backpass.data import Schema, Target, read_table
frame = pd.DataFrame({"s": ["a", None], "c": pd.Categorical(["u", "v"])})
frame["n"] = pd.array([1, 2], dtype="Int64")
frame["d"] = pd.to_datetime(["1970-01-02", "1970-01-03"], utc=True)
table = read_table(frame)
encoded = Schema.infer(table).encode(table)
print(encoded.codes.tolist(), encoded.numbers[:, :2].tolist(), Target.from_values(frame["c"]).task)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[[2, 1], [1, 2]] [[1.0, 1.0], [2.0, 2.0]] classes\n", result.stderr


def test_a_model_from_a_file_reads_what_pandas_made_of_that_file(learn, save):
    text = "zip,sex,ok,zone,y\n007,NA,TRUE,1,a\n012,f,FALSE,,b\n007,m,TRUE,2,a\n"
    learned = learn(text, categorical="zone")
    table = read_table(pd.read_csv(save(text)))
    assert learned.schema.encode(table).codes.tolist() == learned.codes.tolist()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int8, ">f8", object])
def test_an_array_keeps_every_column(dtype):
    array = np.column_stack([np.arange(60), np.ones(60), np.arange(60) % 7, np.zeros(60)])
    encoded = encode(array.astype(dtype))
    assert encoded.numbers.dtype == np.float64
    np.testing.assert_array_equal(encoded.numbers, array)


def test_an_array_is_copied_exactly(rng):
    array = rng.normal(size=(5, 3))
    array[1, 1] = NAN
    numbers = encode(array).numbers
    np.testing.assert_array_equal(numbers, array)
    assert not np.shares_memory(numbers, array)


def test_array_columns_are_named_by_position():
    encoded = encode(np.array([[1.5, 3, 9], [2.5, 4, 9]]), categorical=[1], ignore=[2])
    assert (encoded.numbers.tolist(), encoded.codes.tolist()) == ([[1.5], [2.5]], [[1], [2]])


def test_lists_of_rows_and_masked_arrays():
    encoded = encode([[0.1, "a"], [NAN, "b"], [3, None]])
    np.testing.assert_array_equal(encoded.numbers[:, 0], [0.1, NAN, 3])
    assert encoded.codes[:, 0].tolist() == [2, 3, 1]
    masked = np.ma.masked_equal([[1, -999], [2, 5]], -999)
    np.testing.assert_array_equal(encode(masked).numbers, [[1, NAN], [2, 5]])


def test_frames_and_arrays_stand_in_for_each_other():
    array = np.array([[1.0, 2], [3, 5]])
    frame = pd.DataFrame(array, columns=["b", "a"])
    assert Schema.infer(read_table(frame)).encode(read_table(array)).numbers.tolist() == [
        *array.tolist()
    ]
    schema = Schema.infer(read_table(array))
    for source in (frame, pd.DataFrame(array)[[1, 0]]):
        np.testing.assert_array_equal(schema.encode(read_table(source)).numbers, array)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.array([[1, 2], [3, np.inf]]), "the array, row 1, column '1': 'inf' is infinite"),
        (pl.DataFrame({"x": [1, -np.inf]}, strict=False), "row 1, column 'x': '-inf' is infinite"),
        (np.ones(3), "Reshape your data"),
        ([[1, 2], [3]], "rows of equal length"),
        (np.ones((0, 3)), "no rows"),
        (np.ones((2, 2), complex), "Complex data"),
        ({"a": [[1], [2]]}, "one row, or columns"),
    ],
)
def test_faults(source, message):
    with pytest.raises(DataError, match=message):
        encode(source)


def test_names_that_are_patterns_to_polars(save):
    frame = pd.DataFrame({"*": [1.5, 2.5], "^a.*$": ["u", "v"]})
    for source in (frame, save(frame.to_csv(index=False))):
        encoded = encode(source)
        assert (encoded.numbers.tolist(), encoded.codes.tolist()) == ([[1.5], [2.5]], [[1], [2]])


def test_dicts_and_lists_of_them_are_read_as_a_frame_is():
    frame = pd.DataFrame(
        {
            "size": [1.5, NAN, 3],
            "city": ["Oslo", None, "Rome"],
            "paid": [True, False, True],
            "day": pd.to_datetime(["2024-01-31", None, "2024-03-05"]),
        }
    )
    table = read_table(frame)
    schema = Schema.infer(table)
    expected = schema.encode(table)
    records = frame.to_dict("records")
    for source in (records, frame.to_dict("list"), records[0], [records[0], {"paid": False}]):
        encoded = schema.encode(read_table(source))
        rows = len(encoded.codes)
        np.testing.assert_array_equal(encoded.numbers, expected.numbers[:rows])
        np.testing.assert_array_equal(encoded.codes, expected.codes[:rows])
    with pytest.raises(DataError, match="equal length"):
        read_table({"a": [1, 2], "b": [1]})
    with pytest.raises(DataError, match=r"iloc\[\[0\]\]"):
        read_table(frame.iloc[0])


def test_a_frame_of_one_type_of_number_is_read_like_any_other(learn):
    frame = pd.DataFrame({"id": [1.0, 2, 3, 4, 5], "a": [0.5, 2, np.nan, 1, 7], "one": 1.0})
    frame = frame.assign(b=[4.0, 3, 9, 9, 8], y=[0.0, 1, 0, 1, 0])
    alike, mixed = learn(frame), learn(frame.astype({"b": int}))
    assert alike.schema == mixed.schema
    assert [feature.name for feature in alike.schema.number_features] == ["a", "b"]
    assert alike.schema.encode(read_table(frame[["b", "a"]][:1])).numbers.tolist() == [[0.5, 4]]
