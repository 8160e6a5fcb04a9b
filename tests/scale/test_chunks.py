"""A file read in chunks against the same file read whole."""

import gzip

import numpy as np
import polars as pl
import pytest

from backpass import DataError
from backpass.data import Table, open_table, read_table
from backpass.data.chunks import Stream, join
from backpass.tasks.table.problem import table_problem
from backpass.tasks.table.settings import TableSettings

pytestmark = pytest.mark.usefixtures("small_chunks")
LATE = 2600


def lines_of(frame, **options):
    return frame.write_csv(**options).splitlines()


def with_cell(frame, column, cell, row=LATE):
    return frame.with_columns(frame[column].cast(pl.String).scatter(row, cell))


def with_line(frame, line, at=LATE):
    lines = lines_of(frame)
    return "\n".join([*lines[:at], line, *lines[at:]])


def dated(frame, late):
    return with_cell(frame.with_columns(day=pl.lit("13/02/2024")), "day", "01/02/2024", 5).pipe(
        with_cell, "day", late
    )[["day", *frame.columns]]


def totals(frame, label):
    sums = ",".join(f"{frame[name].sum():.4f}" for name in ("x", "noise", "count"))
    return frame.write_csv() + f"{sums},{label},{label and 'top'}\n"


def notes(frame):
    return frame.with_columns(colour=pl.format('{}\n"said" the, cat', "colour"))


def padded_late(counts):
    codes = (counts % 20).cast(pl.String)
    return pl.concat([codes[:1500], codes[1500:].str.zfill(3)])


def capped_late(frame):
    few = (frame["count"] % 4).cast(pl.String)
    return pl.concat([few[:1500], few[1500:].replace("3", "3+")])


FORMS = {
    "plain": lambda f: f.write_csv(),
    "gzip": lambda f: gzip.compress(f.write_csv().encode()),
    "windows": lambda f: "\r\n".join(["A title", "", *lines_of(f)]),
    "old mac": lambda f: "\r".join(lines_of(f)),
    "utf-16": lambda f: with_cell(f, "colour", "grün").write_csv().encode("utf-16"),
    "late utf-8": lambda f: with_cell(f, "colour", "grün").write_csv(),
    "decimal comma": lambda f: f.write_csv(separator=";", decimal_comma=True),
    "blanks": lambda f: "\n".join(x.replace(",", "  ") for x in lines_of(f)[1:]),
    "line breaks in cells": lambda f: notes(f).write_csv(),
    "inch marks": lambda f: f.write_csv().replace("red", '5" nail'),
    "empty lines": lambda f: with_line(f, "\n,,,,\n"),
    "late gap": lambda f: with_cell(f, "x", "N/A").write_csv(),
    "late fraction": lambda f: with_cell(f, "count", "1.6").write_csv(),
    "late leading zeros": lambda f: f.with_columns(count=padded_late(f["count"])).write_csv(),
    "zeros in another column": lambda f: f.with_columns(
        colour="0" + f["count"].cast(str)
    ).write_csv(),
    "gap among whole numbers": lambda f: with_cell(f, "count", "NA").write_csv(),
    "many gaps": lambda f: f.with_columns(x=pl.when(pl.col("x") < 1).then("x")).write_csv(
        null_value="NA"
    ),
    "late labels among whole numbers": lambda f: f.with_columns(count=capped_late(f)).write_csv(),
    "whole floats": lambda f: f.with_columns(pl.col("count").cast(float)).write_csv(),
    "identifier": lambda f: f.rename({"count": "shop_id"}).write_csv(),
    "large offset": lambda f: f.with_columns(pl.col("count") + 1_700_000_000_000).write_csv(),
    "late class": lambda f: with_cell(f, "label", "rare").write_csv(),
    "late category": lambda f: with_cell(f, "colour", "Pink").write_csv(),
    "no target": lambda f: with_cell(f, "label", "").write_csv(),
    "constant until late": lambda f: with_cell(f.with_columns(count=7), "count", "8").write_csv(),
    "empty until late": lambda f: with_cell(f.with_columns(x=None), "x", "a").write_csv(),
    "row numbers": lambda f: f.with_row_index("row").write_csv(),
    "dates": lambda f: dated(f, "25/12/2024").write_csv(),
}
FAULTS = {
    "stray word": lambda f: with_cell(f, "x", "oops").write_csv(),
    "number with a tail": lambda f: with_cell(f, "x", "1.5abc").write_csv(),
    "stray among whole numbers": lambda f: with_cell(f, "count", "12 kg").write_csv(),
    "other decimal mark": lambda f: with_cell(f, "x", "1,5").write_csv(),
    "infinity": lambda f: with_cell(f, "x", "Infinity").write_csv(),
    "no date": lambda f: dated(f, "soon").write_csv(),
    "short row": lambda f: with_line(f, "1.5,2.5,3,red"),
    "long row": lambda f: with_line(f, "1.5,2.5,3,red,low,6"),
    "short row after line breaks": lambda f: notes(f).write_csv() + "1.5,2\n",
    "second header": lambda f: with_line(f, ",".join(f.columns)),
    "open quote": lambda f: with_line(f, '1.5,2.5,3,"red,low'),
    "totals": lambda f: totals(f, "Total"),
    "unlabelled totals": lambda f: totals(f.with_columns(pl.col("x", "noise").abs()), ""),
    "cut gzip": lambda f: gzip.compress(f.write_csv().encode())[:-3000],
}


