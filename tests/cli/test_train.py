import json

import numpy as np
import polars as pl
import pytest

import backpass as bp


@pytest.fixture
def figures(run):
    def figures(*arguments):
        result = run("train", *arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return figures


@pytest.fixture
def write(tmp_path):
    def write(numbers, name="table.csv", **columns):
        pl.DataFrame(numbers).with_columns(**columns).write_csv(tmp_path / name)
        return tmp_path / name

    return write


def test_the_score_goes_to_stdout_and_the_saved_model_has_learned_every_row(run, tmp_path):
    result = run("train", "sample:iris", "-o", tmp_path / "model")
    assert "on 30 unseen rows" in result.out
    assert "Baseline (always the commonest class): 33.33%" in result.out
    assert "'petal width (cm)': numbers" in result.err
    assert "trained on all 150 rows" in result.err
    assert bp.load(tmp_path / "model").training["rows"] == 150


def test_no_refit_saves_the_model_that_was_scored(figures, tmp_path):
    assert figures("sample:iris", "--no-refit", "-o", tmp_path / "model")["rows"] == 30
    assert bp.load(tmp_path / "model").training["rows"] == 120


def test_the_command_and_the_estimator_make_the_same_model(iris_model, tmp_path):
    bp.save(bp.Classifier().fit("sample:iris", "species"), tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == iris_model.read_bytes()


def test_folds_layers_epochs_and_seed(figures, tmp_path):
    options = ["--layers", "5,4", "--epochs", 100, "--seed", 3, "--no-early-stopping"]
    score = figures("sample:iris", "--folds", 3, *options, "-o", tmp_path / "model")
    assert (score["rows"], score["method"]) == (150, "3-fold cross-validation")
    assert score["accuracy"] > 0.9
    model = bp.load(tmp_path / "model")
    weights = [each.shape for name, each in model.network.parameters().items() if "weight" in name]
    assert weights == [(4, 5), (5, 4), (4, 3)]
    assert (model.training["epochs"], model.training["seed"]) == (100, 3)


def test_numbers_are_scored_beside_the_mean(figures):
    score = figures("sample:diabetes")
    assert score["r2"] > 0.3
    assert score["rmse"] < 0.85 * score["baseline_rmse"]


def test_repeated_rows_do_not_flatter_the_score(figures, write, rng):
    rows = np.tile(np.column_stack([rng.normal(size=(200, 8)), rng.integers(2, size=200)]), (4, 1))
    path = write(rows, id=np.arange(800))
    memorising = ["--layers", 64, "--epochs", 300, "--no-early-stopping"]
    assert figures(path, "--target", "column_8", *memorising)["accuracy"] < 0.7


def test_a_split_by_group_shows_that_only_the_groups_were_learned(figures, write, rng):
    groups = np.arange(600) % 60
    numbers = rng.normal(size=(60, 8))[groups] + rng.normal(0, 0.01, (600, 8))
    path = write(numbers, patient=groups, ill=groups % 2)
    assert figures(path, "--layers", 64, "--ignore", "patient")["accuracy"] > 0.95
    assert figures(path, "--layers", 64, "--group", "patient")["accuracy"] < 0.8


def test_a_split_by_time_shows_a_late_change(figures, write, rng):
    numbers, year = rng.normal(size=(300, 8)), rng.permutation(np.arange(300) % 10 + 2000)
    path = write(numbers, year=year, up=(numbers[:, 0] > 0) ^ (year >= 2008))
    score = figures(path, "--layers", 64, "--time", "year", "--ignore", "year")
    assert (score["method"], score["rows"]) == ("the latest rows", 60)
    assert score["accuracy"] < 0.2


def test_preparation_never_sees_the_scored_rows(figures, write, rng, tmp_path):
    numbers, late = rng.normal(size=(100, 8)), np.arange(100) >= 80
    colour = pl.Series(np.where(late, "late", rng.choice(["red", "blue"], 100)))
    path = write(numbers + 1000 * late[:, None], t=np.arange(100), colour=colour, y=numbers[:, 0])
    options = ["--time", "t", "--ignore", "t", "--layers", 4, "--no-refit"]
    figures(path, *options, "-o", tmp_path / "model")
    model = bp.load(tmp_path / "model")
    assert sorted(model.encoder.schema.category_columns[0].categories) == ["blue", "red"]
    assert model.network.parameters()["features.scaling.spread"].value.max() < 2


def test_weights_a_validation_file_and_several_targets(run, figures, write, rng, tmp_path):
    numbers, counts = rng.normal(size=(300, 8)), np.arange(300) % 3
    columns = {"w": counts, "a": np.where(counts, numbers[:, 0], 1e6), "b": numbers[:, 1]}
    path, other = write(numbers, **columns), write(numbers, "other.csv", **columns)
    options = ["--target", "a,b", "--weight", "w", "--validation", other, "--layers", 64]
    score = figures(path, *options, "-o", tmp_path / "model")
    assert [each["target"] for each in score["targets"]] == ["a", "b"]
    assert score["r2"] > 0.95
    predicted = run("predict", tmp_path / "model", write(numbers, "new.csv"))
    assert predicted.out.startswith("a: prediction,b: prediction\n")


def test_letter_reaches_95_percent(figures, data_dir):
    path = data_dir / "letter/letter-recognition.csv"
    assert figures(path, "--target", "letter")["accuracy"] >= 0.95


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("seeds/seeds_dataset.txt", []),
        ("usps/zip.train.gz", ["--target", 1]),
        ("adult/adult.data.gz", []),
        ("iris/iris-uci-noheader.csv", []),
        ("wine_quality/winequality-red.csv", []),
        ("penguins/penguins-raw.csv", ["--target", "Species"]),
        ("titanic/titanic.csv", ["--target", "Survived"]),
    ],
)
def test_awkward_real_files_train_and_beat_the_baseline(figures, data_dir, name, options):
    score = figures(data_dir / name, *options, "--layers", 16, "--epochs", 15)
    if score["task"] == "classes":
        assert score["accuracy"] > score["baseline_accuracy"] + 0.05
    else:
        assert score["r2"] > 0.2
