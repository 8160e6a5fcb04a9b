import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import backpass as bp
from backpass.tasks.series.problem import SeriesProblem
from backpass.tasks.series.settings import SeriesSettings
from backpass.tasks.series.times import Calendar, as_text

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


def noisy_sales(rng, count):
    days = np.arange(count)
    return 0.2 * days + 20 * np.sin(days * 2 * np.pi / 7) + rng.normal(0, 12, count)


def test_noisy_sales_are_forecast_as_well_as_by_the_baseline(rng):
    values = noisy_sales(rng, 400)
    score = bp.fit_series(values[:240], 7).evaluate(values[240:], history=values[:240])
    assert score["one_step_rmse"] < 1.05 * score["baseline_one_step_rmse"]


def test_going_on_keeps_each_member_from_its_stretch_unless_the_series_has_changed():
    rows = np.arange(200)
    for factor, goes_on in ((1, True), (9, False)):
        values = logistic_map(200) * np.where(rows < 160, 1, factor)
        problem = SeriesProblem(values, SeriesSettings(2, window=12, epochs=5))
        problem.fit(rows[:160])
        earlier = problem._latest.folds
        assert problem.fit_further(rows).training["rows"] == 200
        assert np.array_equal(problem._latest.folds[: len(earlier)], earlier) == goes_on


def test_a_history_must_lead_up_to_the_data(rng):
    days = np.datetime64("2024-01-01") + np.arange(120)
    frame = pl.DataFrame({"day": days, "x": rng.normal(size=120), "y": noisy_sales(rng, 120)})
    frame[80, "x"] = None
    model = bp.fit_series(frame[:80], 2, using="x", window=12, epochs=1)
    assert model.evaluate(frame[80:], history=frame[:80])["rows"] == 40
    assert model.predict_columns(frame)["day"].tolist() == ["2024-04-30", "2024-05-01"]
    with pytest.raises(bp.DataError, match="Rows are missing between"):
        model.evaluate(frame[83:], history=frame[:80])


def test_years_from_the_latest_down_are_put_in_order():
    frame = pl.DataFrame({"Year": np.arange(2020, 1960, -1), "people": np.arange(60.0, 0, -1)})
    forecast = bp.fit_series(frame, 2, epochs=5).predict_columns(frame)
    assert forecast["Year"].tolist() == ["2021", "2022"]
    assert forecast["prediction"] == pytest.approx([61, 62], abs=0.2)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["2023-07-01", "2023-08-01", "2023-09-01"], "2023-10-01"),
        (["2023-03-31", "2023-06-30", "2023-09-30"], "2023-12-31"),
        (["2023-01-01T10:00", "2023-01-01T11:00"], "2023-01-01T12:00:00"),
        (["2023-01-05", "2023-01-06", "2023-01-09"], None),
    ],
)
def test_the_next_time(times, following):
    times = np.array(times, "datetime64[us]")
    calendar = Calendar.of(times)
    assert (calendar and as_text(calendar.after(times[-1], np.array([1])))[0]) == following


def test_a_missing_day_does_not_shift_the_week(tmp_path):
    days = np.arange(210)
    frame = pl.DataFrame(
        {"day": np.datetime64("2024-01-01") + days, "sales": 10.0 * (days % 7 == 5)}
    )
    with_holes = frame.filter(~np.isin(days, [31, 80, 150, 206, 207]))
    bp.save(bp.fit_series(with_holes, 7, window=15, epochs=40), tmp_path / "model")
    model = bp.load(tmp_path / "model")
    assert model.predict(with_holes) == pytest.approx([0, 0, 0, 0, 0, 10, 0], abs=1)
    assert model.evaluate(with_holes[147:], history=with_holes[:147])["rows"] == 58

    with pytest.raises(bp.DataError, match=r"too far apart.*every day"):
        model.predict(frame[::7])
    hours = np.datetime64("2024-01-01T00", "us") + days * np.timedelta64(1, "h")
    with pytest.raises(bp.DataError, match=r"out of step.*every day"):
        model.predict(frame.with_columns(day=hours))


def test_working_days_skip_the_weekend_and_count_a_holiday(rng):
    days = np.delete(np.busday_offset("2024-01-01", np.arange(59)), 20)
    frame = pl.DataFrame({"day": days, "price": rng.normal(size=58)})
    problem = SeriesProblem(frame, SeriesSettings(2, window=12, epochs=1))
    assert problem.describe()[1:3] == [
        "The rows come every Mon, Tue, Wed, Thu, Fri.",
        "Added 1 missing row, as gaps.",
    ]
    forecast = problem.fit(np.arange(59)).predict_columns(frame)
    assert forecast["day"].tolist() == ["2024-03-22", "2024-03-25"]


@pytest.mark.parametrize("dates", [pd.date_range, pd.period_range])
def test_a_pandas_index_of_dates_orders_the_rows(dates):
    latest_first = pd.Series(np.arange(60.0), dates("2024-01-01", periods=60, freq="D"))[::-1]
    forecast = bp.fit_series(latest_first, 2, epochs=5).predict_columns(latest_first)
    assert forecast["time"].tolist() == ["2024-03-01", "2024-03-02"]
    assert forecast["prediction"] == pytest.approx([60, 61], abs=0.2)


def test_numbered_weeks_get_no_calendar():
    assert Calendar.of(np.arange(202401.0, 202440)) is None