def written(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def problem_of(opened, **settings):
    return table_problem(opened, None, None, TableSettings(**settings))


@pytest.mark.parametrize("form", FORMS)
def test_chunks_give_the_cells_lines_and_decisions_of_the_whole(form, frame, tmp_path):
    path = written(tmp_path, FORMS[form](frame))
    whole, stream = read_table(path), open_table(path)
    assert isinstance(stream, Stream)
    joined = join([chunk for _, chunk in stream.chunks()])
    assert joined.names == whole.names
    assert joined.cells.rows() == whole.cells.rows()
    assert joined.lines.tolist() == whole.lines.tolist()

    large, small = problem_of(open_table(path)), problem_of(whole)
    assert large.describe() == [line for line in small.describe() if "repeated row" not in line]
    assert large.target == small.target
    stored = [data for _, data in large.everything.store.scan(large.everything)]
    for position, expected in enumerate(small.encoded.inputs):
        found = np.concatenate([data.inputs[position] for data in stored])
        errors = np.abs(np.sort(found, axis=0) - np.sort(expected, axis=0))
        assert (np.isnan(found).sum(0) == np.isnan(expected).sum(0)).all()
        assert (
            np.nanmax(errors, 0) <= 1e-7 * (np.nanmax(expected, 0) - np.nanmin(expected, 0))
        ).all()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_late_fault_gives_the_error_of_the_whole(fault, frame, tmp_path):
    path = written(tmp_path, FAULTS[fault](frame))
    with pytest.raises(DataError) as whole:
        problem_of(read_table(path))
    with pytest.raises(DataError) as streamed:
        problem_of(open_table(path))
    assert str(streamed.value) == str(whole.value)


def test_a_late_word_is_a_gap_if_the_column_is_said_to_be_numeric(frame, tmp_path):
    path = written(tmp_path, FAULTS["stray word"](frame))
    lines = problem_of(open_table(path), numeric="x").describe()
    assert "  'x': numbers; words taken as missing; 1 missing" in lines


def test_late_surprises_that_a_whole_file_would_absorb_are_errors(frame, tmp_path):
    lines = [f"{line}," for line in lines_of(frame)]
    lines[LATE] += "9"
    with pytest.raises(DataError, match=f"line {LATE + 1}: cell 6 is filled"):
        problem_of(open_table(written(tmp_path, "\n".join(lines))))

    text = with_cell(frame, "colour", "LATE").write_csv().replace("green", "grün").encode()
    with pytest.raises(DataError, match=f"line {LATE + 2}: this text is not in utf-8"):
        problem_of(open_table(written(tmp_path, text.replace(b"LATE", b"gr\xfcn"))))


def test_parquet_files_are_one_table_whose_faults_name_their_file(frame, tmp_path):
    frame[:1000].write_parquet(tmp_path / "a.parquet")
    other = frame[1000:].with_columns(pl.col("count").cast(float))[frame.columns[::-1]]
    other.write_parquet(tmp_path / "b.parquet")
    pattern = str(tmp_path / "*.parquet")
    assert read_table(pattern).cells.rows() == frame.rows()
    assert problem_of(open_table(pattern)).describe()[0].startswith("Read 3,000 rows")

    other.with_columns(other["x"].clone().scatter(1500, np.inf)).write_parquet(
        tmp_path / "b.parquet"
    )
    with pytest.raises(DataError, match=r"b\.parquet, row 1501, column 'x': 'inf' is infinite"):
        problem_of(open_table(pattern))
    other.drop("x").write_parquet(tmp_path / "b.parquet")
    with pytest.raises(DataError, match="has a column 'x'"):
        open_table(pattern)
    (tmp_path / "b.parquet").write_text("x,y")
    with pytest.raises(DataError, match=r"b\.parquet is a damaged Parquet file"):
        open_table(pattern)
    with pytest.raises(DataError, match="No file matches"):
        open_table(str(tmp_path / "*.pq"))


def test_a_small_file_is_read_whole(frame, tmp_path):
    assert isinstance(open_table(written(tmp_path, frame.head(100).write_csv())), Table)
