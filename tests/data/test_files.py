import gzip
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

from backpass.data import delimited, read_table
from backpass.errors import DataError, SettingError

ROWS = [
    ["size", "city", "count", "label"],
    ["1.5", "Zürich", "10", "yes"],
    ["-2.25", "Genève", "20", "no"],
    ["0.5", "Zürich", "35", "no"],
    ["17", "Besançon", "4", "yes"],
]


def joined(separator=",", end="\n", rows=ROWS):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = joined()
SAME_AS_CLEAN = {
    "comma": CLEAN,
    "semicolon": joined(";"),
    "tab": joined("\t"),
    "pipe": joined("|"),
    "runs of blanks": "  " + joined("   ", " \n"),
    "doubled tabs": joined("\t").replace("20\t", "20\t\t"),
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": joined(end="\r\n"),
    "cr": joined(end="\r").encode(),
    "no last line end": CLEAN.rstrip(),
    "titles": "Sales, by city\nRows: 4\n\n" + CLEAN,
    "titles over semicolons": "Sales, by city\n\n" + joined(";"),
    "padded titles": "Report,,,\nExported,2024-01-06,,\n,,,\n" + CLEAN,
    "group names": "Shop,,Sales,\n" + CLEAN,
    "separator line": "sep=;\n" + joined(";"),
    "empty rows": "\n" + joined(end="\n\n") + ",,,\n  \n",
    "empty columns": joined(rows=[["", *row[:2], "", *row[2:], ""] for row in ROWS]),
    "rows end in a separator": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "blanks around cells": joined(" , ", " \n"),
    "quotes": joined(rows=[[f'"{cell}"' for cell in row] for row in ROWS]),
    "blanks around quotes": joined(" , ", rows=[[f'"{cell}"' for cell in row] for row in ROWS]),
    "decimal comma": joined(";").replace(".", ","),
    "saved index": "," + joined(rows=[ROWS[0]] + [[str(i), *r] for i, r in enumerate(ROWS[1:])]),
}


def assert_clean(learned):
    assert learned.numbers.tolist() == [[1.5, 10], [-2.25, 20], [0.5, 35], [17, 4]]
    assert learned.codes.tolist() == [[3], [2], [3], [1]]
    assert learned.schema.category_columns[0].categories == ("Besançon", "Genève", "Zürich")
    assert learned.target.decode(learned.answers.values[:, 0]).tolist() == [r[3] for r in ROWS[1:]]


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_form_reads_as_the_clean_file(learn, form):
    learned = learn(SAME_AS_CLEAN[form])
    assert_clean(learned)
    assert [feature.name for feature in learned.schema.number_features] == ["size", "count"]


@pytest.mark.parametrize(
    "text",
    [
        joined(rows=ROWS[1:]),
        "A title\n" + joined(rows=ROWS[1:]),
        joined(end=",\n", rows=ROWS[1:]),
        joined(";", rows=ROWS[1:]).replace(".", ","),
    ],
)
def test_without_a_header_columns_are_numbered_and_the_first_row_is_data(learn, text):
    learned = learn(text)
    assert_clean(learned)
    assert learned.target.names == ("4",)
    assert "no header" in learned.table.notes[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accents_that_come_late(save, encoding):
    text = "x,city\n" + "1,Bern\n" * 200_000 + "2,Zürich\n3,Genève\n"
    assert read_table(save(text.encode(encoding))).column("city")[-2] == "Zürich"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("colour,size\nred,big\nred,small\nblue,big\nblue,big\n", ("colour", "size")),
        ("red,big\nred,small\nblue,big\nblue,big\n", ("1", "2")),
        ("Report,,\na,b,c\nx,y,z\nx,y,z\nx,w,z\n", ("a", "b", "c")),
        ("0,1,2\n0.5,1.5,2.5\n1.5,0.1,0.2\n", ("0", "1", "2")),
        ("land,2019,2020\nPeru,1.5,2.5\nChad,3.5,1.5\n", ("land", "2019", "2020")),
        ("1,2,3\n4,5,6\n7,8,10\n", ("1", "2", "3")),
        ("?,,3\n4,5,6\n7,8,10\n", ("1", "2", "3")),
        ("a,a,\n1,2,3\n4,5,6\n", ("a", "a (2)", "unnamed 3")),
        ("1,5 2,5\n3,5 4,5\n", ("1", "2")),
        ("a;b,1,u\nc;d,2,v\n", ("1", "2", "3")),
        ("body mass\n1\n2\n", ("body mass",)),
    ],
)
def test_column_names(save, text, names):
    table = read_table(save(text))
    assert table.names == names
    assert table.lines[-1] == text.count("\n")


