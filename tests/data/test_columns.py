import math
from datetime import datetime

import numpy as np
import pytest

from backpass.data import Schema, read_table
from backpass.errors import DataError, SettingError

NAN = math.nan


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "NA", "N/A", "?", "null", "-", "NaN", "2"], [1, *[NAN] * 7, 2]),
        (["1,5", "2", "1,234"], [1.5, 2, 1.234]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1.234.567", "2.000"], [1234567, 2000]),
        (["1\xa0234,5", "1'000", "3"], [1234.5, 1000, 3]),
        (["12,34,567", "5"], [1234567, 5]),
        (["0,125", "2,500"], [0.125, 2.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["12%", "7.5 %", "0"], [12, 7.5, 0]),
        (["$40", "-$5", "$1,200", "7"], [40, -5, 1200, 7]),
        (["40,5 €", "3 €"], [40.5, 3]),
        (["12 kg", "3.5 kg"], [12, 3.5]),
        (["(2.5)", "3-", "\N{MINUS SIGN}4", "+1e3", "1"], [-2.5, -3, -4, 1000, 1]),
        ([*"12" * 300, "1.6"], [*[1, 2] * 300, 1.6]),
    ],
)
def test_numbers(learn_column, cells, values):
    np.testing.assert_array_equal(learn_column(cells).numbers[:, 0], values)


def test_an_unclear_mark_is_settled_by_other_columns_or_the_option(learn):
    assert learn("a;b;y\n1.234;0,5;p\n2.500;1,5;q\n").numbers[:, 0].tolist() == [1234, 2500]
    assert learn("a;b;y\n1,234;0.5;p\n2,500;1.5;q\n").numbers[:, 0].tolist() == [1234, 2500]
    assert learn("a;b;y\n1,234;0,5;p\n2,500;1,5;q\n").numbers[:, 0].tolist() == [1.234, 2.5]
    for text in ("a;y\n7;p\n1,234;q\n", "a;y\n7;p\n1.234;q\n"):
        with pytest.raises(DataError, match=r"line 3, column 'a': '1.234' .*--decimal"):
            learn(text)
    assert learn("a;y\n7;p\n1,234;q\n", decimal=",").numbers[1, 0] == 1.234
    assert learn("a;y\n7;p\n1,234;q\n", decimal=".").numbers[1, 0] == 1234


def test_the_mark_is_remembered_unless_a_new_file_proves_the_other(learn):
    german = learn("a;n;y\n1,5;1;p\n2,5;2;q\n")
    assert german.encode("a;n\n1.234;2.000\n").numbers.tolist() == [[1234, 2000]]
    english = learn("a,b,y\n1.5,1.5,p\n2.5,3.5,q\n")
    assert english.encode("a;b\n1,234;2\n").numbers.tolist() == [[1234, 2]]
    assert english.encode("a;b\n1,234;2,5\n").numbers.tolist() == [[1.234, 2.5]]
    assert english.encode("a;b\n1,234;2\n", decimal=",").numbers.tolist() == [[1.234, 2]]
    with pytest.raises(DataError, match="--decimal"):
        learn("a,b,y\n1,2,p\n3,4,q\n").encode("a;b\n1,234;2\n")


def test_percentages_are_not_confused_with_fractions(learn_column):
    percent = learn_column(["12%", "40%"])
    assert percent.encode("x\n30%\n").numbers[0, 0] == percent.encode("x\n30\n").numbers[0, 0] == 30
    with pytest.raises(DataError, match="may be a fraction"):
        percent.encode("x\n0.3\n")
    with pytest.raises(DataError, match="'30%'"):
        learn_column(["0.12", "0.4"]).encode("x\n30%\n")


@pytest.mark.parametrize("stray", ["oops", "10k", "30%", "1,5", "#REF!", "1.2.3", "inf", "1e999"])
def test_a_stray_cell_among_numbers_is_an_error_with_its_line(learn_column, stray):
    cells = [str(row / 4) for row in range(1500)]
    cells[1201] = stray
    with pytest.raises(DataError, match=f"table.csv, line 1203, column 'x': '{stray}'"):
        learn_column(cells)


