"""One table in many files."""

import datetime

import polars as pl
import pytest

import backpass as bp
from backpass.data import open_table, read_table
from backpass.data.chunks import Stream
from backpass.tasks.table.problem import table_problem
from backpass.tasks.table.settings import TableSettings


def described(source):
    return table_problem(open_table(source), None, None, TableSettings()).describe()[1:]


@pytest.fixture(params=["whole", "streamed"])
def pattern(request, frame, tmp_path):
    if request.param == "streamed":
        request.getfixturevalue("small_chunks")
    frame[:1000].write_csv(tmp_path / "a.csv")
    frame[1000:1010][frame.columns[::-1]].write_csv(tmp_path / "b.csv")
    frame[1010:].write_csv(tmp_path / "c.csv")
    pattern = str(tmp_path / "*.csv")
    assert isinstance(open_table(pattern), Stream) == (request.param == "streamed")
    return pattern


def test_text_files_match_by_name_and_read_as_one(pattern, frame, tmp_path):
    frame.write_csv(tmp_path / "all.txt")
    assert read_table(pattern).cells.rows() == read_table(tmp_path / "all.txt").cells.rows()
    assert described(pattern) == described(tmp_path / "all.txt")


def test_a_fault_names_its_own_file_and_line(pattern, frame, tmp_path):
    frame.with_columns(frame["x"].cast(pl.String).scatter(2500, "oops")).write_csv(
        tmp_path / "d.csv"
    )
    with pytest.raises(bp.DataError, match=r"d\.csv, line 2502, column 'x': 'oops'"):
        described(pattern)
    frame.drop("noise").write_csv(tmp_path / "d.csv")
    with pytest.raises(bp.DataError, match=r"d\.csv has a column 'noise'"):
        described(pattern)
    (tmp_path / "d.csv").write_text("")
    with pytest.raises(bp.DataError, match=r"d\.csv is empty"):
        described(pattern)


def test_an_output_that_the_pattern_matches_is_refused(run, pattern, tmp_path):
    assert "destroy the input" in run("train", pattern, "-o", tmp_path / "b.csv").err


def test_a_folder_of_parquet_files_gets_columns_from_its_folders_names(frame, tmp_path):
    for colour, folder in [("red", "dark%20red"), ("blue", "__HIVE_DEFAULT_PARTITION__")]:
        (place := tmp_path / f"colour={folder}").mkdir()
        frame.filter(colour=colour).drop("colour").write_parquet(place / "part.parquet")
    (tmp_path / "_temporary").mkdir()
    (tmp_path / "_temporary" / "part.parquet").write_text("unfinished")
    table = read_table(tmp_path)
    assert table.names == ("colour", "x", "noise", "count", "label")
    assert set(table.column("colour")) == {"dark red", None}


def test_a_folder_of_text_files_gets_the_pattern_to_use(frame, tmp_path):
    frame.write_csv(tmp_path / "a.csv")
    with pytest.raises(bp.DataError, match="give a pattern"):
        read_table(tmp_path)


def test_a_pattern_passes_over_unfinished_parts_unless_it_names_them(frame, tmp_path):
    (tmp_path / "_temporary").mkdir()
    frame[:30].write_parquet(tmp_path / "part.parquet")
    frame[:20].write_parquet(tmp_path / "_temporary" / "part.parquet")
    assert len(read_table(tmp_path / "**" / "*.parquet")) == 30
    assert len(read_table(tmp_path / "_temporary" / "*.parquet")) == 20


def test_a_delta_table_is_refused(frame, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    frame.write_parquet(tmp_path / "part.parquet")
    with pytest.raises(bp.DataError, match="is a Delta table"):
        read_table(tmp_path)


def test_a_part_without_the_header_is_named(pattern, frame, tmp_path):
    frame.write_csv(tmp_path / "d.csv", include_header=False)
    with pytest.raises(
        bp.DataError, match=r"a\.csv starts with column names, but .*d\.csv does not"
    ):
        described(pattern)


def test_parquet_files_may_store_times_and_words_in_different_ways(tmp_path):
    rows = pl.DataFrame({"at": [datetime.datetime(2024, 3, 1, 9)], "word": ["red"]})
    rows.cast({"at": pl.Datetime("ns"), "word": pl.Categorical}).write_parquet(
        tmp_path / "a.parquet"
    )
    rows.cast({"word": pl.Enum(["blue", "red"])}).write_parquet(tmp_path / "b.parquet")
    rows.write_parquet(tmp_path / "c.parquet")
    assert read_table(tmp_path).cells.rows() == rows.rows() * 3