def test_an_unclear_first_row_names_the_option(save):
    path = save("oops,2,3\n4,5,6\n7,8,9\n")
    with pytest.raises(DataError, match=r"line 1: .*--header or --no-header"):
        read_table(path)
    assert len(read_table(path, header=True)) == 2
    assert len(read_table(path, header=False)) == 3


@pytest.mark.parametrize("block_bytes", [3, 1 << 18])
def test_lines_count_titles_blank_lines_and_breaks_in_cells(save, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    table = read_table(save('Title\n\nx,note\n1,"a,\nb"\n\n2,"say ""c"""\n3,d\n'))
    assert table.lines.tolist() == [4, 7, 8]
    assert table.column("note").to_list() == ["a,\nb", 'say "c"', "d"]
    assert table.take([2, 0]).lines.tolist() == [8, 4]
    assert table.take(np.array([False, True, False])).column("x").to_list() == ["2"]


def test_inch_marks_do_not_join_rows(save):
    table = read_table(save('x,part\n1,5" pipe\n2,6" pipe\n'))
    assert table.column("part").to_list() == ['5" pipe', '6" pipe']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("20,", ""), "line 3: this row has 3 cells, but the header has 4"),
        (CLEAN.replace("10,", ""), "line 2: this row has 3 cells"),
        (CLEAN.replace("-2.25", "-2,25"), "line 3: this row has 5 cells"),
        (CLEAN + "1,a,2,no\n" * 500 + "1,a,2,no,3\n", "line 506: this row has 5 cells"),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 1: this row has 2 cells"),
        (CLEAN.replace("Genève", '"Genève'), "line 3: a cell opens with a quotation mark"),
        (CLEAN + "16.75,Total,69,\n", "line 6: this row holds totals"),
        ("city,n,y\na,1,2\nb,2,3\nc,3,4\nTotal,6,9\n", "line 5: this row holds totals"),
        ("n,y\n1,2\n2,3\n3,4\n1,1\n2,2\n9,12\n", "line 7: this row holds totals"),
        (CLEAN.replace("label\n", "label\n-,,-,\n"), "line 2: .* only dashes"),
        (CLEAN.replace("label\n", "label\ncm,,kg,\n"), "line 2, column 'size': 'cm'"),
        ("a,y\nx,u\nz,v\na,y\nx,v\nz,u\n", "line 4: this row repeats the header"),
        ("a,b\n", "no rows"),
        (b"", "is empty"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
        (b"PAR1\x15 and no more", "damaged Parquet"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table"),
    ],
)
def test_a_faulty_file_gets_a_message_with_its_name_and_line(learn, content, message):
    with pytest.raises(DataError, match=rf"table\.csv.*{message}"):
        learn(content)


def test_a_company_called_total_is_data(learn):
    assert len(learn("firm,n,y\nShell,1,2\nBP,2,3\nEni,3,4\nTotal,4,7\n").table) == 4


