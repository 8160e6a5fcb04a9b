import json

import numpy as np
import polars as pl
import pytest

from backpass.data import Target, read_table
from backpass.errors import DataError, SettingError


def file_of(labels):
    return "\n".join(["x,y", *(f"{row},{label}" for row, label in enumerate(labels))])


def test_the_last_column_is_the_default_and_a_wrong_name_gets_the_nearest(learn):
    text = "income,x,y\n1.5,1,a\n2.5,2,b\n"
    assert "last column" in learn(text).target.describe()[0]
    assert learn(text, "INCOME").target.names == ("income",)
    with pytest.raises(DataError, match=r"no column 'incom'\. The nearest match is 'income'"):
        learn(text, "incom")


@pytest.mark.parametrize(
    ("labels", "predictions"),
    [
        (["Yes", "yes ", "YES", "Yes", "No"], ["Yes", "Yes", "Yes", "Yes", "No"]),
        (["007", "012", "100"], ["007", "012", "100"]),
        (["None", "NA", "Mild"], ["None", "NA", "Mild"]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["-1", "+1", "-1"], ["-1", "+1", "-1"]),
        (["1", "1.0", "1", "0"], ["1", "1", "1", "0"]),
    ],
)
def test_predictions_are_spelled_as_in_training(learn, labels, predictions):
    learned = learn(file_of(labels))
    assert learned.target.decode(learned.answers.values[:, 0]).tolist() == predictions
    assert learned.answers.present.all()


def test_numeric_labels_are_in_numeric_order(learn):
    assert learn(file_of([10, 9, 2]), task="classes").target.classes[0].tolist() == ["2", "9", "10"]


@pytest.mark.parametrize(
    "labels", [["a", "", "b", "?"], ["0", "NA", "1", " "], ["1.5", "-", "2.5", "null"]]
)
def test_rows_with_no_target_are_counted(learn, labels):
    answers = learn(file_of(labels)).answers
    assert answers.present.tolist() == [True, False, True, False]
    assert (answers.missing, answers.unseen) == (2, {})


def test_labels_unseen_in_training_are_reported(learn, save):
    target = learn(file_of(["a", "b"])).target
    answers = target.encode(read_table(save(file_of(["B", "c", "", "C ", "c"]))))
    assert answers.values[:, 0].tolist() == [1, -1, -1, -1, -1]
    assert answers.values.dtype == np.int32
    assert answers.present.tolist() == [True, True, False, True, True]
    assert answers.unseen == {"c": 3}


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("y", np.arange(200) % 10, "classes"),
        ("y", np.arange(400) % 40 + 1, "classes"),
        ("y", np.repeat([2, 4], 50), "classes"),
        ("y", np.repeat([200, 404, 500], 50), "classes"),
        ("class", np.repeat([3, 4, 5, 6, 7, 8], 9), "classes"),
        ("y", np.repeat([3, 4, 5, 6, 7, 8], [10, 53, 681, 638, 199, 18]), "numbers"),
        ("y", np.random.default_rng(0).poisson(2, 1000), "numbers"),
        ("visit_count", np.arange(200) % 4, "numbers"),
        ("y", np.arange(200) * 500, "numbers"),
        ("label", np.arange(600) % 200 * 7, "numbers"),
        ("y", np.arange(200) % 3 / 2, "numbers"),
    ],
)
def test_the_task_of_a_numeric_target(name, values, task):
    y = pl.Series(name, values)
    target = Target.from_values(y)
    assert target.task == task
    assert "--task" in target.describe()[0]
    other = "numbers" if task == "classes" else "classes"
    assert Target.from_values(y, task=other).task == other


@pytest.mark.parametrize(
    "y",
    [
        np.array([3, 1, 3], np.int8),
        np.array([2**62 + 1, 2**62, 5]),
        np.array([0.1, 2, 0.1], np.float32),
        np.array([True, False, True]),
        np.array(["b", "Z", " a"]),
        np.array(["10", "9", "10"], object),
        np.array([[1, 0], [0, 1], [1, 1]]),
    ],
)
def test_arrays_come_back_in_their_dtype(y):
    saved = json.dumps(Target.from_values(y, task="classes").to_json())
    target = Target.from_json(json.loads(saved))
    decoded = target.decode(target.encode_values(y).values).reshape(y.shape)
    assert decoded.dtype == y.dtype
    np.testing.assert_array_equal(decoded, y)
    np.testing.assert_array_equal(target.classes[0], np.unique(y))


def test_a_categorical_series_means_classes():
    pd = pytest.importorskip("pandas")
    y = pd.Series(pd.Categorical([30, 10, None, 20, 40, 50]))
    target = Target.from_values(y)
    assert target.classes[0].tolist() == [10, 20, 30, 40, 50]
    assert target.encode_values(y).values[:, 0].tolist() == [2, 0, -1, 1, 3, 4]


def test_several_targets(learn):
    text = "x,a,b,c\n1,$1.5,0,u\n2,$2.5,1,v\n3,,1,u\n"
    learned = learn(text, ["a", "b"])
    np.testing.assert_array_equal(learned.answers.values, [[1.5, 0], [2.5, 1], [np.nan, 1]])
    assert learned.answers.present.tolist() == [True, True, False]
    assert learn(text, ["b", "c"]).target.decode([[1, 0]]).tolist() == [["1", "u"]]
    with pytest.raises(DataError, match="a model for each kind"):
        learn(text, ["a", "c"])


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        (["yes", "Yes", "yes"], None, "only one class"),
        (["", "", ""], None, "empty"),
        (["NA", "NA", "?"], None, "missing in every row"),
        (["1.5", "2.5", "oops", "3"], None, "line 4, column 'y': 'oops'.*--task classes"),
        (["a", "b"], "numbers", "line 2, column 'y': 'a'"),
        (["1.5", "inf", "2"], None, "line 3, column 'y': 'inf' is infinite"),
        (["2024-01-01", "2024-01-02"], None, "holds dates"),
        ([f"name {n}x" for n in range(50)], None, "too many to be classes"),
    ],
)
def test_faults(learn, labels, task, message):
    with pytest.raises(DataError, match=message):
        learn(file_of(labels), task=task)


def test_an_unknown_task():
    with pytest.raises(SettingError, match="classes or numbers"):
        Target.from_values([0, 1], task="regression")


def test_mistakes_in_y_are_told_in_the_terms_of_python():
    with pytest.raises(DataError, match="The target y has only one class"):
        Target.from_values([1, 1], task="classes")
    with pytest.raises(DataError, match=r"use bp\.Classifier"):
        Target.from_values(["a", "b"], task="numbers")
