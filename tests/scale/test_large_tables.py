"""Training, predicting and scoring on tables that are streamed."""

import errno
import json
import tempfile

import numpy as np
import polars as pl
import pytest

import backpass as bp
from backpass.data import Target, open_table
from backpass.tasks import ranked
from backpass.tasks.assess import holdout_parts
from backpass.tasks.scores import Tally, score_outputs
from backpass.tasks.table import large
from backpass.tasks.table.problem import table_problem
from backpass.tasks.table.settings import TableSettings

pytestmark = pytest.mark.usefixtures("small_chunks")
QUICK = ("--layers", "16", "--epochs", "6", "--batch-size", "32")


@pytest.fixture(autouse=True)
def _several_rounds(monkeypatch):
    monkeypatch.setattr(large, "ROWS_AT_ONCE", 1024)


@pytest.fixture
def path(frame, tmp_path):
    frame.write_csv(tmp_path / "sorted.csv")
    return tmp_path / "sorted.csv"


@pytest.fixture(scope="module")
def model(frame):
    return bp.Classifier(layers=[16], epochs=6, batch_size=32).fit(frame, "label").model_


def column_of(part, position):
    return np.concatenate([data.inputs[0][:, position] for _, data in part.store.scan(part)])


def test_a_table_sorted_by_its_target_trains_as_well_as_a_shuffled_one(run, frame, path, tmp_path):
    frame.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "shuffled.csv")
    scores = [
        json.loads(run("train", file, *QUICK, "--json").out)
        for file in (path, tmp_path / "shuffled.csv")
    ]
    assert min(score["accuracy"] for score in scores) > 0.95
    assert abs(scores[0]["accuracy"] - scores[1]["accuracy"]) < 0.02
    assert sorted(file.name for file in tmp_path.iterdir()) == ["shuffled.csv", "sorted.csv"]


def test_an_epoch_takes_each_row_once_and_each_round_draws_on_the_whole(frame, path):
    everything = table_problem(open_table(path), None, None, TableSettings()).everything
    draws = everything.store.epoch(everything, 1024, np.random.default_rng(0))
    rounds = [draw.read() for draw in draws]
    assert len(rounds) > 2
    seen = np.sort(np.concatenate([x.inputs[0][:, 0] for x in rounds]))
    np.testing.assert_allclose(seen, frame["x"].sort(), atol=3e-7)
    for each in rounds:
        assert np.bincount(each.cases.answers[:, 0]).min() > len(each.cases) / 10


@pytest.mark.parametrize("role", ["groups", "times", None])
def test_splits_keep_groups_and_copies_together_and_times_in_order(role, frame, tmp_path):
    twice = pl.concat([frame, frame]).with_columns(key="count")
    twice.write_csv(tmp_path / "twice.csv")
    roles = {role: "key"} if role else {}
    opened = open_table(tmp_path / "twice.csv")
    splits, _ = table_problem(opened, "label", None, TableSettings(), **roles).splits(3)
    for train, test in splits:
        learned, tested = (column_of(part, 2 if role else 0) for part in (train, test))
        assert (len(learned), len(tested)) == (len(train), len(test))
        if role == "times":
            assert learned.max() < tested.min()
        elif role == "groups":
            assert not set(learned) & set(tested)
        else:
            assert not (np.unique(tested, return_counts=True)[1] % 2).any()
    if role != "times":
        assert sum(len(test) for _, test in splits) == len(twice)


def test_estimators_stream_a_file_whose_target_is_named(frame, path):
    regressor = bp.Regressor(layers=[16], epochs=6, batch_size=32, ignore="noise")
    regressor.fit(path, "x", sample_weight="count")
    assert regressor.model_.training["rows"] == (frame["count"] > 0).sum()
    assert regressor.model_.evaluate(path)["r2"] > 0.75


def test_predictions_and_scores_equal_those_of_the_whole(run, model, frame, path, tmp_path):
    bp.save(model, tmp_path / "m.safetensors")
    result = run("predict", tmp_path / "m.safetensors", path, "--keep", "noise")
    answers = pl.read_csv(result.out.encode(), infer_schema=False)
    assert answers["prediction"].to_list() == model.predict(frame).tolist()
    assert answers["noise"].equals(pl.read_csv(path, infer_schema=False)["noise"])
    streamed, whole = model.evaluate(path), model.evaluate(frame)
    assert streamed["confusion"] == whole["confusion"]
    assert streamed["log_loss"] == pytest.approx(whole["log_loss"])