def test_a_common_word_among_numbers_can_be_made_a_gap(learn_column):
    cells = [*map(str, range(50)), *["unknown"] * 40]
    with pytest.raises(DataError, match=r"line 52.*--numeric"):
        learn_column(cells)
    learned = learn_column(cells, numeric="x")
    np.testing.assert_array_equal(learned.numbers[:, 0], [*range(50), *[NAN] * 40])
    assert "40 words" in learned.reasons["x"]


def test_a_few_numbers_and_a_common_label_are_categories(learn_column):
    assert learn_column(["0", "1", "2", "3+"] * 6).codes[:4, 0].tolist() == [1, 2, 3, 4]


def test_spellings_of_a_category_are_one(learn_column):
    learned = learn_column(["Yes", "yes ", "YES", "No", "Yes", "caf\xe9", "cafe\u0301"])
    assert learned.codes[:, 0].tolist() == [3, 3, 3, 2, 3, 1, 1]
    assert learned.schema.category_counts == (4,)


def test_an_alphabet_keeps_its_case(learn_column):
    assert learn_column([*"abcdefgABCDEFG"] * 2).schema.category_counts == (15,)


def test_na_among_words_is_a_category_apart_from_a_gap(learn_column):
    learned = learn_column(["EU", "NA", "None", "", "EU"])
    assert learned.codes[:, 0].tolist() == [2, 3, 4, 1, 2]


def test_leading_zeros_mark_codes(learn_column):
    learned = learn_column(["007", "012", "007", "100"])
    assert learned.schema.category_columns[0].categories == ("007", "012", "100")
    assert learned.encode("x\n7\n012\n8\n").codes[:, 0].tolist() == [1, 2, 0]


def test_rare_values_share_code_zero_and_categories_are_bounded(learn_column):
    learned = learn_column([f"v{n}" for n in range(1200)] * 2 + ["once"] + ["often"] * 9)
    assert learned.schema.category_counts == (1001,)
    assert learned.codes[2400, 0] == 0
    assert learned.codes[-1, 0] > 0


def test_indexes_identifiers_constants_and_free_text_are_left_out(learn):
    rows = [f"{n},{9000 - 7 * n},K{n}x,note number {n},5,same,{n % 7},{n % 2}" for n in range(60)]
    learned = learn("\n".join([",UserId,code,text,five,word,x,y", *rows]))
    assert learned.numbers.tolist() == [[n % 7] for n in range(60)]
    assert learned.codes.shape == (60, 0)
    assert sum("left out" in line for line in learned.schema.describe()) == 6


@pytest.mark.parametrize("name", ["year", "x", "dose", "acid", "atomic number", "price index"])
def test_a_unique_sorted_number_is_a_feature(learn, name):
    learned = learn("\n".join([f"{name},z,y", *(f"{n},{n % 3},{n % 2}" for n in range(1, 80))]))
    assert learned.numbers[:, 0].tolist() == list(range(1, 80))


@pytest.mark.parametrize("header", ["No,a,b,y\n", "X,a,b,y\n", "passengerid,a,b,y\n", ""])
def test_a_row_counter_is_left_out(learn, header):
    text = header + "".join(f"{n},{n % 5},{n % 3},{n % 2}\n" for n in range(1, 30))
    learned = learn(text)
    assert learned.numbers.shape == (29, 2)
    assert learn(text, numeric=learned.table.names[0]).numbers.shape == (29, 3)


def test_overrides(learn):
    text = "zone,id,extra,y\n1,10,5,a\n2,20,6,b\n1,30,7,a\n"
    learned = learn(text, categorical=["ZONE"], numeric="id", ignore="extra")
    assert learned.codes.tolist() == [[1], [2], [1]]
    assert learned.numbers.tolist() == [[10], [20], [30]]
    with pytest.raises(DataError, match=r"no column 'zome'\. The nearest match is 'zone'"):
        learn(text, ignore="zome")
    with pytest.raises(SettingError, match="both --categorical and --ignore"):
        learn(text, categorical="zone", ignore="zone")
    with pytest.raises(DataError, match="no column to learn from"):
        learn(text, ignore=["zone", "id", "extra"])
    with pytest.raises(SettingError, match="dmy, mdy or ymd"):
        learn(text, date_order="dym")


