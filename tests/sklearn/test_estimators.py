"""What `Classifier` and `Regressor` learn. Tests share shapes, as each new one costs a compile."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import recall_score

import backpass as bp
from backpass import nn
from backpass.tasks import learning
from backpass.tasks.table import fit


@pytest.fixture
def x(rng):
    return rng.normal(size=(400, 3))


@pytest.fixture
def y(x):
    return np.sin(2 * x[:, 0]) + x[:, 1]


@pytest.fixture
def lessons(monkeypatch):
    """The rows that each run of training was given to learn from, and to validate on."""
    calls = []

    def learn(body, head, rows, validation, plan):
        calls.append((rows, validation))
        return learning.learn(body, head, rows, validation, plan)

    monkeypatch.setattr(fit, "learn", learn)
    return calls


def test_the_default_learns_a_curve(x, y):
    assert bp.Regressor().fit(x[:320], y[:320]).score(x[320:], y[320:]) > 0.97


@pytest.mark.parametrize("copies", [1, 50])
def test_exclusive_or_is_learned_however_often_its_rows_come(copies):
    corners = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (copies, 1))
    labels = corners.sum(1) == 1
    assert bp.Classifier().fit(corners, labels).predict(corners).tolist() == labels.tolist()


def test_scale_offset_and_row_order_make_no_difference(rng, x, y):
    expected = bp.Regressor(epochs=5).fit(x, y).predict(x)
    moved, order = x * [1e-150, 1, 1e150] + [0, 1e9, -1e155], rng.permutation(len(x))
    model = bp.Regressor(epochs=5).fit(moved[order], y[order] * 1e-3 + 1e6)
    np.testing.assert_allclose((model.predict(moved) - 1e6) * 1e3, expected, atol=0.01)


def test_balanced_class_weights_raise_minority_recall(rng):
    labels = rng.random(6000) < 0.05
    x = rng.normal(size=(6000, 3)) + 0.8 * labels[:, None]

    def recall(class_weight):
        model = bp.Classifier(class_weight=class_weight).fit(x[:1000], labels[:1000])
        return recall_score(labels[1000:], model.predict(x[1000:]))

    assert recall(None) < 0.3
    assert recall("balanced") > 0.6
    assert recall({True: 19}) > 0.6


@pytest.mark.parametrize("options", [{}, {"layers": (8,), "batch_size": 400, "epochs": 20}])
def test_weight_two_is_a_repeated_row_and_weight_zero_a_removed_one(rng, x, y, options):
    weights = rng.integers(3, size=len(x))
    spoilt = np.where(weights[:, None] == 0, 1e6, x)
    weighted = bp.Regressor(**options).fit(spoilt, y, sample_weight=weights)
    repeated = bp.Regressor(**options).fit(x.repeat(weights, 0), y.repeat(weights))
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "is_robust"), [("absolute_error", True), ("huber", True), ("squared_error", False)]
)
def test_absolute_error_recovers_a_slope_under_outliers(rng, loss, is_robust):
    x = rng.uniform(-1, 1, (500, 1))
    y = np.where(rng.random(500) < 0.1, -20, 2) * x[:, 0] + rng.normal(0, 0.05, 500)
    grid = np.linspace(-0.9, 0.9, 50)
    slope = np.polyfit(grid, bp.Regressor(loss=loss).fit(x, y).predict(grid[:, None]), 1)[0]
    assert (abs(slope - 2) < 0.25) == is_robust


def test_divergence_is_not_blamed_on_gaps(x, y):
    x[::7, 0] = np.nan
    with pytest.raises(bp.DivergenceError, match="learning rate") as caught:
        bp.Regressor(layers=(8,), learning_rate=1e20).fit(x, y)
    assert "NaN" not in str(caught.value)
    assert "clip_norm" not in str(caught.value)


def test_probabilities_are_calibrated(rng):
    x = rng.normal(size=(20_000, 3))
    labels = rng.random(20_000) < 1 / (1 + np.exp(-1.5 * x[:, 0] - x[:, 1] * x[:, 2]))
    shares = bp.Classifier().fit(x[:2000], labels[:2000]).predict_proba(x[2000:])[:, 1]
    bins = np.array_split(np.argsort(shares), 6)
    assert max(abs(shares[rows].mean() - labels[2000:][rows].mean()) for rows in bins) < 0.05


def test_several_numbers_of_different_sizes(x, y):
    both = np.column_stack([y, 1e6 * x[:, 2]])
    model = bp.Regressor().fit(x, both)
    assert model.predict(x).shape == (400, 2)
    assert model.score(x, both) > 0.97


def test_several_targets_with_different_classes(x):
    sizes = np.array(["low", "middle", "high"])[np.digitize(x[:, 1], [-0.5, 0.5])]
    both = pl.DataFrame({"sign": np.where(x[:, 0] > 0, "plus", "minus"), "size": sizes})
    model = bp.Classifier().fit(x, both)
    assert (model.predict(x) == both.to_numpy()).mean() > 0.95
    assert [len(labels) for labels in model.classes_] == [2, 3]
    for shares in model.predict_proba(x):
        np.testing.assert_allclose(shares.sum(1), 1)


def test_a_loss_of_ones_own_works_in_the_targets_units(rng, x):
    def ten_above(predictions, targets):
        return bp.sum((predictions - targets - 10) ** 2, axis=-1)

    y = 100 + 20 * x[:, 0]
    model = bp.Regressor(layers=(8,), loss=ten_above).fit(x, y)
    assert np.mean(model.predict(x) - y) == pytest.approx(10, abs=0.5)


def test_a_class_loss_of_ones_own_gets_logits_and_labels(x):
    def contrary(logits, labels):
        return bp.losses.softmax_cross_entropy(logits, 1 - labels)

    labels = x[:, 0] > 0
    assert bp.Classifier(layers=(8,), loss=contrary).fit(x, labels).score(x, labels) < 0.1


def test_a_network_of_ones_own_is_copied_and_saved(x, y, tmp_path):
    def make(inputs, outputs):
        return nn.Sequential(nn.Dense(inputs, 16), nn.Tanh(), nn.Dense(16, outputs))

    network = make(3, 1)
    model = bp.Regressor(network=network).fit(x, y)
    assert model.score(x, y) > 0.9
    assert network.parameters()["0.weight"].array is None
    bp.save(bp.Regressor(network=make).fit(x, y), tmp_path / "own")
    np.testing.assert_allclose(bp.load(tmp_path / "own").predict(x), model.predict(x), atol=1e-5)


def test_a_validation_set_of_ones_own_chooses_the_epoch(x, y, lessons):
    agreed = bp.Regressor(layers=(8,)).fit(x, y, validation=(x[:50], y[:50]))
    opposed = bp.Regressor(layers=(8,)).fit(x, y, validation=(x[:50], -y[:50]))
    assert opposed.model_.training["epochs"] < agreed.model_.training["epochs"] / 4
    assert [(len(rows), len(held_out)) for rows, held_out in lessons] == [(400, 50)] * 2


def test_members_hold_out_whole_groups(x, lessons):
    groups = np.arange(400) % 20
    bp.Regressor(epochs=1).fit(x, groups, groups=groups)
    ((rows, _),) = lessons
    assert len(set(rows.folds)) > 1
    assert len(set(zip(rows.answers[:, 0], rows.folds, strict=True))) == 20


def test_by_time_the_latest_rows_validate_and_are_then_learned(rng, x, lessons):
    days = rng.permutation(400)
    frame = pd.DataFrame(x, columns=list("abc"))
    frame["day"] = (pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    bp.Regressor(epochs=1, ignore="day").fit(frame, days, times="day")
    (earlier, later), (everything, _) = lessons
    assert earlier.answers.max() < later.answers.min()
    assert len(everything) == 400


def test_a_time_budget_shortens_the_schedule(x, y, monkeypatch):
    monkeypatch.setattr(learning, "monotonic", itertools.count().__next__)
    model = bp.Regressor(epochs=100_000, time_budget=60).fit(x, y)
    assert 5 < model.model_.training["curves"]["epoch"][-1] < 60
    assert model.score(x, y) > 0.9


def test_a_table_too_large_to_prepare_at_once_is_learned_in_pieces(x, y, monkeypatch):
    monkeypatch.setattr(learning, "ROWS_AT_ONCE", 150)
    assert bp.Regressor().fit(x, y).score(x, y) > 0.97


@pytest.mark.parametrize("pca", [3, 0.9])
def test_pca_keeps_the_leading_components(rng, x, pca):
    wide = x @ rng.normal(size=(3, 40)) + rng.normal(0, 0.01, (400, 40))
    model = bp.Regressor(layers=(8,), pca=pca).fit(wide, x[:, 0])
    assert model.model_.network.features.width == 3
    assert model.score(wide, x[:, 0]) > 0.95


def test_a_constant_target_is_predicted_exactly(x):
    assert set(bp.Regressor(layers=(8,)).fit(x, np.full(400, 0.1)).predict(x)) == {0.1}


def test_frames_give_names_and_rows_with_no_answer_are_left_out(x):
    frame = pd.DataFrame(x, columns=list("abc"))
    labels = pd.Series(np.where(x[:, 0] > 0, "up", "down")).mask(np.arange(400) < 5)
    model = bp.Classifier(layers=(8,)).fit(frame, labels)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert "Left out 5 rows with no target." in model.decisions_
    reordered = pl.DataFrame({name: frame[name].to_numpy() for name in "cab"})
    assert model.predict(reordered).tolist() == model.predict(x).tolist()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"layers": 64}, {}, "widths such as"),
        ({"layers": (10**6, 10**6)}, {}, "limit"),
        ({"layers": (8,), "network": nn.Dense}, {}, "not both"),
        ({"network": nn.Dense(3, 5)}, {}, "must give 2 outputs"),
        ({"loss": "huber"}, {}, "must be cross_entropy"),
        ({"loss": lambda logits, labels: logits}, {}, "one value for each sample"),
        ({"class_weight": {"cat": 2}}, {}, "names 'cat'"),
        ({"pca": 4}, {}, "more than the 3"),
        ({"time_budget": 0}, {}, "time_budget"),
        ({}, {"sample_weight": -np.ones(400)}, "row 0.*not a weight"),
        ({}, {"groups": [1, 2]}, "each of the 400 rows"),
        ({}, {"validation": (np.ones((2, 3)), [7, 7])}, "no training row has"),
    ],
)
def test_mistakes_are_named(x, options, arguments, message):
    with pytest.raises(bp.BackpassError, match=message):
        bp.Classifier(**options).fit(x, (x[:, 0] > 0).astype(int), **arguments)


def test_a_target_left_in_the_frame_is_not_a_feature(x, y):
    frame = pd.DataFrame(x, columns=list("abc")).assign(price=y)
    model = bp.Regressor(epochs=2).fit(frame, frame.price)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    without = bp.Regressor(epochs=2).fit(frame[["a", "b", "c"]], frame.price)
    np.testing.assert_array_equal(model.predict(frame), without.predict(frame))
    next_price = frame.c.shift(-1).rename("c")
    assert "c" in model.fit(frame[["a", "b", "c"]], next_price).feature_names_in_


def test_score_reads_answers_as_fit_does(x, y, rng):
    frame, weights = pd.DataFrame(x, columns=list("abc")), rng.random(len(x))
    clean = np.where(y > 0, "Yes", "No")
    messy = np.array([None, *(f"{label.lower()} " for label in clean[1:99]), *clean[99:]])
    model = bp.Classifier(epochs=5).fit(frame, messy)
    expected = np.average((model.predict(frame) == clean)[1:], weights=weights[1:])
    assert model.score(frame, messy, weights) == pytest.approx(expected)
    assert model.score(frame.assign(ok=messy, w=weights), "ok", "w") == pytest.approx(expected)

    gappy = np.r_[np.nan, y[1:]]
    model = bp.Regressor(epochs=2).fit(frame, gappy)
    errors = (model.predict(frame) - y)[1:]
    assert model.score(frame, gappy) == pytest.approx(1 - np.mean(errors**2) / y[1:].var())


def test_repeated_column_names_and_a_dict_of_one_row_are_read(x, y):
    frame = pd.DataFrame(x, columns=list("aab"))
    assert bp.Regressor(epochs=2).fit(frame, y).predict(frame).shape == y.shape
    frame.columns = list("abc")
    model = bp.Regressor(epochs=2).fit(frame, y)
    row = {"note": "extra", **frame.iloc[0].to_dict()}
    assert model.predict(row) == model.predict(frame[:1])
