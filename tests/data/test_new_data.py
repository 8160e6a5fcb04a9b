import json

import numpy as np
import pytest

from backpass.data import Schema, Target, read_table
from backpass.errors import DataError, ModelFileError

TRAINING = "size,label,colour,body_mass\n1.5,a,red,10\n2.5,b,blue,20\n3.5,a,red,35\n"
HEADERLESS = TRAINING.split("\n", 1)[1]


@pytest.mark.parametrize(
    "text",
    [
        "size,colour,body_mass\n2.5,red,7\n",
        "body_mass,label,colour,size\n7,,red,2.5\n",
        "SIZE, Colour ,Body Mass\n2.5,RED,7\n",
        "note,size,colour,more,body_mass\nhello,2.5,red,1,7\n",
        "Title\nsize;colour;body_mass\n2,5;red;7\n",
        "2.5,red,7\n",
        "2.5,b,red,7\n",
        "2.5,,red,7\n",
    ],
)
def test_columns_are_found_however_they_come(learn, text):
    encoded = learn(TRAINING, "label").encode(text)
    assert encoded.numbers.tolist() == [[2.5, 7]]
    assert encoded.codes.tolist() == [[2]]
    assert (encoded.numbers.dtype, encoded.codes.dtype) == (np.float64, np.int32)


@pytest.mark.parametrize(
    "text", ["2.5,red,7\n", "2.5,a,red,7\n", "2.5,red,7,,\n", "size,colour,mass\n2.5,red,7\n"]
)
def test_a_model_without_names_matches_by_position(learn, text):
    assert learn(HEADERLESS, 2).encode(text).numbers.tolist() == [[2.5, 7]]


def test_an_empty_column_in_training_does_not_shift_the_others(learn):
    learned = learn("1.5,,10,0\n2.5,,20,1\n")
    for text in ("3.5,,7\n", "3.5,7,1\n", "3.5,7\n"):
        assert learned.encode(text).numbers.tolist() == [[3.5, 7]]


def test_a_single_row_of_words_is_told_from_a_header(learn):
    learned = learn("cap,smell,y\nflat,none,e\nbell,foul,p\nflat,foul,p\nbell,none,e\n")
    assert learned.encode("flat,foul\n").codes.tolist() == [[2, 1]]
    assert learned.encode("smell,cap\nfoul,flat\n").codes.tolist() == [[2, 1]]


def test_unseen_categories_and_new_gaps_keep_their_rows(learn):
    encoded = learn(TRAINING, "label").encode("size,colour,body_mass\n,green,?\nNA,,2\n1,red,\n")
    np.testing.assert_array_equal(encoded.numbers, [[np.nan] * 2, [np.nan, 2], [1, np.nan]])
    assert encoded.codes[:, 0].tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,color,body_mass\n1,red,2\n", "no column 'colour'.*nearest match is 'color'"),
        ("1,red\n", "has 2 columns, but the model expects 3, or 4 with the target"),
        ("size,colour,body_mass\nbig,red,2\n", "line 2, column 'size': 'big'"),
        ("size,colour,body_mass\n1,red,-inf\n", "line 2, column 'body_mass': '-inf' is infinite"),
    ],
)
def test_faults_in_new_data(learn, text, message):
    with pytest.raises(DataError, match=message):
        learn(TRAINING, "label").encode(text)


def test_answers_are_found_by_position_or_said_to_be_absent(learn, save):
    learned = learn(TRAINING, "label")
    with_target = learned.schema.read(save("2.5,b,red,7\n"))
    assert learned.target.encode(with_target, learned.schema).values.tolist() == [[1]]
    learned = learn(HEADERLESS, 2)
    with pytest.raises(DataError, match="lacks the target"):
        learned.target.encode(learned.schema.read(save("2.5,red,7\n")), learned.schema)


def test_descriptions_survive_json_and_hold_no_rows_or_paths(learn):
    rows = [f"secret{n};{n},5;{n + 13}/01/2024;c{n % 2};{n % 2}" for n in range(12)]
    learned = learn("\n".join(["name;x;day;c;y", *rows]))
    text = json.dumps([learned.schema.to_json(), learned.target.to_json()], allow_nan=False)
    schema, target = json.loads(text)
    assert schema == learned.schema.to_json()
    assert Schema.from_json(schema) == learned.schema
    assert Target.from_json(target) == learned.target
    assert "secret" not in text
    assert "table.csv" not in text


def test_the_first_saved_form_stays_readable(save):
    saved = {
        "version": 1,
        "named": True,
        "columns": [
            {"kind": "number", "name": "x", "reason": "", "decimal": ",", "unit": "%"},
            {"kind": "date", "name": "d", "reason": "", "parts": ["days"], "order": "dmy"},
            {"kind": "category", "name": "c", "reason": "", "categories": ["", "Red"]},
            {"kind": "unused", "name": "y", "reason": "", "is_target": True},
        ],
    }
    encoded = Schema.from_json(saved).encode(read_table(save("x;d;c\n1,234%;01/02/1970;red\n")))
    assert encoded.numbers.tolist() == [[1.234, 31]]
    assert encoded.codes.tolist() == [[2]]
    with pytest.raises(ModelFileError, match="later"):
        Schema.from_json({**saved, "version": 2})
    with pytest.raises(ModelFileError, match="damaged"):
        Schema.from_json({**saved, "columns": [{"kind": "number"}]})


@pytest.mark.parametrize("cells", [[False, True], ["0", "1"], ["FALSE", "True"]])
def test_flags_match_however_they_are_spelled(learn_column, cells):
    schema = learn_column(["no", "yes", "no"]).schema
    assert schema.encode(read_table({"x": cells})).codes.ravel().tolist() == [1, 2]


@pytest.mark.parametrize("rows", [3, 3000])
def test_categories_are_found_alike_among_few_cells_and_many(learn_column, rows):
    schema = learn_column(["red", "", "7", "blue"]).schema
    cells = ["red", " RED.", None, "007", "mauve", "n/a", "blue"]
    codes = schema.encode(read_table({"x": cells * rows})).codes
    assert codes.ravel().tolist() == [4, 4, 1, 2, 0, 1, 3] * rows


def test_a_column_with_no_known_value_is_warned_of(learn_column, recwarn):
    schema = learn_column(["late", "early", "late"]).schema
    schema.encode(read_table({"x": ["late", *[None, "spät"] * 20]}))
    assert not recwarn
    with pytest.warns(UserWarning, match="no value of column 'x'.*'spät'.*'early'"):
        schema.encode(read_table({"x": [None, "spät"] * 20}))