def test_a_late_change_of_decimal_mark_stops_predict_and_writes_nothing(
    run, model, frame, tmp_path
):
    """Each chunk alone is readable, and 1,234 in the first would be misread."""
    cells = pl.Series(["1,234"] * 2500 + ["1,5"] * 500)
    frame.with_columns(count=cells).write_csv(tmp_path / "new.csv", separator=";")
    bp.save(model, tmp_path / "m.safetensors")
    result = run(
        "predict", tmp_path / "m.safetensors", tmp_path / "new.csv", "-o", tmp_path / "out"
    )
    assert result.status == 1
    assert "line 2502, column 'count': '1,5' goes with a decimal comma" in result.err
    assert not (tmp_path / "out").exists()


def test_a_late_change_of_date_order_is_an_error(frame, tmp_path):
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2030, 1, 1), eager=True).head(len(frame))
    dated = frame.with_columns(day=days)
    model = bp.Classifier(layers=[], epochs=1).fit(dated, "label").model_
    cells = pl.Series(["13/02/2024"] * 1000 + ["2024-02-13"] * 1000 + ["02/13/2024"] * 1000)
    frame.with_columns(day=cells).write_csv(tmp_path / "new.csv")
    with pytest.raises(
        bp.DataError, match=r"line 2002, column 'day'.* not a date written day first"
    ):
        model.predict(tmp_path / "new.csv")


def test_a_full_disk_is_a_clear_error(run, path, monkeypatch):
    def no_room(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    assert "No space left on device. Set TMPDIR" in run("train", path).err


@pytest.mark.parametrize("task", ["classes", "numbers"])
@pytest.mark.parametrize(("most_kept", "tolerance"), [(10**6, 1e-12), (20_000, 1e-3)])
def test_tallies_of_chunks_add_up_to_the_score(task, most_kept, tolerance, rng, monkeypatch):
    monkeypatch.setattr(ranked, "MOST_KEPT", most_kept)
    signal = np.sort(rng.normal(size=(100_000, 1)), axis=0)
    answers, outputs = signal + rng.normal(size=signal.shape), signal
    if task == "classes":
        chance = 1 / (1 + np.exp(-signal))
        answers, outputs = (answers > 0).astype(int), np.stack([1 - chance, chance], -1)
    target, weights = Target.from_values(answers[::500], task=task), rng.random(len(signal))
    tally = Tally(target)
    for rows in np.array_split(np.arange(len(signal)), 7):
        tally += Tally.of(target, outputs[rows], answers[rows], [0], weights[rows])
    added, whole = tally.score(), score_outputs(target, outputs, answers, [0], weights)
    keys = ["accuracy", "accuracy_interval", "log_loss", "auc"]
    for key in keys if task == "classes" else ["rmse", "r2", "mae", "residual_percentiles"]:
        assert added[key] == pytest.approx(whole[key], abs=tolerance)


@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
def test_stored_numbers_keep_their_digits_at_any_scale(unit, frame, tmp_path):
    scaled = frame.with_columns((pl.col("x") + 1e6) * unit)
    scaled.write_parquet(tmp_path / "t.parquet")
    problem = table_problem(open_table(tmp_path / "t.parquet"), None, None, TableSettings())
    stored = np.sort(column_of(problem.everything, 0))
    np.testing.assert_allclose(stored, scaled["x"].sort(), rtol=0, atol=1e-6 * unit)


def test_many_rows_teach_a_column_with_a_long_tail(rng):
    delay = rng.exponential(size=(60_000, 1)) ** 2
    model = bp.Regressor(layers=[32], epochs=20, random_state=0).fit(delay, delay[:, 0])
    np.testing.assert_allclose(model.predict([[20.0], [40.0]]), [20, 40], rtol=0.1)


def test_a_split_by_group_holds_out_several_and_claims_no_interval(run, path):
    assert holdout_parts(700_000, 40, by_group=True) == 5
    assert holdout_parts(700_000, 700_000, by_group=False) == 70
    score = json.loads(run("train", path, *QUICK, "--group", "count", "--json").out)
    assert score["accuracy"] > 0.9
    assert "accuracy_interval" not in score


def test_a_time_column_of_words_is_refused_plainly(run, path):
    assert "is no time. Every row needs a date" in run("train", path, "--time", "colour").err