def test_a_missing_file(tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


def test_parquet(learn, save, tmp_path):
    pl.read_csv(save(CLEAN)).write_parquet(tmp_path / "[table].parquet")
    assert_clean(learn(tmp_path / "[table].parquet"))


@pytest.fixture
def workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")

    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def test_workbook(learn, workbook):
    typed = [[None, float(a), b, int(c), d] for a, b, c, d in ROWS[1:]]
    days = [["day", "y"], [date(1970, 1, 2), 1], [date(1970, 2, 1), 2]]
    path = workbook(About=[["A note"]], Sales=[["Title"], [], [None, *ROWS[0]], *typed], Days=days)
    learned = learn(path)
    assert_clean(learned)
    assert learned.table.lines.tolist() == [4, 5, 6, 7]
    assert "--sheet" in learned.table.notes[0]
    assert learn(path, sheet="days").numbers[:, 0].tolist() == [1, 31]
    assert learn(path, sheet=4).target.classes[0].tolist() == ["1", "2"]
    with pytest.raises(DataError, match="nearest match is 'Sales'"):
        read_table(path, sheet="Sale")


@pytest.mark.parametrize("cell", ["late text", "#DIV/0!"])
def test_a_late_word_in_a_sheet_is_not_lost(learn, workbook, cell):
    rows = [["x", "y"], *([row / 2, row % 2] for row in range(300)), [cell, 1]]
    with pytest.raises(DataError, match=f"row 302, column 'x': '{cell}'"):
        learn(workbook(Data=rows))


def test_a_sheets_numbers_ignore_the_decimal_comma_of_training(learn, workbook):
    schema = learn("x;z;y\n1,5;1;a\n2,5;2;b\n").schema
    table = schema.read(workbook(Data=[["x", "z"], [1.234, 1]]))
    assert schema.encode(table).numbers.tolist() == [[1.234, 1]]


def test_a_workbook_without_the_extra_gives_the_install_command(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DataError, match=r'pip install "\.\[excel\]"'):
        read_table(save(b"PK\x03\x04", "book.xlsx"))


def test_a_text_file_has_no_sheets(save):
    with pytest.raises(SettingError, match="not a workbook"):
        read_table(save(CLEAN), sheet="Sales")


@pytest.mark.parametrize(
    ("name", "rows", "task"),
    [
        ("iris", 150, "classes"),
        ("wine", 178, "classes"),
        ("breast_cancer", 569, "classes"),
        ("digits", 1797, "classes"),
        ("diabetes", 442, "numbers"),
    ],
)
def test_samples(learn, name, rows, task):
    learned = learn(f"sample:{name}")
    assert (len(learned.numbers), learned.target.task) == (rows, task)

    options = {"scaled": False} if name == "diabetes" else {}
    sample = getattr(datasets, f"load_{name}")(**options)
    assert learned.table.names[:-1] == tuple(sample.feature_names)
    np.testing.assert_array_equal(learned.table.cells[:, :-1].to_numpy(), sample.data)
    answers = sample.target_names[sample.target] if task == "classes" else sample.target
    assert learned.target.decode(learned.answers.values[:, 0]).tolist() == answers.tolist()


def test_an_unknown_sample():
    with pytest.raises(DataError, match="Choose iris"):
        read_table("sample:irs")


@pytest.mark.parametrize(
    ("path", "target", "rows", "numbers", "categories", "classes"),
    [
        ("seeds/seeds_dataset.txt", None, 210, 7, 0, 3),
        ("usps/zip.train.gz", 1, 7291, 256, 0, 10),
        ("adult/adult.data.gz", None, 32561, 6, 8, 2),
        ("iris/iris-uci-noheader.csv", None, 150, 4, 0, 3),
        ("wine_quality/winequality-red.csv", None, 1599, 11, 0, 0),
        ("wine_quality/winequality-white.csv", None, 4898, 11, 0, 0),
        ("penguins/penguins-raw.csv", "species", 344, 13, 5, 3),
        ("titanic/titanic.csv", "Survived", 891, 5, 2, 2),
        ("bank_marketing/bank-additional.csv", None, 4119, 10, 10, 2),
    ],
)
def test_real_files(learn, data_dir, path, target, rows, numbers, categories, classes):
    learned = learn(data_dir / path, target)
    assert learned.numbers.shape == (rows, numbers)
    assert learned.codes.shape == (rows, categories)
    assert sum(map(len, learned.target.classes)) == classes
    assert learned.answers.present.all()


@pytest.mark.parametrize(
    ("raw", "tidy"),
    [
        ("seeds/seeds_dataset.txt", "seeds/seeds.csv"),
        ("adult/adult.test.gz", "adult/adult-test.csv"),
    ],
)
def test_a_raw_file_encodes_as_its_tidied_copy(learn, data_dir, raw, tidy):
    learned = learn(data_dir / tidy)
    table = learned.schema.read(data_dir / raw)
    encoded = learned.schema.encode(table)
    assert np.array_equal(encoded.numbers, learned.numbers)
    assert np.array_equal(encoded.codes, learned.codes)
    answers = learned.target.encode(table, learned.schema)
    assert np.array_equal(answers.values, learned.answers.values)
