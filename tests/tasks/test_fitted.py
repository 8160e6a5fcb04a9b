"""The fitted model and its file."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import backpass as bp
from backpass.formats.model_file import read_model_file, write_model_file


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    size = rng.normal(size=600)
    shop = rng.integers(80, size=600)
    return pd.DataFrame(
        {
            "size": np.where(rng.random(600) < 0.1, np.nan, size),
            "colour": rng.choice(["red", "green", None], 600),
            "shop": [f"shop {number}" for number in shop],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=600), "D"),
            "secret": [f"private note {number}" for number in range(600)],
            "label": np.where(shop % 2, "odd", "even"),
        }
    )


@pytest.fixture(scope="module")
def estimator(frame):
    return bp.Classifier().fit(frame, "label")


@pytest.fixture(scope="module")
def path(estimator, tmp_path_factory):
    path = tmp_path_factory.mktemp("fitted") / "model.safetensors"
    bp.save(estimator, path)
    return path


def test_a_loaded_model_gives_the_estimators_answers(frame, estimator, path):
    model = bp.load(path)
    assert isinstance(model, bp.FittedModel)
    assert model.classes.tolist() == ["even", "odd"]
    np.testing.assert_array_equal(model.predict(frame), estimator.predict(frame))
    np.testing.assert_allclose(model.predict_proba(frame), estimator.predict_proba(frame), 1e-4)


def test_a_loaded_model_has_scikit_learns_classes_and_score(frame, estimator, path):
    model, weights = bp.load(path), np.arange(600.0)
    assert model.classes_.tolist() == ["even", "odd"]
    labels = frame["label"].where(frame.index % 3 > 0, "odd")
    right = estimator.predict(frame) == labels
    assert model.score(frame, labels) == pytest.approx(right.mean())
    assert model.score(frame, labels, weights) == pytest.approx(right @ weights / weights.sum())
    assert model.score(frame.assign(label=labels)) == pytest.approx(right.mean())
    with pytest.raises(bp.DataError, match=r"sample_weight has shape \(2,\)"):
        model.score(frame, labels, [1, 2])


def test_a_column_of_many_categories_is_learned(frame, estimator):
    assert estimator.model_.evaluate(frame)["accuracy"] > 0.95


def test_a_loaded_model_can_be_pickled_and_saved_again(frame, path, tmp_path):
    model = bp.load(path)
    bp.save(pickle.loads(pickle.dumps(model)), tmp_path / "again.safetensors")
    again = bp.load(tmp_path / "again.safetensors")
    np.testing.assert_array_equal(again.predict_proba(frame), model.predict_proba(frame))


def test_new_data_may_be_reordered_with_gaps_strangers_and_wild_values(frame, estimator):
    new = frame[["day", "shop", "size", "colour"]].copy()
    new.loc[0] = [pd.NaT, "a new shop", np.nan, "mauve"]
    new.loc[1, "size"] = 1e308
    shares = estimator.predict_proba(new)
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_array_equal(shares[2:], estimator.predict_proba(frame)[2:])


def test_evaluate_warns_of_data_whose_every_label_is_new(frame, estimator):
    with pytest.warns(UserWarning, match=r"none of this data's answers.*'cat'.*'even'"):
        assert estimator.model_.evaluate(frame.assign(label="cat"))["accuracy"] == 0


def test_evaluate_counts_strangers_as_wrong_and_skips_rows_with_no_answer(frame, estimator):
    labels = estimator.predict(frame).astype(object)
    labels[:6], labels[6:12] = "neither", None
    score = estimator.model_.evaluate(frame, labels)
    assert (score.rows, score.rows_without_answer) == (594, 6)
    assert score["unseen_labels"] == {"neither": 6}
    assert score["accuracy"] == pytest.approx(588 / 594)


def test_the_file_holds_no_rows_and_the_same_seed_gives_the_same_bytes(frame, path, tmp_path):
    assert b"private note" not in path.read_bytes()
    bp.save(bp.Classifier().fit(frame, "label"), tmp_path / "other name")
    assert (tmp_path / "other name").read_bytes() == path.read_bytes()


def test_a_kind_of_input_from_a_later_release_is_refused(path, tmp_path):
    description, arrays = read_model_file(path)
    description["model"]["input"]["kind"] = "video"
    write_model_file(tmp_path / "later", description, arrays)
    with pytest.raises(bp.ModelFileError, match=r"'video'.*Upgrade"):
        bp.load(tmp_path / "later")


def test_an_unfitted_estimator_is_not_saved(tmp_path):
    with pytest.raises(bp.SettingError, match="after fit"):
        bp.save(bp.Classifier(), tmp_path / "model")


def test_each_entry_point_imports_only_what_it_needs(frame, path, tmp_path):
    frame.to_csv(tmp_path / "new.csv", index=False)
    program = """
import sys
def absent(*names):
    assert not [name for name in names if name in sys.modules], sorted(sys.modules)
import backpass
absent("sklearn", "polars", "rich", "typer")
from backpass.cli import app
app(["train", "--help"], standalone_mode=False)
absent("sklearn", "polars", "rich")
app(["predict", *sys.argv[1:]], standalone_mode=False)
absent("sklearn", "pandas", "scipy", "rich")
"""
    command = [sys.executable, "-c", program, path, tmp_path / "new.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "prediction,probability of even" in result.stdout
