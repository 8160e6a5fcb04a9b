"""A user's mistake gets one clear message, a failing status, and no traceback."""

import shlex
import shutil
from pathlib import Path

import pytest

import backpass as bp

TABLE = "width,height,kind\n" + "".join(f"{n}.5,{n % 7},{'ab'[n % 2]}\n" for n in range(30))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv", "Cannot read absent.csv"),
        ("train sample:irs", "Choose iris"),
        ("train empty.csv", "empty.csv"),
        ("train t.csv --target knd", "nearest match is 'kind'"),
        ("train t.csv --layers 64x64", "whole numbers with commas between"),
        ("train t.csv --layers 8,-1", "at least 1"),
        ("train t.csv --epochs 0", "epochs must be"),
        ("train t.csv --seed -1", "seed must be"),
        ("train t.csv --folds 1", "folds must be"),
        ("train t.csv --folds 31", "30 different rows"),
        ("train t.csv --loss hinge", "cross_entropy"),
        ("train t.csv --pca 1.5", "pca"),
        ("train t.csv --time-budget -1", "time_budget"),
        ("train t.csv --weight kind", "is the target"),
        ("train t.csv --group width --time height", "not by both"),
        ("train t.csv --target width --time kind", "line 2"),
        ("train t.csv --target width --class-weight balanced", "holds numbers"),
        ("train t.csv --validation t.csv", "rows of its own"),
        ("train t.csv -o t.csv", "destroy the input"),
        ("train t.csv -o link", "destroy the input"),
        ("train t.csv -o empty.csv", "name of a table"),
        ("train t.csv -o nowhere/model", "no folder"),
        ("train t.csv -o .", "is a folder"),
        ("predict iris t.csv", "no column 'sepal length (cm)'"),
        ("predict iris t.csv -o iris", "destroy the input"),
        ("predict iris t.csv -o t.csv", "destroy the input"),
        ("predict t.csv iris", "not a model file"),
        ("predict bare t.csv", "bare network"),
        ("evaluate absent t.csv", "no model file"),
        ("evaluate iris unlabelled.csv", "no column 'species'"),
    ],
)
def test_a_mistake_is_explained(run, iris_model, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE)
    Path("empty.csv").touch()
    Path("link").symlink_to("t.csv")
    names = "sepal length (cm),sepal width (cm),petal length (cm),petal width (cm)"
    Path("unlabelled.csv").write_text(f"{names}\n5.1,3.5,1.4,0.2\n")
    shutil.copy(iris_model, "iris")
    bp.save(bp.nn.Dense(2, 1).initialize(0), "bare")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    result = run(*shlex.split(command))
    assert (result.status, result.out) == (1, "")
    assert result.err.splitlines()[-1].startswith("Error: ")
    assert message in result.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    if " -o " in command:
        assert "Training" not in result.err
