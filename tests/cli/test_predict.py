"""`backpass predict` and `backpass evaluate`."""

import csv
import io
import json
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from backpass.data import read_table

NEW_FLOWERS = """ID;Petal Width (cm);petal length (cm);sepal width (cm);sepal length (cm)
007;0,2;1,4;3,5;5,1
008;2,3;6,0;;6,9
"""


def test_one_row_out_for_each_row_in(run, iris_model, tmp_path):
    (tmp_path / "new.csv").write_text(NEW_FLOWERS)
    printed = run("predict", iris_model, tmp_path / "new.csv", "--keep", "id").out
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [(row["ID"], row["prediction"]) for row in rows] == [
        ("007", "setosa"),
        ("008", "virginica"),
    ]
    assert float(rows[0]["probability of setosa"]) > 0.9
    output = tmp_path / "out.csv"
    assert run("predict", iris_model, tmp_path / "new.csv", "--keep", "id", "-o", output).out == ""
    assert output.read_text() == printed


def test_evaluate_agrees_with_predict(run, iris_model):
    predicted = pl.read_csv(io.StringIO(run("predict", iris_model, "sample:iris").out))
    right = predicted["prediction"].to_numpy() == np.repeat(
        ["setosa", "versicolor", "virginica"], 50
    )
    score = json.loads(run("evaluate", iris_model, "sample:iris", "--json").out)
    assert score["accuracy"] == pytest.approx(right.mean())
    assert np.trace(score["confusion"]) == right.sum()
    printed = run("evaluate", iris_model, "sample:iris").out
    assert f"Accuracy: {right.mean():.2%} on 150 rows" in printed
    assert "Confusion matrix" in printed


def test_evaluate_shows_residuals_for_numbers(run, tmp_path):
    run("train", "sample:diabetes", "--layers", 8, "-o", tmp_path / "model")
    assert "Residuals" in run("evaluate", tmp_path / "model", "sample:diabetes").out
    score = json.loads(run("evaluate", tmp_path / "model", "sample:diabetes", "--json").out)
    assert score["r2"] == pytest.approx(1 - (score["rmse"] / score["baseline_rmse"]) ** 2)


def test_many_classes_get_their_commonest_confusions(run, rng, tmp_path):
    path = tmp_path / "many.csv"
    pl.DataFrame({"x": rng.normal(size=100), "class": np.arange(100) % 20}).write_csv(path)
    run("train", path, "--layers", 4, "--epochs", 1, "-o", tmp_path / "model")
    assert "Commonest confusions" in run("evaluate", tmp_path / "model", path).out


def test_labels_and_names_stay_text(run, rng, tmp_path):
    labels = np.array(["[bold]big[/red] :smile:", "=1+1", "\x1b[2Jwipe"])
    path, model, codes = tmp_path / "odd.csv", tmp_path / "model", np.arange(60) % 3
    columns = {"[/x]\x1b[31m": codes + rng.normal(0, 0.01, 60), "[red]y": labels[codes]}
    pl.DataFrame(columns).write_csv(path)
    results = [run("train", path, "--layers", 8, "-o", model), run("evaluate", model, path)]
    printed = "".join(result.out + result.err for result in results)
    assert "\x1b" not in printed
    assert "[red]y" in printed
    assert "[bold]big[/red] :smile:" in results[1].out
    assert "\n'=1+1," in run("predict", model, path).out


@pytest.mark.parametrize("name", ["book.XLSX", "other.safetensors", "out.parquet", "out.csv.gz"])
def test_csv_is_not_written_under_the_name_of_another_format(run, iris_model, tmp_path, name):
    (tmp_path / name).write_text("precious")
    result = run("predict", iris_model, "sample:iris", "-o", tmp_path / name)
    assert result.status == 1
    assert "written as CSV" in result.err
    assert result.err.rstrip().endswith(f"{name.partition('.')[0]}.csv.")
    assert (tmp_path / name).read_text() == "precious"


def test_kept_identifiers_keep_every_digit_beside_a_gap(run, iris_model, tmp_path):
    iris = read_table("sample:iris")
    rows = pl.DataFrame({name: iris.column(name)[:2] for name in iris.names}).with_columns(
        id=pl.Series([2**53 + 1, None]),
        account=pl.Series([Decimal(10**20 + 1), None], dtype=pl.Decimal(38, 0)),
        branch=pl.Series([Decimal(7), Decimal(8)], dtype=pl.Decimal(38, 0)),
    )
    rows.write_parquet(tmp_path / "rows.parquet")
    keep = ("--keep", "id", "--keep", "account", "--keep", "branch")
    lines = run("predict", iris_model, tmp_path / "rows.parquet", *keep).out.splitlines()
    assert lines[1].startswith("9007199254740993,100000000000000000001,7,")
    assert lines[2].startswith(",,8,")
