import datetime

import numpy as np
import polars as pl
import pytest

import backpass as bp
from backpass.tasks.series.problem import SeriesProblem, SeriesSettings

QUICK = {"window": 12, "epochs": 60}


def logistic_map(count):
    values = [0.3]
    while len(values) < count:
        values.append(3.8 * values[-1] * (1 - values[-1]))
    return np.array(values)


@pytest.mark.parametrize("recipe", ["fir", "recurrent"])
def test_a_network_beats_the_linear_baseline_on_chaos(recipe, tmp_path):
    values = logistic_map(700)
    bp.save(bp.fit_series(values[:600], 2, recipe=recipe, **QUICK), tmp_path / "model")
    model = bp.load(tmp_path / "model")
    score = model.evaluate(values[600:], history=values[:600])
    assert score["rows"] == 100
    assert score["nmse"] < score["baseline_nmse"] / 4
    assert model.predict(values[:650], 1) == pytest.approx(values[650], abs=0.05)
    assert bp.adapt(model, values[600:]).predict(values).shape == (2,)


def test_a_trend_goes_on_past_the_range_of_training():
    times = np.arange(224)
    values = 1e9 + times + 10 * np.sin(times * np.pi / 3)
    forecast = bp.fit_series(values[:200], 24, **QUICK).predict(values[:200])
    assert forecast == pytest.approx(values[200:], abs=3)


def test_noise_is_not_learned(rng):
    values = rng.normal(size=1500)
    model = bp.fit_series(values[:500], 2, **QUICK)
    assert model.evaluate(values[500:])["one_step_nmse"] < 1.1


def test_other_columns_dates_and_gaps(rng):
    offer, weather = rng.integers(0, 2, 303), rng.normal(size=303)
    sales = 10 + 5 * offer + np.roll(weather, 1)
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(303)]
    given = np.where((np.arange(303) >= 300) | (np.arange(303) == 50), np.nan, sales)
    frame = pl.DataFrame({"day": days, "sales": given, "offer": offer, "weather": weather})
    model = bp.fit_series(frame.reverse(), 3, using="weather", known="offer", **QUICK)
    forecast = model.predict(frame)
    assert forecast[0] == pytest.approx(sales[300], abs=0.4)
    assert forecast[1:] == pytest.approx(10 + 5 * offer[301:], abs=0.8)
    with pytest.raises(bp.DataError, match="needs 'offer' for each"):
        model.predict(frame[:300])
    with pytest.raises(bp.DataError, match="time of an earlier row"):
        model.predict(pl.concat([frame, frame[:1]]))


def test_held_out_rows_reach_neither_training_nor_the_forecast():
    values, rows = logistic_map(200), np.arange(200)
    other = np.where(rows < 160, values, 1 - values)
    trials = []
    for series in (values, other):
        problem = SeriesProblem(series, SeriesSettings(2, window=12, epochs=5))
        problem.score([(problem.fit(rows[:160]), rows[160:])])
        trials += problem.trials
    assert trials[0].origins[0] == 160
    assert np.array_equal(trials[0].iterated[1:, 0], trials[1].iterated[1:, 0])