def test_categories_come_from_the_training_rows_and_spelling_from_all(save):
    table = read_table(save("c,day\na,01/02/1970\nb,02/02/1970\nheld out,13/02/1970\n"))
    encoded = Schema.infer(table, rows=[0, 1]).encode(table)
    assert encoded.codes[:, 0].tolist() == [1, 2, 0]
    assert encoded.numbers[:, 0].tolist() == [31, 32, 43]


def days(*moment):
    return (datetime(*moment) - datetime(1970, 1, 1)).total_seconds() / 86400


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-03-02"],
        ["2024/1/31", "2024/3/2"],
        ["31/01/2024", "02/03/2024"],
        ["1/31/2024", "3/2/2024"],
        ["1/31/24", "3/2/24"],
        ["31.01.2024", "2.3.2024"],
        ["31 Jan 2024", "2 March 2024"],
        ["31-JAN-24", "02-MAR-24"],
        ["January 31st, 2024", "Sat, Mar 2, 2024"],
        ["2024-01-31T00:00:00Z", "2024-03-01T18:30:00-05:30"],
        ["1/31/2024 12:00 AM", "3/2/2024 0:00"],
    ],
)
def test_dates(learn_column, cells):
    learned = learn_column([*cells, "NA"])
    np.testing.assert_array_equal(learned.numbers[:, 0], [days(2024, 1, 31), days(2024, 3, 2), NAN])
    assert {feature.column for feature in learned.schema.number_features} == {"x"}


def test_date_features(learn_column):
    learned = learn_column(["2024-01-01 06:00:00", "2024-07-13 18:30:00"])
    names = [feature.name for feature in learned.schema.number_features]
    monday_morning = dict(zip(names, learned.numbers[0], strict=True))
    assert monday_morning == pytest.approx(
        {
            "x: days": days(2024, 1, 1, 6),
            "x: day of month": 1,
            "x: year sine": 0,
            "x: week sine": 0,
            "x: day sine": 1,
            "x: year cosine": 1,
            "x: week cosine": 1,
            "x: day cosine": 0,
        }
    )


def test_months_and_times_of_day(learn_column):
    assert learn_column(["1970-01", "1970-02"]).numbers[:, 0].tolist() == [0, 31]
    assert learn_column(["6:00", "18:00"]).numbers[:, 0].tolist() == [0.25, 0.75]


def test_unclear_day_and_month_name_the_option_which_is_remembered(learn_column):
    cells = ["01/01/1970", "01/02/1970"]
    with pytest.raises(DataError, match=r"line 3, column 'x': '01/02/1970' .*--date-order"):
        learn_column(cells)
    assert learn_column(cells, date_order="mdy").numbers[1, 0] == 1
    learned = learn_column(cells, date_order="dmy")
    assert learned.encode("x\n02/03/1970\n1970-03-02\n").numbers[:, 0].tolist() == [60, 60]
    with pytest.raises(DataError, match=r"not a date written day first.*--date-order"):
        learned.encode("x\n03/25/1970\n")
    assert learned.encode("x\n03/25/1970\n", date_order="mdy").numbers[0, 0] == 83


@pytest.mark.parametrize("stray", ["soon", "2024-02-30"])
def test_a_stray_cell_among_dates_is_an_error_with_its_line(learn_column, stray):
    with pytest.raises(DataError, match=f"line 5, column 'x': '{stray}' is not a date"):
        learn_column(["2024-01-01", "2024-01-02", "2024-01-03", stray])


def test_versions_are_not_dates(learn_column):
    assert learn_column(["1.2.10", "1.3.11", "1.2.10"]).codes[:, 0].tolist() == [1, 2, 1]


def test_messages_show_control_characters_harmlessly(learn):
    learned = learn('"\x1b[31mx",y\n1,"\x1b[2Ja"\n2,b\n')
    assert "\x1b" not in "".join(learned.schema.describe() + learned.target.describe())


def test_short_codes_that_differ_only_in_case_are_kept_apart(learn, learn_column):
    genotypes = ["AA", "Aa", "aa", "N/A"] * 3
    assert len(set(learn_column(genotypes).codes[:, 0])) == 4
    assert learn("x,y\n1,AA\n2,Aa\n4,aa\n").target.classes[0].tolist() == ["AA", "Aa", "aa"]
    assert len(set(learn_column(["No", "no", "Yes"] * 3).codes[:, 0])) == 2
